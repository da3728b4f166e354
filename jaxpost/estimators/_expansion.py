"""Section 5: the bias and the risk to second order, and Theorem 4."""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import gammaln

from jaxpost.engine import (
    Array,
    ArrayLike,
    Requirement,
    as_real,
    broadcasting,
    cellwise,
    enforce,
    nan_where_invalid,
    positive,
    with_real_leaves,
)
from jaxpost.estimators._observation import LogDensity, over_observation
from jaxpost.estimators._singularities import checked_point
from jaxpost.families import AbstractModel
from jaxpost.inference import UnnormalisedPrior, model_requirements
from jaxpost.numerics import Scaled, slope
from jaxpost.priors import AbstractPrior, as_scalar_prior
from jaxpost.theory import fisher_information

# Products of derivatives of the log density, as the orders of their factors.
_PRODUCTS = (
    (1, 1),
    (2,),
    (1, 1, 1),
    (1, 2),
    (3,),
    (1, 1, 1, 1),
    (1, 1, 2),
    (2, 2),
    (1, 3),
    (4,),
    (1,),
)
# Bartlett's identities, of orders 2, 3, 4 and 1. A kink or a jump that autodiff misses breaks them.
_IDENTITIES = np.array(
    [
        [1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0],
        [0, 0, 1, 3, 1, 0, 0, 0, 0, 0, 0],
        [0, 0, 0, 0, 0, 1, 6, 3, 4, 1, 0],
        [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1],
    ]
)


class Expansion(NamedTuple):
    """The bias goes as `bias` / n, and the risk as 1 / (n · `information`) + `risk` / n²."""

    bias: jax.Array
    risk: jax.Array
    information: jax.Array


class _Point(eqx.Module):
    family: Any
    prior: Any
    theta: Array


def _derivatives(f: LogDensity, x: Array, count: int) -> list[Array]:
    """Of orders 0 to `count`."""
    if count == 0:
        return [f(x)]
    lower, higher = jax.jvp(lambda x: _derivatives(f, x, count - 1), (x,), (jnp.ones_like(x),))
    return [lower[0], *higher]


def _expansion(point: _Point, _: int) -> Array:
    def products(log_density: LogDensity) -> Scaled:
        log, *slopes = _derivatives(log_density, jnp.zeros(()), 4)
        terms = jnp.stack([math.prod(slopes[k - 1] for k in orders) for orders in _PRODUCTS])
        size = lax.stop_gradient(jnp.sqrt((terms * terms).sum(axis=0)))
        # High derivatives overflow beside a zero of the density and far out, where nothing lies.
        is_there = (log > -jnp.inf) & (size > 0) & ((size < jnp.inf) | (log > -100))
        return Scaled(
            jnp.where(is_there, log + jnp.log(size), -jnp.inf),
            jnp.where(is_there, jnp.vstack([size, terms]) / size, 1.0),
        )

    means = over_observation(
        point.family, point.theta, jnp.zeros(0), products, 1 + len(_PRODUCTS), 1e-11
    )[1:]
    information, _, cubed, m11, third, _, m21, m02, m13, fourth, _ = means
    units = information ** np.array([1, 1.5, 2, 0.5])
    is_smooth = (jnp.abs(_IDENTITIES @ means) < 1e-7 * (_IDENTITIES @ jnp.abs(means) + units)).all()

    prior = UnnormalisedPrior.of(point.family, point.prior)
    log_prior, tilt, bend = _derivatives(prior.log_density, point.theta, 2)
    is_level = (
        (prior.support.low < point.theta)
        & (point.theta < prior.support.high)
        & jnp.isfinite(log_prior)
    )
    sides = point.theta + (1e-9 * jnp.abs(point.theta) + 1e-100) * np.array([-1, 1])
    left, right = slope(prior.log_density, sides)
    is_level &= jnp.abs(right - left) <= 1e-6 * (1 + jnp.abs(tilt)) + 2 * jnp.abs(bend) * jnp.ptp(
        sides
    )
    is_level &= ~(prior.atoms == point.theta).any()

    # The slope in θ of E h is E h′ + E h·l′.
    growth, skew = 2 * m11 + cubed, third + m11
    skew_slope = fourth + 2 * m13 + m02 + m21
    bias = skew / information**2 + tilt / information
    bias_slope = (
        (skew_slope - tilt * growth) / information**2
        + bend / information
        - 2 * skew * growth / information**3
    )
    risk = (m02 - information**2) / information**3 + (
        (m11 + cubed) ** 2 / 2 - m11**2
    ) / information**4
    risk += 2 * bias_slope / information + bias**2
    return jnp.stack(
        [bias, risk, information, 1.0 * (is_smooth & (information > 0)), 1.0 * is_level]
    )


@broadcasting
def expansion(family: AbstractModel, prior: AbstractPrior, theta: ArrayLike) -> Expansion:
    """c and c₁ of the posterior mean, by autodiff. For a location family and `Flat`, c₁ is C₁.

    The bias is c / n and the risk is 1 / (n·I) + c₁ / n², but for terms of higher order.

    Parameters
    ----------
    family, prior
        As for `posterior_mean`. The prior must have a smooth, positive density at θ.
    theta
        The true value.

    Returns
    -------
    `.bias` (c), `.risk` (c₁) and `.information` (I), in the broadcast shape of the parameters.

    Raises
    ------
    ValueError
        For a family that is not smooth to the fourth order, such as Laplace's, which has no c₁.

    Examples
    --------
    >>> from jaxpost import families, priors
    >>> print(f"{expansion(families.Cauchy(), priors.Flat(), 0).risk:.9f}")
    5.000000000
    """
    family, theta, valid = checked_point(family, theta)
    point = with_real_leaves(_Point(family, as_scalar_prior("prior", prior), theta))
    valid = valid & enforce(model_requirements(family, point.prior))
    values = cellwise(_expansion, (5,))(point)
    smooth = (
        "be where the family is smooth to the fourth order, with no kink, jump, pole or sharp zero"
    )
    valid = valid & enforce(
        [
            Requirement("theta", theta, values[..., 3] == 1, smooth),
            Requirement(
                "theta",
                theta,
                values[..., 4] == 1,
                "be where the prior has a smooth, positive density",
            ),
        ]
    )
    return Expansion(*(nan_where_invalid(values[..., i], valid) for i in range(3)))


@broadcasting
def absolute_moment(family: AbstractModel, theta: ArrayLike, p: ArrayLike) -> jax.Array:
    """Theorem 4's limit of n^(p/2) · E|estimate − θ|^p: (2 / I)^(p/2) · Γ((p + 1) / 2) / √π.

    The constant that is printed in (6) is √2 times this.

    Parameters
    ----------
    family, theta
        A regular family, and the true value.
    p
        The power, which is positive.

    Returns
    -------
    The broadcast shape of the parameters, θ and p.

    Examples
    --------
    >>> from jaxpost import families
    >>> print(f"{absolute_moment(families.Normal(3), 0, 2):.6f}")
    9.000000
    """
    power = as_real("p", p)
    valid, information = enforce([positive("p", power)]), fisher_information(family, theta)
    return nan_where_invalid(
        jnp.exp(power / 2 * jnp.log(2 / information) + gammaln((power + 1) / 2))
        / math.sqrt(math.pi),
        valid,
    )
