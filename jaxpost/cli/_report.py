"""Curves and certificates as text."""

import json
import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxpost.expectation import Curve
from jaxpost.proof import Certificate

_MOST_ROWS = 50


def _modes(count: int) -> str:
    return f"{count or 'No'} mode{'s' * (count != 1)}"


def headline(curve: Curve) -> str:
    return f"{_modes(len(curve.maxima))} for n = 0 to {len(curve.log_psi) - 1}"


def _turns(curve: Curve) -> dict[int, str]:
    return dict.fromkeys(curve.maxima.tolist(), "maximum") | dict.fromkeys(
        curve.minima.tolist(), "minimum"
    )


def _psi_text(log_psi: float) -> str:
    return f"exp({log_psi:.8g})" if -math.inf < log_psi < -700 else f"{math.exp(log_psi):.8g}"


def summary(curve: Curve) -> str:
    places = f", at n = {', '.join(map(str, curve.maxima))}" if len(curve.maxima) else ""
    lines = [
        f"psi(n) is the expected posterior {curve.quantity} of theta0, for data from theta1.",
        textwrap.fill(f"{headline(curve)}{places}.", 100),
        "Every step's sign is settled.",
    ]
    if curve.undecided:
        lines[-1] = (
            f"Undecided steps: {curve.undecided}. They are too flat to settle, and may hide modes."
        )
    rows = sorted(({0: "", len(curve.log_psi) - 1: ""} | _turns(curve)).items())
    lines += ["", f"{'n':>8}  psi(n)"]
    table = [f"{n:>8}  {_psi_text(curve.log_psi[n]):<18}{turn}".rstrip() for n, turn in rows]
    if len(table) > _MOST_ROWS:
        table[_MOST_ROWS - 1 : -1] = [f"{'...':>8}  (--csv or --json lists every n)"]
    return "\n".join(lines + table)


def as_json(curve: Curve) -> str:
    return json.dumps(
        {
            "n": list(range(len(curve.log_psi))),
            # JSON has no infinity.
            "log_psi": [x if math.isfinite(x) else str(x) for x in curve.log_psi.tolist()],
            "modes": curve.maxima.tolist(),
            "minima": curve.minima.tolist(),
            "undecided": curve.undecided,
            "quantity": curve.quantity,
        }
    )


def as_csv(curve: Curve) -> str:
    turns = _turns(curve)
    values = enumerate(zip(curve.log_psi.tolist(), np.exp(curve.log_psi).tolist(), strict=True))
    rows = (f"{n},{log_psi},{psi},{turns.get(n, '')}" for n, (log_psi, psi) in values)
    return "\n".join(["n,log_psi,psi,turn", *rows])


def _inline(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    if not isinstance(value, dict):
        return str(value)
    arguments = ", ".join(f"{key} {_inline(item)}" for key, item in value.items() if key != "kind")
    return f"{value['kind']}({arguments})".removesuffix("()")


def _runs(sizes: Sequence[int]) -> str:
    """Such as "2, 4 to 9, 12"."""
    runs = np.split(sizes, np.flatnonzero(np.diff(sizes) > 1) + 1)
    return ", ".join(
        f"{run[0]} to {run[-1]}" if len(run) > 3 else ", ".join(map(str, run)) for run in runs
    )


def certificate_summary(certificate: Certificate) -> str:
    problem = [f"{key:<8}{_inline(value)}" for key, value in certificate.exact.items()]
    n_max, modes = certificate.exact["n_max"], certificate.modes
    span = "over all n" if certificate.all_n else f"below n = {n_max}"
    claims = [f"{_modes(len(modes))} {span}{f', at n = {_runs(modes)}' if modes else ''}."]
    if certificate.ties:
        claims.append(f"Exact ties: psi(n + 1) = psi(n) at n = {_runs(certificate.ties)}.")
    if certificate.not_log_concave:
        claims.append(f"Not log-concave at n = {_runs(certificate.not_log_concave)}.")
    elif certificate.not_log_concave is not None:
        claims.append(f"Log-concave below n = {n_max}.")
    if certificate.all_n:
        claims.append(
            f"Proved: psi strictly decreases from n = {certificate.decreasing_from} on, "
            "and every earlier step is decided in ball or exact arithmetic."
        )
    elif certificate.proved:
        claims.append(f"Proved below n = {n_max}, but not for all n: {certificate.reason}.")
    else:
        claims.append(f"NOT PROVED, {certificate.reason}.")
    return "\n".join([*problem, "", *(textwrap.fill(claim, 100) for claim in claims)])
