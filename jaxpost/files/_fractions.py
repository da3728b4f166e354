"""From floats and arguments to fractions that are short to write."""

import math
from decimal import Decimal
from fractions import Fraction
from typing import Any

from jaxpost.engine import as_real, enforce, whole
from jaxpost.files._table import number


def simplest_between(low: Fraction, high: Fraction) -> Fraction:
    """The fraction in [low, high] with the least denominator, and then the least size."""
    if high < 0:
        return -simplest_between(-high, -low)
    whole = max(math.ceil(low), 0)
    if whole <= high:
        return Fraction(whole)
    # The ends share their first partial quotient, so compare the rest of their continued fractions.
    return whole - 1 + 1 / simplest_between(1 / (high - whole + 1), 1 / (low - whole + 1))


def _digits(x: Fraction) -> int:
    return len(str(abs(x.numerator))) + (x.denominator > 1) * len(str(x.denominator))


def intended(x: float) -> Fraction | float:
    """The decimal or the fraction, whichever has fewer digits, that `x` is the float for."""
    if not math.isfinite(x):
        return x
    below, above = (Fraction(math.nextafter(x, end)) for end in (0, math.copysign(1.7e308, x)))
    fraction = simplest_between(*sorted(((below + Fraction(x)) / 2, (above + Fraction(x)) / 2)))
    decimal = Decimal(repr(x)).normalize()
    is_shorter = float(fraction) == x and _digits(fraction) < len(decimal.as_tuple().digits)
    return fraction if is_shorter else Fraction(decimal)


def any_number(name: str, value: Any) -> Fraction | float:
    """A number as the user meant it. It is a float only if it is not finite."""
    if isinstance(value, str | Fraction):
        return number(name, value)
    real = as_real(name, value)
    if real.ndim:
        raise ValueError(f"{name} must be one number, but it has the shape {real.shape}")
    return intended(float(real))


def exact_number(name: str, value: Any) -> Fraction:
    value = any_number(name, value)
    if not isinstance(value, Fraction):
        raise ValueError(f"{name} must be finite, but it is {value}")
    as_real(name, value)
    return value


def whole_number(name: str, value: Any, least: int, most: int) -> int:
    value = exact_number(name, value)
    enforce([whole(name, as_real(name, value), least, most)])
    return round(value)
