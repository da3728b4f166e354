"""One curve as text."""

import json
import math
import textwrap
from typing import NamedTuple

import numpy as np

import jaxpost as jp
from jaxpost.cli._report import as_runs, count_of_modes, log_concave_up_to

_MOST_ROWS = 50  # About one screen.


def _psi_text(log_psi: float) -> str:
    is_extreme = 700 < abs(log_psi) < math.inf
    return f"exp({log_psi:.8g})" if is_extreme else f"{math.exp(log_psi):.8g}"


class CurveReport(NamedTuple):
    curve: "jp.expectation.Curve"
    log_asymptote: np.ndarray | None
    curvature: "jp.theory.Curvature | None"
    """At 1 ≤ n < n_max."""

    def headline(self) -> str:
        modes, last = len(self.curve.maxima), len(self.curve.log_psi) - 1
        return f"{count_of_modes(modes)} for n = 0 to {last}"

    def _turns(self) -> dict[int, str]:
        maxima, minima = self.curve.maxima.tolist(), self.curve.minima.tolist()
        return dict.fromkeys(maxima, "maximum") | dict.fromkeys(minima, "minimum")

    def _extras(self) -> dict[str, list[float | None]]:
        """The columns that were asked for, with None where there is no value."""
        columns, length = {}, len(self.curve.log_psi)
        if self.log_asymptote is not None:
            columns["log_asymptote"] = self.log_asymptote.tolist()
        if self.curvature is not None:
            for name, values in zip(("curvature", "curvature_error"), self.curvature, strict=True):
                columns[name] = [None, *values.tolist(), None][:length]
        return columns

    def _concavity(self) -> list[str]:
        if self.curvature is None:
            return []
        values, errors = (np.asarray(x)[1:] for x in self.curvature)
        claims = {
            "Not log-concave": values > errors,
            "Log-concavity is undecided": ~(abs(values) > errors),
        }
        lines = [
            textwrap.shorten(f"{claim} at n = {as_runs((np.flatnonzero(mask) + 2).tolist())}.", 500)
            for claim, mask in claims.items()
            if mask.any()
        ]
        return lines or [log_concave_up_to(len(self.curve.log_psi) - 1)]

    def summary(self) -> str:
        curve = self.curve
        places = f", at n = {', '.join(map(str, curve.maxima))}" if len(curve.maxima) else ""
        lines = [
            f"psi(n) is the expected posterior {curve.quantity} of theta0, for data from theta1.",
            f"{self.headline()}{places}.",
            f"Undecided steps: {curve.undecided}. They are too flat to settle, and may hide modes."
            if curve.undecided
            else "Every step's sign is settled.",
            *self._concavity(),
        ]
        columns = {"psi(n)": curve.log_psi, "asymptote": self.log_asymptote}
        columns = {name: logs for name, logs in columns.items() if logs is not None}

        def row(n: int | str, cells: list[str], turn: str = "") -> str:
            return f"{n:>8}  {''.join(f'{cell:<17} ' for cell in cells)}{turn}".rstrip()

        turns = sorted(({0: "", len(curve.log_psi) - 1: ""} | self._turns()).items())
        table = [row(n, [_psi_text(x[n]) for x in columns.values()], turn) for n, turn in turns]
        if len(table) > _MOST_ROWS:
            table[_MOST_ROWS - 1 : -1] = [row("...", ["(--csv or --json lists every n)"])]
        return "\n".join(
            [*(textwrap.fill(x, 100) for x in lines), "", row("n", [*columns]), *table]
        )

    def as_json(self) -> str:
        curve = self.curve
        # JSON has no infinity and no NaN.
        columns = {
            name: [x if x is None or math.isfinite(x) else str(x) for x in values]
            for name, values in {"log_psi": curve.log_psi.tolist(), **self._extras()}.items()
        }
        return json.dumps(
            {
                "n": list(range(len(curve.log_psi))),
                **columns,
                "modes": curve.maxima.tolist(),
                "minima": curve.minima.tolist(),
                "undecided": curve.undecided,
                "quantity": curve.quantity,
            }
        )

    def as_csv(self) -> str:
        logs, turns = self.curve.log_psi, self._turns()
        columns = {
            "n": range(len(logs)),
            "log_psi": logs.tolist(),
            "psi": np.exp(logs).tolist(),
            "turn": [turns.get(n) for n in range(len(logs))],
            **self._extras(),
        }
        rows = (
            ",".join("" if x is None else str(x) for x in row)
            for row in zip(*columns.values(), strict=True)
        )
        return "\n".join([",".join(columns), *rows])
