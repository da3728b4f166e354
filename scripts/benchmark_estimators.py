"""Time `estimators.posterior_mean` against SciPy and NumPy, and its growth with n."""

import argparse
import functools

import jax.numpy as jnp
import numpy as np
from benchmark import describe, require, timed
from scipy import integrate

from jaxpost import estimators, families, priors

FLAT = priors.Flat()
GRID = np.linspace(-2, 2, 65)
GROWTH = {
    "Laplace, in closed form": families.Laplace(),
    "logistic": families.Logistic(),
    "uniform": families.UniformLocation(),
    "two levels": families.TwoLevel(1.5, 0.5),
    "a pole at one end": families.ShiftedGamma(0.5),
    "a kink, as your own density": families.Location(lambda z: -jnp.abs(z), [0]),
    "a pole with two sides": families.Location(lambda z: -jnp.log(jnp.abs(z)) / 4 - z * z, [0]),
}


def by_quad(x: np.ndarray) -> float:
    x, median = x - np.median(x), np.median(x)
    top = np.log1p(x * x).sum()
    mass, first = (
        integrate.quad(lambda t, k=k: t**k * np.exp(top - np.log1p((x - t) ** 2).sum()), -2, 2)[0]
        for k in (0, 1)
    )
    return median + first / mass


def by_grid(x: np.ndarray) -> np.ndarray:
    thetas = np.median(x, axis=1, keepdims=True) + GRID
    logs = -np.log1p((x[:, None] - thetas[..., None]) ** 2).sum(axis=-1)
    weights = np.exp(logs - logs.max(axis=1, keepdims=True))
    return (weights * thetas).sum(axis=1) / weights.sum(axis=1)


def cauchy(count: int, seed: int) -> str:
    x = np.random.default_rng(seed).standard_cauchy((count, 100))
    first, seconds, got = timed(lambda: estimators.posterior_mean(families.Cauchy(), FLAT, x), 3)
    few, some = x[: count // 200 + 1], x[: count // 10 + 1]
    _, quad, exact = timed(lambda: [by_quad(row) for row in few], 1)
    _, grid, gridded = timed(
        lambda: [by_grid(some[i : i + 16]) for i in range(0, len(some), 16)], 1
    )
    np.testing.assert_allclose(got[: len(few)], exact, atol=1e-8)
    np.testing.assert_allclose(got[: len(some)], np.concatenate(gridded), atol=1e-8)
    require(np.isfinite(got), "every estimate is finite")
    ratios = quad / len(few) / (seconds / count), grid / len(some) / (seconds / count)
    return (
        f"| {count / seconds:,.0f} | {ratios[0]:.0f} | {ratios[1]:.1f} | {first - seconds:.1f} s |"
    )


def growth(name: str, seed: int) -> str:
    cells = []
    for n, count in (100, 256), (10_000, 2):
        x = np.asarray(estimators.sample(seed, GROWTH[name], 0.5, (count, n)))
        call = functools.partial(estimators.posterior_mean, GROWTH[name], FLAT, x)
        _, seconds, got = timed(call, 1)
        require(abs(got - 0.5) < 10 / n**0.5, "every estimate is near the truth")
        cells.append(seconds / count)
    power = np.log10(cells[1] / cells[0]) / 2
    return f"| {name} | {1e3 * cells[0]:.2g} ms | {1e3 * cells[1]:,.1f} ms | n^{power:.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="draws the samples")
    seed = parser.parse_args().seed
    print(f"{describe()}\n\n| samples/s | × quad | × grid | compile |\n{'| --- ' * 4}|")
    print(cauchy(100_000, seed))
    print(f"\n| density | n = 100 | n = 10,000 | growth |\n{'| --- ' * 4}|")
    for name in GROWTH:
        print(growth(name, seed), flush=True)


if __name__ == "__main__":
    main()
