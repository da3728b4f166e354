"""`jaxpost psi`."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import jaxpost as jp
from jaxpost.cli._curve_report import CurveReport
from jaxpost.cli._options import FAMILIES, PICTURES, NMax, plot_option, save_picture, text


def psi(
    file: Annotated[
        Path | None,
        typer.Argument(help="A TOML or JSON problem file. Flags override it.", show_default=False),
    ] = None,
    family: Annotated[
        str | None, text("KIND", f"{FAMILIES}. With categorical:COUNT, each theta is a list.")
    ] = None,
    atoms: Annotated[str | None, text("LIST", "A discrete prior's atoms, such as 0.2,1/2.")] = None,
    weights: Annotated[str | None, text("LIST", "Their weights, which are normalised.")] = None,
    prior: Annotated[
        str | None,
        text(
            "KIND",
            "Another prior: beta:A,B, gamma:SHAPE,RATE, normal:MU,SIGMA, dirichlet:ALPHAS or flat.",
        ),
    ] = None,
    theta0: Annotated[str | None, text("NUMBER", "The value whose posterior is followed.")] = None,
    theta1: Annotated[str | None, text("NUMBER", "The value that the data come from.")] = None,
    n_max: NMax = None,
    picture: Annotated[
        Path | None, plot_option("Draw the curve in a PNG, SVG or PDF file.")
    ] = None,
    log: Annotated[bool, typer.Option("--log", help="Draw log psi.")] = False,
    asymptote: Annotated[
        bool, typer.Option("--asymptote", help="Add the asymptote of Theorem 9.")
    ] = False,
    curvature: Annotated[
        bool, typer.Option("--curvature", help="Add the second differences of log psi.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print every value as JSON.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print every value as CSV.")] = False,
) -> None:
    """Compute psi(0), ..., psi(n_max) and find its modes. Any number may be a fraction."""
    if as_json and as_csv:
        raise ValueError("choose one of --json and --csv")
    table = jp.files.read_table(file) if file else {}
    flags = {"family": family, "prior": prior, "theta0": theta0, "theta1": theta1, "n_max": n_max}
    table |= {key: value for key, value in flags.items() if value is not None}
    lists = {
        key: listed.split(",")
        for key, listed in (("atoms", atoms), ("weights", weights))
        if listed is not None
    }
    if lists:
        if prior is not None:
            raise ValueError("give either --prior, or --atoms and --weights")
        stated = table.get("prior")
        kept = (
            stated
            if isinstance(stated, dict) and lists.keys() <= stated.keys()
            else {"kind": "discrete"}
        )
        table["prior"] = kept | lists
    problem = jp.files.build_problem(table)
    if picture:
        jp.files.check_writable("--plot", picture, PICTURES)

    sizes = np.arange(jp.expectation.as_n_max(problem.n_max) + 1)
    limit = np.asarray(jp.theory.log_psi_asymptotic(*problem[:4], sizes)) if asymptote else None
    bends = jp.theory.bounded_curvature(*problem[:4], sizes[1:-1]) if curvature else None
    report = CurveReport(jp.expectation.Curve.of(*problem), limit, bends)
    if picture:
        panels = [lambda ax: _draw(report, ax, log)]
        panels += [] if bends is None else [lambda ax: _legend(jp.plot.bends(bends, ax=ax), sizes)]
        save_picture(picture, *panels)
    print(report.as_json() if as_json else report.as_csv() if as_csv else report.summary())


def _draw(report: CurveReport, ax: Any, log: bool) -> None:
    jp.plot.curve(report.curve, ax=ax, log=log, log_asymptote=report.log_asymptote)
    ax.set_title(report.headline())
    _legend(ax, report.curve.log_psi)


def _legend(ax: Any, points: np.ndarray) -> None:
    if ax.get_legend_handles_labels()[0]:
        ax.legend(loc="best" if len(points) < 10_000 else "upper right")
