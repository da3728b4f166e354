"""The tuned kernel for counts with a discrete or conjugate prior: ψ(n) as a walk over its terms.

A cell whose terms could leave the range of floats, or lose digits, comes out as NaN and is left
to the next method.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxpost._arrays import Array
from jaxpost.expectation._general import smallness
from jaxpost.expectation._problem import Problem
from jaxpost.expectation._walk import BLOCK, Atomwise, Terms, by_atom, over_atoms, walk
from jaxpost.families import AbstractCountFamily, Linear
from jaxpost.numerics import Split, log

_MAX_DEVIATION = 1200.0  # Wider sums are quicker to integrate.
_MAX_SIGNAL = 2000.0  # k · tilt is rounded, which costs about 1e-16 of k over its deviation.
_LOG_RANGE = 660.0
_NEGLIGIBLE = 1e-15
_BISECTIONS = 16


class Atoms(NamedTuple):
    """Atom j against θ0: its weight times its likelihood ratio is exp(base + k·tilt + n·drift)."""

    bases: Atomwise
    tilts: Atomwise
    drifts: Atomwise

    def logs(self, k: Array, n: Array) -> Atomwise:
        return jax.tree.map(lambda base, tilt, drift: base + k * tilt + n * drift, *self)


class Setting(NamedTuple):
    """What one problem's cells have in common."""

    family: AbstractCountFamily
    law: Any
    """The conjugate prior at θ0, or None."""
    atoms: Atoms
    theta0: Array
    theta1: Array
    log_prior: Array
    steepness: Array
    """A bound on how fast the log of any atom's share can change with k; NaN at an edge."""
    depth: Array
    """How far below ψ, in logs, a derivative's terms can lie; ∞ if a component is dormant."""
    peak: Array = 0.0
    """Roughly where the terms peak, as a multiple of n."""

    def terms(self, n: Array) -> Terms:
        family, tilts = self.family, self.atoms.tilts
        odds, negligible = family.odds(self.theta1), _NEGLIGIBLE * jnp.exp(-self.depth)
        above, below = [Linear(family.base(n), family.slope)], [Linear(1.0, 1)]
        if self.law is None:
            return Terms(odds, above, below, tilts, negligible)
        rising, falling = family.predictive_odds(self.law, n)
        return Terms(
            odds * family.odds(self.theta0), [*above, falling], [*below, rising], tilts, negligible
        )


def _setting(problem: Problem, order: int) -> Setting:
    family: Any = problem.family
    prior: Any = problem.prior
    measure = prior.measure(family)
    theta0, mass, _ = measure.target(problem.theta0)
    log_prior, law, atoms = mass.to_log(), None, Atoms(*jnp.zeros((3, 1)))
    if prior.is_discrete:
        absent = measure.weights.live_log == -jnp.inf
        unit = jnp.array([[0.0], [1.0]])
        ratios = family.likelihood(theta0, unit, Split(1 - unit)).ratio(Split(measure.atoms)).log
        interior = jnp.isfinite(jnp.log(family.odds(measure.atoms)))
        tilts, drifts = jnp.where(absent, 0.0, jnp.where(interior, ratios, jnp.nan))
        atoms = Atoms(
            jnp.where(absent, -1e300, measure.weights.to_log() - log_prior), tilts, drifts
        )
    else:
        law = measure.slabs[0].law(family.likelihood(theta0, 0.0, Split(0.0)))
    apart = jnp.abs(jnp.log(family.odds(problem.theta1) / family.odds(theta0)))
    steepness = jnp.maximum(jnp.ptp(atoms.tilts), apart)
    depth = -smallness(family, measure).min() if order else 0.0
    return Setting(family, law, atoms, theta0, problem.theta1, log_prior, steepness, depth)


def _peak(setting: Setting, n: Array) -> Array:
    """Bisect for the k where the terms stop rising, taking the marginal to be its largest part."""
    terms, atoms = setting.terms(n), Atoms(*map(by_atom, setting.atoms))
    growth = by_atom(jnp.exp(terms.tilts))

    def halve(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        k, step = state
        logs = atoms.logs(k + step, n)
        top = over_atoms(jnp.maximum, logs)
        leading = over_atoms(
            jnp.maximum, jax.tree.map(lambda x, g: jnp.where(x == top, g, 0.0), logs, growth)
        )
        return jnp.where(terms.ratio(k + step) > leading, k + step, k), step / 2

    first, second = (
        setting.family.statistic(theta, n) for theta in (setting.theta0, setting.theta1)
    )
    reach = jnp.minimum(8 * (1 + first.guess + second.guess), first.high)
    return lax.fori_loop(0, _BISECTIONS, halve, (jnp.zeros_like(reach), reach / 2))[0]


def settings(problems: Problem, _: Array, order: int = 0) -> Setting:
    return jax.vmap(lambda problem: _setting(problem, order))(problems)


def settings_with_peaks(problems: Problem, n: Array, order: int = 0) -> Setting:
    found, largest = settings(problems, n, order), jnp.maximum(n.max(axis=1), 1.0)
    return found._replace(peak=jax.vmap(_peak)(lax.stop_gradient(found), largest) / largest)


def log_psi(settings: Setting, n: Array) -> Array:
    """log ψ at (strips, width) n."""
    setting: Setting = jax.tree.map(lambda x: x.T[..., None], settings)
    setting = setting._replace(atoms=Atoms(*map(by_atom, setting.atoms)))
    family, size = setting.family, jnp.maximum(n, 1.0)
    start = jnp.round(setting.peak * size)
    offsets = setting.atoms.logs(start, size)
    top = over_atoms(jnp.maximum, offsets)
    log_first = family.probability(setting.theta1, size, Split(start)).log - top
    if setting.law is not None:
        likelihood: Any = family.likelihood(setting.theta0, size, Split(start))
        log_first += likelihood.times(setting.law).density().log

    statistic = family.statistic(setting.theta1, size)
    headroom = _LOG_RANGE - BLOCK * setting.steepness - setting.depth
    wanted = (headroom > 0) & (statistic.scale < _MAX_DEVIATION) & jnp.isfinite(log_first)
    wanted &= start <= _MAX_SIGNAL * jnp.maximum(statistic.scale, 1.0)
    offsets = jax.tree.map(lambda offset: offset - top, offsets)
    total = walk(setting.terms(size), offsets, start, statistic.high, wanted)
    log_total = log(total)
    logs = jnp.where(log_total < headroom, log_first + log_total, jnp.nan)
    constant = (n == 0) | ((setting.law is None) & (setting.log_prior == -jnp.inf))
    return jnp.where(constant & (headroom > 0), setting.log_prior, logs)
