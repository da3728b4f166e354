"""Whole curves with the sign of every step and their turning points, for a batch."""

from collections.abc import Iterable

import jax
import numpy as np

from jaxpost.engine import (
    Array,
    Batch,
    block_size,
    cascade,
    cumulative_max,
    empty,
    namespace,
    page_size,
    piece_indices,
    rows_with_nan,
    run,
    write_blocks,
    write_rows,
)
from jaxpost.expectation._step_signs import error_bound, step_signs
from jaxpost.expectation.methods._choice import choose_methods
from jaxpost.expectation.methods._matrix_product import count_subgrids, is_grid, take_subgrid

type Fields = dict[str, Array]


def turning_points(signs: Array) -> tuple[Array, Array]:
    """The maxima and the minima, given the signs of the steps as (curves, steps)."""
    xp, steps = namespace(signs), signs.shape[-1]
    rises, falls = signs > 0, signs < 0
    # An earlier settled step has a larger code, and the code's last bit says if it rises.
    codes = (2 * np.arange(steps, 0, -1, dtype=np.int32) + rises) * (rises | falls)
    codes = xp.pad(codes, ((0, 0), (0, 1)))[:, 1:]
    following = cumulative_max(codes, axis=1, reverse=True)
    next_rises = following & 1 == 1
    turns = rises & (following > 0) & ~next_rises, falls & next_rises
    return xp.pad(turns[0], ((0, 0), (1, 0))), xp.pad(turns[1], ((0, 0), (1, 0)))


def _shapes(length: int, fields: Iterable[str]) -> dict[str, jax.ShapeDtypeStruct]:
    """Of the fields of one curve."""
    kinds = {
        "log_psi": ((length,), np.float64),
        "signs": ((length - 1,), np.int8),
        **dict.fromkeys(("is_maximum", "is_minimum"), ((length,), np.bool_)),
        **dict.fromkeys(("count", "undecided"), ((), np.int64)),
        "valid": ((), np.bool_),
    }
    return {name: jax.ShapeDtypeStruct(*kinds[name]) for name in fields}


def _from_differences(accuracy: float, log_psi: Array) -> Fields:
    """The fields of those curves that are `is_clear`, whose every step exceeds its error bound."""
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
        "count": xp.where(valid, is_maximum.sum(axis=1, dtype=np.int32), -1).astype(np.int64),
        "undecided": valid.astype(np.int64) - 1,
        "valid": valid,
        "is_clear": valid & is_clear,
    }


def _from_settled_signs(batch: Batch, log_psi: Array) -> Fields:
    """For any curves of a flat batch, with every way to settle the sign of a step."""
    xp = namespace(batch, log_psi)
    wanted = xp.broadcast_to(batch.wanted_cells, log_psi.shape)
    valid = wanted[:, 0] & ~(xp.isnan(log_psi) & wanted).any(axis=1)
    signs = xp.where(wanted[:, 1:] & valid[:, None], step_signs(batch, log_psi), 0.0)
    is_maximum, is_minimum = turning_points(signs)
    return {
        "signs": (signs > 0).astype(np.int8) - (signs < 0),
        "is_maximum": is_maximum,
        "is_minimum": is_minimum,
        "count": xp.where(valid, is_maximum.sum(axis=1), -1),
        "undecided": xp.where(valid, xp.isnan(signs).sum(axis=1), -1),
        "valid": valid,
    }


def _examine_page(batch: Batch, out: Fields) -> Fields:
    """For so few curves that all their values fit in memory."""
    accuracy, log_psi = (
        batch.problem.accuracy,
        cascade(choose_methods(batch), batch, out.get("log_psi")),
    )

    def first_look(rows: Array, out: Fields) -> Fields:
        found = _from_differences(accuracy, log_psi[rows])
        return {name: found[name] for name in out}

    def second_look(rows: Array, out: Fields) -> Fields:
        found = _from_settled_signs(batch.take(rows), log_psi[rows])
        return {name: found[name] for name in out}

    found = {name: x for name, x in out.items() if name != "log_psi"}
    found["is_clear"] = empty(namespace(log_psi), (batch.size,), np.bool_)
    found = write_rows(first_look, None, block_size(batch), found)
    is_clear = found.pop("is_clear")
    if batch.length > 1:  # The unclear curves are few, so they are gathered from the whole page.
        found = write_rows(second_look, ~is_clear, block_size(batch) // 2, found)
    return {name: found.get(name, log_psi) for name in out}


def _examine_pages(batch: Batch, out: Fields) -> Fields:
    pages = count_subgrids(batch) if is_grid(batch) else -(-batch.size // page_size(batch.length))
    if pages == 1:
        return _examine_page(batch, out)

    def page(index: Array, out: Fields) -> tuple[Array, Fields]:
        if is_grid(batch):
            rows, part = take_subgrid(batch, index)
        else:
            rows = piece_indices(index, -(-batch.size // pages), batch.size)
            part = batch.take(rows)
        xp = namespace(part)
        room = {name: empty(xp, (part.size, *x.shape[1:]), x.dtype) for name, x in out.items()}
        return rows, _examine_page(part, room)

    return write_blocks(page, pages, out, threads=False)


def examine(batch: Batch, fields: tuple[str, ...]) -> Fields:
    """Some of `log_psi`, `signs` and the fields of `Modes`, for a batch at n = 0, 1, 2, ….

    `signs` is 0 where a step is level or undecided. A curve ends with its last `wanted` cell, and
    one that has none is not `valid`.
    """
    return run(_examine_pages, batch, _shapes(batch.length, fields))
