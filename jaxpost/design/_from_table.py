"""The tuned method for designs with Bernoulli or binomial data: every n from one row of marginals.

A *rule* is a hypothesis, an alternative and a factor, which together say which counts are enough
evidence. Each prior needs its marginals only at the largest number of trials, and the table of
marginals gives the rest. Where every rule meets every truth, as in a grid stated by broadcasting,
the probabilities at one n are a matrix product.
"""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.design._design import inside_region
from jaxpost.engine import (
    Array,
    Batch,
    block_size,
    compiled,
    distinct,
    enlarged,
    for_each,
    namespace,
    piece_indices,
    surely,
    with_problem,
    write_blocks,
    write_rows,
)
from jaxpost.inference._marginal_table import (
    SCALE,
    has_table,
    last_rows,
    least_reliable,
    needs_quadrature,
    previous_row,
)

# A row is padded to the least of these that holds it. Each width is one more program, and from 256
# on at most a third of a row is padding.
_WIDTHS = 64, 128, 256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096
WIDEST = _WIDTHS[-1]
_FEW_WIDTHS = 256, 1024, WIDEST  # For one design, whose time is mostly compilation.
_TILE_RULES, _TILE_TRUTHS = 32, 16  # Their rows take 640 kB at a width of 1,024, and stay in cache.
_FEW_RULES, _MANY_TRUTHS = 4, 64  # The tile for so few rules, which fill one vector of a CPU.
_MOST_ENLARGED = 16  # On an accelerator a tile's results then take 0.5 GB.
_PAGE_CELLS = 2**23  # Of the rows that are held at once for one role: 64 MB.
_FRESH_ROW = 100  # Over a gap of more trials than this, a new row in closed form is the cheaper.
_FAINT = 1e-8  # A scaled probability that would underflow to 0 once it is divided by the scale.
_UNKNOWN = 1e308  # As a decision, it overflows any sum in which the truth gives it weight.
# Where the log Bayes factor moves by less than this from one count to the next, its second-order
# term can be below the rounding of the rows, and would pass for a tie.
_FLAT_STEP = 1e-5


def suits(designs: Batch) -> bool:
    """Whether the data are trials, in numbers that all the designs share."""
    family = designs.problem.experiment.family
    is_shared = all(x.size == 1 for x in jax.tree.leaves(family))
    return has_table(family) and is_shared and designs.n.size == designs.length


def trials_per_observation(designs: Batch) -> Array:
    return namespace(designs).sum(getattr(designs.problem.experiment.family, "trials", 1.0))


def _widths(designs: Batch) -> tuple[int, ...]:
    return _FEW_WIDTHS if designs.is_alone else _WIDTHS


def width_above(designs: Batch, count: Array) -> int:
    """The least width that is known to exceed a count."""
    return next((width for width in _widths(designs) if surely(count < width)), WIDEST)


def _eased(factor: Array, accuracy: float) -> Array:
    """Just so far below the factor that a Bayes factor which ties with it is above.

    The rows are exponentials of numbers near 700, so they are good to about 1e-12 at best.
    """
    return factor * (1 - accuracy / 5)


def _unless_doubtful(
    factor: Array, hypothesis: Array, alternative: Array, accuracy: float
) -> Array:
    """The factor, or NaN if a Bayes factor may come within rounding of it without being a tie.

    That is so if the Bayes factors are nearly flat there, or if the factor is their upper bound.
    """
    xp, gaps = namespace(hypothesis), hypothesis / alternative / factor - 1
    is_near, highest = abs(gaps) < _FLAT_STEP, xp.where(gaps == gaps, gaps, -1.0).max(axis=0)
    is_doubtful = (is_near[1:] & is_near[:-1]).any(axis=0) | (abs(highest) < 10 * accuracy)
    return xp.where(is_doubtful, np.nan, factor)


def _decisions(hypothesis: Array, alternative: Array, factor: Array, reliable: float) -> Array:
    """1 where the Bayes factor exceeds `factor` and 0 where not, if either side is `reliable`."""
    bar = factor * alternative
    is_known = hypothesis + bar > reliable * (1 + factor)
    return namespace(bar).where(is_known, hypothesis > bar, _UNKNOWN)


