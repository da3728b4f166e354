"""What the commands share."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import jaxpost as jp

INTERRUPTED = 130  # The exit code that shells give for Ctrl-C.
PICTURES = ".png", ".svg", ".pdf", ".jpg", ".jpeg", ".eps"


def text(metavar: str, help: str) -> Any:
    """An option that is kept as typed, so that a number may be a fraction."""
    return typer.Option(metavar=metavar, help=help, show_default=False)


def plot_option(help: str) -> Any:
    return typer.Option("--plot", metavar="FILE", help=help)


# The registry cannot be read here, since --help must not wait for JAX.
FAMILIES = "A family, such as bernoulli, binomial:5 or normal:2. Any unknown name lists them all"

Family = Annotated[str, text("KIND", f"{FAMILIES}.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
NMax = Annotated[str | None, text("NUMBER", "The last n examined; 200 by default.")]
Out = Annotated[Path | None, text("FILE", "Save the certificate in a JSON file.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace the --out file, whatever it holds.")
]
AsCertificate = Annotated[
    bool, typer.Option("--json", help="Print the certificate in place of the summary.")
]


def save_picture(path: Path, *panels: Callable[[Any], Any]) -> None:
    """Call each of `panels` on new Axes, one above the other, and save them."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 1.5 + 2.5 * len(panels)), layout="constrained")
    grid, image = figure.subplots(len(panels), sharex=True, squeeze=False), io.BytesIO()
    for draw, ax in zip(panels, grid[:, 0], strict=True):
        draw(ax)
        ax.label_outer()
    figure.savefig(image, format=path.suffix[1:].lower(), dpi=150)
    jp.files.write_whole(path, image.getvalue())
