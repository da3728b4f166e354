"""The tuned kernel for counts, with atoms and conjugate densities: ψ(n) as a walk over its terms.

A cell whose terms could leave the range of floats, or lose digits, comes out as NaN and is left
to the next method.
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
    walk,
)
from jaxpost.families import AbstractCountFamily, Linear
from jaxpost.numerics import Split, bisect, log, nonzero

_MAX_SLABS = 6
_MAX_DEVIATION = 1200.0  # Wider sums are quicker to integrate.
_MAX_SIGNAL = 2000.0  # k · tilt is rounded, which costs about 1e-16 of k over its deviation.
_SLAB_BEND = 6.0  # How much the slope of a slab's log may change during a walk.
_LOG_RANGE = 660.0
_FALL = 31.0  # Log-concave terms that have fallen by e^31 leave at most e^−31 of their sum.
_BISECTIONS = 16


def suits(problem: Problem) -> bool:
    family, prior = problem.family, problem.prior
    closed = not prior.needs_quadrature(family) and prior.densities <= _MAX_SLABS
    return isinstance(family, AbstractCountFamily) and closed


def _unpacked(setting: AtomTerms) -> AtomTerms:
    return setting._replace(atoms=AtomLogs(*map(by_atom, setting.atoms)))


def _terms(setting: AtomTerms, n: Array) -> Terms:
    family = setting.family
    chance = Ratio(family.odds(setting.theta1), Linear(family.base(n), family.slope), Linear(1, 1))
    constant = 1 / family.odds(setting.theta0)
    slabs = [Ratio(constant, *family.predictive_odds(slab.law, n)) for slab in setting.slabs]
    return Terms(chance, setting.atoms.tilts, slabs)


def _logs(setting: AtomTerms, k: Array, n: Array) -> Parts:
    likelihood: Any = setting.family.likelihood(setting.theta0, n, Split(k))
    return Parts(
        jax.tree.map(lambda base, tilt, drift: base + k * tilt + n * drift, *setting.atoms),
        [base - likelihood.times(law).density().log for base, law in setting.slabs],
    )


def _peak(setting: AtomTerms, n: Array) -> Array:
    """Bisect for the k where the terms stop rising, taking the marginal to be its largest part."""
    setting = _unpacked(setting)
    terms = _terms(setting, n)
    atom_growth = jax.tree.map(jnp.exp, terms.tilts)

    def rises(k: Array) -> Array:
        growth = Parts(atom_growth, [slab.at(k) for slab in terms.slabs])
        if len(growth.atoms) + len(growth.slabs) > 1:
            logs = _logs(setting, k, n)
            top = logs.reduce(jnp.maximum)
            growth = jax.tree.map(lambda x, g: jnp.where(x == top, g, 0.0), logs, growth)
        return terms.chance.at(k) > growth.reduce(jnp.maximum)

    first, second = (
        setting.family.statistic(theta, n) for theta in (setting.theta0, setting.theta1)
    )
    reach = jnp.minimum(8 * (1 + first.guess + second.guess), first.high)
    return bisect(lambda k: ~rises(k), 0.0, reach, _BISECTIONS)[0]


def terms_with_peaks(problems: Problem, n: Array, order: int = 0) -> AtomTerms:
    found, largest = atom_terms(problems, n, order), nonzero(n.max(axis=1))
    return found._replace(peak=jax.vmap(_peak)(lax.stop_gradient(found), largest) / largest)


def _swing(setting: AtomTerms, terms: Terms, inner: Array) -> Array:
    """How far the log of a part's share can move within a block that is near k = `inner`."""
    apart = jnp.abs(setting.log_odds1 - log(setting.family.odds(setting.theta0)))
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


def _walked(settings: AtomTerms, n: Array, moments: bool = False) -> Moments:
    setting = _unpacked(jax.tree.map(lambda x: x.T[..., None], settings))
    size = nonzero(n)
    terms, start = _terms(setting, size), jnp.round(setting.peak * size)
    logs = _logs(setting, start, size)
    top = logs.reduce(jnp.maximum)
    log_first = setting.family.probability(setting.theta1, size, Split(start)).log - top

    _, high, _, deviation = setting.family.statistic(setting.theta1, size)
    inner = jnp.maximum(jnp.minimum(start, high - 1.5), jnp.minimum(high - 1, 1) / 2)
    headroom = _LOG_RANGE - _swing(setting, terms, inner) - setting.depth
    wanted = (headroom > 0) & (deviation < _MAX_DEVIATION) & jnp.isfinite(log_first)
    wanted &= start <= _MAX_SIGNAL * jnp.maximum(deviation, 1.0)
    logs = jax.tree.map(lambda x: x - top, logs)
    ceiling = _FALL + math.log(len(terms.tilts) + len(terms.slabs)) + setting.depth
    total = walk(terms, logs, start, high, wanted, ceiling, moments)
    log_total = log(sum(total.real) if moments else total)
    log_psi = jnp.where(log_total < headroom, log_first + log_total, jnp.nan)
    constant = (n == 0) | (setting.log_prior == -jnp.inf)
    log_psi = jnp.where(constant & (headroom > 0), setting.log_prior, log_psi)
    if not moments:
        return Moments(log_psi, start, total)
    # With no data, the posterior is the prior.
    weights = jnp.exp(jnp.stack(setting.atoms.bases) + setting.log_prior)
    return Moments(log_psi, jnp.where(n == 0, 0.0, start), jnp.where(n == 0, weights, total))


def _log_psi(settings: AtomTerms, n: Array) -> Array:
    return _walked(settings, n).log_psi


_log_psi_of_few_atoms = with_moments(_log_psi, functools.partial(_walked, moments=True))


def log_psi(settings: AtomTerms, n: Array) -> Array:
    """log ψ at (strips, width) n."""
    few = not settings.slabs and settings.atoms.bases.shape[1] <= UNROLLED_ATOMS
    return (_log_psi_of_few_atoms if few else _log_psi)(settings, n)
