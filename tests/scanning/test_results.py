"""What a scan records."""

import itertools
import json
import math
import shutil

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from matplotlib import image
from matplotlib.figure import Figure
from oracles import ROOT, assert_accurate, ball_log_psi, ball_psi, figure_2_scan

import jaxpost as jp
from jaxpost import families, priors
from jaxpost.expectation.methods import _matrix_product

COIN = families.Bernoulli()
COLUMNS = [
    "first_mode",
    "last_mode",
    "peak",
    "peak_n",
    "rebound",
    "log_concave",
    "log_psi_7",
    "curve",
]
GRID = {
    "family": "bernoulli",
    "prior": {"kind": "discrete", "atoms": ["low", 0.5, 0.85], "weights": [2000, "w", 1000]},
    "theta0": "low",
    "theta1": "truth",
    "n_max": 40,
    "columns": ["log_psi_40"],
    "axes": {
        "truth": {"start": 0.02, "stop": 1.01, "num": 100},
        "low": {"start": 0.01, "stop": 0.3, "num": 30},
        "w": [-1, 1, 10],
    },
}


def scanned(spec, folder, **options):
    result = jp.scan(spec, folder, progress=False, **options)
    assert result.complete
    return pd.read_parquet(folder)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scan")
    functions = {"late": lambda log_psi: log_psi[-1], "starts_up": lambda x: x[1] > x[0]}
    scanned(figure_2_scan(columns=COLUMNS), folder, functions=functions, chunk_size=7)
    return folder


def test_every_column_by_its_definition(folder):
    rows = pd.read_parquet(folder)
    assert list(rows) == [
        *["low", "truth", "w", "modes", "undecided", "status"],
        *COLUMNS,
        "late",
        "starts_up",
    ]
    points = itertools.product(
        [0.1, 0.15, 0.2, 0.25, 0.3], [0.45, 0.5, 0.55], [0.001, 0.01, 0.1, 1]
    )
    assert list(zip(rows.low, rows.truth, rows.w, strict=True)) == list(points)
    for row in rows.itertuples():
        problem = "bernoulli", [row.low, row.truth, 0.85], [2000, row.w, 1000], row.truth
        psi = np.array([float(ball_psi(*problem, n, bits=80)) for n in range(41)])
        modes = [n for n in range(1, 40) if psi[n - 1] < psi[n] > psi[n + 1]]
        is_tie = (row.low, row.truth) == (0.25, 0.45)  # There the prior's mean is θ1.
        assert_accurate(row.curve, np.log(psi))
        assert (row.modes, row.undecided, row.status) == (len(modes), is_tie, "ok")
        np.testing.assert_equal(
            [row.first_mode, row.last_mode], [(modes or [np.nan])[i] for i in (0, -1)]
        )
        assert (row.peak, row.peak_n) == (pytest.approx(psi.max(), rel=1e-11), psi.argmax())
        gains = [psi[n:].max() - psi[n] for n in range(1, 41) if psi[n] < psi[n - 1]]
        assert row.rebound == pytest.approx(max(gains, default=0), abs=1e-12)
        assert row.log_concave == all(psi[1:-2] * psi[3:] < psi[2:-1] ** 2)
        assert (row.log_psi_7, row.late) == (row.curve[7], row.curve[40])
        assert row.starts_up == (psi[1] > psi[0]) or is_tie


def test_xarray_and_certify(folder, run):
    results, rows = jp.open_scan(folder), pd.read_parquet(folder)
    assert dict(results.sizes) == {"low": 5, "truth": 3, "w": 4, "n": 41}
    np.testing.assert_array_equal(results.modes.values.ravel(), rows.modes)
    np.testing.assert_array_equal(results.curve.values.reshape(60, 41), np.stack(rows.curve))
    assert results.attrs["histogram"] == np.bincount(rows.modes).tolist()
    for row in results.sel(low=0.2, truth=0.5, w=1), rows.iloc[31]:
        proof = jp.certify(*jp.problem_at(folder, row))
        assert (proof.count, proof.all_n, row["modes"]) == (8, True, 8)
    assert "8 modes over all n" in run("certify --at low=1/5,truth=0.5,w=1", folder)[1]
    assert "unknown axis 'theta0'" in run("certify --at low=0.2,truth=0.5,w=1,theta0=0", folder)[2]
    assert "each axis once" in run("certify --at low=0.2,truth=0.5,w=1,w=2", folder)[2]


def test_an_infinite_value_of_an_axis():
    prior = {"kind": "truncated", "prior": "gamma:2,1", "low": 0, "high": "end"}
    spec = {
        "family": "poisson",
        "prior": prior,
        "theta0": 1,
        "theta1": 2,
        "axes": {"end": [3, "inf"]},
    }
    assert jp.problem_at(spec, {"end": np.inf}).prior.high == np.inf


