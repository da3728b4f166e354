"""`jaxpost certify` and `jaxpost verify`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from jaxpost import proof
from jaxpost.cli import _report
from jaxpost.cli._options import AsCertificate, NMax, Out
from jaxpost.files import check_writable, read_table


def certify(
    file: Annotated[Path, typer.Argument(help="A TOML or JSON problem file.", show_default=False)],
    n_max: NMax = None,
    out: Out = None,
    as_json: AsCertificate = False,
) -> None:
    """Prove the modes of the problem in a file. Exits with 1 if they are numerical only."""
    table = read_table(file) | ({} if n_max is None else {"n_max": n_max})
    if out:
        check_writable("--out", out, (".json",))
    certificate = proof.certify_table(table, log_concavity=True)
    deliver(certificate, out, as_json)
    sys.exit(0 if certificate.proved else 1)


def verify(
    file: Annotated[Path, typer.Argument(help="A certificate.", show_default=False)],
) -> None:
    """Prove every claim in a certificate again. Exits with 0 only if all are proved."""
    try:
        certificate = proof.verify(file)
    except proof.UnprovedError as error:
        print(f"NOT VERIFIED\n{error}")
        sys.exit(1)
    print(
        f"{_report.certificate_summary(certificate)}\nVerified: every claim in the file is proved."
    )


def deliver(
    certificate: proof.Certificate, out: Path | None, as_json: bool, note: str = ""
) -> None:
    """Save it and print it. If either fails, the other still happens."""
    try:
        if out:
            certificate.save(out)
    finally:
        summary = _report.certificate_summary(certificate) + note
        print(certificate.to_json() if as_json else summary)
