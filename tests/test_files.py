import json
import re

import jax
import pytest

import jaxpost as jp
from jaxpost import families, priors

CLEAN = """family = { kind = "bernoulli" }
prior = { kind = "discrete", atoms = [0.2, 0.5], weights = [2000, 1] }
theta0 = 0.2
theta1 = 0.5
n_max = 40
"""
AS_JSON = json.dumps(
    {
        "format_version": 1,
        "family": {"kind": "bernoulli"},
        "prior": {"kind": "discrete", "atoms": ["1/5", "1/2"], "weights": ["2000", "1"]},
        "theta0": "1/5",
        "theta1": 0.5,
        "n_max": 40,
        "modes": [],
        "all_n": False,
    },
    indent=1,
)


def read(tmp_path, name, text):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return jp.read_problem(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("clean.toml", CLEAN),
        ("windows.TOML", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        ("upper.toml", CLEAN.upper().replace("N_MAX", "n-max")),
        ("quoted.toml", CLEAN.replace("0.2", '"1/5"').replace("0.5", "' 1 / 2 '")),
        ("bare.toml", "# it's 1/5\n" + CLEAN.replace("0.2", "1/5").replace("0.5", "2 / 4")),
        ("spelled.toml", CLEAN.replace("2000", "2_000.0_0").replace("40", "4e1")),
        ("short.toml", CLEAN.replace('{ kind = "bernoulli" }', '"Bernoulli"')),
        ("found.json", AS_JSON),
        (
            "windows.json",
            "\ufeff"
            + AS_JSON.replace("\n", "\r\n").replace('"1/5"', "1/5").replace("kind", "Kind"),
        ),
    ],
)
def test_files_as_people_type_them(tmp_path, name, text):
    family, prior, theta0, theta1, n_max = read(tmp_path, name, text)
    assert isinstance(family, families.Bernoulli)
    assert (prior.atoms.tolist(), prior.weights.tolist()) == ([0.2, 0.5], [2000, 1])
    assert (float(theta0), theta1, n_max) == (0.2, 0.5, 40)
    assert type(n_max) is int


def test_nested_priors(tmp_path):
    text = """family = "normal:2"
    theta0 = 0
    theta1 = -1/3
    [prior]
    kind = "mixture"
    weights = [1, 3]
    [[prior.components]]
    kind = "flat"
    [[prior.components]]
    kind = "truncated"
    prior = { kind = "normal", mu = 0, sigma = 1 }
    low = 0
    high = inf
    """
    half = priors.Truncated(priors.Normal(0, 1), 0, float("inf"))
    expected = (families.Normal(2), priors.Mixture([priors.Flat(), half], [1, 3]))
    got = read(tmp_path, "nested.toml", text)[:2]
    assert jax.tree.all(jax.tree.map(lambda a, b: (a == b).all(), got, expected))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.toml", CLEAN.replace("weights", "wieghts"), "'wieghts'; did you mean 'weights'?"),
        ("a.toml", CLEAN.replace("n_max", "nmax"), "'nmax'; did you mean 'n_max'?"),
        ("a.toml", CLEAN.replace("bernoulli", "bernouli"), "did you mean 'bernoulli'?"),
        ("a.toml", CLEAN.replace("theta1 = 0.5", ""), "the problem lacks theta1"),
        ("a.toml", CLEAN + "Theta0 = 0.5", "'Theta0' is given twice"),
        ("a.toml", CLEAN.replace("theta0 = 0.2", "theta0 = 1/0"), "theta0 divides by zero"),
        ("a.toml", CLEAN.replace("theta0 = 0.2", "theta0 = true"), "theta0 must be a number"),
        ("a.toml", CLEAN.replace("theta0 = 0.2", "theta0 = 0,2"), "not valid TOML"),
        ("a.toml", CLEAN.replace("2000", "1e-400"), "weights holds a number below"),
        ("a.toml", CLEAN.encode("utf-16"), "save it as UTF-8"),
        ("a.json", AS_JSON.replace('"theta1"', '"theta0"'), "'theta0' is given twice"),
        ("a.toml", '[prior]\nkind = "flat"\ntheta0 = 0.2', "key of the flat prior 'theta0'"),
        ("a.toml", 'prior = "uniform"', "choose from discrete, beta"),
        ("a.toml", 'prior = "discrete"', "must be a table with the keys kind, atoms, weights"),
        ("a.toml", CLEAN.replace("40", "40.5"), "n_max must be a whole number"),
        ("a.toml", CLEAN.replace("40", "inf"), "n_max must be a whole number"),
        ("a.json", "[]", "one table"),
        ("a.yaml", CLEAN, "must end in .toml or .json"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, name, text, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        read(tmp_path, name, text)
