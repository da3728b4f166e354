"""Time every public function, and rank them by their distance from the arithmetic.

Each case runs in a new process: a first call for one problem, a second, a batch that grows towards
a million, and the same at ten times the usual n. Give words to run only the cases that hold them.
A result that is not finite stops the run.
"""

import argparse
import functools
import math
import sys
from typing import Any, NamedTuple

import jax
import numpy as np
from benchmark import describe, in_new_process, peak_megabytes, require, seconds_per_division, timed
from benchmark_cases import CASES

BATCH_SECONDS = 0.3
MOST_PROBLEMS = 10**6


class Row(NamedTuple):
    name: str
    first: float
    second: float
    size: int
    each: float
    growth: float | None
    megabytes: float


def check_numbers(name: str, result: Any) -> None:
    """Each float in a result must be finite, or at least some if the case marks absent values."""
    floats = [x for x in jax.tree.leaves(result) if np.asarray(x).dtype.kind == "f"]
    is_finite = [np.isfinite(x).all() for x in floats]
    require(any(is_finite) if CASES[name].has_gaps else is_finite, f"{name} gives finite numbers")


def checked_times(name: str, size: int, n: int, repeats: int) -> tuple[float, float]:
    """The seconds of the first call for a batch of this size, and the least of the later ones."""
    theta = np.random.default_rng(size).uniform(0.3, 0.7, size)
    call = functools.partial(CASES[name].call, theta if size > 1 else theta[0], n)
    first, later, result = timed(call, repeats)
    check_numbers(name, result)
    return first, later


def measure(name: str) -> Row:
    case = CASES[name]
    first, second = checked_times(name, 1, case.n or 0, 3)
    size, seconds = 1, second
    while case.is_batched and seconds < BATCH_SECONDS / 10 and size < MOST_PROBLEMS:
        # The time of a small batch is mostly fixed, so this falls short of the aim at first.
        size = min(size * 10 ** int(math.log10(BATCH_SECONDS / seconds)), MOST_PROBLEMS)
        _, seconds = checked_times(name, size, case.n or 0, 1)
    growth = checked_times(name, size, 10 * case.n, 1)[1] / seconds if case.n else None
    return Row(name, first, second, size, seconds / size, growth, peak_megabytes())


def duration(seconds: float) -> str:
    scale, unit = next(
        x for x in ((1, "s"), (1e3, "ms"), (1e6, "µs"), (1e9, "ns")) if seconds * x[0] >= 1
    )
    return f"{float(f'{seconds * scale:.2g}'):g} {unit}"


def line(row: Row, division: float) -> tuple[float, str]:
    """The row's distance from the arithmetic, and its text."""
    case = CASES[row.name]
    distance = row.each / (case.terms * division)
    cells = [
        row.name,
        f"{case.n or ''}",
        *map(duration, (row.first, row.second, row.each)),
        f"{row.size:,}",
        f"{row.growth:.1f}" if row.growth else "",
        f"{row.megabytes:,.0f}",
        f"{float(f'{distance:.2g}'):,.0f}",
    ]
    return distance, f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    words = parser.parse_args().words or [""]
    names = [name for name in CASES if any(word in name for word in words)]
    division, lines = in_new_process(seconds_per_division), []
    print(in_new_process(describe))
    for name in names:
        lines.append(line(in_new_process(measure, name), division))
        print(lines[-1][1], file=sys.stderr, flush=True)
    titles = (
        "case",
        "n",
        "first call",
        "second",
        "each, in a batch",
        "of",
        "at 10n",
        "peak MB",
        "× floor",
    )
    print(f"\n| {' | '.join(titles)} |\n{'| --- ' * len(titles)}|")
    print(*(text for _, text in sorted(lines, reverse=True)), sep="\n")


if __name__ == "__main__":
    main()
