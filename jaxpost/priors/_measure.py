"""The form in which every method sees a prior: weighted atoms and weighted densities.

A density is called a *slab*, as in "spike and slab".
"""

import abc
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax, random

from jaxpost.engine import EPSILON, Array, namespace
from jaxpost.kernels import AbstractKernel, AbstractLikelihood, Update
from jaxpost.numerics import Scaled, Split

_SNAP_ULPS = 4  # A few steps of arithmetic, such as 0.6 − 0.4 for 0.2, stay within this.


def is_at(atoms: Array, theta: Array, precision: float = EPSILON) -> Array:
    """Which atoms are within a few units in the last place of θ."""
    return abs(atoms - theta[..., None]) <= _SNAP_ULPS * precision * abs(theta[..., None])


def nearest_atom(atoms: Array, theta: Array, precision: float = EPSILON) -> Array:
    """The nearest of the atoms that are at θ, or NaN if there is none.

    Vector atoms are columns, and each coordinate is matched apart.
    """
    xp = namespace(atoms, theta)
    distance = xp.where(is_at(atoms, theta, precision), abs(atoms - theta[..., None]), xp.inf)
    least = distance.min(axis=-1, keepdims=True, initial=xp.inf)
    nearest = xp.where(distance == least, atoms, -xp.inf).max(axis=-1, initial=-xp.inf)
    return xp.where(least[..., 0] < xp.inf, nearest, xp.nan)


class AbstractSlab(eqx.Module):
    """A density on θ. A likelihood's leaves have one axis, over values of the statistic."""

    is_closed_form: ClassVar[bool] = False
    keeps_small_logs: ClassVar[bool] = False
    """Whether the error of a `log_marginal` near 0 shrinks with it."""

    @abc.abstractmethod
    def density(self, theta: Array) -> Scaled: ...

    @abc.abstractmethod
    def landmarks(self, spreads: Array) -> Array:
        """Its centre, moved by these multiples of its width, and any points where it is rough."""

    def sample(self, key: Array) -> Array:
        """One draw of θ. A slab that has no sampler declines, with NaN."""
        return jnp.array(jnp.nan)

    def split_sample(self, key: Array) -> Split:
        """The same draw, with any digits that one float cannot hold."""
        return Split(self.sample(key))

    @abc.abstractmethod
    def log_marginal(self, likelihood: Any) -> Array:
        """The log of the integral of `likelihood.ratio` against the density."""

    def shift(self, likelihood: AbstractKernel) -> tuple[Array, Array]:
        """The posterior mean less the pivot, and the size of the terms that made it; or NaN."""
        nothing = jnp.full_like(likelihood.excess, jnp.nan)
        return nothing, nothing


class AbstractConjugateSlab(AbstractSlab):
    """A density whose posterior is known: marginal = likelihood · prior / posterior, at any θ."""

    is_closed_form: ClassVar[bool] = True

    @abc.abstractmethod
    def law(self, likelihood: AbstractKernel) -> AbstractKernel:
        """Its parameters, at the likelihood's pivot."""

    @abc.abstractmethod
    def log_over_posterior(self, update: Update) -> Array:
        """The log of its density over the posterior's, at the posterior mean."""

    def log_marginal(self, likelihood: AbstractKernel) -> Array:
        update = likelihood.update(self.law(likelihood))
        return update.log_likelihood + self.log_over_posterior(update)

    def shift(self, likelihood: AbstractKernel) -> tuple[Array, Array]:
        update = likelihood.update(self.law(likelihood))
        return update.shift, update.shift_size


class Target(NamedTuple):
    """θ0, moved onto the atom that it matches, with the prior's probability or density there."""

    theta: Array
    prior: Scaled
    is_atom: Array