def test_a_plateau_peaks_where_its_rise_ends(tmp_path):
    prior = {"kind": "discrete", "atoms": [0.1, 0.6, 0.9], "weights": [1, 1, 1]}
    spec = {"family": "bernoulli", "prior": prior, "theta0": 0.1, "theta1": "t", "n_max": "last"}
    spec |= {"axes": {"t": [0.1, 0.05], "last": [0, 2.5, 8, 200]}}
    spec["columns"] = ["peak_n", "log_concave", "curve"]
    rows = scanned(spec, tmp_path)
    np.testing.assert_array_equal(rows.peak_n, [0, np.nan, 8, 200] * 2)
    np.testing.assert_array_equal(rows.undecided, [0, np.nan, 0, 0] * 2)
    assert np.nanmax(np.stack(rows.curve)) <= 0
    assert rows.status[1].startswith("n_max must be a whole number")
    with pytest.raises(ValueError, match="n_max cannot be an axis"):
        jp.scan(spec, tmp_path, functions={"top": jnp.argmax})
    assert [np.isfinite(curve).sum() for curve in rows.curve[:4]] == [1, 0, 9, 201]
    logs = [ball_log_psi("bernoulli", prior["atoms"], [1, 1, 1], 0.1, n) for n in range(1, 9)]
    assert (np.diff(logs, 2) < 0).all()
    # By n = 200 the bends are lost in rounding, so there is no verdict.
    assert rows.log_concave[2:4].tolist() == [True, None]


@pytest.mark.parametrize("chunk_size", [1, 16, 1000])
def test_results_do_not_depend_on_the_chunks(chunk_size, folder, tmp_path):
    rows = scanned(figure_2_scan(columns=["peak", "log_psi_7"]), tmp_path, chunk_size=chunk_size)
    pd.testing.assert_frame_equal(rows, pd.read_parquet(folder)[list(rows)], check_exact=True)


def test_an_invalid_point_says_why(tmp_path):
    axes = {"low": [-0.1, 0.2], "truth": [0.5, 1.5], "w": [1, -1, "inf"]}
    result = jp.scan(figure_2_scan(axes=axes), tmp_path, progress=False)
    rows = pd.read_parquet(tmp_path)
    assert (len(rows), result.histogram, result.statuses["ok"]) == (12, {8: 1}, 1)
    assert rows.modes.notna().tolist() == (rows.status == "ok").tolist()
    assert rows.status[0] == "theta0 must be within the family's range [0, 1]"
    assert rows.status[9] == "theta1 must be within the family's range [0, 1]"
    assert all(rows.status[i].startswith("weights must") for i in (7, 8))
    assert jp.open_scan(tmp_path).modes.count() == 1


def test_a_number_that_only_a_file_has(tmp_path):
    spec = {"family": "binomial:T", "prior": "logitnormal:0,S", "theta0": 0.3, "theta1": 0.4}
    spec |= {"n_max": 2, "columns": "log_psi_0", "axes": {"T": [2, 0.5], "S": [1, 2, -1]}}
    rows = scanned(spec, tmp_path)
    assert rows.status[2] == "sigma must be positive and finite"
    assert rows.status[3].startswith("trials must be a whole number")
    densities = [
        -((math.log(3 / 7) / s) ** 2) / 2 - math.log(0.21 * s * math.tau**0.5) for s in (1, 2)
    ]
    assert_accurate(rows.log_psi_0[:2], densities, 1e-9)


def test_a_shared_axis_uses_the_matrix_product(tmp_path, monkeypatch):
    calls, tile = [], _matrix_product._compiled_tile
    monkeypatch.setattr(
        _matrix_product, "_compiled_tile", lambda *args: calls.append(1) or tile(*args)
    )
    monkeypatch.setattr("jaxpost.engine._tiles._PAGE_CELLS", 64 * 40 * 40)
    rows = scanned(GRID, tmp_path / "a", chunk_size=1)
    assert calls
    assert len(list((tmp_path / "a").glob("*.parquet"))) == 6
    pd.testing.assert_frame_equal(
        rows, scanned(GRID, tmp_path / "b", chunk_size=6000), check_exact=True
    )

    assert len(rows.drop_duplicates(["truth", "low", "w"])) == len(rows) == 9000
    assert ((rows.status == "ok") == ((rows.w > 0) & (rows.truth <= 1))).all()
    ok = rows[rows.status == "ok"]
    atoms = np.stack(np.broadcast_arrays(ok.low, 0.5, 0.85), axis=1)
    prior = priors.Discrete(atoms, np.stack(np.broadcast_arrays(2000, ok.w, 1000), axis=1))
    np.testing.assert_array_equal(ok.modes, jp.modes(COIN, prior, ok.low, ok.truth, 40).count)
    assert_accurate(ok.log_psi_40, jp.log_psi(COIN, prior, ok.low, ok.truth, range(41))[:, 40])
    cube = rows.set_index(["truth", "low", "w"]).sort_index().modes.to_xarray()
    np.testing.assert_array_equal(jp.open_scan(tmp_path / "a").modes, cube)


