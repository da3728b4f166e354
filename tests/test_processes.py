"""Forks, and pipes that close early."""

import json
import os
import subprocess
import sys

import pytest
from matplotlib import image
from oracles import figure_2_scan

FORKS = """
import multiprocessing, subprocess, sys
import jaxpost as jp

coin, flat = jp.families.Bernoulli(), jp.priors.Beta(1, 1)
CALLS = [
    lambda: jp.psi(coin, flat, 0.5, 0.5, 2),
    lambda: jp.modes(coin, flat, 0.5, 0.5, 9),
    lambda: jp.fisher_information(coin, 0.5),
    lambda: jp.evidence_probability(coin, 0.5, flat, 0.5, 9, 2),
    lambda: jp.posterior_law(coin, flat, 0.5, 0.5, 9),
    lambda: jp.estimators.posterior_mean(coin, flat, [0, 1]),
    lambda: jp.priors.Density(lambda t: -t, 0, 1),
]

def work(i):
    try:
        return f"{CALLS[i]():.6f}"
    except RuntimeError as error:
        return "spawn" if "spawn" in str(error) else str(error)

def forked(count):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(*pool.map_async(work, range(count)).get(200), flush=True)

forked(1)
print(work(0))
forked(len(CALLS))
subprocess.run([sys.executable, "-c", "print('started')"], preexec_fn=lambda: None, check=True)
print(work(0))
"""


def test_a_fork_works_before_any_computation_and_is_refused_after():
    done = subprocess.run([sys.executable, "-c", FORKS], capture_output=True, text=True)
    # The posterior density at 1/2 is 3/4 after two like tosses, and 3/2 after two unlike.
    expected = ["1.125000", "1.125000", *["spawn"] * 7, "started", "1.125000"]
    assert done.stdout.split() == expected, done.stderr


def into_a_closed_pipe(folder, words, *, with_messages):
    read, write = os.pipe()
    os.close(read)
    with open(write, "w") as pipe:
        return subprocess.run(
            [sys.executable, *words.split()],
            cwd=folder,
            stdout=pipe,
            stderr=pipe if with_messages else subprocess.PIPE,
        )


def test_a_closed_pipe_loses_no_picture(tmp_path):
    (tmp_path / "scan.json").write_text(json.dumps(figure_2_scan()))
    words = "-u -m jaxpost scan scan.json --out results --plot map.png"
    assert into_a_closed_pipe(tmp_path, words, with_messages=True).returncode == 0
    assert image.imread(tmp_path / "map.png").std() > 0


@pytest.mark.parametrize(
    ("words", "with_messages", "code"),
    [("--help", False, 0), ("scan absent.toml", True, 2), ("scan --unknown", True, 2)],
)
def test_a_closed_pipe_keeps_the_exit_code(words, with_messages, code, tmp_path):
    done = into_a_closed_pipe(tmp_path, f"-m jaxpost {words}", with_messages=with_messages)
    assert (done.returncode, done.stderr or b"") == (code, b"")
