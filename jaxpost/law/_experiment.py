"""A hypothesis, a prior and a truth, as a user gives them."""

import itertools
from collections.abc import Iterator
from typing import Any

import equinox as eqx

from jaxpost.engine import (
    Array,
    Requirement,
    as_real,
    broadcast_batch_shapes,
    enforce,
    require_x64,
    with_real_leaves,
)
from jaxpost.families import AbstractFamily, as_model
from jaxpost.law._hypotheses import AbstractHypothesis, as_hypothesis
from jaxpost.priors import AbstractPrior, AbstractScalarPrior, as_scalar_prior

MAX_N = 10**9
MAX_ATOMS = 10_000


def as_family(family: Any) -> AbstractFamily:
    require_x64()
    if not isinstance(as_model(family), AbstractFamily) or family.is_checked:
        raise ValueError(
            "family must be Bernoulli, Binomial, Poisson, Normal, Exponential or Geometric, "
            f"but it is {type(family).__name__}"
        )
    return family


def point_or_prior(name: str, value: Any) -> Any:
    return (
        as_scalar_prior(name, value) if isinstance(value, AbstractPrior) else as_real(name, value)
    )


def point_or_prior_requirements(
    name: str, family: AbstractFamily, value: Any, may_be_improper: bool = False
) -> Iterator[Requirement]:
    """For a point or a prior."""
    if not isinstance(value, AbstractScalarPrior):
        yield from family.fit(name, value)
        return
    if not (may_be_improper or value.is_proper_for(family)):
        raise ValueError(f"{name} must be a proper prior, but Flat on {family.space} is not")
    if (count := value.listed_atoms().shape[-1]) > MAX_ATOMS:
        raise ValueError(f"{name} may have at most {MAX_ATOMS:,} atoms, but it has {count:,}")
    yield from value.requirements()
    yield from value.suit(family)


def accuracy_of(*priors: Any) -> float:
    return max(getattr(prior, "accuracy", 1e-11) for prior in priors)


class Experiment(eqx.Module):
    """`prior` and `truth` are each a point or a prior."""

    family: AbstractFamily
    prior: Any
    hypothesis: AbstractHypothesis
    truth: Any

    @property
    def accuracy(self) -> float:
        """Of the level."""
        return accuracy_of(self.prior, getattr(self.hypothesis, "point_or_prior", None))


def experiment_of(family: Any, prior: Any, hypothesis: Any, truth: Any) -> tuple[Experiment, Array]:
    """From the arguments of `posterior_law`, with the mask of those that are valid."""
    prior, truth = as_scalar_prior("prior", prior), point_or_prior("truth", truth)
    found = with_real_leaves(Experiment(as_family(family), prior, as_hypothesis(hypothesis), truth))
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
    """An experiment at one n, with whatever else is asked about it."""

    experiment: Experiment
    n: Array
    argument: Any


def refuse_failures(values: Array, what: str, hint: str = "") -> Requirement:
    demand = (
        f"be computable, which needs {hint}every density to be integrable and not NaN, "
        "the data to have no tail so heavy that floats cannot hold it, and the evidence to "
        "differ from its threshold by more than rounding over the likely data"
    )
    return Requirement(what, values, values == values, demand)