def _stage(
    rows: Any,
    factor: Array,
    ends: Array,
    *,
    least: int,
    accuracy: float,
    reliable: float,
    is_crossed: bool,
    has_envelope: bool,
) -> tuple[Any, Array, Array]:
    """Go down the table from ends[1] to ends[0] trials, at one width.

    It returns the next rows, the factor as `_unless_doubtful` leaves it, and the probabilities as
    (trials − least, curves, rules, truths).
    """
    (bottom, top), width = ends, len(rows[0])
    factor = jnp.where(top >= bottom, _unless_doubtful(factor, rows[0], rows[1], accuracy), factor)

    def step(i: Array, state: tuple[Any, Array]) -> tuple[Any, Array]:
        (hypothesis, alternative, truth), out = state
        trials, regions = top - i, [_decisions(hypothesis, alternative, factor, reliable)]
        if has_envelope:
            is_inside = inside_region(
                regions[0] > 0, lambda k: hypothesis[k] / alternative[k], trials
            )
            regions.append(jnp.where(is_inside, regions[0], 0.0))
        truth = jnp.where(truth < _FAINT, 0.0, truth)
        sums = [x.T @ truth if is_crossed else (x * truth).sum(axis=0)[:, None] for x in regions]
        found = jnp.stack(sums) / SCALE
        found = jnp.where(found < 1.5, jnp.minimum(found, 1.0), jnp.nan)
        out = lax.dynamic_update_index_in_dim(out, found, trials - least, 0)
        return [previous_row(x, trials) for x in state[0]], out

    shape = width - least, 1 + has_envelope, len(factor), rows[2].shape[1] if is_crossed else 1
    rows, out = lax.fori_loop(0, top - bottom + 1, step, (rows, jnp.zeros(shape)))
    return rows, factor, out


_compiled_stage = compiled(_stage, is_tuned=True)


def _stages(
    widths: tuple[int, ...], rows: Any, factor: Array, ends: Array, **options: Any
) -> tuple[Array, int]:
    """The probabilities of all the stages between the `ends`, and the trials of their first row."""
    xp, parts, first = namespace(rows, ends), [], 0
    for width, least in itertools.pairwise([*reversed(widths), 0]):
        if not surely((ends[1] < least) | (ends[0] >= width)):
            within = xp.stack([xp.maximum(ends[0], least), xp.minimum(ends[1], width - 1)])
            rows = [x[:width] for x in rows]
            rows, factor, found = _compiled_stage(rows, factor, within, least=least, **options)
            parts, first = [found, *parts], least
    return parts[0] if len(parts) == 1 else xp.concatenate(parts), first


def _part(designs: Batch, tree: Any) -> Batch:
    """Some of the parameters as a batch, with only the axes along which they vary."""
    return with_problem(designs, tree).replace(wanted=None)


def _flat(designs: Batch, x: Array) -> Array:
    return namespace(designs).broadcast_to(x, designs.shape).ravel()


def _rows(designs: Batch, prior: Any, chosen: Array, trials: Array) -> tuple[Array, Array]:
    """The distinct last rows of one role in the `chosen` designs, and which each design uses."""
    part = _part(designs, prior)
    own = _flat(designs, namespace(designs).arange(part.size).reshape(part.shape))
    used, places = distinct(own[chosen], part.size)
    return last_rows(part.take(used), trials, width_above(designs, trials)), places


def _by_rule(designs: Batch) -> Array:
    """The designs' flat indices, as (rules, truths). Unless they are crossed, each is a rule."""
    design = designs.problem
    *rivals, truth = design.priors
    varies = np.array(_part(designs, (rivals, design.factor)).shape) > 1
    varies |= (varies & (np.array(_part(designs, truth).shape) > 1)).any()
    indices = namespace(designs).arange(designs.size).reshape(designs.shape)
    rules = int(np.prod(designs.shape, where=varies))
    return indices.transpose(np.argsort(~varies, kind="stable").tolist()).reshape(rules, -1)


