"""`jaxpost estimate` and `jaxpost risk`."""

import json
import math
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import jaxpost as jp
from jaxpost._progress import progress_bar
from jaxpost.cli._options import PICTURES, AsJson, Family, plot_option, save_picture, text

Prior = Annotated[str, text("KIND", "Such as normal:0,10 or flat[0,inf]; flat by default.")]


def estimate(
    file: Annotated[
        Path, typer.Argument(help="A text or CSV file of observations.", show_default=False)
    ],
    family: Family,
    prior: Prior = "flat",
    column: Annotated[
        str | None, text("NAME", "The column to read, by its title or its number.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Print the posterior mean of theta and the posterior's standard deviation."""
    model = jp.files.build_family(family), jp.files.build_point_or_prior("prior", prior)
    x = jp.files.read_observations(file, column)
    mean, deviation = map(float, jp.estimators.summary(*model, x))
    if as_json:
        spread = deviation if deviation < math.inf else "inf"
        print(json.dumps({"n": len(x), "estimate": mean, "standard_deviation": spread}))
        return
    # Enough digits to show the estimate to a millionth of its spread.
    digits = (
        9 if not 0 < deviation < abs(mean) else min(7 + int(math.log10(abs(mean) / deviation)), 17)
    )
    print(f"observations        {len(x)}\nestimate            {mean:.{max(digits, 9)}g}")
    print(f"standard deviation  {deviation:.6g}")


def risk(
    family: Family,
    theta: Annotated[str, text("NUMBER", "The value that the data come from.")],
    n: Annotated[
        str, text("LIST", "The sample sizes; 10,30,100,300 by default.")
    ] = "10,30,100,300",
    prior: Prior = "flat",
    replicates: Annotated[
        str, text("NUMBER", "The samples for each size; 2000 by default.")
    ] = "2000",
    seed: Annotated[int, typer.Option(metavar="NUMBER", min=0, max=2**53)] = 0,
    picture: Annotated[
        Path | None, plot_option("Draw risk against n in a PNG, SVG or PDF.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Simulate the mean squared error of the posterior mean, and set it beside the theory."""
    model: Any = (
        jp.files.build_family(family),
        jp.files.build_point_or_prior("prior", prior),
        jp.files.number("theta", theta),
    )
    sizes = sorted(
        {jp.files.whole_number("n", x, 2, 10**6) for x in jp.files.numbers("n", n.split(","))}
    )
    count = jp.files.number("replicates", replicates)
    if picture:
        jp.files.check_writable("--plot", picture, PICTURES)
    limit, rows = jp.estimators.limit(model[0], model[2]), []
    with progress_bar(True) as report:
        for i, size in enumerate(sizes):
            report(sum(sizes[:i]) / sum(sizes), f"n = {size}", False)
            rows.append(jp.estimators.risk(seed, *model, n=size, replicates=count))
    found, moment = jp.estimators.Risk(*np.transpose(rows)), limit.second_moment(seed)
    theory = moment / limit.rate.at(np.array(sizes)) ** 2
    if picture:
        save_picture(picture, lambda ax: jp.plot.risk(sizes, found, theory, ax=ax).legend())

    columns = {
        "n": sizes,
        "risk": found.value,
        "standard_error": found.standard_error,
        "theory": theory,
    }
    columns |= {"bias": found.bias, "bias_standard_error": found.bias_standard_error}
    if as_json:
        law = {"exponent": limit.rate.exponent, "log_factor": limit.rate.log_factor}
        law |= {
            "second_moment": moment.value,
            "second_moment_standard_error": moment.standard_error,
        }
        print(json.dumps({name: np.asarray(x).tolist() for name, x in columns.items()} | law))
        return
    error = f" +/- {moment.standard_error:.2g}" if moment.standard_error else ""
    scale = f"n^{2 * limit.rate.exponent:.6g}".removesuffix("^1") + " ln n" * limit.rate.log_factor
    print(f"In theory the risk tends to {moment:.6g}{error} over {scale}.\n")
    print("".join(f"{title:>12}" for title in ("n", "risk", "+/-", "theory", "bias", "+/-")))
    for row in zip(*columns.values(), strict=True):
        print(
            "".join(f"{x:>12.{digits}g}" for x, digits in zip(row, (9, 5, 2, 5, 3, 2), strict=True))
        )
