"""Kills, full disks, damage, rivals and clusters."""

import json
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pandas as pd
import pytest
from oracles import figure_2_scan

import jaxpost as jp

SMALL, LARGE = figure_2_scan(), figure_2_scan(lows=101, weights=40)


def contents(folder):
    return {
        path: (path.read_bytes(), path.stat().st_ino)
        for path in folder.rglob("*")
        if path.is_file()
    }


def count_chunks(folder):
    return len(list(folder.glob("*.parquet")))


def wait_until(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    folder = tmp_path_factory.mktemp("expected")
    jp.scan(LARGE, folder, progress=False)
    return folder


def assert_same(folder, expected):
    pd.testing.assert_frame_equal(
        pd.read_parquet(folder), pd.read_parquet(expected), check_exact=True
    )
    assert not list(folder.glob(".*"))


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    """Start the command in a new process. The processes share what they compile."""
    home = tmp_path_factory.mktemp("launch")
    (home / "scan.json").write_text(json.dumps(LARGE))
    cache = {
        "JAX_COMPILATION_CACHE_DIR": str(home),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }

    def launch(folder, **environment):
        words = ["-m", "jaxpost", "scan", home / "scan.json", "--out", folder, "--chunk-size", "40"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(
            [sys.executable, *words], env=os.environ | cache | environment, **pipes
        )

    return launch


def test_kills_at_random_moments(launch, expected, tmp_path, rng):
    truth = jp.open_scan(expected).modes
    for sent in signal.SIGKILL, signal.SIGKILL, signal.SIGINT, signal.SIGKILL:
        goal, process = count_chunks(tmp_path) + rng.integers(1, 20), launch(tmp_path)
        wait_until(lambda: count_chunks(tmp_path) >= goal)  # noqa: B023
        time.sleep(rng.uniform(0, 0.02))
        process.send_signal(sent)
        _, err = process.communicate()
        assert process.returncode == (130 if sent == signal.SIGINT else -sent), err
        partial = jp.open_scan(tmp_path)
        is_done = partial.status == "ok"
        assert is_done.sum() == 40 * count_chunks(tmp_path) == len(pd.read_parquet(tmp_path))
        assert set(partial.status.values[~is_done]) == {"unfinished"}
        np.testing.assert_array_equal(partial.modes, truth.where(is_done))

    before = {path: file for path, file in contents(tmp_path).items() if path.suffix != ".part"}
    assert jp.scan(LARGE, tmp_path, progress=False).computed == partial.attrs["unfinished"]
    assert contents(tmp_path).items() >= before.items()
    assert_same(tmp_path, expected)


def test_two_runs_on_one_folder_and_two_devices(launch, expected, tmp_path):
    runs = launch(tmp_path), launch(tmp_path, JAX_NUM_CPU_DEVICES="2")
    for process in runs:
        out, err = process.communicate()
        assert process.returncode == 0, err
        assert out.startswith("12,120 points")
    assert_same(tmp_path, expected)


def test_a_full_disk(run, expected, tmp_path, monkeypatch):
    (tmp_path / "scan.json").write_text(json.dumps(LARGE))
    room = iter(range(4))

    def sync(_):
        if next(room, None) is None:
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as full:
        full.setattr(os, "fsync", sync)
        code, _, err = run("scan scan.json --out results --chunk-size 1000")
    assert (code, count_chunks(tmp_path / "results")) == (2, 3)
    assert "No space left" in err
    assert run("scan scan.json --out results")[0] == 0
    assert_same(tmp_path / "results", expected)


def test_any_damage_is_noticed_and_mended(tmp_path, rng):
    jp.scan(SMALL, tmp_path, chunk_size=10, progress=False)
    path = tmp_path / "chunk-2.parquet"
    sound = path.read_bytes()
    flipped = [bytearray(sound) for _ in range(12)]
    for data in flipped:
        data[rng.integers(len(data))] ^= 1
    misplaced = (tmp_path / "chunk-3.parquet").read_bytes()
    for damaged in b"", sound[:-1], sound[:500], sound + b"\0", misplaced, *flipped:
        path.write_bytes(damaged)
        assert jp.open_scan(tmp_path).modes.count() == 50
        assert not jp.scan(SMALL, tmp_path, shard="1/2", progress=False).complete
        assert jp.scan(SMALL, tmp_path, progress=False).computed == 10
        assert path.read_bytes() == sound


@pytest.mark.parametrize(
    ("changes", "power", "message"),
    [
        ({"n_max": 41}, 2, 'n_max is "40" there, and "41" here'),
        ({"axes": SMALL["axes"] | {"truth": [0.45, 0.5, 0.56]}}, 2, "axis truth is"),
        ({"axes": dict(reversed(SMALL["axes"].items()))}, 2, "axes is"),
        ({"columns": ["peak"]}, 2, "columns is"),
        ({"best": 3}, 2, "best is"),
        ({}, 3, "'f' in functions is not known"),
    ],
)
def test_another_scan_is_refused(changes, power, message, tmp_path):
    jp.scan(SMALL, tmp_path, functions={"f": lambda x: x[1] ** 2}, progress=False)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=message):
        jp.scan(SMALL | changes, tmp_path, functions={"f": lambda x: x[1] ** power})
    retyped = SMALL | {"family": {"Kind": "Bernoulli"}, "n_max": "80/2", "name": "again"}
    assert (
        jp.scan(retyped, tmp_path, functions={"f": lambda y: y[1] ** 2}, chunk_size=3).computed == 0
    )
    assert contents(tmp_path) == before


def test_a_folder_that_is_not_a_sound_scan_is_left_alone(tmp_path):
    jp.scan(SMALL, tmp_path, progress=False)
    manifest = tmp_path / "_manifest.json"
    text = manifest.read_text()
    for changed, message in (
        (text[:50], "is damaged"),
        (text.replace("0.55", "0.56"), "is damaged"),
        (text.replace('"format_version": 2', '"format_version": 3'), "has format 3"),
        (None, "no scan"),
    ):
        manifest.write_text(changed) if changed else manifest.unlink()
        before = contents(tmp_path)
        for attempt in jp.open_scan, lambda folder: jp.scan(SMALL, folder):
            with pytest.raises(ValueError, match=message):
                attempt(tmp_path)
        assert contents(tmp_path) == before


@pytest.mark.parametrize("shards", [(2, 0, 1), (1, 2, 3)])
def test_shards_find_the_same_best(shards, expected, tmp_path):
    for i in shards[:2]:
        assert not jp.scan(LARGE | {"best": 20}, tmp_path, shard=(i, 3), progress=False).complete
    with pytest.warns(UserWarning, match="unfinished"):
        assert jp.open_scan(tmp_path).attrs["unfinished"] > 0
    assert jp.scan(LARGE | {"best": 20}, tmp_path, shard=(shards[2], 3), progress=False).complete
    best = pd.read_parquet(expected).sort_values("modes", ascending=False, kind="stable")[:20]
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path), best.reset_index(drop=True))


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_cluster_that_loses_a_worker(expected, tmp_path):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        distributed.LocalCluster(n_workers=2, **options) as cluster,
        cluster.get_client() as client,
    ):
        victim, loads = next(iter(client.run(os.getpid).values())), []

        def kill_midway():
            wait_until(lambda: count_chunks(tmp_path) >= 20)
            loads.append(len(cluster.scheduler.tasks))
            os.kill(victim, signal.SIGKILL)

        killer = threading.Thread(target=kill_midway)
        killer.start()
        jp.scan(
            LARGE, tmp_path, scheduler=cluster.scheduler_address, chunk_size=100, progress=False
        )
        killer.join()
        assert victim not in client.run(os.getpid).values()
        assert 0 < loads[0] <= 10
        assert_same(tmp_path, expected)

        spec, functions = SMALL | {"columns": "log_psi_3"}, {"own": lambda curve: curve[3]}
        jp.scan(spec, tmp_path / "_own", scheduler=client, functions=functions, progress=False)
        rows = pd.read_parquet(tmp_path / "_own")
        assert rows.own.tolist() == rows.log_psi_3.tolist()
