"""The tuned kernel for counts, with atoms and conjugate densities: ψ(n) as a walk over its terms.

A cell whose terms could leave the range of floats, or lose digits, comes out as NaN and is left
to the next method.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxpost._arrays import Array
from jaxpost.expectation._general import smallness
from jaxpost.expectation._problem import Problem
from jaxpost.expectation._walk import BLOCK, Atomwise, Parts, Ratio, Terms, by_atom, walk
from jaxpost.families import AbstractCountFamily, Linear
from jaxpost.numerics import Split, log, nonzero

ABSENT = -1e300  # The log of a weight of 0; unlike −∞, it can meet ∞.
_MAX_SLABS = 6
_MAX_DEVIATION = 1200.0  # Wider sums are quicker to integrate.
_MAX_SIGNAL = 2000.0  # k · tilt is rounded, which costs about 1e-16 of k over its deviation.
_MAX_BASE = 3000.0  # A slab's base cancels against its posterior density.
_SLAB_BEND = 6.0  # How much the slope of a slab's log may change during a walk.
_LOG_RANGE = 660.0
_NEGLIGIBLE = 1e-15
_BISECTIONS = 16


class Atoms(NamedTuple):
    """Atom j against θ0: its weight times its likelihood ratio is exp(base + k·tilt + n·drift)."""

    bases: Atomwise
    tilts: Atomwise
    drifts: Atomwise


class Slab(NamedTuple):
    """For a conjugate density, the same product is exp(base) over its posterior density at θ0."""

    base: Array
    law: Any


class Setting(NamedTuple):
    """What one problem's cells have in common. The term of ψ is P_θ1(k) over the sum of parts."""

    family: AbstractCountFamily
    atoms: Atoms
    slabs: list[Slab]
    theta0: Array
    theta1: Array
    log_prior: Array
    depth: Array
    """How far below ψ, in logs, a derivative's terms can lie; ∞ if a component is dormant."""
    peak: Array = 0.0
    """Roughly where the terms peak, as a multiple of n."""

    def unpacked(self) -> "Setting":
        return self._replace(atoms=Atoms(*map(by_atom, self.atoms)))

    def terms(self, n: Array) -> Terms:
        family = self.family
        chance = Ratio(family.odds(self.theta1), Linear(family.base(n), family.slope), Linear(1, 1))
        constant = 1 / family.odds(self.theta0)
        slabs = [Ratio(constant, *family.predictive_odds(slab.law, n)) for slab in self.slabs]
        return Terms(chance, self.atoms.tilts, slabs)

    def logs(self, k: Array, n: Array) -> Parts:
        likelihood: Any = self.family.likelihood(self.theta0, n, Split(k))
        return Parts(
            jax.tree.map(lambda base, tilt, drift: base + k * tilt + n * drift, *self.atoms),
            [base - likelihood.times(law).density().log for base, law in self.slabs],
        )


def suits(problem: Problem) -> bool:
    family, prior = problem.family, problem.prior
    closed = not prior.needs_quadrature(family) and prior.densities <= _MAX_SLABS
    return isinstance(family, AbstractCountFamily) and closed


def _setting(problem: Problem, order: int) -> Setting:
    family: Any = problem.family
    measure: Any = problem.prior.measure(family)
    theta0, mass, _ = measure.target(problem.theta0)
    log_prior, count = mass.to_log(), len(measure.atoms)
    absent = measure.weights.live_log == -jnp.inf

    unit = jnp.array([[0.0], [1.0]])
    ratios = family.likelihood(theta0, unit, Split(1 - unit)).ratio(Split(measure.atoms)).log
    interior = jnp.isfinite(jnp.log(family.odds(measure.atoms)))
    tilts, drifts = jnp.where(absent[:count], 0.0, jnp.where(interior, ratios, jnp.nan))
    bases = jnp.where(absent[:count], ABSENT, measure.weights[:count].to_log() - log_prior)

    slabs = []
    for c, slab in enumerate(measure.slabs, count):
        base = (measure.weights[c] * slab.density(theta0)).to_log() - log_prior
        base = jnp.where(absent[c], ABSENT, jnp.where(jnp.abs(base) < _MAX_BASE, base, jnp.nan))
        slabs.append(Slab(base, slab.law(family.likelihood(theta0, 0.0, Split(0.0)))))

    depth = -smallness(family, measure).min() if order else 0.0
    atoms = Atoms(bases, tilts, drifts)
    return Setting(family, atoms, slabs, theta0, problem.theta1, log_prior, depth)


