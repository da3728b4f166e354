"""`jaxpost search`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import jaxpost as jp
from jaxpost.cli._options import FAMILIES, INTERRUPTED, AsCertificate, NMax, Out, Overwrite, text
from jaxpost.cli._proof import deliver


def _listed(value: str | None) -> list[str | None] | None:
    if value is None:
        return None
    return [None if item.strip() in ("_", "?") else item for item in value.split(",")]


def _count_or_list(value: str | None) -> str | list[str | None] | None:
    return _listed(value) if value and "," in value else value


def search(
    atoms: Annotated[
        str | None,
        text("COUNT|LIST", "How many atoms, 3 by default; or a list such as 0.2,_,_ with _ free."),
    ] = None,
    betas: Annotated[
        str | None,
        text("COUNT|LIST", "In place of atoms: how many Beta densities, or their means."),
    ] = None,
    family: Annotated[str | None, text("KIND", f"{FAMILIES}. The default is bernoulli.")] = None,
    weights: Annotated[str | None, text("LIST", "Weights to hold, such as 1/2,_,_.")] = None,
    theta0: Annotated[str | None, text("NUMBER", "Hold theta0 at this value.")] = None,
    theta1: Annotated[str | None, text("NUMBER", "Hold theta1 at this value.")] = None,
    free_theta1: Annotated[
        bool, typer.Option("--free-theta1", help="Let theta1 lie off the atoms.")
    ] = False,
    min_weight: Annotated[
        str | None, text("NUMBER", "The least weight; 1/3001 by default.")
    ] = None,
    atom_range: Annotated[str | None, text("LOW,HIGH", "Where the atoms may lie.")] = None,
    n_max: NMax = None,
    objective: Annotated[
        str, text("NAME", "modes, rebound or log-concavity; modes by default.")
    ] = "modes",
    start: Annotated[Path | None, text("FILE", "Begin from this problem or certificate.")] = None,
    seed: Annotated[str | None, text("NUMBER", "Fixes the result; 0 by default.")] = None,
    rounds: Annotated[str | None, text("NUMBER", "Stop after this many rounds.")] = None,
    seconds: Annotated[str | None, text("NUMBER", "Search for this long, then prove.")] = None,
    out: Out = None,
    overwrite: Overwrite = False,
    as_json: AsCertificate = False,
) -> None:
    """Find the prior with the most modes, and prove it. Ctrl-C saves the best so far."""
    if out:
        jp.files.check_writable("--out", out, (".json",))
    given: dict[str, Any] = {"min_weight": min_weight, "n_max": n_max, "seed": seed}
    find = jp.search(
        _count_or_list(atoms),
        family=None if family is None else jp.files.build_family(family),
        betas=_count_or_list(betas),
        weights=_listed(weights),
        theta0=theta0,
        theta1=theta1,
        free_theta1=free_theta1,
        atom_range=_listed(atom_range),
        objective=objective,
        start=start,
        rounds=rounds,
        seconds=seconds,
        **{name: value for name, value in given.items() if value is not None},
    )
    note = ""
    if jp.files.fold_name(objective) != "modes":
        note = f"\nThe {objective} objective is {find.score:.6g}, in floating point."
    if find.interrupted:
        print(f"Interrupted in round {find.rounds}.", file=sys.stderr)
    deliver(find, out, overwrite, as_json, note)
    sys.exit(INTERRUPTED if find.interrupted else 0)
