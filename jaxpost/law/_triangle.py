"""The tuned kernel for designs with Bernoulli or binomial data: every n from one row.

Under any prior the trials are exchangeable, so the law of the successes in t trials follows from
that in t + 1 by leaving one out at random. That is a weighted mean of positive terms. So marginals
are needed at the largest t alone, and once for each prior, however many designs share it.
"""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import core, lax

from jaxpost._arrays import Array, is_traced
from jaxpost._leaves import broadcast_batch_shapes, gathered, with_trailing_axes
from jaxpost.expectation import Cellwise, on_cpu, write_rows
from jaxpost.families import AbstractTrials, Bernoulli
from jaxpost.law._design import Design
from jaxpost.law._predictive import as_measure, predictive
from jaxpost.numerics import Split

_WIDTHS = 64, 128, 256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096
_CHUNK = 128
_PAGE = 2**22  # Of designs times trials.
_FRESH_ROW = 100  # A gap in t beyond which a new row in closed form is cheaper than descending.
# The rows are raised by this, to use the half of the range of floats that lies above 1.
_LOG_LIFT = 690.0
_LEAST = 1e-290


class _Row(eqx.Module):
    belief: Any
    trials: Array = 0.0
    first: Array = 0.0


def _chunk(row: _Row, _: int) -> Array:
    k, measure = row.first + np.arange(_CHUNK), as_measure(Bernoulli(), row.belief)
    chances = predictive(Bernoulli(), measure, row.trials, Split(jnp.minimum(k, row.trials)))
    return jnp.where(k <= row.trials, chances.relative_to(-_LOG_LIFT), 0.0)


def _rows(belief: Any, design: Design, chosen: np.ndarray, trials: int) -> tuple[Array, Array]:
    """The lifted chances of 0, 1, … successes under distinct beliefs, and each design's own."""
    batch = _Row(belief, np.zeros(()), np.zeros(()))
    shape = broadcast_batch_shapes(batch)
    index = np.broadcast_to(np.arange(math.prod(shape)).reshape(shape), design.shape).flat[chosen]
    distinct, places = np.unique(index, return_inverse=True)
    beliefs = with_trailing_axes(gathered(batch, distinct), 1).belief
    row = _Row(beliefs, np.array(float(trials)), np.arange(0.0, trials + 1, _CHUNK))
    return Cellwise(_chunk, (_CHUNK,))(row).reshape(len(distinct), -1), places


def _is_enough(hypothesis: Array, alternative: Array, factor: Array) -> tuple[Array, Array]:
    """Whether the Bayes factor reaches `factor`, and whether the rows are too small to tell."""
    bar = factor * alternative
    return hypothesis > bar, ~(hypothesis + bar > _LEAST * (1 + factor))


@jax.jit
def _descend(
    rows: tuple[Array, ...], factor: Array, top: Array, bottom: Array
) -> tuple[Any, Array]:
    """The probabilities at bottom < t ≤ top, indexed by t, and the rows at `bottom`."""
    k = jnp.arange(len(rows[0]), dtype=float)[:, None]

    def step(i: Array, state: tuple[Any, Array]) -> tuple[Any, Array]:
        (hypothesis, alternative, truth), out = state
        t = top - i
        is_enough, is_open = _is_enough(hypothesis, alternative, factor)
        terms = jnp.where(is_open & (truth > 1e-8), jnp.nan, truth * is_enough)
        failures, successes = jnp.maximum(t - k, 0) / t, (k + 1) / t
        rows = (failures * x + successes * jnp.pad(x[1:], ((0, 1), (0, 0))) for x in state[0])
        return tuple(rows), lax.dynamic_update_index_in_dim(out, terms.sum(axis=0), t, 0)

    return lax.fori_loop(0, top - bottom, step, (rows, jnp.zeros_like(rows[0])))


def _trials(design: Design) -> int:
    return int(np.ravel(getattr(design.experiment.family, "trials", 1))[0])


def largest_n(design: Design) -> int:
    """The last n that this kernel serves; 0 if it does not suit these designs."""
    family = design.experiment.family
    if is_traced(design) or not isinstance(family, AbstractTrials):
        return 0
    is_one = math.prod(broadcast_batch_shapes(family)) == 1
    return (_WIDTHS[-1] - 1) // _trials(design) if is_one else 0


def _descent(design: Design, chosen: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """For rising numbers of trials, from one row at the last."""
    tables = [_rows(belief, design, chosen, sizes[-1]) for belief in design.beliefs]
    factors = np.broadcast_to(design.eased_factor, design.shape).flat[chosen]
    lanes = 8 if on_cpu() else 2048

    def tile(designs: np.ndarray, _: Array) -> np.ndarray:
        padded, top, out = np.resize(designs, lanes), sizes[-1], np.empty((sizes[-1] + 1, lanes))
        rows = [table[places[padded]].T for table, places in tables]
        while top >= sizes[0]:
            stage = np.searchsorted(_WIDTHS, top, side="right")
            width, bottom = _WIDTHS[stage], max(_WIDTHS[stage - 1] * (stage > 0), sizes[0]) - 1
            rows = (
                np.pad(x[:width], ((0, max(width - len(x), 0)), (0, 0)))
                for x in map(np.asarray, rows)
            )
            rows, found = _descend(tuple(rows), factors[padded], top, bottom)
            out[bottom + 1 : top + 1], top = np.asarray(found)[bottom + 1 : top + 1], bottom
        return np.minimum(out[sizes].T[: len(designs)] * math.exp(-_LOG_LIFT), 1.0)

    values = write_rows(tile, None, lanes, np.empty((len(chosen), len(sizes))))
    for table, places in tables:  # A prior that failed leaves NaN, or no mass.
        values[~(abs(table.sum(axis=1) * math.exp(-_LOG_LIFT) - 1) < 1e-8)[places]] = np.nan
    return values


def probabilities(design: Design, chosen: np.ndarray, n: np.ndarray) -> np.ndarray:
    """For the designs at some flat indices, and rising n from 1 on. It declines with NaN."""
    sizes, out = n.astype(int) * _trials(design), np.empty((len(chosen), len(n)))
    is_costly = any(
        getattr(x, "needs_quadrature", lambda _: False)(Bernoulli()) for x in design.beliefs
    )
    breaks = [] if is_costly else np.flatnonzero(np.diff(sizes) > _FRESH_ROW) + 1
    with core.eval_context():
        for run in np.split(np.arange(len(n)), breaks):
            page = _PAGE // sizes[run[-1]]
            for start in range(0, len(chosen), page):
                rows = slice(start, start + page)
                out[rows, run] = _descent(design, chosen[rows], sizes[run])
    return out


def enough_counts(design: Design, index: int, n: int) -> np.ndarray | None:
    """For one design, whether each count gives enough evidence; None if that is out of range."""
    trials, chosen = n * _trials(design), np.array([index])
    rows = (
        _rows(belief, design, chosen, trials)[0][0, : trials + 1] for belief in design.beliefs[:2]
    )
    with np.errstate(over="ignore"):
        factor = np.broadcast_to(design.eased_factor, design.shape).flat[index]
        is_enough, is_open = _is_enough(next(rows), next(rows), factor)
    return None if is_open.any() else is_enough
