"""Check a certificate file against a new proof."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from jaxpost.files import Table, number, numbers, read_table
from jaxpost.proof._certificate import FORMAT_VERSION, Certificate
from jaxpost.proof._certify import checked, extend, prove
from jaxpost.proof._model import NoProofError, whole

_LOOK_AHEAD = 1000
_LISTS = {"modes": "a mode", "ties": "a tie", "not_log_concave": "a break of log-concavity"}


class UnprovedError(Exception):
    """A certificate makes a claim that is false, or that cannot be proved."""


def verify(path: str | Path) -> Certificate:
    """Prove every claim in a certificate file again, from its problem alone.

    Raises
    ------
    UnprovedError
        If any claim is not proved. The message gives the first n at which each is wrong.
    ValueError
        If the file is not a certificate.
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
    all_n = table.get("all_n", False)
    if not isinstance(all_n, bool):
        raise ValueError(f"all_n must be true or false, but it is {all_n!r:.80}")

    try:
        proof, signs = prove(exact, "not_log_concave" in claims)
    except NoProofError as error:
        raise UnprovedError(f"The modes are numerical only: {error}.") from None
    faults = sorted(_list_faults(claims, proof))
    proof, missed = extend(proof, signs, int(exact["n_max"]) + _LOOK_AHEAD if all_n else 0)
    messages = [message for _, message in faults]
    if all_n and not proof.all_n:
        messages.append(f"all_n is {'not proved' if missed is None else 'wrong'}: {proof.reason}.")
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
