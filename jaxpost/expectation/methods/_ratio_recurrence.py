"""The method for counts, with atoms and conjugate densities: each term of ψ from its neighbour.

The sum starts at the peak of the terms and goes outwards by their ratios, over O(√n) of them. A
cell whose terms could leave the range of floats, or lose digits, comes out as NaN.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxpost.engine import Array
from jaxpost.expectation._problem import Problem
from jaxpost.expectation.methods._atom_gradient import Moments, with_moments
from jaxpost.expectation.methods._atom_terms import AtomLogs, AtomTerms, atom_terms
from jaxpost.expectation.methods._ratio_sum import (
    BLOCK,
    UNROLLED_ATOMS,
    Parts,
    Ratio,
    Terms,
    by_atom,
    sum_by_ratios,
)
from jaxpost.families import AbstractCountFamily, Linear
from jaxpost.numerics import Split, bisect, log, nonzero

_MAX_SLABS = 6  # Each density is unrolled over a block, so more would make the program large.
_MAX_DEVIATION = 1200.0  # Wider sums are quicker to integrate.
_MAX_SIGNAL = 2000.0  # k · tilt is rounded, which costs about 1e-16 of k over its deviation.
# How much the slope of the log of a density's part of the marginal may change between the peak and
# the end of the sum.
_SLAB_BEND = 6.0
_LOG_RANGE = 660.0  # Floats reach e^709, and the rest is room for the terms that are negligible.
_FALL = 31.0  # Log-concave terms that have fallen by e^31 leave at most e^−31 of their sum.
_BISECTIONS = 16  # They place the peak to 3e-4 of the mean count, and a start near it serves.


def suits(problem: Problem) -> bool:
    family, prior = problem.family, problem.prior
    closed = not prior.needs_quadrature(family) and prior.densities <= _MAX_SLABS
    return isinstance(family, AbstractCountFamily) and closed


def _unpacked(prepared: AtomTerms) -> AtomTerms:
    return prepared._replace(atoms=AtomLogs(*map(by_atom, prepared.atoms)))


def _terms(prepared: AtomTerms, n: Array) -> Terms:
    family = prepared.family
    chance = Ratio(family.odds(prepared.theta1), Linear(family.base(n), family.slope), Linear(1, 1))
    constant = 1 / family.odds(prepared.theta0)
    slabs = [Ratio(constant, *family.predictive_odds(slab.law, n)) for slab in prepared.slabs]
    return Terms(chance, prepared.atoms.tilts, slabs)


def _logs(prepared: AtomTerms, k: Array, n: Array) -> Parts:
    likelihood: Any = prepared.family.likelihood(prepared.theta0, n, Split(k))
    return Parts(
        jax.tree.map(lambda base, tilt, drift: base + k * tilt + n * drift, *prepared.atoms),
        [base - likelihood.times(law).density().log for base, law in prepared.slabs],
    )


def _peak(prepared: AtomTerms, n: Array) -> Array:
    """Bisect for the k where the terms stop rising, taking the marginal to be its largest part."""
    prepared = _unpacked(prepared)
    terms = _terms(prepared, n)
    atom_growth = jax.tree.map(jnp.exp, terms.tilts)

    def rises(k: Array) -> Array:
        growth = Parts(atom_growth, [slab.at(k) for slab in terms.slabs])
        if len(growth.atoms) + len(growth.slabs) > 1:
            logs = _logs(prepared, k, n)
            top = logs.reduce(jnp.maximum)
            growth = jax.tree.map(lambda x, g: jnp.where(x == top, g, 0.0), logs, growth)
        return terms.chance.at(k) > growth.reduce(jnp.maximum)

    first, second = (
        prepared.family.statistic(theta, n) for theta in (prepared.theta0, prepared.theta1)
    )
    reach = jnp.minimum(8 * (1 + first.guess + second.guess), first.high)
    return bisect(lambda k: ~rises(k), 0.0, reach, _BISECTIONS)[0]


def terms_with_peaks(problems: Problem, n: Array, order: int = 0) -> AtomTerms:
    found, largest = atom_terms(problems, n, order), nonzero(n.max(axis=1))
    return found._replace(peak=jax.vmap(_peak)(lax.stop_gradient(found), largest) / largest)


def _swing(prepared: AtomTerms, terms: Terms, inner: Array) -> Array:
    """How far the log of a part's share can move within a block that is near k = `inner`."""
    apart = jnp.abs(prepared.log_odds1 - log(prepared.family.odds(prepared.theta0)))
    if len(terms.tilts) + len(terms.slabs) == 1:
        return BLOCK * apart
    slopes = Parts(terms.tilts, [log(slab.at(inner)) for slab in terms.slabs])
    spread = slopes.reduce(jnp.maximum) + jax.tree.map(jnp.negative, slopes).reduce(jnp.maximum)
    if not terms.slabs:
        return BLOCK * jnp.maximum(spread, apart)
    # At an end of the range, a slab jumps by the inverse of a small parameter.
    extras = [side.extra for slab in terms.slabs for side in slab[1:] if side.slope]
    jump = -log(functools.reduce(jnp.minimum, extras, 1.0))
    return BLOCK * jnp.maximum(spread + _SLAB_BEND, apart) + jump


def _summed(tile: AtomTerms, n: Array, moments: bool = False) -> Moments:
    prepared = _unpacked(jax.tree.map(lambda x: x.T[..., None], tile))
    size = nonzero(n)
    terms, start = _terms(prepared, size), jnp.round(prepared.peak * size)
    logs = _logs(prepared, start, size)
    top = logs.reduce(jnp.maximum)
    log_first = prepared.family.probability(prepared.theta1, size, Split(start)).log - top

    _, high, _, deviation = prepared.family.statistic(prepared.theta1, size)
    inner = jnp.maximum(jnp.minimum(start, high - 1.5), jnp.minimum(high - 1, 1) / 2)
    headroom = _LOG_RANGE - _swing(prepared, terms, inner) - prepared.depth
    wanted = (headroom > 0) & (deviation < _MAX_DEVIATION) & jnp.isfinite(log_first)
    wanted &= start <= _MAX_SIGNAL * jnp.maximum(deviation, 1.0)
    logs = jax.tree.map(lambda x: x - top, logs)
    ceiling = _FALL + math.log(len(terms.tilts) + len(terms.slabs)) + prepared.depth
    total = sum_by_ratios(terms, logs, start, high, wanted, ceiling, moments)
    log_total = log(sum(total.real) if moments else total)
    log_psi = jnp.where(log_total < headroom, log_first + log_total, jnp.nan)
    constant = (n == 0) | (prepared.log_prior == -jnp.inf)
    log_psi = jnp.where(constant & (headroom > 0), prepared.log_prior, log_psi)
    if not moments:
        return Moments(log_psi, start, total)
    # With no data, the posterior is the prior.
    weights = jnp.exp(jnp.stack(prepared.atoms.bases) + prepared.log_prior)
    return Moments(log_psi, jnp.where(n == 0, 0.0, start), jnp.where(n == 0, weights, total))


def _log_psi(tile: AtomTerms, n: Array) -> Array:
    return _summed(tile, n).log_psi


_log_psi_of_few_atoms = with_moments(_log_psi, functools.partial(_summed, moments=True))


def log_psi(tile: AtomTerms, n: Array) -> Array:
    """log ψ at (strips, width) n."""
    few = not tile.slabs and tile.atoms.bases.shape[1] <= UNROLLED_ATOMS
    return (_log_psi_of_few_atoms if few else _log_psi)(tile, n)