def update_by_tiles[State](
    designs: Batch,
    needed: Array,
    trials: Array,
    update: Callable[[Array, Array, State], State],
    state: State,
    has_envelope: bool = False,
) -> State:
    """Set state[indices] = update(indices, probabilities, state) for tiles of the designs.

    Parameters
    ----------
    needed
        For each design, whether some tile must hold it. A tile may hold others too.
    trials
        Numbers of trials from 1 to `WIDEST` − 1.
    update
        Its probabilities are (curves, indices, trials), and NaN where this method declines. With
        `has_envelope`, a second curve is `OperatingCharacteristics.lower_envelope`.
    """
    xp, design, grid = namespace(designs), designs.problem, _by_rule(designs)
    trials, accuracy = trials.astype(int), design.experiment.accuracy
    ends, factors = xp.stack([trials.min(), trials.max()]), _flat(designs, design.factor)
    is_due, (rules, truths) = needed[grid].any(axis=1), grid.shape
    listed, count, is_crossed = xp.argsort(~is_due, stable=True), is_due.sum(), truths > 1
    options = {"accuracy": accuracy, "is_crossed": is_crossed, "has_envelope": has_envelope}
    options["reliable"] = max(map(least_reliable, design.priors[:2]))
    height, breadth = (_TILE_RULES, _TILE_TRUTHS) if is_crossed else (_TILE_RULES // 2, 1)
    height = enlarged(height, min(rules / height, _MOST_ENLARGED))
    if rules <= _FEW_RULES:
        height, breadth = _FEW_RULES, _MANY_TRUTHS if truths > _MANY_TRUTHS else breadth
    most = _PAGE_CELLS // width_above(designs, ends[1])
    page_rules, page_truths = min(rules, most), min(truths, most)
    pages_across = -(-truths // page_truths)

    def page(i: Array, state: State) -> State:
        down, across = i // pages_across, i % pages_across
        lines = listed[piece_indices(down, page_rules, count)]
        columns = piece_indices(across, page_truths, truths)
        by_rule, by_truth = grid[lines, 0], grid[lines[0], columns]
        roles = zip(
            design.priors, (by_rule, by_rule, by_truth if is_crossed else by_rule), strict=True
        )
        tables = [_rows(designs, prior, chosen, ends[1]) for prior, chosen in roles]
        # No design may be in two tiles, so the padding of the last page is left out.
        rules_here = xp.minimum(count - down * page_rules, page_rules)
        truths_here = xp.minimum(truths - across * page_truths, page_truths)
        tiles_across = -(-truths_here // breadth)

        def tile(j: Array, state: State) -> tuple[Array, State]:
            some = piece_indices(j // tiles_across, height, rules_here)
            others = piece_indices(j % tiles_across, breadth, truths_here)
            picks = zip(tables, (some, some, others if is_crossed else some), strict=True)
            rows = [table[places[pick]].T for (table, places), pick in picks]
            eased = _eased(factors[by_rule[some]], accuracy)
            found, first = _stages(_widths(designs), rows, eased, ends, **options)
            found = found[:, :, :rules, :truths][trials - first]
            indices = grid[lines[some[:rules], None], columns[others[:truths]]].ravel()
            curves = found.reshape(len(trials), -1, len(indices)).transpose(1, 2, 0)
            return indices, update(indices, curves, state)

        return write_blocks(tile, -(-rules_here // height) * tiles_across, state)

    return for_each(-(-count // page_rules) * pages_across, page, state)


def fill(designs: Batch, out: Array) -> Array:
    """The probability of enough evidence as (designs, n). It is NaN for too many trials."""
    xp, design, n = namespace(designs), designs.problem, designs.n.ravel()
    needed, trials = (
        _flat(designs, designs.wanted_cells.any(axis=-1)),
        n * trials_per_observation(designs),
    )
    at_start = _flat(designs, design.factor <= 1)[:, None]
    out = write_rows(
        lambda rows, _: xp.where(n == 0, at_start[rows], np.nan), None, block_size(designs), out
    )

    # The numbers of trials fall into runs with no wide gap, and each run starts from a new row.
    ordered = xp.sort(xp.where((trials >= 1) & (trials < WIDEST), trials, np.inf))
    gap = WIDEST if any(map(needs_quadrature, design.priors)) else _FRESH_ROW
    runs = (xp.diff(ordered, prepend=-np.inf) > gap).cumsum() * (ordered < np.inf)

    def one_run(i: Array, out: Array) -> Array:
        bottom = xp.where(runs == i + 1, ordered, np.inf).min()
        top = xp.where(runs == i + 1, ordered, 0.0).max()
        is_in_run = (trials >= bottom) & (trials <= top)

        def update(indices: Array, curves: Array, out: Array) -> Array:
            return curves[0] if surely(is_in_run) else xp.where(is_in_run, curves[0], out[indices])

        return update_by_tiles(designs, needed, xp.where(is_in_run, trials, top), update, out)

    return for_each(runs.max(), one_run, out)


def decisions(design: Batch, _: Array) -> Array:
    """A job for one design at one n: whether each count is enough, as `_decisions` gives it."""
    xp, problem, index = namespace(design), design.problem, np.zeros(1, int)
    trials, accuracy = design.n.sum() * trials_per_observation(design), problem.experiment.accuracy
    counts = xp.minimum(np.arange(WIDEST), trials).astype(int)
    first, second = (_rows(design, x, index, trials)[0].T for x in problem.priors[:2])
    factor = _unless_doubtful(_eased(problem.factor, accuracy), first, second, accuracy)
    reliable = max(map(least_reliable, problem.priors[:2]))
    return _decisions(first, second, factor, reliable)[counts].T
