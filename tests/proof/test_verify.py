"""Certificate files, true and false."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import pytest
from flint import ctx
from oracles import ROOT

import jaxpost as jp

FIGURE_2 = {
    "format_version": 1,
    "family": {"kind": "bernoulli"},
    "prior": {
        "kind": "discrete",
        "atoms": ["1/5", "1/2", "17/20"],
        "weights": ["2000", "1", "1000"],
    },
    "theta0": "1/5",
    "theta1": "1/2",
    "n_max": 40,
    "modes": [2, 4, 6, 11, 13, 15, 17, 19],
    "all_n": True,
}
MODES = FIGURE_2["modes"]


@pytest.fixture
def verify(run, tmp_path):
    def verify(**changes):
        table = {key: value for key, value in (FIGURE_2 | changes).items() if value is not None}
        (tmp_path / "claim.json").write_text(json.dumps(table))
        return run("verify claim.json")

    return verify


@pytest.mark.parametrize(
    "changes", [{}, {"modes": MODES[::-1]}, {"n_max": 19, "modes": MODES[:7], "all_n": False}]
)
def test_true_claims(verify, changes):
    code, out, err = verify(**changes)
    assert (code, err) == (0, "")
    assert "Verified" in out


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"modes": [*MODES, 30, 8]}, "modes is wrong at n = 8: it is listed, but is not a mode"),
        ({"modes": [2, 4, 13, 19]}, "modes is wrong at n = 6: there is a mode there"),
        ({"modes": [0, *MODES]}, "wrong at n = 0"),
        ({"modes": [*MODES, 13]}, "wrong at n = 13: it is listed twice"),
        ({"n_max": 19}, "wrong at n = 19: only n below n_max"),
        ({"n_max": 10, "modes": MODES[:3]}, "all_n is wrong: there is another mode at n = 11"),
        ({"theta1": "9/20", "modes": [], "n_max": 3}, "all_n is"),
        ({"prior": "beta:1,1", "theta1": "1/4", "modes": [], "n_max": 3}, "another mode at n ="),
        ({"prior": "beta:1,1", "theta1": "1/5", "modes": []}, "all_n is not proved"),
        ({"reason": "there is another mode at n = 55"}, "reason is not proved"),
        ({"reason": "there is another mode at n = 1000000"}, "reason is not proved"),
        ({"ties": [5]}, "ties is wrong at n = 5"),
        ({"not_log_concave": []}, "not_log_concave is wrong at n = 3"),
        ({"family": "normal:1", "proved": True}, "numerical only: there are no proofs for normal"),
        ({"n_max": 10**6}, "proofs go up to n_max = 100,000"),
        ({"family": "binomial:1000000"}, "n_max times trials"),
        ({"prior": "beta:1/2,1", "theta0": 0}, "infinite at theta0"),
    ],
)
def test_false_claims(verify, changes, message):
    code, out, _ = verify(**changes)
    assert code == 1
    assert message in out
    assert "Verified" not in out


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 2}, "format_version is 2"),
        ({"modes": None}, "lists no modes"),
        ({"modes": [2.5]}, "modes[0] must be a whole number"),
        ({"modes": 8}, "modes must be a list"),
        ({"all_n": "yes"}, "all_n must be true or false"),
        ({"n_max": "1e12"}, "n_max must be a whole number from 0 to"),
        ({"prior": {"kind": "mixture", "components": {"a": 1}, "weights": [1]}}, "must be a list"),
        ({"prior": "beta:1e-5000,1"}, "a holds a number below"),
        ({"proved": {"modes": 9}}, "proved must be true or false"),
        ({"name": [1, 2]}, "name must be text"),
        ({"prior": FIGURE_2["prior"] | {"atoms": [[0.2, 0.5, 0.8]] * 2}}, "this is a batch"),
        ({"family": "binomial:0"}, "trials must"),
        ({"mode_count": 9}, "unknown key"),
        # Each of these is valid once it is rounded to floats.
        ({"theta0": "0.20000000000000000001"}, "theta0 must be exactly the atom 1/5"),
        ({"theta1": "1.00000000000000000001"}, "at most 1"),
        ({"n_max": "40.00000000000000000001"}, "n_max must be a whole number"),
        ({"family": "binomial:1.00000000000000000001"}, "trials must be a whole number"),
    ],
)
def test_bad_files(verify, changes, message):
    code, out, err = verify(**changes)
    assert (code, out) == (2, "")
    assert message in err


@pytest.mark.parametrize("has_slab", [False, True])
def test_a_theta0_just_off_an_atom_is_never_proved_to_be_a_flat_curve(tmp_path, has_slab):
    """Floats take such a θ0 for the atom. Taken exactly it has no mass, and ψ is 0 throughout."""
    for atom in Fraction(7, 37), Fraction(1, 4), Fraction(49, 199):
        prior = FIGURE_2["prior"] | {"atoms": [str(atom), "1/2", "17/20"]}
        if has_slab:
            prior = {"kind": "mixture", "components": [prior, "beta:1,1"], "weights": [1, 0]}
        for offset in [*range(-14, 0), *range(1, 15)]:
            claim = {"theta0": str(atom * (1 + Fraction(offset, 10**16))), "prior": prior}
            claim |= {"modes": [], "ties": [*range(40)], "all_n": False}
            (tmp_path / "claim.json").write_text(json.dumps(FIGURE_2 | claim))
            with pytest.raises(ValueError, match="theta0 must be"):
                jp.verify(tmp_path / "claim.json")


def test_the_output_names_what_was_checked(verify):
    assert verify(ties=[])[1].endswith("Verified: modes, ties, all_n.\n")
    cut = {"n_max": 10, "modes": MODES[:3], "all_n": False}
    _, out, _ = verify(**cut, reason="there is another mode at n = 11", name="99 modes")
    assert out.endswith("Verified: modes.\nNot checked: the text of name.\n")


def test_threads_leave_the_precision_of_flint_as_it_was():
    tables = [FIGURE_2 | {"n_max": n_max} for n_max in range(20, 44)]
    with ctx.workprec(77), ThreadPoolExecutor(6) as pool:
        proofs = [*pool.map(jp.certify_table, tables)]
        assert ctx.prec == 77
    assert {(proof.modes, proof.all_n) for proof in proofs} == {(tuple(MODES), True)}


def test_certify_writes_what_verify_reads(run, tmp_path):
    code, out, _ = run("certify --out proof.json", ROOT / "examples" / "figure2.toml")
    assert code == 0
    assert "8 modes over all n, at n = 2, 4, 6, 11, 13, 15, 17, 19." in out
    saved = json.loads((tmp_path / "proof.json").read_text())
    assert saved.items() >= FIGURE_2.items()
    assert json.loads(jp.verify(tmp_path / "proof.json").to_json()) == saved


def test_other_problems_are_marked(run, tmp_path):
    problem = {"family": "normal:1", "prior": "normal:0,1", "theta0": 0, "theta1": 0.2}
    (tmp_path / "normal.json").write_text(json.dumps(problem))
    code, out, _ = run("certify normal.json --out proof.json")
    saved = json.loads((tmp_path / "proof.json").read_text())
    assert (code, saved["proved"], saved["all_n"], len(saved["modes"])) == (1, False, False, 1)
    assert "NOT PROVED, numerical only" in out
    assert run("verify proof.json")[0] == 1


def test_a_full_disk_loses_neither_the_old_file_nor_the_result(run, tmp_path, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "proof.json").write_text("older")
    monkeypatch.setattr(os, "fsync", fail)
    code, out, err = run("certify --out proof.json", ROOT / "examples" / "figure2.toml")
    assert code == 2
    assert "proof.json: No space left" in err
    assert "8 modes" in out
    assert [path.read_text() for path in tmp_path.iterdir()] == ["older"]
