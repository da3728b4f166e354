"""Scan files, good and bad."""

from fractions import Fraction

import numpy as np
import pytest
from oracles import figure_2_scan

import jaxpost as jp
from jaxpost.scanning._axes import parse_axis

LOG = {"start": 1, "stop": 10, "num": 3, "scale": "log"}


def with_w(axis):
    return figure_2_scan(axes=figure_2_scan()["axes"] | {"w": axis})


def test_a_linear_range_is_correctly_rounded(rng):
    for _ in range(50):
        start, stop = (Fraction(int(x), 1000) for x in rng.permutation(2000)[:2] - 1000)
        start += Fraction(int(rng.integers(2)), 10**13)
        num = int(rng.integers(2, 10 ** rng.integers(1, 9)))
        indices = np.append(rng.integers(num, size=9), [0, num - 1])
        values = parse_axis("x", {"start": start, "stop": stop, "num": num}).at(indices)
        assert values.tolist() == [
            float(start + (stop - start) * i / (num - 1)) for i in indices.tolist()
        ]


@pytest.mark.parametrize(
    ("start", "stop", "scale", "values"),
    [
        (1e-7, 1e-3, "log", [1e-7, 1e-6, 1e-5, 1e-4, 1e-3]),
        (0.002, 20, "log", [0.002, 0.02, 0.2, 2, 20]),
        (-16, -1, "log", [-16, -8, -4, -2, -1]),
        (1e-300, 1e300, "log", [1e-300, 1e-150, 1, 1e150, 1e300]),
        (-1e308, 1e308, "linear", [-1e308, 0, 1e308]),
        (3, 3, "linear", [3]),
    ],
)
def test_round_values_are_hit(start, stop, scale, values):
    axis = parse_axis("x", {"start": start, "stop": stop, "num": len(values), "scale": scale})
    assert axis.at(np.arange(axis.size)).tolist() == values


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (figure_2_scan(theta1="trooth"), "unknown axis for theta1, 'trooth'; did you mean 'truth'"),
        (figure_2_scan(axes=figure_2_scan()["axes"] | {"spare": [1]}), "'spare' is not used"),
        (figure_2_scan(axes=figure_2_scan()["axes"] | {"1": [1]}), "not a number"),
        (figure_2_scan(axes=figure_2_scan()["axes"] | {"best": 3}), "above the line"),
        (figure_2_scan(axes={}), r"needs a table \[axes\]"),
        (with_w([]), "axis 'w' must list at least one"),
        (with_w([1, "2/2"]), "axis 'w' lists 1 twice"),
        (with_w([1, "nan"]), "axis 'w' lists nan"),
        (with_w([1, True]), r"axis 'w'\[1\] must be a number"),
        (with_w(3), "axis 'w' must be a list"),
        (with_w(LOG | {"num": 0}), "num of axis 'w' must be a whole number"),
        (with_w(LOG | {"num": 1}), "num must be at least 2"),
        (with_w(LOG | {"stop": 1}), "axis 'w' runs from 1 to 1, too short"),
        (with_w(LOG | {"start": 0}), "axis 'w' is a log range from 0 to 10"),
        (with_w(LOG | {"start": -1}), "crosses zero"),
        (with_w(LOG | {"stop": "inf"}), "stop of axis 'w' must be finite"),
        (with_w(LOG | {"step": 1}), "unknown key of the axis 'w' 'step'"),
        (with_w(LOG | {"num": 10**11}), "these axes make 1,500,000,000,000"),
        (figure_2_scan(columns=["peek"]), "did you mean 'peak'"),
        (figure_2_scan(columns=["log_psi_41"]), "beyond n_max"),
        (figure_2_scan(colums=["peak"]), "did you mean 'columns'"),
        (figure_2_scan(where="modes is 8"), "where must be comparisons"),
        (figure_2_scan(where="peak > 1"), "unknown column in where 'peak'"),
        (figure_2_scan(best=0), "best must be a whole number"),
        (figure_2_scan(n_max="modes", axes=figure_2_scan()["axes"] | {"modes": [5]}), "is taken"),
        (figure_2_scan(family="binomial:0"), "trials must be a whole number"),
        (figure_2_scan(n_max=10**8), "n_max must be"),
    ],
)
def test_a_bad_spec_is_refused_before_any_work(spec, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        jp.scan(spec, tmp_path / "results")
    assert not (tmp_path / "results").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shard": "5/4"}, "shard must be i/N"),
        ({"shard": (0, 0)}, "shard must be i/N"),
        ({"shard": 3}, "shard must be i/N"),
        ({"chunk_size": 0}, "chunk_size must be"),
        ({"functions": {"whole": lambda curve: curve}}, "must be one real number"),
        ({"functions": {"low": lambda curve: curve[0]}}, "'low' is taken"),
        ({"scheduler": 8786}, "an address or a Client"),
    ],
)
def test_bad_options(options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        jp.scan(figure_2_scan(), tmp_path / "results", **options)
    assert not (tmp_path / "results").exists()
