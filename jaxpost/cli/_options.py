"""Options that the commands share."""

from pathlib import Path
from typing import Annotated, Any, TypeAlias

import typer


def text(metavar: str, help: str) -> Any:
    """An option that is kept as typed, so that a number may be a fraction."""
    return typer.Option(metavar=metavar, help=help, show_default=False)


FAMILIES = "bernoulli, binomial:TRIALS, poisson, normal:SIGMA, exponential or geometric"

NMax: TypeAlias = Annotated[str | None, text("NUMBER", "The last n examined; 200 by default.")]
Out: TypeAlias = Annotated[Path | None, text("FILE", "Save the certificate in a JSON file.")]
AsCertificate: TypeAlias = Annotated[
    bool, typer.Option("--json", help="Print the certificate in place of the summary.")
]
