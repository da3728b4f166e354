"""Time the whole `jaxpost scan` command beside `jaxpost.modes` and `jaxpost.log_psi` in memory."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from benchmark import BERNOULLI, check_modes, describe, in_new_process, require, timed

import jaxpost as jp
from jaxpost import priors

RANGES = {"low": (0.05, 0.35), "high": (0.65, 0.95), "truth": (0.4, 0.6)}


def spec(sides: tuple[int, int, int], n_max: int, shared: bool) -> dict:
    """θ1 is the middle atom, or else has an axis to itself, along which problems share work."""
    atoms = ["low", 0.5 if shared else "truth", "high"]
    return {
        "family": "bernoulli",
        "prior": {"kind": "discrete", "atoms": atoms, "weights": [2000, 1, 1000]},
        "theta0": "low",
        "theta1": "truth",
        "n_max": n_max,
        "axes": {
            name: {"start": start, "stop": stop, "num": num}
            for (name, (start, stop)), num in zip(RANGES.items(), sides, strict=True)
        },
    }


def whole_command(table: dict) -> tuple[float, float]:
    """Its seconds from a cold start, and its peak megabytes of host memory."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "scan.json").write_text(json.dumps(table))
        words = [sys.executable, *["-m", "jaxpost", "scan", "scan.json", "--out", "results"]]
        start = time.perf_counter()
        with subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def in_memory(sides: tuple[int, int, int], n_max: int, shared: bool) -> tuple[float, float]:
    """The warm points a second of `modes` and of `log_psi`, for 400 of the scan's rows."""
    rng = np.random.default_rng(0)
    low, high, truth = (np.linspace(*RANGES[k], n) for k, n in zip(RANGES, sides, strict=True))
    low, high = rng.choice(low, (400, 1)), rng.choice(high, (400, 1))
    atoms = np.stack(np.broadcast_arrays(low, 0.5 if shared else truth, high), axis=-1)
    problem = BERNOULLI, priors.Discrete(atoms, [2000, 1, 1000]), low, truth
    calls = partial(jp.modes, *problem, n_max), partial(jp.log_psi, *problem, range(n_max + 1))
    (_, modes_seconds, found), (_, seconds, logs) = (timed(call, 3) for call in calls)
    require(found.valid & np.isfinite(logs).all(axis=-1), "every point has its curve and its modes")
    for i, j in zip(rng.integers(400, size=8), rng.integers(len(truth), size=8), strict=True):
        point = atoms[i, 0 if shared else j], [2000, 1, 1000], truth[j]
        expected = check_modes(point, found.is_maximum[i, j], found.count[i, j])
        np.testing.assert_allclose(logs[i, j], expected, rtol=1e-11, atol=1e-11)
    return found.count.size / modes_seconds, found.count.size / seconds


def row(sides: tuple[int, int, int], n_max: int, shared: bool) -> str:
    seconds, megabytes = whole_command(spec(sides, n_max, shared))
    (modes, log_psi), points = in_memory(sides, n_max, shared), int(np.prod(sides))
    cells = [
        f"{points:,} points, n ≤ {n_max}{', shared θ1' * shared}",
        f"{points / seconds:,.0f}",
        f"{points / seconds / modes:.0%}",
        f"{log_psi / modes:.2f}",
        f"{megabytes:,.0f}",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--n-max", type=int, default=100)
    n_max = parser.parse_args().n_max
    print(in_new_process(describe), flush=True)
    print(
        "\n| scan | points/s | of `modes` | `modes` ÷ `log_psi` | peak MB |\n" + "| --- " * 5 + "|"
    )
    for sides, shared in (
        ((200, 200, 250), False),
        ((40, 100, 250), True),
        ((200, 200, 250), True),
        ((400, 1000, 250), True),
    ):
        print(in_new_process(row, sides, n_max, shared), flush=True)


if __name__ == "__main__":
    main()
