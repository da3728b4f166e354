"""ψ(n) / ψ(0) from its definition, as a ball or as a fraction.

With k the total count, the ratio is Σ t(k), where t(k) = P_θ1(k) · L_θ0(k) / M(k), L is the
likelihood and M is its mean under the prior.
"""

import bisect
import functools
import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from flint import arb, fmpq

from jaxpost.proof._model import Model
from jaxpost.proof._precision import working_precision

type Number = Any
"""An `arb` or an `fmpq`."""
type Terms = Callable[[int], Callable[[int], Number]]
"""From n to the function t."""

GUARD_BITS = 52
"""Worked with beyond the bits that are wanted, since powers and long sums widen the balls."""
_remember = functools.lru_cache(maxsize=2**13)


def exact(x: Fraction | int) -> fmpq:
    return fmpq(x.numerator, x.denominator)


def ball(x: Fraction | int) -> arb:
    return arb(exact(x))


def _rising(x: Number, k: int) -> Number:
    return x.rising(k) if isinstance(x, arb) else math.prod((x + i for i in range(k)), start=x**0)


def _trial_terms(model: Model, trials: int, number: Callable[[Fraction | int], Number]) -> Terms:
    """With k successes and j failures in s trials,

    t(k) = s! · (θ0 θ1)^k / k! · ((1 − θ0)(1 − θ1))^j / j! / M(k).

    An atom x adds w · x^k · (1 − x)^j to M, and a Beta density adds w · (a)_k · (b)_j / (a + b)_s.
    So every factor depends on k alone, on j alone, or on s alone.
    """

    def side(atoms: list[Fraction], shapes: list[Fraction], product: Fraction) -> Callable:
        bases, starts, top = [*map(number, atoms)], [*map(number, shapes)], number(product)

        @_remember
        def factors(k: int) -> tuple[Number, list[Number]]:
            parts = [base**k for base in bases] + [_rising(start, k) for start in starts]
            return top**k / _rising(number(1), k), parts

        return factors

    theta0, theta1, atoms, betas = model.theta0, model.theta1, model.atoms, model.densities
    successes = side([*atoms], [a for _, a, _ in betas], theta0 * theta1)
    failures = side([1 - x for x in atoms], [b for *_, b in betas], (1 - theta0) * (1 - theta1))
    atom_weights = [*map(number, atoms.values())]

    def terms(n: int) -> Callable[[int], Number]:
        size = n * trials
        factorial = _rising(number(1), size)
        weights = atom_weights + [number(w) / _rising(number(a + b), size) for w, a, b in betas]

        def term(k: int) -> Number:
            (up, ups), (down, downs) = successes(k), failures(size - k)
            marginal = sum(map(operator.mul, weights, map(operator.mul, ups, downs)))
            return factorial * up * down / marginal

        return term

    return terms


def _poisson_terms(model: Model) -> Terms:
    atoms = [(ball(weight), ball(atom)) for atom, weight in model.atoms.items()]
    gammas = [tuple(map(ball, density)) for density in model.densities]

    def terms(n: int) -> Callable[[int], Number]:
        scale = ball(-n * (model.theta0 + model.theta1)).exp()
        mean = ball(n * model.theta0 * model.theta1)
        points = [(weight * (-n * atom).exp(), atom) for weight, atom in atoms]
        slabs = [(w * (rate / (rate + n)) ** shape, shape, rate + n) for w, shape, rate in gammas]

        def term(k: int) -> Number:
            marginal = sum(weight * atom**k for weight, atom in points)
            marginal += sum(weight * shape.rising(k) / rate**k for weight, shape, rate in slabs)
            return scale * mean**k / arb.fac_ui(k) / marginal

        return term

    return terms


def support(model: Model, n: int) -> tuple[int, int | None]:
    """The first and the last k whose term is not 0. Poisson counts have no last."""
    thetas = model.theta0, model.theta1
    size = None if model.trials is None else n * model.trials
    first = size if size and 1 in thetas else 0
    last = 0 if n == 0 or 0 in thetas else size
    return first, last


def _log_concave_sum(term: Callable[[int], arb], first: int, last: int | None, bits: int) -> arb:
    """The sum of positive terms whose ratios t(k + 1) / t(k) never rise."""

    def falls(k: int) -> bool:
        return term(k + 1) < term(k)

    # The sum is right from any start, and shortest from the peak.
    high = last if last is not None else next(2**i for i in range(64) if falls(2**i))
    peak = bisect.bisect_left(range(high), True, lo=first, key=falls)
    total = top = term(peak)
    negligible = top * arb(2) ** -bits
    for direction, end in (1, last), (-1, first):
        k, previous = peak, top
        while k != end:
            k += direction
            current = term(k)
            total += current
            if current < negligible and current < previous:
                # No later ratio exceeds this one, so a geometric series bounds the rest.
                rest = current * current / (previous - current)
                if rest < negligible:
                    total += rest.union(arb(0))
                    break
            previous = current
    return total


def ball_ratios(model: Model, bits: int) -> Callable[[int], arb]:
    """n ↦ a ball that holds ψ(n) / ψ(0), about 2^−bits of it wide."""
    with working_precision(bits + GUARD_BITS):
        terms = _trial_terms(model, model.trials, ball) if model.trials else _poisson_terms(model)

    def ratio(n: int) -> arb:
        first, last = support(model, n)
        if last is not None and first > last:
            return arb(0)
        # M is a mixture of exponentials in k, so it is log-convex and t is log-concave.
        with working_precision(bits + GUARD_BITS):
            return _log_concave_sum(terms(n), first, last, bits)

    return ratio


def exact_ratio(model: Model, n: int) -> fmpq:
    """ψ(n) / ψ(0) for Bernoulli or binomial data, where it is rational."""
    first, last = support(model, n)
    assert model.trials is not None
    assert last is not None
    return sum(map(_trial_terms(model, model.trials, exact)(n), range(first, last + 1)), fmpq(0))