def _peak(setting: Setting, n: Array) -> Array:
    """Bisect for the k where the terms stop rising, taking the marginal to be its largest part."""
    setting = setting.unpacked()
    terms = setting.terms(n)
    atom_growth = jax.tree.map(jnp.exp, terms.tilts)

    def rises(k: Array) -> Array:
        growth = Parts(atom_growth, [slab.at(k) for slab in terms.slabs])
        if len(growth.atoms) + len(growth.slabs) > 1:
            logs = setting.logs(k, n)
            top = logs.reduce(jnp.maximum)
            growth = jax.tree.map(lambda x, g: jnp.where(x == top, g, 0.0), logs, growth)
        return terms.chance.at(k) > growth.reduce(jnp.maximum)

    def halve(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        k, step = state
        return jnp.where(rises(k + step), k + step, k), step / 2

    first, second = (
        setting.family.statistic(theta, n) for theta in (setting.theta0, setting.theta1)
    )
    reach = jnp.minimum(8 * (1 + first.guess + second.guess), first.high)
    return lax.fori_loop(0, _BISECTIONS, halve, (jnp.zeros_like(reach), reach / 2))[0]


def settings(problems: Problem, _: Array, order: int = 0) -> Setting:
    return jax.vmap(lambda problem: _setting(problem, order))(problems)


def settings_with_peaks(problems: Problem, n: Array, order: int = 0) -> Setting:
    found, largest = settings(problems, n, order), nonzero(n.max(axis=1))
    return found._replace(peak=jax.vmap(_peak)(lax.stop_gradient(found), largest) / largest)


def _swing(setting: Setting, terms: Terms, inner: Array) -> Array:
    """How far the log of a part's share can move within a block that is near k = `inner`."""
    family = setting.family
    apart = jnp.abs(jnp.log(family.odds(setting.theta1) / family.odds(setting.theta0)))
    if len(terms.tilts) + len(terms.slabs) == 1:
        return BLOCK * apart
    slopes = Parts(terms.tilts, [log(slab.at(inner)) for slab in terms.slabs])
    spread = slopes.reduce(jnp.maximum) + jax.tree.map(jnp.negative, slopes).reduce(jnp.maximum)
    if not terms.slabs:
        return BLOCK * jnp.maximum(spread, apart)
    # At an end of the range, a slab jumps by the inverse of a small parameter.
    extras = [side.extra for slab in terms.slabs for side in slab[1:] if side.slope]
    jump = -jnp.log(functools.reduce(jnp.minimum, extras, 1.0))
    return BLOCK * jnp.maximum(spread + _SLAB_BEND, apart) + jump


def log_psi(settings: Setting, n: Array) -> Array:
    """log ψ at (strips, width) n."""
    setting: Setting = jax.tree.map(lambda x: x.T[..., None], settings).unpacked()
    size = nonzero(n)
    terms, start = setting.terms(size), jnp.round(setting.peak * size)
    logs = setting.logs(start, size)
    top = logs.reduce(jnp.maximum)
    log_first = setting.family.probability(setting.theta1, size, Split(start)).log - top

    _, high, _, deviation = setting.family.statistic(setting.theta1, size)
    inner = jnp.maximum(jnp.minimum(start, high - 1.5), jnp.minimum(high - 1, 1) / 2)
    headroom = _LOG_RANGE - _swing(setting, terms, inner) - setting.depth
    wanted = (headroom > 0) & (deviation < _MAX_DEVIATION) & jnp.isfinite(log_first)
    wanted &= start <= _MAX_SIGNAL * jnp.maximum(deviation, 1.0)
    logs = jax.tree.map(lambda x: x - top, logs)
    log_total = log(walk(terms, logs, start, high, wanted, _NEGLIGIBLE * jnp.exp(-setting.depth)))
    log_psi = jnp.where(log_total < headroom, log_first + log_total, jnp.nan)
    constant = (n == 0) | (setting.log_prior == -jnp.inf)
    return jnp.where(constant & (headroom > 0), setting.log_prior, log_psi)
