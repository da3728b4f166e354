"""`jaxpost scan`."""

import contextlib
import datetime
import logging
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

import jaxpost as jp
from jaxpost.cli._options import INTERRUPTED, PICTURES, plot_option, save_picture, text

_BAR = 40  # The characters in the histogram's longest bar.


def scan(
    file: Annotated[Path, typer.Argument(help="A TOML or JSON scan file.", show_default=False)],
    out: Annotated[Path | None, text("FOLDER", "Where the results go.")] = None,
    columns: Annotated[
        str | None,
        text(
            "LIST",
            "More columns: first_mode, last_mode, peak, peak_n, rebound, log_concave, curve, "
            "or log psi at some n, such as log_psi_100.",
        ),
    ] = None,
    where: Annotated[str | None, text("FILTER", "Keep only rows such as 'modes >= 8'.")] = None,
    best: Annotated[str | None, text("K", "Keep only the best K rows.")] = None,
    by: Annotated[str | None, text("COLUMN", "Rank by this column; modes by default.")] = None,
    scheduler: Annotated[str | None, text("ADDRESS", "Compute on this Dask cluster.")] = None,
    shard: Annotated[str | None, text("I/N", "Compute only every Nth chunk, from chunk I.")] = None,
    chunk_size: Annotated[str | None, text("POINTS", "About how many go in each file.")] = None,
    picture: Annotated[Path | None, plot_option("Map a column over the first two axes.")] = None,
    plot_column: Annotated[str | None, text("COLUMN", "By default, the one that ranks.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Estimate the time and the disk use; write nothing.")
    ] = False,
) -> None:
    """Count the modes at every point of a grid. The same command resumes a scan."""
    flags = {"columns": columns, "where": where, "best": best, "by": by}
    table = jp.files.read_table(file) | {
        key: value for key, value in flags.items() if value is not None
    }
    options: dict[str, Any] = {"chunk_size": chunk_size, "shard": shard}
    column = plot_column or str(table.get("by", "modes")).removeprefix("-")
    if picture:
        _check_map(picture, out, table, column)
    if dry_run:
        print(_estimate(jp.scanning.estimate_scan(table, out, **options)))
        return
    if out is None:
        raise ValueError("give --out, the folder for the results, or --dry-run")
    try:
        with _without_logs() if scheduler else contextlib.nullcontext():
            result = jp.scanning.scan(table, out, scheduler=scheduler, **options)
    except KeyboardInterrupt:
        print("Stopped. The finished chunks are kept; the same command resumes.", file=sys.stderr)
        sys.exit(INTERRUPTED)
    print(_summary(result, out, shard))
    if picture:
        results = jp.scanning.open_scan(out)
        save_picture(picture, lambda ax: jp.plot.scan_map(results, column, ax=ax))


@contextlib.contextmanager
def _without_logs() -> Iterator[None]:
    """Dask and Tornado log tracebacks when a scheduler is lost, which the scan itself reports."""
    logging.disable(logging.CRITICAL)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


def _check_map(picture: Path, out: Path | None, table: dict[str, Any], column: str) -> None:
    if out and out.resolve() in picture.resolve().parents:
        raise ValueError("--plot must be outside the results, where every file is read as Parquet")
    jp.files.check_writable("--plot", picture, PICTURES)
    spec = jp.scanning.Spec.of(table)
    jp.files.check_name(column, "column to plot", [*spec.dtypes, *spec.axes])
    if len(spec.axes) < 2:
        raise ValueError("--plot draws a map, which needs two axes")


def _estimate(estimate: "jp.scanning.ScanEstimate") -> str:
    from rich.filesize import decimal

    time = datetime.timedelta(seconds=max(round(estimate.seconds), bool(estimate.points_left)))
    return (
        f"points  {estimate.points:,} in {estimate.chunks:,} chunks\n"
        f"to do   {estimate.points_left:,}\n"
        f"disk    about {decimal(estimate.disk_bytes)}\n"
        f"time    about {time} here, and some seconds to compile"
    )


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.rjust, row, widths)) for row in rows]


def _summary(result: "jp.scanning.ScanResult", out: Path, shard: str | None) -> str:
    part = f" of shard {shard}" if shard else ""
    lines = [f"{result.points:,} points{part} in {out}; {result.computed:,} computed now."]
    if not result.complete:
        lines.append("Other shards are not finished.")
    if result.matched < result.points:
        lines.append(f"{result.matched:,} points meet the filter.")
    if result.undecided:
        lines.append(f"{result.undecided:,} points have undecided steps, which may hide modes.")
        lines.append("Their column undecided is above 0, and jaxpost certify --at settles one.")
    lines += [
        f"{count:,} points have no result: {status}."
        for status, count in result.statuses.most_common()
        if status != "ok"
    ]
    if result.histogram:
        counts, most = sorted(result.histogram.items()), max(result.histogram.values())
        header, *rows = _aligned([["modes", "points"], *([str(k), f"{n:,}"] for k, n in counts)])
        bars = ("#" * round(_BAR * count / most) for _, count in counts)
        lines += [
            "",
            header,
            *(f"{row}  {bar}".rstrip() for row, bar in zip(rows, bars, strict=True)),
        ]
    if result.best:
        names = [name for name in result.best[0] if name != "status"]
        # An axis's value is printed whole, because rounding it can change the modes.
        cells = [["-" if row[n] is None else repr(row[n]) for n in names] for row in result.best]
        lines += ["", "The best points:", *_aligned([names, *cells])]
    return "\n".join(lines)
