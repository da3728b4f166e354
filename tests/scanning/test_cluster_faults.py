"""A cluster that fails ends the command with one line, and the scan can be resumed."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time

import pandas as pd
import pytest
from oracles import ROOT, figure_2_scan

import jaxpost as jp

SPEC = figure_2_scan(lows=101, weights=40)
CLUSTER = """
import asyncio, sys
{preparation}
from distributed import Scheduler, Worker

async def serve():
    local = dict(host="127.0.0.1", dashboard=False, dashboard_address="127.0.0.1:0")
    async with Scheduler(port=0, **local) as scheduler:
        async with Worker(scheduler.address, nthreads=1, **local):
            print(scheduler.address, flush=True)
            await scheduler.finished()

asyncio.run(serve())
"""


@contextlib.contextmanager
def cluster(preparation=""):
    """A scheduler and a worker in one process, and the address."""
    words = [sys.executable, "-c", CLUSTER.format(preparation=preparation)]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            yield process, process.stdout.readline().decode().strip()
        finally:
            process.kill()


@contextlib.contextmanager
def command(address, folder):
    (folder / "scan.json").write_text(json.dumps(SPEC))
    words = ["scan", folder / "scan.json", "--out", folder / "out", "--scheduler", address]
    with subprocess.Popen(
        [sys.executable, "-m", "jaxpost", *words, "--chunk-size", "40"],
        env=os.environ | {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "5s"},
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def assert_one_line(process, cause):
    _, err = process.communicate(timeout=240)
    lines = [line for line in err.splitlines() if " of 12,120 points" not in line]
    assert (process.returncode, len(lines)) == (2, 1), err
    assert cause in lines[0]
    assert "resumes the scan" in lines[0]


@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGINT])
def test_a_scheduler_that_dies(sent, tmp_path):
    with cluster() as (scheduler, address), command(address, tmp_path) as process:
        while len(list(tmp_path.glob("out/*.parquet"))) < 3:
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.01)
        scheduler.send_signal(sent)
        assert_one_line(process, "scheduler was lost")
    kept = len(pd.read_parquet(tmp_path / "out"))
    assert jp.scan(SPEC, tmp_path / "out", progress=False).computed == 12_120 - kept <= 12_000


def test_no_scheduler_at_the_address(tmp_path):
    with socket.socket() as reserved:  # It never listens, and keeps the port from any other.
        reserved.bind(("127.0.0.1", 0))
        with command(f"tcp://127.0.0.1:{reserved.getsockname()[1]}", tmp_path) as process:
            assert_one_line(process, "no Dask scheduler answers")


def test_a_cluster_without_jaxpost(tmp_path):
    with (
        cluster("sys.modules['jaxpost'] = None") as (_, address),
        command(address, tmp_path) as process,
    ):
        assert_one_line(process, "cannot import jaxpost")


def test_a_worker_with_another_release(tmp_path):
    other = shutil.copytree(ROOT / "jaxpost", tmp_path / "other" / "jaxpost")
    with (other / "expectation" / "_modes.py").open("a") as file:
        file.write("CHANGED = True\n")
    with (
        cluster(f"sys.path.insert(0, {str(other.parent)!r})") as (_, address),
        command(address, tmp_path) as process,
    ):
        assert_one_line(process, "another release")
    assert not list(tmp_path.glob("out/*.parquet"))
