"""The tuned kernel for designs with Bernoulli or binomial data: every n from one row.

Under any prior the trials are exchangeable, so the law of the successes in t trials follows from
that in t + 1 by leaving one out at random. That is a weighted mean of positive terms, and marginals
are needed at the largest t alone. Where rules of decision each meet many truths, the probabilities
at one t are a matrix product.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import core, lax

from jaxpost.design._design import Design
from jaxpost.engine import (
    Array,
    broadcast_batch_shapes,
    gathered,
    is_traced,
    namespace,
    on_cpu,
    write_blocks,
)
from jaxpost.families import AbstractTrials
from jaxpost.inference._marginal_table import LIFT, distinct, is_costly, least_reliable, rows

_WIDTHS = 64, 128, 256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096
_PAGE = 2**24  # Of designs times trials.
_FRESH_ROW = 100  # A gap in t beyond which a new row in closed form is cheaper than descending.
_FAINT = 1e-8  # A lifted chance that is 0 once lowered.
# Where the log of the Bayes factor moves by less than this from one count to the next, its
# second-order term can be below the rounding of the rows, and would pass for a tie.
_FLAT_STEP = 1e-5


def _decisions(hypothesis: Array, alternative: Array, factor: Array, least: float) -> Array:
    """1 where the Bayes factor reaches `factor`, else 0; but huge where the rows cannot tell."""
    bar = factor * alternative
    return namespace(bar).where(hypothesis + bar > least * (1 + factor), hypothesis > bar, 1e308)


def _without_rim(decisions: Array, hypothesis: Array, alternative: Array, t: Array) -> Array:
    """The decisions without the counts that are only just enough."""
    ends = jnp.stack([0, 1, t - 1, t])
    first, second, last_but_one, last = hypothesis[ends] / alternative[ends]
    k, padded = jnp.arange(len(decisions))[:, None], jnp.pad(decisions, ((1, 1), (0, 0)))
    below = jnp.where(k == 0, ~(first < second), padded[:-2] > 0)
    above = jnp.where(k == t, ~(last < last_but_one), padded[2:] > 0)
    return jnp.where(below & above, decisions, 0.0)


class _Plan(NamedTuple):
    is_crossed: bool
    """Whether each rule of decision meets every truth, or its own alone."""
    has_floors: bool
    """Whether each probability is followed by `OperatingCharacteristics.floor`."""


@functools.partial(jax.jit, static_argnums=0)
def _descend(
    plan: _Plan, rows: Any, factor: Array, least: float, top: Array, bottom: Array
) -> tuple[Any, Array]:
    """The rows at `bottom`, and the lifted probabilities at bottom < t ≤ top, indexed by t."""
    k = jnp.arange(len(rows[0]), dtype=float)[:, None]

    def step(i: Array, state: tuple[Any, Array]) -> tuple[Any, Array]:
        (hypothesis, alternative, truth), out = state
        t, decisions = top - i, _decisions(hypothesis, alternative, factor, least)
        truth = jnp.where(truth < _FAINT, 0.0, truth)
        rules = [decisions]
        if plan.has_floors:
            rules.append(_without_rim(decisions, hypothesis, alternative, t))
        chances = jnp.stack(
            [x.T @ truth if plan.is_crossed else (x * truth).sum(axis=0)[:, None] for x in rules]
        )
        failures, successes = jnp.maximum(t - k, 0) / t, (k + 1) / t
        rows = [failures * x + successes * jnp.pad(x[1:], ((0, 1), (0, 0))) for x in state[0]]
        return rows, lax.dynamic_update_index_in_dim(out, chances, t, 0)

    truths = rows[2].shape[1] if plan.is_crossed else 1
    out = jnp.zeros((len(k), 1 + plan.has_floors, rows[0].shape[1], truths))
    return lax.fori_loop(0, top - bottom, step, (rows, out))


def _tile(plan: _Plan, rows: Any, factor: Array, least: float, sizes: np.ndarray) -> Array:
    """(rules, truths, curves, sizes), in stages of falling width."""
    top, parts = sizes[-1], []
    while top >= sizes[0]:
        stage = np.searchsorted(_WIDTHS, top, side="right")
        width, bottom = _WIDTHS[stage], max(_WIDTHS[stage - 1] * (stage > 0), sizes[0]) - 1
        rows = [np.asarray(x)[:width] for x in rows]
        rows = [np.pad(x, ((0, width - len(x)), (0, 0))) if len(x) < width else x for x in rows]
        rows, found = _descend(plan, rows, factor, least, top, bottom)
        parts.insert(0, np.asarray(found)[sizes[(sizes > bottom) & (sizes <= top)]])
        top = bottom
    chances = np.concatenate(parts).transpose(2, 3, 1, 0) / LIFT
    return np.where(chances < 1.5, np.minimum(chances, 1.0), np.nan)


def _least(design: Design) -> float:
    return max(map(least_reliable, design.priors[:2]))


def _factors(design: Design, chosen: np.ndarray, tops: np.ndarray) -> np.ndarray:
    """What the Bayes factors must exceed, given the largest that they come to."""
    factors = np.broadcast_to(design.eased_factor, design.shape).flat[chosen]
    if (near := np.flatnonzero(abs(tops / factors - 1) < 10 * design.experiment.accuracy)).size:
        factors[near[gathered(design, chosen[near]).is_out_of_reach()]] *= 2
    return factors


def _is_flat(ratios: np.ndarray, rows: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """For each factor, whether its row of Bayes factors stays near it for two counts running."""
    has_plateau: Array = (abs(np.diff(ratios)) < 2 * _FLAT_STEP * ratios[:, 1:]).any(axis=1)
    is_flat, suspects = np.zeros(len(rows), bool), np.flatnonzero(has_plateau[rows])
    is_near = abs(ratios[rows[suspects]] / factors[suspects, None] - 1) < _FLAT_STEP
    is_flat[suspects] = (is_near[:, 1:] & is_near[:, :-1]).any(axis=1)
    return is_flat


def _descent(design: Design, chosen: np.ndarray, sizes: np.ndarray, has_floors: bool) -> np.ndarray:
    """For rising numbers of trials, from one row at the last."""
    priors, places = zip(*(distinct(x, design.shape, chosen) for x in design.priors), strict=True)
    tables = [rows(prior, sizes[-1]) for prior in priors]
    pair = places[0] * len(tables[1]) + places[1]
    _, firsts, shared = np.unique(pair, return_index=True, return_inverse=True)
    ratios = tables[0][places[0][firsts]] / tables[1][places[1][firsts]]
    factors = _factors(design, chosen, np.fmax.reduce(ratios, axis=1)[shared])
    _, leaders, rules = np.unique(pair + 1j * factors, return_index=True, return_inverse=True)
    is_flat = _is_flat(ratios, shared[leaders], factors[leaders])[rules]
    is_crossed = 2 * len(leaders) <= len(chosen) and len(leaders) * len(tables[2]) <= 4 * len(
        chosen
    )
    if not is_crossed:
        leaders = rules = np.arange(len(chosen))
    truths = len(tables[2]) if is_crossed else 1
    scale = 1 if on_cpu() else 32
    height, breadth = (32 * scale, 16) if is_crossed else (16 * scale, 1)
    columns = -(-truths // breadth)

    def tile(i: int, _: Array) -> tuple[Any, Array]:
        down, across = slice(i // columns * height, None), slice(i % columns * breadth, None)
        some, others = leaders[down][:height], np.arange(truths)[across][:breadth]
        padded = np.resize(some, height)
        picks = (
            places[0][padded],
            places[1][padded],
            np.resize(others, breadth) if is_crossed else places[2][padded],
        )
        start = [table[pick].T for table, pick in zip(tables, picks, strict=True)]
        values = _tile(_Plan(is_crossed, has_floors), start, factors[padded], _least(design), sizes)
        where = slice(down.start, down.start + height), slice(across.start, across.start + breadth)
        return where, values[: len(some), : len(others)]

    out = np.empty((len(leaders), truths, 1 + has_floors, len(sizes)))
    out = write_blocks(tile, -(-len(leaders) // height) * columns, out)
    out = out[rules, places[2] * is_crossed]
    out[is_flat] = np.nan
    return out


def _trials(design: Design) -> int:
    return int(np.ravel(getattr(design.experiment.family, "trials", 1))[0])


def largest_n(design: Design) -> int:
    """The last n that this kernel serves; 0 if it does not suit these designs."""
    family = design.experiment.family
    if is_traced(design) or not isinstance(family, AbstractTrials):
        return 0
    is_one = math.prod(broadcast_batch_shapes(family)) == 1
    return (_WIDTHS[-1] - 1) // _trials(design) if is_one else 0


def probabilities(
    design: Design, chosen: np.ndarray, n: np.ndarray, has_floors: bool
) -> np.ndarray:
    """(designs, curves, n), at some flat indices and rising n from 1 on. It declines with NaN."""
    sizes, out = n.astype(int) * _trials(design), np.empty((len(chosen), 1 + has_floors, len(n)))
    is_gap = (np.diff(sizes) > _FRESH_ROW) & (not any(map(is_costly, design.priors)))
    with core.eval_context(), np.errstate(all="ignore"):
        for run in np.split(np.arange(len(n)), np.flatnonzero(is_gap) + 1):
            page, columns = _PAGE // sizes[run[-1]], slice(run[0], run[-1] + 1)
            for start in range(0, len(chosen), page):
                some = slice(start, start + page)
                out[some, :, columns] = _descent(design, chosen[some], sizes[run], has_floors)
    return out


def enough_counts(design: Design, index: int, n: int) -> np.ndarray | None:
    """For one design, whether each count gives enough evidence; None if rows cannot tell."""
    priors = (distinct(x, design.shape, np.array([index]))[0] for x in design.priors[:2])
    with np.errstate(all="ignore"):
        hypothesis, alternative = (rows(x, n * _trials(design))[0] for x in priors)
        ratios = (hypothesis / alternative)[None]
        factor = _factors(design, np.array([index]), np.fmax.reduce(ratios, axis=1))
        is_flat = _is_flat(ratios, np.zeros(1, int), factor)[0]
        decisions = _decisions(hypothesis, alternative, factor, _least(design))
    return None if is_flat or (decisions > 1).any() else decisions == 1