class Measure(eqx.Module):
    """Its components, which `weights` runs over, are the atoms and then the slabs."""

    atoms: Array
    slabs: tuple[AbstractSlab, ...]
    weights: Scaled

    @staticmethod
    def of_slab(slab: AbstractSlab, log_weight: Array = 0.0) -> "Measure":
        return Measure(jnp.zeros(0), (slab,), Scaled(jnp.reshape(log_weight, 1), jnp.ones(1)))

    @staticmethod
    def join(parts: list["Measure"]) -> "Measure":
        return Measure(
            jnp.concatenate([part.atoms for part in parts]),
            tuple(slab for part in parts for slab in part.slabs),
            Scaled.concatenate(
                [part.weights[: len(part.atoms)] for part in parts]
                + [part.weights[len(part.atoms) :] for part in parts]
            ),
        )

    def times(self, weight: Scaled) -> "Measure":
        return Measure(self.atoms, self.slabs, self.weights * weight)

    def only(self, kept: Array) -> "Measure":
        """Without the components that are not `kept`."""
        return Measure(self.atoms, self.slabs, self.weights.where(kept))

    def target(self, theta0: Array) -> Target:
        """The prior's probability at θ0 if it lists that atom, and otherwise its density."""
        count = len(self.atoms)

        def density(theta: Array) -> Scaled:
            values = [self.weights[c] * x.density(theta) for c, x in enumerate(self.slabs, count)]
            return sum(values[1:], values[0]) if values else Scaled(-jnp.inf, 0.0)

        if count == 0:
            return Target(theta0, density(theta0), jnp.array(False))
        # An atom that was truncated away is gone, unlike one of weight 0.
        listed = jnp.where(self.weights[:count].log == -jnp.inf, jnp.nan, self.atoms.T)
        atom = lax.stop_gradient(nearest_atom(listed, theta0))
        equal = (listed == atom[..., None]).reshape(-1, count).all(axis=0)
        weights = self.weights[:count].where(equal)
        mass = weights.sum()
        # θ0 only selects; equal atoms carry its derivative, in proportion to their weights.
        shares = jnp.where(mass.factor > 0, (weights / mass).to_float(), equal / equal.sum())
        moves = lax.stop_gradient(shares) * (self.atoms.T - atom[..., None])
        moved = jnp.where(equal, moves, 0.0).sum(axis=-1)
        is_atom = equal.any()
        theta = jnp.where(is_atom, atom + moved, theta0)
        return Target(theta, mass.where(is_atom, density(theta)), is_atom)

    def landmarks(self, spreads: Sequence[float]) -> Array:
        """The atoms and each slab's `landmarks`."""
        marks = (slab.landmarks(jnp.array(spreads)) for slab in self.slabs)
        return lax.stop_gradient(jnp.concatenate([self.atoms, *marks]))

    def log_densities(self, thetas: Array) -> Array:
        """Of its slabs together, at each of a list of points."""
        slabs = Measure(jnp.zeros(0), self.slabs, self.weights[len(self.atoms) :])
        return jax.vmap(slabs.target)(thetas).prior.to_log()

    def sample(self, key: Array) -> Array:
        """One draw of θ."""
        return self.split_sample(key).value

    def split_sample(self, key: Array) -> Split:
        """The same draw, with any digits that one float cannot hold."""
        choice, draw = random.split(key)
        draws = Split(self.atoms, 0 * self.atoms), *(x.split_sample(draw) for x in self.slabs)
        chosen = random.categorical(choice, self.weights.to_log())
        return Split(*(jnp.hstack(parts)[chosen] for parts in zip(*draws, strict=True)))

    def ratios(self, likelihood: AbstractLikelihood) -> Scaled:
        """Each component's marginal likelihood ratio: (components, statistics)."""
        parts = [Scaled(slab.log_marginal(likelihood))[None] for slab in self.slabs]
        if len(self.atoms):
            parts.insert(0, likelihood.ratio(Split(self.atoms[:, None])))
        return Scaled.concatenate(parts)

    def joint(self, likelihood: AbstractLikelihood) -> Scaled:
        """The `ratios` times their weights."""
        weights = self.weights[:, None]
        return (weights * self.ratios(likelihood)).where(weights.log != -jnp.inf)

    def shifts(self, likelihood: AbstractKernel) -> tuple[Array, Array]:
        """`AbstractSlab.shift` for each component: two arrays of (components, statistics)."""
        gaps = jnp.broadcast_to(
            self.atoms[:, None] - likelihood.pivot, (len(self.atoms), len(likelihood.excess))
        )
        rows = [(gaps, jnp.abs(gaps)), *(slab.shift(likelihood) for slab in self.slabs)]
        return jnp.vstack([shift for shift, _ in rows]), jnp.vstack([size for _, size in rows])
