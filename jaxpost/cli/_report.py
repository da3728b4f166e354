"""A curve as text."""

import json
import math
import textwrap

import numpy as np

from jaxpost.expectation import Curve

_MOST_ROWS = 50


def headline(curve: Curve) -> str:
    count = len(curve.maxima)
    return f"{count or 'No'} mode{'s' * (count != 1)} for n = 0 to {len(curve.log_psi) - 1}"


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
