"""A problem in exact fractions, of a kind that can be proved."""

from collections import defaultdict
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

from jaxpost.families import is_built_in
from jaxpost.files import Table, family_class

# A proof makes a sum for each n, whose length grows as the root of the count. These bound its time.
MAX_N_MAX = 10**5
MAX_COUNT = 10**7
# In floats, a θ0 within 4 units in the last place of an atom is that atom, and rounding the two
# numbers adds one more. A proof would take it for another point, so it is refused out to 8.
_NEAR_AN_ATOM = Fraction(8, 2**52)

_CONJUGATES = {"binomial": ("beta", "a", "b"), "poisson": ("gamma", "shape", "rate")}
"""For each law that a family can be `proved_as`: its conjugate prior's kind and parameters."""


class NoProofError(Exception):
    """The problem is valid, but there is no proof for it, for the reason in the message."""


class Model(NamedTuple):
    """Binomial or Poisson data, with a prior that mixes atoms and conjugate densities."""

    trials: int | None
    """In one observation; None for Poisson data."""
    atoms: dict[Fraction, Fraction]
    """Each atom's positive weight."""
    densities: list[tuple[Fraction, Fraction, Fraction]]
    """The positive weight and the two parameters of each Beta or Gamma density."""
    theta0: Fraction
    theta1: Fraction
    is_constant: bool
    """Whether ψ is 0 for every n, or 1 for every n."""

    @staticmethod
    def of(problem: Table) -> "Model":
        """From an exact table that is valid when rounded to floats."""
        family, theta0, theta1 = problem["family"], problem["theta0"], problem["theta1"]
        named = family_class(family)
        # A user's subclass inherits `proved_as`, although it may have changed the law.
        if not (isinstance(family, dict) and is_built_in(named) and named.proved_as):
            raise NoProofError(f"there are no proofs for {named.kind} data")
        conjugate, *names = _CONJUGATES[named.proved_as]
        listed, densities = defaultdict(Fraction), []
        parts = [*_parts(problem["prior"], Fraction(1))]
        is_discrete = all(isinstance(part, Fraction) for _, part in parts)
        for weight, part in parts:
            if isinstance(part, Fraction):
                listed[part] += weight
            elif part["kind"] != conjugate:
                raise NoProofError(
                    f"there are no proofs for {family['kind']} data with a {part['kind']} prior"
                )
            elif weight:
                densities.append((weight, part[names[0]], part[names[1]]))

        # Floats cannot tell these faults from valid numbers that lie very close.
        trials = None if conjugate == "gamma" else whole("trials", family.get("trials", 1))
        if trials and (largest := max(theta0, theta1, *listed)) > 1:
            raise ValueError(f"a success probability must be at most 1, but one is {largest}")
        if listed and theta0 not in listed:
            nearest = min(listed, key=lambda atom: abs(atom - theta0))
            if is_discrete or abs(nearest - theta0) <= _NEAR_AN_ATOM * nearest:
                raise ValueError(f"theta0 must be exactly the atom {nearest}, but it is {theta0}")

        atoms = {atom: weight for atom, weight in listed.items() if weight}
        if theta0 in listed:
            # At an edge, θ0 rules out some data, and those contribute 0 however sure the prior is.
            allows_all = theta0 == theta1 or not _is_edge(theta0, trials)
            is_constant = theta0 not in atoms or (atoms[theta0] == 1 and allows_all)
        else:
            is_constant = _density_vanishes(densities, theta0, trials)
        return Model(trials, atoms, densities, theta0, theta1, is_constant)

    def check_limits(self, n_max: int) -> None:
        if n_max > MAX_N_MAX:
            raise NoProofError(f"proofs go up to n_max = {MAX_N_MAX:,}")
        if n_max * (self.trials or max(self.theta0, self.theta1)) > MAX_COUNT:
            factor = "trials" if self.trials else "the larger theta"
            raise NoProofError(f"proofs need n_max times {factor} to be at most {MAX_COUNT:,}")


def whole(name: str, value: Fraction | float) -> int:
    if not (value >= 0 and value % 1 == 0):
        raise ValueError(f"{name} must be a whole number, but it is {value}")
    return int(value)


def _parts(prior: Table, mass: Fraction) -> Iterator[tuple[Fraction, Fraction | Table]]:
    """Each atom or density of a prior, with its normalised weight."""
    if "weights" not in prior:
        yield mass, prior
        return
    scale = mass / sum(prior["weights"])
    weights = [weight * scale for weight in prior["weights"]]
    if "atoms" in prior:
        yield from zip(weights, prior["atoms"], strict=True)
    else:
        for weight, component in zip(weights, prior["components"], strict=True):
            yield from _parts(component, weight)


def _is_edge(theta: Fraction, trials: int | None) -> bool:
    return theta == 0 or (theta == 1 and trials is not None)


def _density_vanishes(
    densities: list[tuple[Fraction, Fraction, Fraction]], theta: Fraction, trials: int | None
) -> bool:
    if not _is_edge(theta, trials):
        return not densities
    exponents = [(a if theta == 0 else b) - 1 for _, a, b in densities]
    if any(exponent < 0 for exponent in exponents):
        raise NoProofError("the prior's density is infinite at theta0")
    return all(exponent > 0 for exponent in exponents)
