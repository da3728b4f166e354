"""Check a certificate file against a new proof."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from jaxpost.files import Table, number, numbers, read_table
from jaxpost.proof._certificate import FORMAT_VERSION, Certificate
from jaxpost.proof._certify import checked, extend, prove
from jaxpost.proof._model import Model, NoProofError, whole

_LOOK_AHEAD = 1000  # Where all_n cannot be proved, a mode that refutes it is sought this far on.
_ANOTHER_MODE = re.compile(r"another mode at n = (\d+)")
_LISTS = {"modes": "a mode", "ties": "a tie", "not_log_concave": "a break of log-concavity"}


class UnprovedError(Exception):
    """A certificate makes a claim that is false, or that cannot be proved."""


def verify(path: str | Path) -> Certificate:
    """Prove every claim in a certificate file again, from its problem alone.

    Parameters
    ----------
    path
        A file that `Certificate.save` wrote, or one like it.

    Returns
    -------
    Certificate
        The new proof.

    Raises
    ------
    UnprovedError
        If any claim is not proved. The message gives the first n at which each is wrong.
    ValueError
        If the file is not a certificate.

    Examples
    --------
    >>> verify("records/atoms3.json").count
    15
    """
    table = read_table(Path(path))
    version = number("format_version", table.get("format_version", FORMAT_VERSION))
    if version != FORMAT_VERSION:
        raise ValueError(
            f"{path}: format_version is {version}, but this jaxpost reads only {FORMAT_VERSION}"
        )
    exact = checked(table)
    if "modes" not in table:
        raise ValueError(f"{path} lists no modes to verify; `jaxpost certify` makes a certificate")
    claims = {key: _listed(table, key) for key in _LISTS if key in table}
    for key in "all_n", "proved":
        if not isinstance(table.get(key, False), bool):
            raise ValueError(f"{key} must be true or false, but it is {table[key]!r:.80}")
    for key in "name", "reason":
        if not isinstance(table.get(key, ""), str):
            raise ValueError(f"{key} must be text, but it is {table[key]!r:.80}")
    all_n = table.get("all_n", False)
    # `certify` states the next mode as its reason, which makes that a claim too.
    next_modes = {int(n) for n in _ANOTHER_MODE.findall(table.get("reason", ""))}

    try:
        proof, signs = prove(exact, "not_log_concave" in claims)
    except NoProofError as error:
        raise UnprovedError(f"The modes are numerical only: {error}.") from None
    faults = sorted(_list_faults(claims, proof))
    horizon = max([int(exact["n_max"]), *next_modes])
    try:
        Model.of(exact).check_limits(horizon)
    except NoProofError as error:
        raise UnprovedError(f"reason is not proved: {error}.") from None
    proof, missed = extend(proof, signs, horizon + _LOOK_AHEAD if all_n or next_modes else 0)
    messages = [message for _, message in faults]
    if all_n and not proof.all_n:
        messages.append(f"all_n is {'not proved' if missed is None else 'wrong'}: {proof.reason}.")
    for n in next_modes - {missed}:
        messages.append(f"reason is not proved: the next mode was not found at n = {n}.")
    if messages:
        raise UnprovedError("\n".join(messages))
    return proof


def _listed(table: Table, key: str) -> list[int]:
    return [whole(f"{key}[{i}]", n) for i, n in enumerate(numbers(key, table[key]))]


def _list_faults(claims: dict[str, list[int]], proof: Certificate) -> Iterator[tuple[int, str]]:
    for key, claimed in claims.items():
        true, thing, ordered = set(getattr(proof, key)), _LISTS[key], sorted(claimed)
        repeated = {n for n, following in itertools.pairwise(ordered) if n == following}
        if wrong := (true ^ set(claimed)) | repeated:
            n = min(wrong)
            if n not in claimed:
                fault = f"there is {thing} there, which is not listed"
            elif n in true:
                fault = "it is listed twice"
            elif n >= proof.exact["n_max"]:
                fault = f"only n below n_max = {proof.exact['n_max']} can be listed"
            else:
                fault = f"it is listed, but is not {thing} of psi(0), ..., psi(n_max)"
            yield n, f"{key} is wrong at n = {n}: {fault}."
