"""A family, a prior, θ0 and θ1, with the requirements that they must meet."""

import bisect
import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import jax

from jaxpost.engine import (
    EPSILON,
    AbstractParameters,
    Array,
    ArrayLike,
    Batch,
    Requirement,
    as_real,
    broadcast_batch_shapes,
    broadcasting,
    namespace,
    precision_of,
    require_x64,
    stop_gradient,
    theta_field,
    with_real_leaves,
)
from jaxpost.families import AbstractFinite, AbstractModel, AbstractSummable, as_model
from jaxpost.kernels import LinearKernel
from jaxpost.priors import AbstractPrior, Dirichlet, as_prior, is_at, nearest_atom

# Up to here, binomial coefficients stay below e^177, and so leave most of the range of floats for
# the likelihoods.
SHORT_N = 255
MAX_N = 10**12  # Counts stay exact in floats, even for some thousands of events per observation.
_MAX_TALLIED_N = 20_000  # A sum of that many rounded logs has an error of 1e-11.
# With more terms than these, one value of ψ would take minutes.
_MAX_TALLIES, _MAX_TALLIES_WITH_QUADRATURE = 3 * 10**8, 10**6


class Problem(AbstractParameters):
    family: Any
    prior: Any
    theta0: Array = theta_field()
    theta1: Array = theta_field()

    @staticmethod
    def of(
        family: AbstractModel, prior: AbstractPrior, theta0: ArrayLike, theta1: ArrayLike
    ) -> "Problem":
        require_x64()
        if not isinstance(as_model(family), AbstractSummable):
            raise ValueError(
                f"{type(family).__name__} data have no sufficient statistic that jaxpost can sum "
                "over, so they have no exact psi; estimators.psi simulates it"
            )
        prior = as_prior("prior", prior).read_by(family)
        problem = Problem(family, prior, as_real("theta0", theta0), as_real("theta1", theta1))
        problem = with_real_leaves(problem)
        precision = max(precision_of(theta0), prior.atom_precision)
        return problem._snapped(precision) if precision > EPSILON else problem

    @property
    def arguments(self) -> tuple[AbstractSummable, AbstractPrior, Array, Array]:
        return self.family, self.prior, self.theta0, self.theta1

    @broadcasting
    def _snapped(self, precision: float) -> "Problem":
        """With θ0, and a θ1 that equals it, moved to an atom that it matches in narrow floats."""
        broadcast_batch_shapes(self)
        atom = nearest_atom(self.prior.listed_atoms(), self.theta0, precision)
        xp = namespace(self)
        move = stop_gradient(xp.nan_to_num(atom - self.theta0))
        theta1 = self.theta1 + xp.where(self.theta1 == self.theta0, move, 0.0)
        return dataclasses.replace(self, theta0=self.theta0 + move, theta1=theta1)

    def is_atom(self, theta: Array) -> Array:
        """Whether the prior lists an atom at θ."""
        atoms = self.prior.listed_atoms()
        if not self.family.event_rank:
            return is_at(atoms, theta).any(axis=-1)
        return (atoms == nearest_atom(atoms, theta)[..., None]).all(axis=-2).any(axis=-1)

    def requirements(self) -> Iterator[Requirement]:
        yield from self.family.requirements()
        yield from self.prior.requirements()
        yield from self.family.fit("theta0", self.theta0)
        yield from self.family.fit("theta1", self.theta1)
        yield from self.prior.suit(self.family)
        if self.family.kernel is LinearKernel and not self.prior.is_proper_for(self.family):
            raise ValueError(
                f"Flat may have no marginal for {type(self.family).__name__} data, whose range "
                f"{self.family.space} is infinite; truncate it"
            )
        if self.prior.is_discrete:
            name = "theta0, shown by its first coordinate," if self.family.event_rank else "theta0"
            shown = self.theta0[..., 0] if self.family.event_rank else self.theta0
            yield Requirement(name, shown, self.is_atom(self.theta0), "be one of the prior's atoms")

    @property
    def is_tallied(self) -> bool:
        """Whether ψ is summed over every tally of the outcomes."""
        return isinstance(self.family, AbstractFinite) and not isinstance(self.prior, Dirichlet)

    @property
    def largest_n(self) -> int:
        if not self.is_tallied:
            return MAX_N
        bars, is_slow = self.family.outcomes - 1, self.prior.needs_quadrature(self.family)
        most = _MAX_TALLIES_WITH_QUADRATURE if is_slow else _MAX_TALLIES
        sizes = range(1, _MAX_TALLIED_N + 1)
        return bisect.bisect_right(sizes, most, key=lambda n: math.comb(n + bars, bars))

    @property
    def accuracy(self) -> float:
        """A bound on the error of log ψ over max(1, |log ψ|), for n up to the limit of `modes`."""
        return max(self.family.accuracy, self.prior.accuracy)


def is_short(batch: Batch) -> bool:
    """Whether all the problems are known to share a few small n."""
    return batch.size_bound <= SHORT_N + 1 and batch.length <= SHORT_N + 1


def crossed(batch: Batch, theta1: Array) -> Batch:
    """Each problem of a flat batch, which has one family, with each of these θ1."""
    problem = jax.tree.map(lambda x: x[:, None], batch.problem)
    family = jax.tree.map(lambda x: x[:1], problem.family)
    grid = dataclasses.replace(problem, family=family, theta1=theta1[None])
    return batch.replace(leaves=jax.tree.leaves(grid), n=batch.n[None], wanted=None, rank=2)
