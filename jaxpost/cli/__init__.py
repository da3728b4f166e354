"""The `jaxpost` command."""

import atexit
import gc
import sys

import typer

from jaxpost.cli._cache import keep_compiled_code
from jaxpost.cli._estimators import estimate, risk
from jaxpost.cli._pipes import outlasting_readers
from jaxpost.cli._proof import certify, verify
from jaxpost.cli._psi import psi
from jaxpost.cli._sample_size import sample_size
from jaxpost.cli._scan import scan
from jaxpost.cli._search import search

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in psi, search, certify, verify, scan, sample_size, estimate, risk:
    app.command()(command)


@app.callback()
def _(context: typer.Context) -> None:
    """How much a Bayesian expects to believe in theta0 after n observations drawn under theta1."""
    if "jax" in sys.modules:  # The command runs inside another program, whose settings stand.
        return
    keep_compiled_code()
    # Importing JAX and tracing make many objects and little garbage. Walking through them, at
    # intervals and once more at the exit, is a large part of a short command's time.
    atexit.register(gc.freeze)
    if context.invoked_subcommand not in ("search", "scan", "risk"):
        gc.set_threshold(1_000_000)


@outlasting_readers()
def main() -> None:
    try:
        app(prog_name="jaxpost")
    except OSError as error:
        _refuse(f"{error.filename}: {error.strerror}" if error.filename else error)
    except ValueError as error:
        _refuse(error)


def _refuse(message: object) -> None:
    print("Error:", message, file=sys.stderr)
    sys.exit(2)
