"""The Hellinger distance, and the integrals in conditions I to III of Theorem 1."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxpost.engine import (
    EPSILON,
    Array,
    ArrayLike,
    Requirement,
    as_real,
    broadcast_batch_shapes,
    broadcasting,
    cellwise,
    check_length,
    enforce,
    finite,
    nan_where_invalid,
    vector_field,
)
from jaxpost.estimators._observation import Integrand, LogDensity, over_observation, signed
from jaxpost.estimators._singularities import checked_point, settled_rate
from jaxpost.families import AbstractLocation, AbstractModel
from jaxpost.numerics import Scaled

_METHOD = "adaptive integral"


class Shifted(eqx.Module):
    """A family at θ and at some steps from it, with a number for each."""

    family: Any
    theta: Array
    steps: Array = vector_field()
    numbers: Array = vector_field()

    def total(self, f: Integrand) -> Array:
        """The integral over one observation of an f that gives `signed` terms."""
        # The logs of two densities a small step apart differ by little more than their rounding.
        least = jnp.where(self.steps == 0, 1.0, jnp.abs(self.steps)).min()
        least /= self.family.bulk()[1] if isinstance(self.family, AbstractLocation) else 1.0
        tolerance = jnp.clip(100 * EPSILON / least, 1e-11, 1e-6)
        return over_observation(self.family, self.theta, self.steps, f, 2, tolerance)[1]


def _logs(case: Shifted, log_density: LogDensity) -> Array:
    return jnp.stack([log_density(step) for step in (0.0, *case.steps)])


def _hellinger(case: Shifted, _: int) -> Array:
    def f(log_density: LogDensity) -> Scaled:
        logs = _logs(case, log_density)
        return signed(logs.max(axis=0), jnp.expm1((logs.min(axis=0) - logs.max(axis=0)) / 2) ** 2)

    return case.total(f)


def _moment_gap(case: Shifted, _: int) -> Array:
    """∫ Π (f_j / f)^t_j · f − 1, less the terms of first order, whose integral is 0."""

    def f(log_density: LogDensity) -> Scaled:
        logs, powers = (
            _logs(case, log_density),
            jnp.append(1 - case.numbers.sum(), case.numbers)[:, None],
        )
        gaps = logs - logs.max(axis=0)
        product = jnp.where(powers == 0, 0.0, powers * gaps).sum(axis=0)
        product = jnp.where(gaps[0] == -jnp.inf, -jnp.inf, product)
        return signed(logs.max(axis=0), jnp.expm1(product) - (powers * jnp.expm1(gaps)).sum(axis=0))

    return case.total(f)


def _log_ratio_moment(case: Shifted, _: int) -> Array:
    def f(log_density: LogDensity) -> Scaled:
        here, there = _logs(case, log_density)
        # The paper reads a density of 0 as 1.
        gap = jnp.where(there == -jnp.inf, 0.0, there) - here
        return signed(here, jnp.where(case.numbers[0] == 1, gap, gap * gap))

    return case.total(f)


def _power_product(case: Shifted, _: int) -> Array:
    def f(log_density: LogDensity) -> Scaled:
        logs, powers = _logs(case, log_density), case.numbers[:, None]
        return signed(
            jnp.where(powers == 0, 0.0, powers * logs).sum(axis=0), jnp.ones_like(logs[0])
        )

    return case.total(f)


def _evaluate(
    formula: Any, family: Any, theta: ArrayLike, steps: Array, numbers: Array
) -> jax.Array:
    family, at, valid = checked_point(family, theta)
    case = Shifted(family, at, steps, numbers)
    broadcast_batch_shapes(case)
    moved = at[..., None] + steps
    demand = f"be within the family's range {family.space}"
    valid = valid & enforce(
        [Requirement("the moved theta", moved, family.space.contains(moved), demand, 1)]
    )
    values = cellwise(formula, name=_METHOD)(case)
    demand = "be computable, which needs a density that is not NaN, and a step above rounding"
    return nan_where_invalid(
        values, valid & enforce([Requirement("the integral", values, values == values, demand)])
    )


def squared_distances(family: Any, theta: Array, steps: Array) -> Array:
    """`hellinger` for valid input, with NaN where it fails."""
    return cellwise(_hellinger, name=_METHOD)(Shifted(family, theta, steps[..., None], np.zeros(1)))


@broadcasting
def hellinger(family: AbstractModel, theta: ArrayLike, step: ArrayLike) -> jax.Array:
    """∫ (√f(x, θ + step) − √f(x, θ))², which is about I(θ) · step² / 4 in a regular family.

    Parameters
    ----------
    family, theta
        A family with a scalar θ, and a θ inside its range.
    step
        θ + step must be in the range too.

    Returns
    -------
    The squared Hellinger distance, with the broadcast shape of the arguments.

    Examples
    --------
    >>> from jaxpost import families
    >>> print(f"{hellinger(families.Cauchy(), 0, 1e-3):.3e}")
    1.250e-07
    """
    return _evaluate(_hellinger, family, theta, as_real("step", step)[..., None], np.zeros(1))


@broadcasting
def condition_i(
    family: AbstractModel, theta0: ArrayLike, theta: ArrayLike, epsilon: ArrayLike
) -> tuple[jax.Array, jax.Array]:
    """∫ f(x, θ) f(x, θ0) and ∫ f(x, θ0)^(1 − ε), which condition I sends to 0 and to 1.

    Parameters
    ----------
    family, theta0, theta
        A family with a scalar θ, and two of its parameters.
    epsilon
        From 0 up to, but not including, 1.

    Returns
    -------
    The two integrals. Each has the broadcast shape of the arguments that it depends on.

    Examples
    --------
    >>> from jaxpost import families
    >>> print(*(f"{x:.4f}" for x in condition_i(families.Bernoulli(), 0.5, 0.9, epsilon=0.5)))
    0.5000 1.4142
    """
    step = (as_real("theta", theta) - as_real("theta0", theta0))[..., None]
    power = 1 - as_real("epsilon", epsilon)[..., None]
    enforce([Requirement("epsilon", 1 - power, (power > 0) & (power <= 1), "be within [0, 1)")])
    overlap = _evaluate(_power_product, family, theta0, step, np.ones(2))
    return overlap, _evaluate(_power_product, family, theta0, np.zeros(1), power * np.array([1, 0]))


def _scaled(
    family: Any, theta0: ArrayLike, name: str, u: ArrayLike, n: ArrayLike
) -> tuple[Array, Array]:
    """u / φ(n), and n."""
    shifts, size = as_real(name, u), as_real("n", n)
    if size.ndim:
        raise ValueError("n must be one number")
    enforce([finite(name, shifts), Requirement("n", size, size > 1, "be above 1")])
    return shifts / settled_rate(family, theta0).at(size), size


@broadcasting
def condition_ii(
    family: AbstractModel, theta0: ArrayLike, t: ArrayLike, u: ArrayLike, n: ArrayLike = 1e6
) -> jax.Array:
    """n times the excess over 1 of the integral in (3), at ξ = 1 / φ(n). It tends to a(t; u).

    That integral is the mean under θ0 of Π_j (f(x, θ0 + ξ·u_j) / f(x, θ0))^t_j.

    Parameters
    ----------
    family, theta0
        One family and one θ, which cannot be traced.
    t, u
        The t_j and the θ_j of the paper, along their last axes.
    n
        One sample size.

    Returns
    -------
    An array with the broadcast shape of `t` and `u`, without its last axis.

    Examples
    --------
    In a regular family the limit is I · u² · t(t − 1) / 2:

    >>> from jaxpost import families
    >>> print(f"{condition_ii(families.Bernoulli(), 0.5, t=0.5, u=1):.4f}")
    -0.5000
    """
    steps, size = _scaled(family, theta0, "u", u, n)
    steps, powers = (x if x.ndim else x[None] for x in (steps, as_real("t", t)))
    check_length("t", powers, steps.shape[-1])
    return size * _evaluate(_moment_gap, family, theta0, steps, powers)


@broadcasting
def condition_iii(
    family: AbstractModel, theta0: ArrayLike, u1: ArrayLike, u2: ArrayLike, n: ArrayLike = 1e6
) -> tuple[jax.Array, jax.Array]:
    """n times the two integrals of condition III, at ξ = 1 / φ(n). They vanish as u1 nears u2.

    They are the size of the mean, and the mean square, of log(f(x, θ0 + ξ·u1) / f(x, θ0 + ξ·u2)),
    for an x that is drawn under θ0 + ξ·u2.

    Parameters
    ----------
    family, theta0, n
        As for `condition_ii`.
    u1, u2
        Two shifts, in units of ξ.

    Returns
    -------
    The two integrals, each with the broadcast shape of `u1` and `u2`.

    Examples
    --------
    >>> from jaxpost import families
    >>> print(*(f"{x:.3f}" for x in condition_iii(families.Bernoulli(), 0.5, u1=1, u2=0)))
    2.000 4.000
    """
    first, size = _scaled(family, theta0, "u1", u1, n)
    second, _ = _scaled(family, theta0, "u2", u2, n)
    theta, step = as_real("theta0", theta0) + second, (first - second)[..., None]
    mean, square = (
        _evaluate(_log_ratio_moment, family, theta, step, np.array([k])) for k in (1.0, 2.0)
    )
    return size * abs(mean), size * square
