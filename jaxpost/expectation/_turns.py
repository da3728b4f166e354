"""Whole curves with the sign of every step and their turning points, for a batch."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from jax import lax

from jaxpost._arrays import Array, namespace
from jaxpost.expectation._derivative import Derivative
from jaxpost.expectation._loops import empty, rows_with_nan, write_blocks, write_rows
from jaxpost.expectation._problem import Batch
from jaxpost.expectation._product import count_subgrids, is_grid, take_subgrid
from jaxpost.expectation._psi import cell_values, wanted_cells
from jaxpost.expectation._steps import error_bound, step_signs
from jaxpost.expectation._tiles import block_size, page_size, piece_indices

Fields: TypeAlias = dict[str, Array]


def turning_points(signs: Array) -> tuple[Array, Array]:
    """The maxima and the minima, given the signs of the steps as (curves, steps)."""
    xp, steps = namespace(signs), signs.shape[-1]
    rises, falls = signs > 0, signs < 0
    # An earlier settled step has a larger code, and the code's last bit says if it rises.
    codes = (2 * np.arange(steps, 0, -1, dtype=np.int32) + rises) * (rises | falls)
    codes = xp.pad(codes, ((0, 0), (0, 1)))[:, 1:]
    if xp is np:
        following = np.maximum.accumulate(codes[:, ::-1], axis=1)[:, ::-1]
    else:
        following = lax.cummax(codes, axis=1, reverse=True)
    next_rises = following & 1 == 1
    turns = rises & (following > 0) & ~next_rises, falls & next_rises
    return xp.pad(turns[0], ((0, 0), (1, 0))), xp.pad(turns[1], ((0, 0), (1, 0)))


def _room(xp: Any, size: int, length: int, fields: Iterable[str]) -> Fields:
    kinds = {
        "log_psi": ((size, length), np.float64),
        "signs": ((size, length - 1), np.int8),
        **dict.fromkeys(("is_maximum", "is_minimum"), ((size, length), np.bool_)),
        **dict.fromkeys(("count", "undecided"), ((size,), np.int64)),
        **dict.fromkeys(("valid", "is_clear"), ((size,), np.bool_)),
    }
    return {name: empty(xp, *kinds[name]) for name in fields}


def _at_a_glance(accuracy: float, log_psi: Array) -> Fields:
    """Right for the curves that are `is_clear`: each step exceeds twice the largest error."""
    xp, steps = namespace(log_psi), log_psi[:, 1:] - log_psi[:, :-1]
    size = xp.maximum(log_psi.max(axis=1), -log_psi.min(axis=1))
    valid, rises = ~rows_with_nan(log_psi), steps > 0
    is_clear = abs(steps).min(axis=1, initial=np.inf) > 2 * error_bound(accuracy, size)
    # Repeating the first and the last step keeps turns off the ends.
    around = xp.pad(rises, ((0, 0), (1, 1)), mode="edge" if steps.size else "constant")
    is_maximum = around[:, :-1] & ~around[:, 1:]
    return {
        "signs": 2 * rises.astype(np.int8) - 1,
        "is_maximum": is_maximum,
        "is_minimum": ~around[:, :-1] & around[:, 1:],
        "count": is_maximum.sum(axis=1, dtype=np.int32).astype(np.int64),
        "undecided": xp.zeros(len(steps), np.int64),
        "valid": valid,
        "is_clear": valid & is_clear,
    }


def _with_care(batch: Batch, log_psi: Array, wanted: Array) -> Fields:
    xp = namespace(batch, log_psi, wanted)
    signs = xp.where(wanted[:, 1:], step_signs(batch, log_psi), 0.0)
    is_maximum, is_minimum = turning_points(signs)
    return {
        "signs": (signs > 0).astype(np.int8) - (signs < 0),
        "is_maximum": is_maximum,
        "is_minimum": is_minimum,
        "count": is_maximum.sum(axis=1),
        "undecided": xp.isnan(signs).sum(axis=1),
        "valid": wanted[:, 0] & ~(xp.isnan(log_psi) & wanted).any(axis=1),
    }


def _examine_page(batch: Batch, fields: tuple[str, ...], last: Array) -> Fields:
    accuracy, length = batch.problem.accuracy, batch.n.shape[-1]
    log_psi = cell_values(batch, Derivative(), last).reshape(batch.size, length)

    def glance(rows: Array, out: Fields) -> Fields:
        found = _at_a_glance(accuracy, log_psi[rows])
        return {name: found[name] for name in out}

    def settle(rows: Array, out: Fields) -> Fields:
        found = _with_care(batch.take(rows), log_psi[rows], wanted_cells(rows, last, length))
        return {name: found[name] for name in out}

    out = _room(namespace(log_psi), batch.size, length, {*fields, "is_clear"} - {"log_psi"})
    out = write_rows(glance, None, block_size(batch), out)
    is_clear = out.pop("is_clear")
    if length > 1:  # The unclear curves are few, so they are gathered from the whole page.
        out = write_rows(settle, ~is_clear, block_size(batch) // 2, out)
    return {name: log_psi if name == "log_psi" else out[name] for name in fields}


def examine(batch: Batch, fields: tuple[str, ...], last: Array = None) -> Fields:
    """Some of `log_psi`, `signs` and the fields of `Modes`, with one flat axis for the batch.

    `signs` is 0 where a step is level or undecided. If `last` gives a last n for each problem,
    log ψ is NaN beyond it; one of −1 marks a problem to pass over.
    """
    xp, length = namespace(batch, last), batch.n.shape[-1]
    pages = count_subgrids(batch) if is_grid(batch) else -(-batch.size // page_size(length))
    if pages == 1:
        return _examine_page(batch, fields, last)

    def page(index: Array, _: Fields) -> tuple[Array, Fields]:
        if is_grid(batch):
            rows, part = take_subgrid(batch, index)
        else:
            rows = piece_indices(index, -(-batch.size // pages), batch.size)
            part = batch.take(rows)
        return rows, _examine_page(part, fields, None if last is None else last[rows])

    out = _room(xp, batch.size, length, fields)
    return write_blocks(page, pages, out, threads=False) if pages else out
