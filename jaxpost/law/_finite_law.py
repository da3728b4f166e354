"""Sections 2 and 3 of Hart and Rinott: any finite table of signals, in exact fractions."""

import dataclasses
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from jaxpost.files import exact_number, whole_number

_MAX_CELLS = 10**6  # Each is a power of a fraction, computed in Python.
_MAX_N = 1000  # An exact mean takes a time that grows as n⁴, and there needs about a minute.
_SUM_TOLERANCE = Fraction(1, 10**6)  # It admits a row that was typed to seven decimal places.

type Number = float | Fraction | str
type Numbers = Sequence[Number] | np.ndarray
type Table = Sequence[Numbers] | np.ndarray


@dataclasses.dataclass(frozen=True)
class FiniteLaw:
    """Distinct rising values, each with a positive probability. All are exact fractions.

    Examples
    --------
    >>> law = FiniteLaw.of(values=[0.1, 0.5, 0.1], weights=[1, 2, 1])
    >>> print(law.mean(), law.cdf(0.1), law.quantile(0.9))
    3/10 1/2 1/2
    """

    values: tuple[Fraction, ...]
    probabilities: tuple[Fraction, ...]

    @staticmethod
    def of(values: Numbers, weights: Numbers) -> "FiniteLaw":
        """Equal values are pooled, and the weights are normalised."""
        pooled = defaultdict(Fraction)
        for value, weight in zip(
            _exact("values", values), _weights("weights", weights, len(values)), strict=True
        ):
            pooled[value] += weight
        kept = sorted(value for value, weight in pooled.items() if weight)
        return FiniteLaw(tuple(kept), tuple(pooled[value] for value in kept))

    def expect(self, f: Callable[[Fraction], Any]) -> Any:
        """E f(value), which is exact if f is."""
        return sum(p * f(value) for value, p in zip(self.values, self.probabilities, strict=True))

    def mean(self) -> Fraction:
        """E value."""
        return self.expect(lambda value: value)

    def cdf(self, q: Number) -> Fraction:
        """P(value ≤ q)."""
        bound = _fraction("q", q)
        return self.expect(lambda value: value <= bound)

    def sf(self, q: Number) -> Fraction:
        """P(value > q)."""
        return 1 - self.cdf(q)

    def quantile(self, p: Number) -> Fraction:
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


def _row_indices(name: str, chosen: Any, count: int) -> set[int]:
    listed = chosen if isinstance(chosen, Iterable) and np.ndim(list(chosen)) else [chosen]
    return {whole_number(name, i, 0, count - 1) for i in listed}


def _tallies(n: int, signals: int) -> Iterable[tuple[int, list[int]]]:
    """Each tally of n signals, after the number of sequences that give it."""
    for bars in itertools.combinations(range(n + signals - 1), signals - 1):
        counts = [b - a - 1 for a, b in itertools.pairwise((-1, *bars, n + signals - 1))]
        yield math.factorial(n) // math.prod(map(math.factorial, counts)), counts


def table_law(
    signals: Table,
    prior: Numbers,
    hypothesis: int | Iterable[int],
    truth: int | set[int] | Numbers,
    n: int = 1,
) -> FiniteLaw:
    """The law of the posterior of a hypothesis after n independent signals, exactly.

    If signal s came k_s times, the posterior of row i is proportional to prior_i · Π_s p_is^k_s.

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
    n
        The number of signals, up to 1,000.

    Returns
    -------
    FiniteLaw

    Examples
    --------
    >>> law = table_law([[0.5, 0.5], [0.2, 0.8]], prior=[1, 1], hypothesis=0, truth=0)
    >>> print(*law.values, law.mean())
    5/13 5/7 50/91
    """
    table = _table(signals)
    count, width = len(table), len(table[0])
    weights, chosen = _weights("prior", prior, count), _row_indices("hypothesis", hypothesis, count)
    shares: Any = truth
    if isinstance(truth, set | frozenset):
        rows = _row_indices("truth", truth, count)
        shares = [weight * (i in rows) for i, weight in enumerate(weights)]
    elif np.ndim(shares) == 0:
        shares = np.eye(count, dtype=int)[whole_number("truth", truth, 0, count - 1)]
    source, n = _weights("truth", shares, count), whole_number("n", n, 0, _MAX_N)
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


def table_posterior(signals: Table, prior: Numbers, observed: Iterable[int]) -> list[Fraction]:
    """The posterior of each row i, which is proportional to prior_i · Π p_is over the signals seen.

    Parameters
    ----------
    signals, prior
        As for `table_law`.
    observed
        The index of each signal that was seen.

    Returns
    -------
    An exact weight for each row, which can be the next `prior`.

    Examples
    --------
    >>> print(*table_posterior([[0.5, 0.5], [0.2, 0.8]], prior=[1, 1], observed=[0]))
    5/7 2/7
    """
    table = _table(signals)
    seen = Counter(whole_number("an observed signal", s, 0, len(table[0]) - 1) for s in observed)
    pairs = zip(_weights("prior", prior, len(table)), table, strict=True)
    joint = [weight * math.prod(row[s] ** k for s, k in seen.items()) for weight, row in pairs]
    if not (total := sum(joint)):
        raise ValueError("the observed signals are impossible under the prior")
    return [x / total for x in joint]
