import inspect
import re
import sys

import benchmark
import benchmark_all
import benchmark_cases
import benchmark_design
import benchmark_estimators
import benchmark_first_call
import benchmark_scan
import estimator_theorems
import figures
import numpy as np
import pytest
from flint import ctx
from matplotlib import image
from oracles import ROOT, assert_accurate, ball_log_psi, ball_psi

import jaxpost as jp


def test_the_benchmarks_own_reference():
    problem = [0.3, 0.6, 0.9], [1, 1e-3, 2], 0.55, 3000
    assert_accurate(benchmark.defining_sum(*problem), ball_log_psi("bernoulli", *problem))


def test_the_whole_benchmark_names_every_function_that_computes():
    packages = jp, jp.theory, jp.law, jp.estimators
    public = {name for p in packages for name in p.__all__ if inspect.isfunction(getattr(p, name))}
    timed = set(
        re.findall(r"\w+", " ".join([*benchmark_cases.CASES, *benchmark_first_call.COMMANDS]))
    )
    through_commands = {"certify_table", "estimate_scan", "open_scan", "problem_at", "read_problem"}
    assert public - timed == through_commands | {"cusp_constant", "methods_used"}
    row = benchmark_all.measure("`v_factor`")
    assert benchmark_all.line(row, division=1e-9)[0] == pytest.approx(row.each / 2e-9)


def test_the_benchmark_runs_and_checks_its_answers():
    cells = benchmark.headline(count=40, n_max=20, grid=False, repeats=1, seed=0).split(" | ")
    assert cells[0] == "| 40 problems, n ≤ 20"
    assert float(cells[-2]) < 1e-11


def test_the_benchmark_stops_at_a_wrong_gradient():
    problems = benchmark.random_problems(2)

    def total(atoms, weights, theta1):
        return sum(ball_psi("bernoulli", atoms, weights, theta1, n).log() for n in range(6))

    def slopes(x, step=2.0**-30):
        ends = (
            [total(y[:3], y[3:6], y[6]) for y in x + side * step * np.eye(7)] for side in (1, -1)
        )
        return [float(a - b) / (2 * step) for a, b in zip(*ends, strict=True)]

    with ctx.workprec(200):
        gradient = np.array([slopes(x) for x in np.column_stack(problems)])
    benchmark.check_gradient((gradient,), problems, 5)
    for wrong in gradient * (1 + 1e-6), gradient * [[1], [np.nan]]:
        with pytest.raises(AssertionError, match="the gradient is"):
            benchmark.check_gradient((wrong,), problems, 5)


@pytest.mark.parametrize("name", ["Bernoulli, 3 atoms", "the same, `modes`", "Normal, Normal"])
def test_the_benchmark_stops_at_another_problems_result(name):
    case, other = (benchmark.other_cases(40, 20, seed)[name] for seed in (0, 1))
    case.check(case.call())
    with pytest.raises(AssertionError, match="those of the definition"):
        case.check(other.call())


def test_the_whole_benchmark_stops_at_nan():
    with pytest.raises(AssertionError, match="finite numbers"):
        benchmark_all.check_numbers("`v_factor`", np.array([1, np.nan]))


def test_the_figures_and_the_claims(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["figures.py", str(tmp_path / "figures.png")])
    figures.main()
    assert image.imread(tmp_path / "figures.png").std() > 0
    assert capsys.readouterr().out in (ROOT / "docs" / "paper.md").read_text()


def test_the_design_benchmark_runs_and_checks_its_answers():
    assert len(benchmark_design.rows(2, is_truncated=True, seed=0)) == 3


def test_the_estimator_scripts():
    assert benchmark_estimators.cauchy(400, seed=0).count("|") == 5
    assert "| C₁: Cauchy | 5.0000 |" in "".join(estimator_theorems.expansions(40, 50))


def test_the_scan_benchmark_states_a_scan_and_its_batch():
    table = benchmark_scan.spec((2, 3, 4), 20, shared=False)
    assert jp.estimate_scan(table).points == 24
    assert min(benchmark_scan.in_memory((2, 3, 4), 20, shared=False)) > 0


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_the_slurm_job_is_one_worker_with_one_gpu():
    pytest.importorskip("dask_jobqueue")
    from slurm_scan import gpu_cluster

    loopback = "lo0" if sys.platform == "darwin" else "lo"
    with gpu_cluster("fast", loopback) as cluster:
        script = cluster.job_script()
    assert "#SBATCH --gpus=1" in script
    assert "--nworkers" not in script


def test_the_map_of_the_paper_names_real_tests():
    named = re.findall(r"`([\w/]+\.py)::(\w+)`", (ROOT / "docs" / "paper.md").read_text())
    assert len(named) > 15
    for path, name in named:
        assert f"def {name}(" in (ROOT / "tests" / path).read_text()
