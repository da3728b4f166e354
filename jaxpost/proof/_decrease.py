"""An N from which ψ strictly decreases. docs/theorem.md has the proof, in the same notation."""

import bisect
from collections.abc import Callable
from fractions import Fraction

from flint import arb

from jaxpost.proof._model import Model, NoProofError
from jaxpost.proof._precision import working_precision
from jaxpost.proof._sums import ball

_LARGEST = 2**60  # The largest N that is sought. Bisection needs one that fits a 64-bit index.
_BITS = 192  # Multiplying by such an N leaves over a hundred of these. Balls are sound with any.


def _logit(x: arb) -> arb:
    return (x / (1 - x)).log()


def _divergence(x: arb, alpha: arb) -> arb:
    return x * (x / alpha).log() + (1 - x) * ((1 - x) / (1 - alpha)).log()


def _right_side(
    weights: dict[Fraction, Fraction], alpha: Fraction, beta: Fraction
) -> Callable[[int], bool]:
    """Whether conditions (A) to (D) hold at n, and so at every larger n."""
    outer = [atom for atom in weights if atom > beta]
    if not outer:
        return lambda _: True
    p = max(atom for atom in weights if atom < beta)

    # At k successes, log(w_a L_a / w_p L_p) is slope_a · (k − n · crossing_a − offset_a).
    others = [atom for atom in weights if atom != p and 0 < atom < 1]
    slope = {a: _logit(ball(a)) - _logit(ball(p)) for a in others}
    crossing = {a: ball((1 - p) / (1 - a)).log() / slope[a] for a in others}
    offset = {a: ball(weights[p] / weights[a]).log() / slope[a] for a in others}
    c, e = crossing[beta], offset[beta]

    def tilt(x: arb) -> arb:
        return _logit(x) - _logit(ball(alpha))

    def tail(a: Fraction) -> tuple[arb, arb]:
        """(I_a, log B_a): atom a lifts the mean above β with probability ≤ B_a exp(−n I_a)."""
        if a == 1:
            return -ball(alpha).log(), arb(0)
        d = offset[a] + ball((beta - p) / (len(outer) * (a - beta))).log() / slope[a]
        return _divergence(crossing[a], ball(alpha)), -tilt(crossing[a]) * d

    gaps = [(rate - _divergence(c, ball(alpha)), log_b) for rate, log_b in map(tail, outer)]
    floor = ball((beta - p) * (beta - alpha) / 16) / slope[beta].exp()

    def holds(n: int) -> bool:
        rest = sum(
            (slope[a] * (e + (a > p) - offset[a] - n * (crossing[a] - c))).exp()
            for a in others
            if a != beta
        )
        loss = tilt(c) * (e + 1) + (abs(e) + 1) ** 2 / (n * c * (1 - c))
        return (
            (n * c + e > 0 and n * c + e + 1 < n)
            and ball((beta - p) / 2) > rest
            and all((n + 1) * gap > 1 for gap, _ in gaps)
            and floor > 2 * (n + 1) * sum((log_b + loss - n * gap).exp() for gap, log_b in gaps)
        )

    return holds


def decreasing_from(model: Model) -> int:
    """An N such that ψ(n + 1) < ψ(n) for every n ≥ N."""
    alpha, beta = sorted((model.theta0, model.theta1))
    weights = model.atoms
    if model.trials is None or model.densities:
        raise NoProofError("the theorem needs Bernoulli or binomial data and a discrete prior")
    if not (0 < alpha < beta < 1 and alpha in weights and beta in weights):
        raise NoProofError(
            "the theorem needs theta0 and theta1 to be distinct atoms of positive weight in (0, 1)"
        )
    if (alpha, beta) == (min(weights), max(weights)):
        return 0
    # An atom may lie within a few parts in its denominator of another, or of 1.
    with working_precision(_BITS + 2 * max(atom.denominator for atom in weights).bit_length()):
        mirrored = {1 - atom: weight for atom, weight in weights.items()}
        sides = _right_side(weights, alpha, beta), _right_side(mirrored, 1 - beta, 1 - alpha)

        def holds(n: int) -> bool:
            return all(side(n) for side in sides)

        if not holds(_LARGEST):
            raise NoProofError("the atoms lie so close that the theorem's N is above 10^18")
        # Bisection ends on an n at which `holds` was seen to be true.
        tosses = bisect.bisect_left(range(_LARGEST), True, lo=1, key=holds)
    return -(-tosses // model.trials)
