"""Draw Figures 1 to 3 of Hart and Rinott into one picture."""

import argparse

from matplotlib.figure import Figure

import jaxpost as jp
from jaxpost import families, priors

COIN = families.Bernoulli()
FIGURES = {
    "Figure 1": (COIN, priors.Discrete([0.5, 0.65, 0.85], [4100, 1, 900]), 0.5, 0.65, 130),
    "Figure 2": (COIN, priors.Discrete([0.2, 0.5, 0.85], [2000, 1, 1000]), 0.2, 0.5, 30),
    "Figure 3": (families.Normal(100), priors.Normal(0, 1), -1 / 3, 1 / 3, 60_000),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", help="the file to write")
    picture = parser.parse_args().picture
    figure = Figure(figsize=(12, 3.6), layout="constrained")
    for ax, (title, problem) in zip(figure.subplots(1, 3), FIGURES.items(), strict=True):
        jp.plot.psi(*problem, ax=ax).set(title=title, ylabel=r"$\psi(n)$")
        ax.locator_params(axis="x", nbins=5)
    figure.savefig(picture, dpi=100)


if __name__ == "__main__":
    main()
