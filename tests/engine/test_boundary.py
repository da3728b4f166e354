"""Only the engine knows whether input is traced, where work runs, and on which threads."""

import re

import pytest
from oracles import ROOT

import jaxpost

ENGINES_OWN = {
    "tracing": r"is_traced|Tracer\b|\bis (not )?j?np\b(?!\.)|eval_context|jax\.jit\b|filter_jit",
    "devices": r"on_cpu|default_backend|default_device|_devices\(|\.devices\(|device_put",
    "threads": r"threading\.Thread|ThreadPool",
}


@pytest.mark.parametrize("subject", ENGINES_OWN)
def test_no_code_outside_the_engine_asks(subject):
    paths = [path for path in ROOT.glob("jaxpost/**/*.py") if path.parent.name != "engine"]
    assert len(paths) > 100
    assert [path for path in paths if re.search(ENGINES_OWN[subject], path.read_text())] == []


def test_the_engine_does_not_offer_the_questions():
    assert not {"is_traced", "on_cpu"} & set(jaxpost.engine.__all__)
