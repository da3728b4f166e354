"""Whole searches. Each new space or objective compiles for some seconds, so they are few."""

import json
import math
import signal
import subprocess
import sys
from fractions import Fraction

import jax.numpy as jnp
import optax
import pytest
from oracles import ROOT, ball_psi

import jaxpost as jp
from jaxpost import families
from jaxpost.searching import _search

FIGURE_2 = ROOT / "examples" / "figure2.toml"


def test_from_one_command_to_a_checked_record(run, tmp_path):
    words = "search --atoms 3 --min-weight 1/3001 --n-max 200 --seed 0 --rounds 25 --out found.json"
    code, out, err = run(words)
    assert code == 0
    assert "15 modes over all n" in out
    assert "best modes: 15" in err

    found = json.loads((tmp_path / "found.json").read_text())
    atoms, weights = ([*map(Fraction, found["prior"][key])] for key in ("atoms", "weights"))
    assert (len(set(atoms)), sum(weights)) == (3, 1)
    assert min(weights) >= Fraction(1, 3001)
    assert max(atom.denominator for atom in atoms) < 2000
    order = sorted(range(3), key=lambda i: atoms[i] != Fraction(found["theta0"]))
    problem = [str(atoms[i]) for i in order], [str(weights[i]) for i in order], found["theta1"]
    psi = [ball_psi("bernoulli", *problem, n) for n in range(101)]
    assert found["modes"] == [n for n in range(1, 100) if psi[n - 1] < psi[n] > psi[n + 1]]

    assert run("verify found.json")[0] == 0
    assert json.loads(run("psi found.json --json")[1])["modes"] == found["modes"]


def test_a_short_search_keeps_a_better_find(run, tmp_path):
    record = (ROOT / "records" / "atoms5.json").read_text()
    (tmp_path / "found.json").write_text(record)
    code, _, err = run("search --rounds 1 --out found.json")
    assert (code, (tmp_path / "found.json").read_text()) == (0, record)
    assert "found-new-1.json" in err
    assert len(jp.verify(tmp_path / "found-new-1.json").exact["prior"]["atoms"]) == 3


def test_a_seed_fixes_the_result(compilations):
    first = jp.search(seed=1, rounds=3)
    compilations.clear()
    assert jp.search(seed=1, rounds=3) == first
    assert not compilations
    assert jp.search(seed=2, rounds=3).exact != first.exact


def test_many_atoms_on_several_threads():
    """In a process of its own, because the fault to catch is a deadlock."""
    words = ["-m", "jaxpost", "search", "--atoms", "7", "--n-max", "60", "--rounds", "4", "--json"]
    done = subprocess.run([sys.executable, *words], capture_output=True, timeout=400, check=True)
    assert len(json.loads(done.stdout)["modes"]) >= 20


def test_a_start_is_never_made_worse():
    assert jp.search(start=FIGURE_2, seconds=1e-9).count >= 8


def test_time_runs_out():
    find = jp.search(rounds=10**6, seconds=0.5)
    assert find.proved
    assert find.rounds < 1000


@pytest.mark.parametrize("stage", ["evolve", "certify_table"])
def test_ctrl_c_saves_the_best_so_far(stage, run, monkeypatch, tmp_path):
    evolve, certify = _search.evolve, _search.certify_table

    def interrupted_evolve(*arguments):
        for index, so_far in enumerate(evolve(*arguments)):
            if index == 1:
                signal.raise_signal(signal.SIGINT)
            yield so_far

    def interrupted_certify(*arguments, **options):
        monkeypatch.setattr(_search, stage, certify)
        signal.raise_signal(signal.SIGINT)
        return certify(*arguments, **options)

    is_early = stage == "evolve"
    monkeypatch.setattr(_search, stage, interrupted_evolve if is_early else interrupted_certify)
    if is_early:
        (tmp_path / "found.json").write_text("older")
    assert run(f"search --rounds {10**6 if is_early else 2} --out found.json")[0] == 130
    assert jp.verify(tmp_path / f"found{'-interrupted-1' * is_early}.json").count >= 8
    assert ((tmp_path / "found.json").read_text() == "older") == is_early
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--min-weight 1/2 --out found.json", "add up to more than 1"),
        ("--atoms 0.2,x,_ --out found.json", "atoms[1] must be a number"),
        ("--out missing/found.json", "not a folder"),
        ("--out found.txt", "must name a .json file"),
    ],
)
def test_a_failed_run_leaves_the_old_file(words, message, run, tmp_path):
    (tmp_path / "found.json").write_text("older")
    code, out, err = run(f"search {words}")
    assert (code, out, (tmp_path / "found.json").read_text()) == (2, "", "older")
    assert message in err


def test_a_beta_prior_that_is_not_log_concave(run):
    words = "search --betas 1 --objective log-concavity --n-max 15 --rounds 3 --json"
    assert 2 in json.loads(run(words)[1])["not_log_concave"]


def test_an_own_objective_and_optimiser_reach_a_known_optimum():
    # With θ1 = 0 no events are seen, so ψ(1) = 1 / (1 + exp(1 − atom)) is 3/4 at 1 + log 3.
    find = jp.search(
        [1, None],
        family=families.Poisson(),
        weights=[1, 1],
        theta0=1,
        theta1=0,
        free_theta1=True,
        n_max=3,
        objective=lambda log_psi: -1e-6 - (jnp.exp(log_psi[1]) - 3 / 4) ** 2,
        optimizer=optax.lbfgs(),
        rounds=1,
    )
    assert float(find.exact["prior"]["atoms"][1]) == pytest.approx(1 + math.log(3), abs=2e-4)
    assert (find.proved, find.all_n) == (True, False)


def test_a_rebound_with_normal_data_is_numerical_only():
    find = jp.search(family=families.Normal(1), objective="rebound", n_max=12, rounds=3)
    psi = jp.psi(*find.problem[:4], range(13)).tolist()
    rebound = max(max(psi[n:]) - psi[n] for n in range(1, 13) if psi[n] < psi[n - 1])
    assert find.score == pytest.approx(rebound)
    assert find.score > 0.01
    assert not find.proved
    assert find.reason.startswith("numerical only")
