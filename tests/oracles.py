"""ψ from its definition, in arithmetic that shares nothing with the library."""

import json
from pathlib import Path

import mpmath as mp
import numpy as np
from flint import arb, ctx

from jaxpost.files import build_problem

ROOT = Path(__file__).parent.parent


def reference(name):
    return json.loads((ROOT / "tests" / "reference" / f"{name}.json").read_text())


def arguments(case):
    return build_problem({key: case[key] for key in ("family", "prior", "theta0", "theta1")})[:4]


def assert_accurate(got, expected, tolerance=1e-11):
    """The promise: an error in log ψ within `tolerance` of max(1, |log ψ|)."""
    got, expected = np.asarray(got), np.asarray(expected, float)
    assert got.shape == expected.shape
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(got[~finite], expected[~finite])
    errors = np.abs(got[finite] - expected[finite]) / np.maximum(1, np.abs(expected[finite]))
    np.testing.assert_array_less(errors, np.broadcast_to(tolerance, got.shape)[finite])


def ball_psi(kind, atoms, weights, theta1, n, bits=600):
    """ψ(n) for counts as a ball, with θ0 the first atom. An infinite sum is cut far out."""
    with ctx.workprec(bits):
        atoms, weights, theta1 = [arb(x) for x in atoms], [arb(x) for x in weights], arb(theta1)

        def kernel(theta, k):
            if kind == "poisson":
                return theta**k * (-n * theta).exp()
            if kind == "geometric":
                return theta**n * (1 - theta) ** k
            return theta**k * (1 - theta) ** (n - k)

        slope = {"bernoulli": -1, "poisson": 0, "geometric": 1}[kind]
        total, base, k = arb(0), arb(1), 0
        previous = arb(0)
        while base > 0:
            joint = [w * kernel(atom, k) for atom, w in zip(atoms, weights, strict=True)]
            chance = base * kernel(theta1, k)
            if joint[0] > 0:
                total += chance * joint[0] / sum(joint)
            if slope >= 0 and chance < previous and chance < total * arb(10) ** -120:
                return total * arb(1, 1e-115)
            previous, base, k = chance, base * (n + slope * k) / (k + 1), k + 1
        return total


def ball_log_psi(*args):
    return float(ball_psi(*args).log())


def bernoulli_psi(log_marginal, density, theta0, theta1, n):
    """For a continuous prior, given the log of ∫ θ^k (1 − θ)^(n − k) dπ, in mpmath."""
    p, q = mp.mpf(theta0) * theta1, (1 - mp.mpf(theta0)) * (1 - mp.mpf(theta1))
    terms = (
        mp.binomial(n, k) * p**k * q ** (n - k) / mp.exp(log_marginal(k)) for k in range(n + 1)
    )
    return density * mp.fsum(terms)


def continuous_psi(kind, atoms, weights, theta1, n):
    """For normal (σ = 1) or exponential data and a discrete prior, by quadrature in mpmath."""
    atoms, theta1 = [mp.mpf(x) for x in atoms], mp.mpf(theta1)
    if kind == "normal":
        mean, deviation, low = theta1, 1 / mp.sqrt(n), -mp.inf

        def density(theta, u):
            return mp.npdf(u, theta, deviation)
    else:
        mean, deviation, low = n / theta1, mp.sqrt(n) / theta1, 0

        def density(theta, u):
            return theta**n * u ** (n - 1) * mp.exp(-theta * u) / mp.gamma(n)

    def term(u):
        joint = [w * density(atom, u) for atom, w in zip(atoms, weights, strict=True)]
        return density(theta1, u) * joint[0] / mp.fsum(joint)

    cuts = [mean + z * deviation for z in range(-12, 13, 2)]
    return mp.quad(term, [low, *(u for u in cuts if u > low), mp.inf])


def figure_2_scan(lows=5, weights=4, **more):
    """A scan of 3 · lows · weights points. It holds Figure 2 if lows is odd."""
    axes = {
        "low": {"start": 0.1, "stop": 0.3, "num": lows},
        "truth": [0.45, 0.5, 0.55],
        "w": {"start": 0.001, "stop": 1, "num": weights, "scale": "log"},
    }
    prior = {"kind": "discrete", "atoms": ["low", "truth", 0.85], "weights": [2000, "w", 1000]}
    problem = {"family": "bernoulli", "prior": prior, "theta0": "low", "theta1": "truth"}
    return problem | {"n_max": 40, "axes": axes} | more
