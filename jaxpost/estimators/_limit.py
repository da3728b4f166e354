"""The limit law of the posterior and of the estimate."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxpost.engine import ArrayLike, Key, as_result
from jaxpost.estimators._averages import Average, Estimate
from jaxpost.estimators._jump_process import Jumps
from jaxpost.estimators._process import AbstractProcess, Gaussian, Path
from jaxpost.estimators._sampling import generator
from jaxpost.estimators._singular_processes import (
    FractionalBrownian,
    PoissonIntegral,
    cusp_constant,
)
from jaxpost.estimators._singularities import Rate, rate_of_singularities, singularities
from jaxpost.families import AbstractModel
from jaxpost.files import whole_number
from jaxpost.inference import as_family
from jaxpost.theory import fisher_information

_MAX_DRAWS = 10**8  # They take 800 MB.
_PATHS = 4000  # The standard error is then a sixtieth of the spread of one path's value.


@dataclasses.dataclass(frozen=True)
class Limit:
    """ζ is the limit of φ(n) · (estimate − θ), and η₀ that of the rescaled posterior.

    A `key` is a JAX key or an integer.
    """

    process: AbstractProcess
    rate: Rate

    def sample(self, key: Key, size: int | tuple[int, ...]) -> jax.Array:
        """Draws of ζ, in a number or a shape."""
        count = whole_number("size", np.prod(size), 0, _MAX_DRAWS)
        return as_result(self.process.draws(generator(key), count)[0].reshape(size))

    def path(self, key: Key) -> Path:
        """One path of Y, with η₀ and ζ."""
        return self.process.path(generator(key))

    def _mean(self, key: Key, paths: int, f: Any) -> Estimate:
        average = Average()
        average.add(
            f(*self.process.draws(generator(key), whole_number("paths", paths, 2, _MAX_DRAWS)))
        )
        return average.result()

    def second_moment(self, key: Key = 0, paths: int = _PATHS) -> Estimate:
        """E ζ². It is exact where there is a formula, and otherwise has a `.standard_error`."""
        exact = self.process.exact_second_moment()
        # It is also the mean variance of η₀, which varies much less than ζ² does.
        return (
            self._mean(key, paths, lambda _, variance, __: variance)
            if exact is None
            else Estimate(exact)
        )

    def mean_density(self, key: Key = 0, paths: int = _PATHS) -> Estimate:
        """E η₀(0), the limit of ψ_θ,θ(n) / φ(n), by simulation."""
        return self._mean(key, paths, lambda _, __, log_area: np.exp(-log_area))


def _process(rate: Rate) -> AbstractProcess:
    found, beta = rate.deciding, 1 / rate.exponent
    kinds, sides = {x.kind for x in found}, [x.deciding(beta) for x in found]
    if rate.log_factor:
        each = (x for pair in sides for x in pair)
        return Gaussian(
            sum(x.coefficient**2 / (4 * x.height) if x.height else x.coefficient for x in each) / 2
        )
    if kinds == {"jump"}:
        return Jumps(
            *(
                [*x]
                for x in zip(
                    *((x.right.height, x.left.height, x.speed) for x in found), strict=True
                )
            )
        )
    if kinds == {"cusp"}:
        alpha = (beta - 1) / 2
        parts = (
            cusp_constant(alpha, right.coefficient, left.coefficient) / left.height
            for left, right in sides
        )
        return FractionalBrownian(beta / 2, sum(parts))
    if len(kinds) > 1:
        raise ValueError(
            f"a limit that {' and '.join(sorted(kinds))} decide together is not supported"
        )
    return PoissonIntegral(
        beta - 1, [(left.coefficient, right.coefficient) for left, right in sides]
    )


def limit(family: AbstractModel, theta: ArrayLike) -> Limit:
    """The limit for one family and one θ, picked by the rule of section 6.

    Its `.process` is `Gaussian` for a regular family and at √(n ln n), `Jumps` for Theorem 2,
    `FractionalBrownian` for cusps, and `PoissonIntegral` for poles and zeros.

    Parameters
    ----------
    family, theta
        One family whose θ is a number, and one θ, both concrete.

    Returns
    -------
    A `Limit`, which draws ζ, the limit of φ(n) · (estimate − θ), and gives its second moment.

    Examples
    --------
    >>> from jaxpost import families
    >>> print(f"{limit(families.TwoLevel(1.5, 0.5), 0.5).second_moment():.4f}")
    16.5826
    """
    family = as_family(family)
    rate = rate_of_singularities(singularities(family, theta))
    return Limit(
        _process(rate) if rate.deciding else Gaussian(float(fisher_information(family, theta))),
        rate,
    )
