"""What other programs read from a scan's folder, and which functions may resume it."""

import hashlib
import json
import shutil
import threading

import dask.dataframe as dd
import jax
import numpy as np
import pandas as pd
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from oracles import ROOT, figure_2_scan

import jaxpost as jp
from jaxpost.scanning._store import Store

SMALL = figure_2_scan()
NUMBER = jax.ShapeDtypeStruct((), np.float64)


def scan(spec, folder, **options):
    return jp.scan(spec, folder, progress=False, chunk_size=15, **options)


def rows_by_every_reader(folder):
    rows = pd.read_parquet(folder)
    for other in (
        pq.read_table(folder).to_pandas(),
        ds.dataset(folder).to_table().to_pandas(),
        dd.read_parquet(folder).compute(scheduler="sync").reset_index(drop=True),
    ):
        pd.testing.assert_frame_equal(other, rows, check_dtype=False, check_exact=True)
    return rows


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def from_format_1(name, tmp_path):
    """These hold shard 0/2 of scans that jaxpost 0.1.0 made with JAX 0.10.2."""
    return shutil.copytree(ROOT / "tests" / "reference" / f"scan_format_1_{name}", tmp_path / name)


@pytest.fixture(scope="module")
def every(tmp_path_factory):
    folder = tmp_path_factory.mktemp("every")
    scan(SMALL, folder)
    return pd.read_parquet(folder)


def best_three(every):
    return every.sort_values("modes", ascending=False, kind="stable")[:3].reset_index(drop=True)


@pytest.mark.parametrize(
    "selection", [{}, {"where": "low > 0.18", "columns": "curve"}, {"best": 3}]
)
def test_every_reader_finds_the_same_rows(selection, every, tmp_path):
    kept = every[every.low > 0.18] if "where" in selection else every
    scan(SMALL | selection, tmp_path, shard="0/2")
    (tmp_path / ".jaxpost-left-by-a-kill.part").write_bytes(b"PAR1")
    early = kept[:0] if "best" in selection else kept[kept.index // 15 % 2 == 0]
    for expected in early, best_three(every) if "best" in selection else kept:
        rows = rows_by_every_reader(tmp_path)
        pd.testing.assert_frame_equal(rows[list(every)], expected.reset_index(drop=True))
        scan(SMALL | selection, tmp_path)


@pytest.mark.parametrize("is_killed_midway", [False, True])
def test_a_best_k_scan_moves_on_from_format_1(is_killed_midway, every, tmp_path, monkeypatch):
    folder = from_format_1("best", tmp_path)
    with pytest.warns(UserWarning, match="30 of 60"):
        before = jp.open_scan(folder)
    if is_killed_midway:
        with monkeypatch.context() as patch:
            patch.setattr(Store, "_reserve_best", lambda _: 1 / 0)
            with pytest.raises(ZeroDivisionError):
                scan(SMALL | {"best": 3}, folder)
        moved = folder / "_chunks" / "chunk-2.candidates"
        moved.rename(moved.with_suffix(".parquet"))
        with pytest.warns(UserWarning, match="30 of 60"):
            assert jp.open_scan(folder).identical(before)
    assert scan(SMALL | {"best": 3}, folder).computed == 30
    assert json.loads((folder / "_manifest.json").read_text())["format_version"] == 2
    pd.testing.assert_frame_equal(rows_by_every_reader(folder), best_three(every))
    assert scan(SMALL | {"best": 3}, folder).computed == 0
    assert jp.open_scan(folder).attrs["unfinished"] == 0


def test_a_function_in_format_1(tmp_path):
    folder = from_format_1("function", tmp_path)
    assert jp.open_scan(folder).late.count() == 30
    before, weights = contents(folder), np.ones((41, 41))
    for function, message in [
        (lambda curve: curve[-2], "either it or JAX has changed"),
        (lambda curve: curve @ weights @ curve, "JAX has changed|neither the large constants"),
        (lambda curve: jax.pure_callback(np.sum, NUMBER, curve), "nor the callbacks"),
    ]:
        with pytest.raises(ValueError, match=f"'late'.*({message}).*new folder"):
            scan(SMALL, folder, functions={"late": function})
    assert contents(folder) == before

    # Format 1 can vouch for a function only while JAX prints it as it did then.
    text = jax.jit(lambda curve: curve[-1]).lower(np.zeros(41)).as_text()
    functions = {"late": lambda curve: curve[-1]}
    if hashlib.sha256(text.encode()).hexdigest()[:16] in (folder / "_manifest.json").read_text():
        assert scan(SMALL, folder, functions=functions).computed == 30
        assert jp.open_scan(folder).late.count() == 60
    else:
        with pytest.raises(ValueError, match="the JAX that began the scan"):
            scan(SMALL, folder, functions=functions)


def test_a_function_under_another_jax(tmp_path, monkeypatch):
    scan(SMALL, tmp_path, functions={"late": lambda curve: curve[-1]}, shard="0/2")
    first = jax.__version__
    monkeypatch.setattr(jax, "__version__", "99.0")
    with pytest.raises(ValueError, match=f"resume with JAX {first}"):
        scan(SMALL, tmp_path, functions={"late": lambda curve: curve[-2]})
    assert scan(SMALL, tmp_path, functions={"late": lambda curve: curve[-1]}).computed == 30


def test_a_callback_that_cannot_be_compared(tmp_path):
    lock = threading.Lock()

    def column(curve):
        return jax.pure_callback(
            lambda x: x[3] + lock.locked(), NUMBER, curve, vmap_method="sequential"
        )

    scan(SMALL | {"columns": "log_psi_3"}, tmp_path, functions={"f": column})
    assert pd.read_parquet(tmp_path).eval("f == log_psi_3").all()
    with pytest.raises(ValueError, match=r"cannot be compared.*new folder"):
        scan(SMALL | {"columns": "log_psi_3"}, tmp_path, functions={"f": column})
