"""A user's own family in files, scans, the search and saved finds."""

import json
import subprocess
import sys

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.scipy.special import gammaln
from oracles import assert_accurate, ball_log_psi, figure_2_scan

import jaxpost as jp
from jaxpost import families, priors
from jaxpost.families import _registry

SCAN = figure_2_scan(
    family={"kind": "waits", "alpha": "r"},
    n_max=6,
    columns=["curve"],
    axes={"r": [1, 2], "low": [0.2], "truth": [0.5, 1.5], "w": [1]},
)


@pytest.fixture(autouse=True)
def _forget_the_families_afterwards():
    before = dict(_registry._registry)
    yield
    _registry._registry.clear()
    _registry._registry.update(before)


def define(slip=0.0):
    """Negative binomial counts. Each call defines the class anew, as a notebook's cell does."""

    @families.register
    class Waits(families.AbstractExponentialFamily):
        alpha: float = 1.0
        space, lattice, log_concave = families.Space(0, 1), True, True

        def natural(self, theta):
            return jnp.log1p(-theta)

        def log_partition(self, eta):
            return -self.alpha * jnp.log(-jnp.expm1(eta)) + slip

        def support(self, n):
            return 0, jnp.inf

        def log_base(self, n, u):
            return gammaln(u + n * self.alpha) - gammaln(u + 1) - gammaln(n * self.alpha)

    return Waits


def assert_right(folder):
    rows = pd.read_parquet(folder)
    assert rows.status.str.contains("range").tolist() == (rows.truth > 1).tolist()
    for row in rows[rows.status == "ok"].itertuples():
        problem = "geometric", [0.2, 0.5, 0.85], [2000, 1, 1000], 0.5
        assert_accurate(
            row.curve[1:], [ball_log_psi(*problem, n * int(row.r)) for n in range(1, 7)]
        )


def test_kinds_are_not_inherited_and_a_class_replaces_only_itself():
    first, second = define(), define()
    assert (first.kind, families.registry["waits"]) == ("waits", second)

    class Longer(second):
        pass

    class Waits(second):
        pass

    assert Longer.kind == "longer"
    with pytest.raises(ValueError, match=r"'waits' is taken by .*define.*; set kind"):
        families.register(Waits)
    # The file would be read back as the second class, which may have another law.
    assert jp.files.describe("family", first(2)) == first(2)
    assert jp.files.describe("family", second(2)) == {"kind": "waits", "alpha": 2}
    assert jp.files.build_family("Waits") == jp.files.build_family({"kind": "waits"}) == second(1)


def test_what_a_file_could_not_state_is_refused():
    waits = define()

    class Spaced(waits):
        kind = "Two words"

    class Fixed(waits):
        order: int = eqx.field(static=True, default=1)

    class Cased(waits):
        Alpha: float = 1.0

    for given, message in [
        (waits(), "takes the class"),
        (families.AbstractExponentialFamily, "lacks log_base"),
        (Spaced, "one word in lower case"),
        (Fixed, "cannot state the argument 'order'"),
        (Cased, "more than letter case"),
    ]:
        with pytest.raises(ValueError, match=message):
            families.register(given)

    @families.register
    class Squared(waits):
        def __init__(self, alpha):
            self.alpha = alpha**2

    assert isinstance(jp.files.describe("family", Squared(2)), Squared)


def test_a_scan_in_python_takes_the_family_itself():
    spec, point = figure_2_scan(family=define()(2)), {"low": 0.2, "truth": 0.5, "w": 1}
    assert jp.problem_at(spec, point).family == spec["family"]
    with pytest.raises(ValueError, match="alpha must be a number"):
        jp.problem_at(figure_2_scan(family=define()([1, 2])), point)
    with pytest.raises(ValueError, match=r"registered by families\.register"):
        jp.problem_at(spec, point)


def test_a_file_never_causes_an_import(tmp_path, monkeypatch):
    (tmp_path / "waits.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(tmp_path)
    for kind in "waits", "waits.Waits":
        (tmp_path / "a.json").write_text(json.dumps({"family": {"kind": kind}}))
        with pytest.raises(
            ValueError, match=r"bernoulli, .*negativebinomial, .*families\.register"
        ):
            jp.read_problem(tmp_path / "a.json")


def test_a_subclass_of_a_proved_family_is_not_proved():
    @families.register
    class Pairs(families.Bernoulli):
        pass

    found = jp.certify(Pairs(), priors.Beta(7, 1), 0.75, 0.9, 5)
    assert (found.proved, found.exact["family"]) == (False, {"kind": "pairs"})


def test_a_scan_resumes_only_with_the_same_formulas(tmp_path):
    def scan(folder="a", **options):
        return jp.scan(SCAN, tmp_path / folder, chunk_size=2, progress=False, **options)

    define()
    assert scan(shard="0/2").computed == 2
    define(slip=1e-3)
    with pytest.raises(ValueError, match="family waits is not known to be the stored one"):
        scan()
    # Nor is the first class's compiled code used for the second.
    assert any("do not give a law" in status for status in scan("b").statuses)
    define()
    assert scan().computed == 2
    assert_right(tmp_path / "a")
    assert jp.problem_at(tmp_path / "a", {"r": 2, "low": 0.2, "truth": 0.5, "w": 1})[0].alpha == 2

    del _registry._registry["waits"]
    with pytest.raises(ValueError, match=r"json: unknown family 'waits'.*register"):
        jp.open_scan(tmp_path / "a")


WORKER = """
import asyncio
from distributed import Scheduler, Worker

async def serve():
    local = dict(host="127.0.0.1", dashboard=False, dashboard_address="127.0.0.1:0")
    async with Scheduler(port=0, **local) as scheduler:
        async with Worker(scheduler.address, nthreads=1, **local):
            print(scheduler.address, flush=True)
            await scheduler.finished()

asyncio.run(serve())
"""


def test_a_worker_that_has_never_seen_the_class(tmp_path, monkeypatch):
    define()
    words = [sys.executable, "-c", WORKER]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as worker:
        try:
            options = {"scheduler": worker.stdout.readline().decode().strip(), "progress": False}
            jp.scan(SCAN, tmp_path / "a", chunk_size=2, **options)
            monkeypatch.setattr(
                "jaxpost.scanning._scan.describe_family", lambda _: {"structure": "0"}
            )
            with pytest.raises(ValueError, match="worker finds other formulas in the family waits"):
                jp.scan(SCAN, tmp_path / "b", **options)
        finally:
            worker.kill()
    assert_right(tmp_path / "a")


def test_a_find_is_saved_and_read_back(tmp_path):
    waits = define()
    find = jp.search(3, family=waits(), n_max=12, rounds=1, progress=False)
    assert (find.count >= 1, find.proved) == (True, False)
    problem = jp.read_problem(find.save(tmp_path / "found.json"))
    assert problem == find.problem
    assert problem.family == waits(1)
    found = jp.modes(families.Geometric(), *problem[1:])
    assert tuple(np.flatnonzero(found.is_maximum)) == find.modes
    with pytest.raises(jp.UnprovedError, match="no proofs for waits data"):
        jp.verify(tmp_path / "found.json")

    define()
    with pytest.raises(ValueError, match="cannot state your own family"):
        jp.certify(*problem).to_json()
