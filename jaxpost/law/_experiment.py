"""A hypothesis, a prior and a truth, as a user gives them."""

import itertools
from collections.abc import Iterator
from typing import Any

import equinox as eqx

from jaxpost.engine import (
    AbstractParameters,
    Array,
    ArrayLike,
    Requirement,
    as_real,
    broadcast_batch_shapes,
    enforce,
    first_nan,
    require_x64,
    show_index,
    with_real_leaves,
)
from jaxpost.families import AbstractFamily, as_model
from jaxpost.law._hypotheses import AbstractHypothesis, Hypothesis, as_hypothesis
from jaxpost.priors import AbstractPrior, AbstractScalarPrior, as_scalar_prior

type PointOrPrior = ArrayLike | AbstractPrior

MAX_N = 10**9
MAX_ATOMS = 10_000
"""The general method sums over the atoms at a node for each atom, so its work is their square."""

_POINT_ACCURACY = 1e-11  # The same as that of the library's own priors.


def as_family(family: object) -> AbstractFamily:
    require_x64()
    if not isinstance(model := as_model(family), AbstractFamily):
        raise ValueError(
            "family must have one number as its sufficient statistic, as Bernoulli and every "
            f"AbstractExponentialFamily have, but it is {type(family).__name__}"
        )
    return model


def point_or_prior(name: str, value: PointOrPrior) -> Any:
    return (
        as_scalar_prior(name, value) if isinstance(value, AbstractPrior) else as_real(name, value)
    )


def point_or_prior_requirements(
    name: str, family: AbstractFamily, value: Any, may_be_improper: bool = False
) -> Iterator[Requirement]:
    if not isinstance(value, AbstractScalarPrior):
        yield from family.fit(name, value)
        return
    if not (may_be_improper or value.is_proper_for(family)):
        raise ValueError(f"{name} must be a proper prior, but Flat on {family.space} is not")
    if (count := value.listed_atoms().shape[-1]) > MAX_ATOMS:
        raise ValueError(f"{name} may have at most {MAX_ATOMS:,} atoms, but it has {count:,}")
    yield from value.requirements()
    yield from value.suit(family)


def accuracy_of(*parts: Any) -> float:
    """The stated accuracy of the least accurate of some points, priors and families."""
    return max(getattr(part, "accuracy", _POINT_ACCURACY) for part in parts)


class Experiment(AbstractParameters):
    """Data drawn under `truth`, and a hypothesis that is judged under `prior`.

    `truth` is a point or a prior. In a design so is `prior`, which is then the alternative.
    """

    family: AbstractFamily
    prior: Any
    hypothesis: AbstractHypothesis
    truth: Any

    @property
    def priors(self) -> tuple[Any, ...]:
        """Each point or prior that needs a marginal likelihood. The truth is the last."""
        return *self.hypothesis.priors, self.prior, self.truth

    @property
    def accuracy(self) -> float:
        """That of the priors which the log odds rest on."""
        return accuracy_of(*self.priors[:-1])

    @property
    def needs_quadrature(self) -> bool:
        """Whether some marginal likelihood is an integral, unless it is put in closed form."""
        densities = [x for x in self.priors if isinstance(x, AbstractPrior)]
        is_divided = self.hypothesis.divides_densities and not self.prior.is_discrete
        return is_divided or any(x.needs_quadrature(self.family) for x in densities)

    @property
    def has_incomplete_forms(self) -> bool:
        """Whether `priors.with_closed_forms` leaves it no integral."""
        priors = (x for x in self.priors if isinstance(x, AbstractPrior))
        return all(x.has_incomplete_form(self.family) for x in priors)


def experiment_of(
    family: object, prior: AbstractPrior, hypothesis: Hypothesis, truth: PointOrPrior
) -> tuple[Experiment, Array]:
    """From the arguments of `posterior_law`, with the mask of those that are valid."""
    prior, source = as_scalar_prior("prior", prior), point_or_prior("truth", truth)
    found = with_real_leaves(
        Experiment(as_family(family), prior, as_hypothesis(hypothesis), source)
    )
    broadcast_batch_shapes(found)
    return found, enforce(
        itertools.chain(
            found.family.requirements(),
            point_or_prior_requirements("prior", found.family, found.prior, may_be_improper=True),
            found.hypothesis.requirements(),
            found.hypothesis.suit(found.family, found.prior),
            point_or_prior_requirements("truth", found.family, found.truth),
        )
    )


class Case(eqx.Module):
    """An experiment at one n, with the threshold, probability or function that is asked about."""

    experiment: Experiment
    n: Array
    argument: Any

    def case(self, _: Array) -> "Case":
        """As for a design, but a case has its own n, which broadcasts against its argument."""
        return self


def refuse_failures(family: AbstractFamily, values: Array, what: str, hint: str = "") -> None:
    """Raise if valid, concrete input has left a NaN among the values."""
    if (index := first_nan(values)) is None:
        return
    if family.is_checked:
        hint += (
            "the family's law to have mass 1 and the mean that log_partition implies (check "
            "log_base, support and lattice), n small enough for its terms not to cancel beyond "
            f"{family.accuracy:g}, "
        )
    raise ValueError(
        f"{what} must be computable, which needs {hint}every density to be integrable and not NaN, "
        "the data to have no tail so heavy that floats cannot hold it, and the evidence to differ "
        f"from its threshold by more than rounding over the likely data, but it is nan"
        f"{show_index(index)}"
    )
