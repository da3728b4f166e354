"""Sections 2 and 3 with no family: any finite table of signal probabilities, in exact fractions."""

import dataclasses
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from jaxpost.files import exact_number, whole_number

_MAX_CELLS = 10**6
_MAX_N = 1000
_SUM_TOLERANCE = Fraction(1, 10**6)


@dataclasses.dataclass(frozen=True)
class FiniteLaw:
    """Distinct rising values, each with a positive probability. All are exact fractions."""

    values: tuple[Fraction, ...]
    probabilities: tuple[Fraction, ...]

    @staticmethod
    def of(values: Sequence[Any], weights: Sequence[Any]) -> "FiniteLaw":
        """Equal values are pooled, and the weights are normalised."""
        pooled = defaultdict(Fraction)
        for value, weight in zip(
            _exact("values", values), _weights("weights", weights, len(values)), strict=True
        ):
            pooled[value] += weight
        kept = sorted(value for value, weight in pooled.items() if weight)
        return FiniteLaw(tuple(kept), tuple(pooled[value] for value in kept))

    def expect(self, f: Callable[[Fraction], Any]) -> Any:
        return sum(p * f(value) for value, p in zip(self.values, self.probabilities, strict=True))

    def mean(self) -> Fraction:
        return self.expect(lambda value: value)

    def cdf(self, q: Any) -> Fraction:
        """P(value ≤ q)."""
        bound = _fraction("q", q)
        return self.expect(lambda value: value <= bound)

    def sf(self, q: Any) -> Fraction:
        """P(value > q)."""
        return 1 - self.cdf(q)

    def quantile(self, p: Any) -> Fraction:
        """The least value whose `cdf` is at least p."""
        if not 0 <= (share := _fraction("p", p)) <= 1:
            raise ValueError(f"p must be within [0, 1], but it is {p}")
        reached = zip(self.values, itertools.accumulate(self.probabilities), strict=True)
        return next(value for value, total in reached if total >= share)


def _fraction(name: str, value: Any) -> Fraction:
    """Nothing here becomes a float, so a fraction need not be within their range."""
    return value if isinstance(value, Fraction) else exact_number(name, value)


def _exact(name: str, values: Any) -> list[Fraction]:
    if np.ndim(values) != 1:
        raise ValueError(f"{name} must be a list of numbers, but it is {values!r:.80}")
    return [_fraction(f"{name}[{i}]", x) for i, x in enumerate(values)]


def _weights(name: str, values: Any, count: int) -> list[Fraction]:
    weights = _exact(name, values)
    if len(weights) != count:
        raise ValueError(f"{name} must list {count} numbers, but it lists {len(weights)}")
    if min(weights, default=0) < 0 or not (total := sum(weights)):
        raise ValueError(f"{name} must have no negative number, and some positive one")
    return [weight / total for weight in weights]


def _table(signals: Any) -> list[list[Fraction]]:
    if np.ndim(np.array(signals, object)) != 2 or not len(signals):
        raise ValueError("signals must be a table, with one row of probabilities for each theta")
    for i, row in enumerate(signals):
        if abs((total := sum(_exact(f"signals[{i}]", row))) - 1) > _SUM_TOLERANCE:
            raise ValueError(f"signals[{i}] must add up to 1, but it adds up to {float(total)}")
    return [_weights(f"signals[{i}]", row, len(row)) for i, row in enumerate(signals)]


def _rows(name: str, chosen: Any, count: int) -> set[int]:
    listed = chosen if isinstance(chosen, Iterable) and np.ndim(list(chosen)) else [chosen]
    return {whole_number(name, i, 0, count - 1) for i in listed}


def _tallies(n: int, signals: int) -> Iterable[tuple[int, list[int]]]:
    """Each tally of n signals, after the number of sequences that give it."""
    for bars in itertools.combinations(range(n + signals - 1), signals - 1):
        counts = [b - a - 1 for a, b in itertools.pairwise((-1, *bars, n + signals - 1))]
        yield math.factorial(n) // math.prod(map(math.factorial, counts)), counts


def table_law(signals: Any, prior: Any, hypothesis: Any, truth: Any, n: int = 1) -> FiniteLaw:
    """The law of the posterior of a hypothesis after n independent signals, exactly.

    Parameters
    ----------
    signals
        Row i holds the probabilities of the signals under θ_i. A float stands for the shortest
        decimal or fraction that rounds to it.
    prior
        A weight for each row.
    hypothesis
        The index of a row, or a set of them.
    truth
        The index of a row; or a set of them, for the prior given that θ is among those; or a list
        with a weight for each row.

    Examples
    --------
    >>> law = table_law([[0.5, 0.5], [0.2, 0.8]], prior=[1, 1], hypothesis=0, truth=0)
    >>> print(*law.values, law.mean())
    5/13 5/7 50/91
    """
    table = _table(signals)
    count, width = len(table), len(table[0])
    weights, chosen = _weights("prior", prior, count), _rows("hypothesis", hypothesis, count)
    if isinstance(truth, set | frozenset):
        rows = _rows("truth", truth, count)
        truth = [weight * (i in rows) for i, weight in enumerate(weights)]
    elif np.ndim(truth) == 0:
        truth = np.eye(count, dtype=int)[whole_number("truth", truth, 0, count - 1)]
    source, n = _weights("truth", truth, count), whole_number("n", n, 0, _MAX_N)
    if (cells := math.comb(n + width - 1, n) * count * width) > _MAX_CELLS:
        raise ValueError(
            f"the tallies times the table may number {_MAX_CELLS:,}, but they are {cells:,}"
        )

    values, chances = [], []
    for ways, counts in _tallies(n, width):
        likelihoods = [
            math.prod(p**k for p, k in zip(row, counts, strict=True) if k) for row in table
        ]
        joint = [weight * x for weight, x in zip(weights, likelihoods, strict=True)]
        part = sum((joint[i] for i in chosen), Fraction(0))
        values.append(part and part / sum(joint))
        chances.append(ways * sum(w * x for w, x in zip(source, likelihoods, strict=True)))
    return FiniteLaw.of(values, chances)


def table_posterior(signals: Any, prior: Any, observed: Iterable[int]) -> list[Fraction]:
    """The weights of the rows after the signals with these indices, to be the next `prior`."""
    table = _table(signals)
    seen = Counter(whole_number("an observed signal", s, 0, len(table[0]) - 1) for s in observed)
    pairs = zip(_weights("prior", prior, len(table)), table, strict=True)
    joint = [weight * math.prod(row[s] ** k for s, k in seen.items()) for weight, row in pairs]
    if not (total := sum(joint)):
        raise ValueError("the observed signals are impossible under the prior")
    return [x / total for x in joint]
