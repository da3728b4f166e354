"""From a point to the simplest exact problem that scores as well."""

import itertools
import math
from collections.abc import Callable, Iterable
from fractions import Fraction

import numpy as np

from jaxpost.files import Table, simplest_between
from jaxpost.searching._constraints import CONCENTRATIONS
from jaxpost.searching._space import SearchSpace, Values

_SLACK = 1e-3  # The share of its score that a problem may lose by rounding. A count loses none.
# Relative distances within which a simpler fraction is sought, down to about 1e-13.
_PRECISIONS = [Fraction(1, 2**bits) for bits in (*range(1, 25), 28, 32, 36, 40, 44)]

type Choice = tuple[Fraction, ...]
"""A fraction for each number that `Rounding` is free to choose."""


class Rounding:
    """The exact problems near one point. The largest free weight takes what the others leave."""

    def __init__(self, space: SearchSpace, point: np.ndarray) -> None:
        allowed, floats = space.constraints, space.values(point)
        self.space, self.roles = space, space.roles(point).tolist()
        self.floats = floats
        self.held = Values(
            allowed.places, allowed.weights, [None] * len(floats.concentrations), allowed.thetas
        )
        free = [i for i, held in enumerate(allowed.weights) if held is None]
        self.balance = max(free, key=lambda i: floats.weights[i], default=None)
        self.slots = [
            (field, i)
            for field, values in self.held._asdict().items()
            for i, held in enumerate(values)
            if held is None
            and (field, i) != ("weights", self.balance)
            and not (field == "thetas" and self.roles[i] >= 0)
        ]

    def near(self, slot: int, precision: Fraction) -> list[Fraction]:
        """Simple values for one slot, within its bounds. The first is the simplest."""
        (field, i), allowed = self.slots[slot], self.space.constraints
        x = Fraction(getattr(self.floats, field)[i])
        bounds = {"weights": (allowed.min_weight, Fraction(1)), "concentrations": CONCENTRATIONS}
        least, most = bounds.get(field, (allowed.low, allowed.high))
        x = min(max(x, least), most)
        radius = precision * (x if field in bounds else (most - least) / 4)
        low, high = max(x - radius, least), min(x + radius, most)
        # Multiples of the floor share its denominator, and so keep the balancing weight short.
        units = (
            [allowed.min_weight, Fraction(1)]
            if field == "weights" and allowed.min_weight
            else [Fraction(1)]
        )
        sides = (low, high), (low, x), (x, high)
        return [unit * simplest_between(a / unit, b / unit) for unit in units for a, b in sides]

    def values(self, choice: Choice) -> Values:
        values = Values(*map(list, self.held))
        for (field, i), value in zip(self.slots, choice, strict=True):
            getattr(values, field)[i] = value
        if self.balance is not None:
            values.weights[self.balance] = 1 - sum(w for w in values.weights if w is not None)
        for i, role in enumerate(self.roles):
            values.thetas[i] = values.places[role] if role >= 0 else values.thetas[i]
        return values

    def is_allowed(self, choice: Choice) -> bool:
        values, space, allowed = (
            self.values(choice),
            self.space.family.space,
            self.space.constraints,
        )
        chosen = [getattr(values, f)[i] for f, i in self.slots if f in ("places", "thetas")]
        return (
            min(values.weights) >= allowed.min_weight
            and min(values.weights) > 0
            and all(space.low < x < space.high for x in chosen)
            and (allowed.is_beta or len(set(values.places)) == len(values.places))
        )

    def complexity(self, choice: Choice) -> float:
        """About the digits that it takes to write, with the weights over one denominator."""
        places, weights, concentrations, thetas = self.values(choice)
        sizes = [x.denominator for x in (*places, *concentrations, *thetas)]
        sizes += [x.numerator for x in concentrations]
        denominators = [weight.denominator for weight in weights]
        sizes += [math.lcm(*denominators)] * len(weights)
        return math.log(math.prod(sizes)) + math.log(math.prod(denominators)) / 100

    def table(self, choice: Choice, n_max: int) -> Table:
        values = self.values(choice)
        order = sorted(range(self.space.size), key=values.places.__getitem__)
        places, weights = ([part[i] for i in order] for part in values[:2])
        prior = {"kind": "discrete", "atoms": places, "weights": weights}
        if self.space.constraints.is_beta:
            pairs = [(values.places[i], values.concentrations[i]) for i in order]
            betas = [{"kind": "beta", "a": mean * c, "b": (1 - mean) * c} for mean, c in pairs]
            mixture = {"kind": "mixture", "components": betas, "weights": weights}
            prior = mixture if len(betas) > 1 else betas[0]
        thetas = {f"theta{i}": theta for i, theta in enumerate(values.thetas)}
        return {"family": self.space.constraints.family, "prior": prior, **thetas, "n_max": n_max}

    def uniformly(self, precision: Fraction) -> Choice:
        return tuple(self.near(slot, precision)[0] for slot in range(len(self.slots)))

    def finest(self) -> Choice:
        """A choice that differs from the point by little more than its rounding errors."""
        return self.uniformly(_PRECISIONS[-1])

    def simplest(self, scores: Callable[[Values], np.ndarray]) -> tuple[Choice, float]:
        """A choice in which no one number can be made simpler without loss, and its score."""

        def score(choices: list[Choice]) -> np.ndarray:
            parts = zip(*map(self.values, choices), strict=True)
            return scores(Values(*(np.array(part, float) for part in parts)))

        def improved(best: Choice, trials: Iterable[Choice]) -> Choice:
            limit = self.complexity(best)
            simpler = [c for c in trials if self.complexity(c) < limit and self.is_allowed(c)]
            passed = itertools.compress(simpler, score(simpler) >= target) if simpler else []
            return min(passed, key=self.complexity, default=best)

        (original,) = score([self.finest()])
        target = original - min(_SLACK * abs(original), 0.5)
        options = [
            (slot, x)
            for slot in range(len(self.slots))
            for x in sorted({x for precision in _PRECISIONS for x in self.near(slot, precision)})
        ]
        # All are first rounded alike, so that no one number uses up the whole margin.
        best, before = improved(self.finest(), map(self.uniformly, _PRECISIONS)), None
        while best != before:
            changes = [(*best[:slot], x, *best[slot + 1 :]) for slot, x in options]
            best, before = improved(best, changes), best
        return best, float(score([best])[0])
