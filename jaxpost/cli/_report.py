"""Certificates as text, and phrases that other reports share."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

import jaxpost as jp


def count_of_modes(count: int) -> str:
    return f"{count or 'No'} mode{'s' * (count != 1)}"


def log_concave_up_to(n_max: int) -> str:
    return f"Log-concave at the centres 2 <= n < {n_max}."


def _inline(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    if not isinstance(value, dict):
        return str(value)
    arguments = ", ".join(f"{key} {_inline(item)}" for key, item in value.items() if key != "kind")
    return f"{value['kind']}({arguments})".removesuffix("()")


def as_runs(sizes: Sequence[int]) -> str:
    """Such as "2, 4 to 9, 12"."""
    runs = np.split(sizes, np.flatnonzero(np.diff(sizes) > 1) + 1)
    return ", ".join(
        f"{run[0]} to {run[-1]}" if len(run) > 3 else ", ".join(map(str, run)) for run in runs
    )


def certificate_summary(certificate: "jp.Certificate") -> str:
    problem = [f"{key:<8}{_inline(value)}" for key, value in certificate.exact.items()]
    n_max, modes = certificate.exact["n_max"], certificate.modes
    span = "over all n" if certificate.all_n else f"below n = {n_max}"
    claims = [
        f"{count_of_modes(len(modes))} {span}{f', at n = {as_runs(modes)}' if modes else ''}."
    ]
    if certificate.ties:
        claims.append(f"Exact ties: psi(n + 1) = psi(n) at n = {as_runs(certificate.ties)}.")
    if certificate.not_log_concave:
        claims.append(f"Not log-concave at n = {as_runs(certificate.not_log_concave)}.")
    elif certificate.not_log_concave is not None:
        claims.append(log_concave_up_to(n_max))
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
