"""A first answer takes time in proportion to its program, so the main programs have caps."""

import benchmark_first_call
import jax
import pytest

from jaxpost.engine._programs import programs

# The equations in all the programs of each call, with a tenth to spare.
CAPS = {}


def test_every_timed_call_has_a_cap():
    assert CAPS.keys() == benchmark_first_call.CALLS.keys()


@pytest.mark.parametrize("name", benchmark_first_call.CALLS)
def test_the_size_of_a_first_call(name, monkeypatch):
    used, get, names = set(), programs.get, {}
    monkeypatch.setattr(programs, "get", lambda *key: used.add(found := get(*key)) or found)
    exec(benchmark_first_call.SETUP, names)
    jax.block_until_ready(eval(benchmark_first_call.CALLS[name], names))
    assert 0 < sum(program.equations for program in used) <= CAPS[name]
