"""`jaxpost certify` and `jaxpost verify`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import jaxpost as jp
from jaxpost.cli import _report
from jaxpost.cli._options import AsCertificate, NMax, Out, Overwrite, text


def certify(
    file: Annotated[
        Path,
        typer.Argument(
            help="A problem file; or with --at, a scan's file or folder.", show_default=False
        ),
    ],
    at: Annotated[str | None, text("POINT", "A point of a scan, such as low=0.2,w=1/10.")] = None,
    n_max: NMax = None,
    out: Out = None,
    overwrite: Overwrite = False,
    as_json: AsCertificate = False,
) -> None:
    """Prove the modes of the problem in a file. Exits with 1 if they are numerical only."""
    if at is None and file.is_dir():
        raise ValueError(f"{file} is a folder; give --at, the point of the scan to prove")
    table = (
        jp.files.read_table(file)
        if at is None
        else jp.scanning.table_at(file, _point(at), only_axes=True)
    )
    table |= {} if n_max is None else {"n_max": n_max}
    if out:
        jp.files.check_writable("--out", out, (".json",))
    certificate = jp.certify_table(table, log_concavity=True)
    deliver(certificate, out, overwrite, as_json)
    sys.exit(0 if certificate.proved else 1)


def _point(at: str) -> dict[str, str]:
    pairs = [pair.rpartition("=") for pair in at.split(",")]
    point = {name.strip(): value for name, _, value in pairs}
    if "" in point or len(point) < len(pairs):
        raise ValueError(f"--at must give each axis once, as in low=0.2,w=1, but it is {at!r}")
    return point


def verify(
    file: Annotated[Path, typer.Argument(help="A certificate.", show_default=False)],
) -> None:
    """Prove every claim in a certificate again. Exits with 0 only if all are proved."""
    try:
        certificate = jp.verify(file)
    except jp.UnprovedError as error:
        print(f"NOT VERIFIED\n{error}")
        sys.exit(1)
    print(_report.certificate_summary(certificate))
    table = jp.files.read_table(file)
    claims = [key for key in ("modes", "ties", "not_log_concave") if key in table]
    print(f"Verified: {', '.join(claims + ['all_n'] * table.get('all_n', False))}.")
    texts = [
        key for key in ("name", "reason") if table.get(key, "") not in ("", certificate.reason)
    ]
    if texts:
        print(f"Not checked: the text of {' and '.join(texts)}.")


def deliver(
    certificate: "jp.Certificate", out: Path | None, overwrite: bool, as_json: bool, note: str = ""
) -> None:
    """Save it and print it. If either fails, the other still happens."""
    try:
        if out:
            certificate.save(out, overwrite=overwrite)
    finally:
        summary = _report.certificate_summary(certificate) + note
        print(certificate.to_json() if as_json else summary)
