import sys

import benchmark
import figures
from matplotlib import image
from oracles import assert_accurate, ball_log_psi


def test_the_benchmarks_own_reference():
    problem = [0.3, 0.6, 0.9], [1, 1e-3, 2], 0.55, 3000
    assert_accurate(benchmark.defining_sum(*problem), ball_log_psi("bernoulli", *problem))


def test_the_benchmark_runs_and_checks_its_answers():
    cells = benchmark.headline(count=40, n_max=20, grid=False, repeats=1, seed=0).split(" | ")
    assert cells[0] == "| 40 problems, n ≤ 20"
    assert float(cells[-2]) < 1e-11


def test_the_figures(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["figures.py", str(tmp_path / "figures.png")])
    figures.main()
    assert image.imread(tmp_path / "figures.png").std() > 0
