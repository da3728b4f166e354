"""The sign of each step and each bend of ψ, at whatever precision it takes."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator

from jaxpost.proof._model import Model, NoProofError
from jaxpost.proof._precision import working_precision
from jaxpost.proof._sums import GUARD_BITS, Number, ball_ratios, exact_ratio, support

# Most steps are decided with few bits, which also keep the sums short. The precision then doubles.
_BITS = [12 * 2**i for i in range(14)]
_MOST_EXACT_TERMS = 500  # A tie needs exact fractions, whose digits grow with each term.
_RETRY_PERIOD = 16  # A lower precision is tried at one n in so many, so its failures cost little.


def _sign(x: Number) -> int | None:
    # A comparison of balls is true only if it holds for every number in them.
    return 1 if x > 0 else -1 if x < 0 else 0 if x == 0 else None


def _signs(model: Model, width: int, compare: Callable[..., Number], start: int) -> Iterator[int]:
    """The sign of compare(ψ(n), …, ψ(n + width − 1)), which is homogeneous, for n from `start`."""

    @functools.cache
    def ratios(bits: int) -> Callable[[int], Number]:
        return functools.lru_cache(width)(ball_ratios(model, bits))

    def decide(sizes: range, lowest: int) -> tuple[int, int]:
        """The sign, and the level of precision that the next one should start from."""
        for level, bits in enumerate(_BITS[lowest:], lowest):
            with working_precision(bits + GUARD_BITS):
                sign = _sign(compare(*map(ratios(bits), sizes)))
            if sign is not None:
                return sign, level
        first, last = support(model, sizes[-1])
        if model.trials is None or last is None or last - first > _MOST_EXACT_TERMS:
            raise NoProofError(f"{_BITS[-1]:,} bits do not decide psi's shape at n = {sizes[0]}")
        value = compare(*(exact_ratio(model, n) for n in sizes))
        return (value > 0) - (value < 0), 0

    if model.is_constant:
        yield from itertools.repeat(0)
    level = 0
    for n in itertools.count(start):
        # Neighbours need about the same precision, so a lower one is tried only now and then.
        sign, level = decide(range(n, n + width), max(level - (n % _RETRY_PERIOD == 0), 0))
        yield sign


def step_signs(model: Model) -> Iterator[int]:
    """The sign of ψ(n + 1) − ψ(n), for n = 0, 1, …"""
    return _signs(model, 2, lambda before, after: after - before, 0)


def convex_centres(model: Model, n_max: int) -> tuple[int, ...]:
    """The n with 2 ≤ n < n_max and ψ(n − 1) ψ(n + 1) > ψ(n)²."""
    if model.atoms.get(model.theta0) == 1:  # Then ψ(n) = ψ(1)ⁿ, which no ball could show.
        return ()
    signs = _signs(model, 3, lambda before, centre, after: before * after - centre * centre, 1)
    return tuple(n for n, sign in zip(range(2, n_max), signs, strict=False) if sign > 0)


def modes_of(signs: Iterable[int]) -> Iterator[int]:
    """The end of each rise that is followed by a fall, with nothing but ties between."""
    summit = None
    for n, sign in enumerate(signs):
        if sign < 0 and summit is not None:
            yield summit
        if sign:
            summit = n + 1 if sign > 0 else None