def test_the_compiled_path_that_a_gpu_takes(folder, tmp_path, accelerator):
    rows = scanned(figure_2_scan(columns=["peak_n", "log_psi_7"]), tmp_path)
    pd.testing.assert_frame_equal(rows, pd.read_parquet(folder)[list(rows)], rtol=1e-11)


def test_nothing_compiles_after_the_first_chunk(tmp_path, compilations):
    spec = figure_2_scan(lows=7, n_max=30)
    jp.scan(spec, tmp_path, chunk_size=10, shard="0/9", progress=False)
    compilations.clear()
    assert jp.scan(spec, tmp_path, progress=False).computed == 74
    assert not compilations


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        ({"where": "modes >= 5 AND w != 1/10"}, lambda r: r[(r.modes >= 5) & (r.w != 0.1)]),
        ({"where": "modes > 99"}, lambda r: r[:0]),
        ({"best": 9}, lambda r: r.sort_values("modes", ascending=False, kind="stable")[:9]),
        (
            {"best": 4, "by": "-first_mode", "where": "low>0.1"},
            lambda r: r[r.low > 0.1].sort_values("first_mode", kind="stable")[:4],
        ),
    ],
)
def test_keeping_some_rows(selection, expected, folder, tmp_path):
    spec, every = figure_2_scan(columns=["first_mode"], **selection), pd.read_parquet(folder)
    result = jp.scan(spec, tmp_path, chunk_size=7, progress=False)
    rows, results = pd.read_parquet(tmp_path), jp.open_scan(tmp_path)
    wanted = expected(every)[list(rows)].reset_index(drop=True)
    pd.testing.assert_frame_equal(rows, wanted, check_dtype=False)
    assert result.histogram == every.modes.value_counts().to_dict()
    assert dict(results.sizes) == {"point": len(rows)}
    np.testing.assert_array_equal(results.low, rows.low)


def test_indices_beyond_32_bits(tmp_path):
    axes = {"low": {"start": "1e-6", "stop": 1, "num": 10**6}, "truth": [0.5]}
    axes["w"] = {"start": 1, "stop": 10**6, "num": 10**6}
    chunk = (199_999 * 10**6) // 250
    result = jp.scan(
        figure_2_scan(axes=axes), tmp_path, chunk_size=250, shard=(chunk, 10**9 - 1), progress=False
    )
    rows = pd.read_parquet(tmp_path)
    assert (result.complete, len(rows)) == (False, 1000)
    assert rows.iloc[0].tolist() == [0.2, 0.5, 1, 8, 0, "ok"]
    with pytest.raises(ValueError, match="holds at most 1,000,000,000 values"):
        jp.open_scan(tmp_path)


def test_the_command(run, tmp_path):
    spec = json.dumps(figure_2_scan()).replace('"w"', '"$W[i]$"')
    (tmp_path / "scan.json").write_text(spec)
    code, out, _ = run("scan scan.json --out results --dry-run")
    assert (code, (tmp_path / "results").exists()) == (0, False)
    assert all(word in out for word in ("points  60 in", "disk", "time"))
    code, out, _ = run("scan scan.json --out results --plot map.png")
    assert code == 0
    assert "60 computed now" in out
    assert ["low", "truth", "$W[i]$", "modes", "undecided"] in [
        line.split() for line in out.split("\n")
    ]
    assert image.imread(tmp_path / "map.png").std() > 0
    assert "0 computed now" in run("scan scan.json --out results")[1]
    assert "outside the results" in run("scan scan.json --out results --plot results/map.png")[2]


def test_the_map(folder):
    results = jp.open_scan(folder)
    ax = jp.plot.scan_map(results, "peak", "w", "low", ax=Figure().add_subplot())
    assert (ax.get_xscale(), ax.get_yscale(), ax.get_xlabel()) == ("log", "linear", "w")
    (mesh,) = ax.collections
    np.testing.assert_array_equal(mesh.get_array(), results.peak.max("truth"))
    np.testing.assert_allclose(mesh.get_coordinates()[0, :, 0], 10 ** np.arange(-3.5, 1))
    assert mesh.colorbar.ax.get_ylabel() == "peak, the largest over truth"
    with pytest.raises(ValueError, match="two different axes"):
        jp.plot.scan_map(results.isel(low=0, w=0, n=0))


def test_a_scan_in_format_1_still_opens_and_resumes(tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "reference" / "scan_format_1", tmp_path / "scan")
    point = jp.open_scan(folder).sel(low=0.2, truth=0.5, w=1)
    assert (point.modes, point.last_mode) == (8, 19)
    spec = figure_2_scan(columns=["last_mode"])
    assert jp.scan(spec, folder, progress=False).computed == 0
