"""Rerun the searches behind the certificates in records/, or draw those certificates.

docs/search.md says which machine each was found on. Another may find a different prior.
"""

import argparse
from pathlib import Path

from matplotlib.figure import Figure

import jaxpost as jp
from jaxpost import families

RECORDS = Path(__file__).parent.parent / "records"
SEARCHES = {
    "atoms3": {"atoms": 3},
    "atoms4": {"atoms": 4},
    "atoms5": {"atoms": 5, "seed": 1},
    "atoms6": {"atoms": 6, "rounds": 150},
    "atoms7": {"atoms": 7, "rounds": 28},
    "atoms8": {"atoms": 8},
    "betas3": {"betas": 3},
    "poisson3": {"atoms": 3, "family": families.Poisson()},
    "beta_not_log_concave": {"betas": 1, "objective": "log_concavity"},
}
DRAWN = {"atoms3": "3 atoms", "betas3": "3 Beta densities", "atoms8": "8 atoms"}


def rerun(names: list[str], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in names or SEARCHES:
        find = jp.search(**SEARCHES[name])
        if find.interrupted:
            return
        find.save(folder / f"{name}.json")
        print(f"{name}: {find.count} modes; all_n is {find.all_n}")


def draw(picture: Path) -> None:
    figure = Figure(figsize=(12, 3.6), layout="constrained")
    for ax, (name, title) in zip(figure.subplots(1, len(DRAWN)), DRAWN.items(), strict=True):
        proof = jp.verify(RECORDS / f"{name}.json")
        jp.plot.psi(*proof.problem[:4], proof.modes[-1] + 6, ax=ax, marker=None)
        ax.set(title=f"{title}: {proof.count} modes", ylabel=r"$\psi(n)$")
    figure.savefig(picture, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(SEARCHES)}; by default all")
    task = parser.add_mutually_exclusive_group(required=True)
    task.add_argument("--out", type=Path, help="rerun, and write the certificates to this folder")
    task.add_argument("--draw", type=Path, help="draw the stored certificates in this file")
    options = parser.parse_args()
    if unknown := set(options.names) - set(SEARCHES):
        parser.error(f"there is no record called {min(unknown)}")
    if options.draw:
        draw(options.draw)
    else:
        rerun(options.names, options.out)


if __name__ == "__main__":
    main()
