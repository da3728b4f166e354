"""Set each result of Ibragimov and Khasminskii beside a simulation, as Markdown tables."""

import argparse
from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
from scipy import stats

from jaxpost import estimators, families, priors

FLAT = priors.Flat()
CUSP = families.Location(lambda z: -(jnp.abs(z) ** 0.3) - z * z, [0])
LIMITS = {
    "Theorem 3: logistic": (families.Logistic(), 0),
    "Theorem 2: uniform": (families.UniformLocation(), 0),
    "Theorem 2: two levels": (families.TwoLevel(1.5, 0.5), 0.5),
    "§6: a pole": (families.ShiftedGamma(0.75), 0),
    "§6: a zero": (families.ShiftedGamma(1.5), 0),
    "§6: a cusp": (CUSP, 0),
    "§6: a linear zero": (families.ShiftedGamma(2), 0),
}


def row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def heading(*titles: str) -> str:
    return f"\n{row(*titles)}\n{row(*['---'] * len(titles))}"


def limit_laws(n: int, replicates: int) -> Iterator[str]:
    yield heading("family", "φ(n)", "E ζ²", f"E ζₙ², n = {n:,}", "KS distance")
    for name, (family, theta) in LIMITS.items():
        limit, x = (
            estimators.limit(family, theta),
            estimators.sample(0, family, theta, (replicates, n)),
        )
        errors = limit.rate.at(n) * (np.asarray(estimators.posterior_mean(family, FLAT, x)) - theta)
        rate = f"n^{limit.rate.exponent:.3f}{' √(ln n)' * bool(limit.rate.log_factor)}"
        moment, simulated = (
            limit.second_moment(),
            f"{np.mean(errors**2):.3g} ± {stats.sem(errors**2):.1g}",
        )
        exact = f"{moment:.4g}" + f" ± {moment.standard_error:.1g}" * bool(moment.standard_error)
        yield row(
            name,
            rate,
            exact,
            simulated,
            f"{stats.ks_2samp(errors, limit.sample(1, 2000)).statistic:.3f}",
        )


def expansions(n: int, replicates: int) -> Iterator[str]:
    yield heading("result", "theory", f"simulated, n = {n}")
    for p in 1, 3:
        found = estimators.risk(0, families.Laplace(), FLAT, 0, n * 16, replicates, p=p)
        value, error = (x * (16 * n) ** (p / 2) for x in found[:2])
        theory = estimators.absolute_moment(families.Laplace(), 0, p)
        yield row(
            f"Theorem 4: Laplace, p = {p}, at 16 n", f"{theory:.4f}", f"{value:.3f} ± {error:.3f}"
        )
    found = estimators.risk(0, families.Cauchy(), FLAT, 0, n, replicates)
    theory, value = estimators.expansion(families.Cauchy(), FLAT, 0).risk, n * (n * found.value - 2)
    yield row("C₁: Cauchy", f"{theory:.4f}", f"{value:.2f} ± {n * n * found.standard_error:.2f}")
    found = estimators.risk(0, families.Exponential(), FLAT, 1, n, replicates)
    theory = estimators.expansion(families.Exponential(), FLAT, 1).bias
    yield row(
        "c: exponential",
        f"{theory:.4f}",
        f"{n * found.bias:.2f} ± {n * found.bias_standard_error:.2f}",
    )


def both_papers(n: int, replicates: int) -> Iterator[str]:
    yield heading("family", "E η₀(0)", f"ψ(n) / φ(n), n = {n:,}")
    for name, (family, theta) in list(LIMITS.items())[:3]:
        limit, psi = (
            estimators.limit(family, theta),
            estimators.psi(0, family, FLAT, theta, theta, n, replicates),
        )
        density, factor = limit.mean_density(), limit.rate.at(n)
        cells = (
            f"{density:.3f} ± {density.standard_error:.3f}",
            f"{psi.value / factor:.3f} ± {psi.standard_error / factor:.3f}",
        )
        yield row(name.partition(": ")[2], *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=400, help="samples for each figure")
    count = parser.parse_args().replicates
    for table in limit_laws(300, count), expansions(100, 25 * count), both_papers(500, count):
        for line in table:
            print(line, flush=True)


if __name__ == "__main__":
    main()
