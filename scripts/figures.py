"""Draw Figures 1 to 3 of Hart and Rinott into one picture, and check the paper's numbers."""

import argparse
from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

import jaxpost as jp
from jaxpost import families, priors, theory

COIN = families.Bernoulli()
FIGURES = {
    "Figure 1": (COIN, priors.Discrete([0.5, 0.65, 0.85], [4100, 1, 900]), 0.5, 0.65, 130),
    "Figure 2": (COIN, priors.Discrete([0.2, 0.5, 0.85], [2000, 1, 1000]), 0.2, 0.5, 30),
    "Figure 3": (families.Normal(100), priors.Normal(0, 1), -1 / 3, 1 / 3, 60_000),
}


def turns(*problem: object) -> tuple[list[int], list[int]]:
    found = jp.modes(*problem)
    return np.flatnonzero(found.is_minimum).tolist(), np.flatnonzero(found.is_maximum).tolist()


def figure_2_with(theta1: float = 0.5, theta2: float = 0.85) -> str:
    prior = priors.Discrete([0.2, theta1, theta2], [2000, 1, 1000])
    minima, maxima = turns(COIN, prior, 0.2, theta1, 200)
    return f"modes at n = {maxima}" if minima or maxima else "strictly decreasing"


def claims() -> Iterator[tuple[str, str, str]]:
    """Where each numerical claim is made, what it says, and our value."""
    (minimum,), (maximum,) = turns(*FIGURES["Figure 1"])
    yield "Figure 1", "rises after 11 observations", f"minimum at n = {minimum}"
    yield "Figure 1", "falls after a further 70", f"after {maximum - minimum}, at n = {maximum}"
    yield "Figure 2", "8 modes", figure_2_with()
    yield "Figure 2", "θ1 = 0.45 is strictly decreasing", figure_2_with(theta1=0.45)
    yield "Figure 2", "(θ1 = 0.55, for comparison)", figure_2_with(theta1=0.55)
    yield "Figure 2", "θ2 = 0.8 is strictly decreasing", figure_2_with(theta2=0.8)
    shape = theory.normal_shape(*FIGURES["Figure 3"][:4])
    yield "Figure 3", "falls for nearly 2,000", f"minimum at n = {shape.minimum:.4f}"
    rise = f"{shape.maximum - shape.minimum:.0f}, to n = {shape.maximum:.4f}"
    yield "Figure 3", "then rises for about 30,000", rise

    for name, problem in {
        "Bernoulli": (COIN, priors.Beta(1, 1), 0.3, 0.5),
        "normal": (families.Normal(1), priors.Normal(0, 1), 0, 1),
        "exponential": (families.Exponential(), priors.Gamma(1, 1), 1, 2),
        "Poisson": (families.Poisson(), priors.Gamma(1, 1), 1, 2),
    }.items():
        ratio = np.exp(jp.log_psi(*problem, 10**6) - jp.log_psi_asymptotic(*problem, 10**6))
        yield f"Theorem 9, {name}", "ψ over its asymptote tends to 1", f"{ratio:.7f} at n = 10⁶"

    found = jp.log_concavity(COIN, priors.Beta(7, 1), 3 / 4, 9 / 10, 200)
    yield "§6.1", "Beta(7, 1) is not log-concave at n = 2, 3, 4", f"n = {found.violations}"
    (second, third), bounds = theory.turan_ratio(3**0.5, [2, 3]), theory.turan_bound([2, 3])
    yield "Theorem 13", "R₂(√3) = a₂ = 9/8", f"{8 * second:.12g}/8 and {8 * bounds[0]:.12g}/8"
    values = f"{18 * third:.12g}/18 and {15 * bounds[1]:.12g}/15"
    yield "Theorem 13", "R₃(√3) = 19/18 < a₃ = 16/15", values
    yield "(27)", "R₂(∞) = 10/9", f"{9 * theory.turan_ratio(1e200, 2):.12g}/9"
    ratio = 3 * 5 / 4**2 * second
    yield "§6.2", "(n + 2)Pₙ(√3) is not log-concave at n = 2", f"its ratio is {ratio:.6f} > 1"
    wide = theory.normal_shape(
        families.Normal([2**0.25, 100]), priors.Normal(0, 1), *[[0, 0.5]] * 2
    )
    yield "Theorem 16", "n₀ ≤ 1 if σ² ≤ √2", f"n₀ = {wide.inflection[0]:.12g} at σ² = √2, θ = 0"
    yield "Theorem 16", "n₀ = 0 if θ ≥ 1/2", f"n₀ = {wide.inflection[1]:.12g} at θ = 1/2"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", help="the file to write")
    picture = parser.parse_args().picture
    figure = Figure(figsize=(12, 3.6), layout="constrained")
    for ax, (title, problem) in zip(figure.subplots(1, 3), FIGURES.items(), strict=True):
        jp.plot.psi(*problem, ax=ax).set(title=title, ylabel=r"$\psi(n)$")
        ax.locator_params(axis="x", nbins=5)
    figure.savefig(picture, dpi=100)
    for row in [("where", "the paper", "jaxpost"), ("---",) * 3, *claims()]:
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
