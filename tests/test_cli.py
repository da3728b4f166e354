"""The command and its pictures."""

import csv
import json

import numpy as np
import pytest
from matplotlib import image
from matplotlib.figure import Figure
from oracles import ROOT, assert_accurate, reference

import jaxpost as jp
from jaxpost import families, priors

FLAGS = (
    "--family bernoulli --atoms 1/5,0.5,0.85 --weights 2000,1,1000 "
    "--theta0 0.2 --theta1 1/2 --n-max 40"
)
FILE = ROOT / "examples" / "figure2.toml"
MODES = [2, 4, 6, 11, 13, 15, 17, 19]
LOG_PSI = next(case["log_psi"][:41] for case in reference("psi") if case["name"] == "figure2")


@pytest.fixture
def run(run):
    return lambda flags, *files: run(f"psi {flags}", *files)


def test_summary_and_picture(run, tmp_path):
    code, out, err = run(FLAGS + " --plot psi.png")
    assert (code, err) == (0, "")
    assert "8 modes for n = 0 to 40, at n = 2, 4, 6, 11, 13, 15, 17, 19." in out
    assert "probability" in out
    assert image.imread(tmp_path / "psi.png").std() > 0


def test_json(run):
    result = json.loads(run("--json", FILE)[1])
    assert (result["n"], result["modes"], result["undecided"]) == (list(range(41)), MODES, 0)
    assert_accurate(result["log_psi"], LOG_PSI)


def test_csv(run):
    rows = list(csv.DictReader(run(FLAGS + " --csv")[1].splitlines()))
    assert [int(row["n"]) for row in rows if row["turn"] == "maximum"] == MODES
    assert_accurate(np.log([float(row["psi"]) for row in rows]), LOG_PSI)


def test_the_asymptote_and_the_curvature(run, tmp_path):
    flags = "--family bernoulli --prior beta:7,1 --theta0 3/4 --theta1 0.9 --asymptote --curvature"
    code, out, _ = run(f"{flags} --plot psi.png")
    assert code == 0
    assert "Not log-concave at n = 2, 3, 4." in out
    assert image.imread(tmp_path / "psi.png").std() > 0
    result = json.loads(run(f"{flags} --json")[1], parse_constant=pytest.fail)
    assert result["curvature"][0] is result["curvature"][-1] is None
    np.testing.assert_allclose(result["curvature"][1:-1], np.diff(result["log_psi"], 2), atol=1e-11)
    last = [*csv.DictReader(run(f"{flags} --csv")[1].splitlines())][-1]
    assert float(last["log_asymptote"]) == pytest.approx(float(last["log_psi"]), abs=0.02)
    code, out, err = run(f"{FLAGS} --asymptote")
    assert (code, out, "needs a continuous prior" in err) == (2, "", True)


def test_categorical_data(run):
    thetas = "--theta0 1/4,1/4,1/2 --theta1 0.25,0.25,0.5"
    _, out, _ = run(f"--family categorical:3 --prior dirichlet:1,1,1 {thetas} --n-max 1 --json")
    assert_accurate(json.loads(out)["log_psi"], np.log([2, 2.25]))


def test_flags_override_the_file(run):
    assert json.loads(run("--json --weights 1,0,0 --n-max 3", FILE)[1])["log_psi"] == pytest.approx(
        [0] * 4, abs=1e-14
    )


def test_a_density_and_a_value_below_the_range_of_floats(run):
    flags = "--family normal:1 --prior normal:0,1 --theta0 -1 --theta1 9 --n-max 100"
    _, out, _ = run(flags)
    assert "density" in out
    # Equation (31), with θ = 4 and σ = 1.
    exact = np.log(101 / np.sqrt(2 * np.pi * 201)) - 16 / 402 + (16 - 1) / 2 - 2500
    assert f"exp({exact:.8g})" in out


def test_json_stays_valid_where_psi_is_zero(run):
    _, out, _ = run(
        "--family bernoulli --atoms 0,0.5,1 --weights 1,0,0 --theta0 0 --theta1 1 --n-max 1 --json"
    )
    assert json.loads(out, parse_constant=pytest.fail)["log_psi"] == [0, "-inf"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--theta0 0.3", "theta0 must be one of the prior's atoms"),
        ("--weights 1,-1,1", "weights must be finite and not negative"),
        ("--theta1 3/2", "theta1 must be within"),
        ("--theta1 nan", "theta1 must be within"),
        ("--n-max -1", "n_max must be a whole number"),
        ("--n-max 1e9", "n_max must be a whole number"),
        ("--atoms 0.2,x,0.85", "atoms[1] must be a number"),
        ("--family binomial", "binomial:TRIALS"),
        ("--prior flat", "either --prior"),
        ("--json --csv", "one of --json and --csv"),
        ("--plot missing/psi.png", "not a folder"),
        ("--plot psi.txt", "--plot must name"),
        ("missing.toml", "missing.toml: No such file"),
    ],
)
def test_bad_input_gets_one_message(run, flags, message):
    code, out, err = run(f"{FLAGS} {flags}")
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_the_plot_draws_on_the_callers_axes():
    ax = Figure().add_subplot()
    assert jp.plot.psi(*jp.read_problem(FILE), ax=ax, log=True, label="mine") is ax
    (line,), (maxima, minima) = ax.lines, ax.collections
    assert line.get_label() == "mine"
    assert_accurate(line.get_ydata(), LOG_PSI)
    assert maxima.get_offsets()[:, 0].tolist() == MODES
    assert minima.get_offsets()[:, 0].tolist() == [1, 3, 5, 7, 12, 14, 16, 18]


def test_the_plot_refuses_a_batch():
    with pytest.raises(ValueError, match="one problem"):
        jp.plot.psi(families.Bernoulli(), priors.Beta(1, 1), 0.2, [0.3, 0.4], 10)


def test_weights_override_those_of_a_mixture(run):
    _, out, _ = run("--json --weights 1,3 --n-max 0", ROOT / "examples" / "spike_and_slab.json")
    assert_accurate(json.loads(out)["log_psi"], [np.log(1 / 4)])
