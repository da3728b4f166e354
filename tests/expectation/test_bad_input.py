import re
from fractions import Fraction

import jax
import numpy as np
import pytest

import jaxpost as jp
from jaxpost import families, priors
from jaxpost.priors import Beta, Density, Discrete, Flat, Gamma, Mixture, Truncated

COIN = families.Bernoulli()
PAIR = Discrete([0.2, 0.5], [1, 1])

CASES = {
    "theta0 must be one of the prior's atoms, but it is 0.3": lambda: jp.psi(
        COIN, PAIR, 0.3, 0.5, 1
    ),
    "theta0 must be one of the prior's atoms, but it is 0.2": lambda: jp.psi(
        COIN, Truncated(PAIR, 0.3, 1), 0.2, 0.5, 1
    ),
    "theta1 must be within the family's range [0, 1], but it is 1.5 at index [1]": lambda: jp.psi(
        COIN, PAIR, 0.2, [0.5, 1.5], 1
    ),
    "theta1 must be within the family's range [0, 1], but it is nan": lambda: jp.modes(
        COIN, PAIR, 0.2, np.nan, 5
    ),
    "theta0 must be within the family's range (0, inf), but it is 0": lambda: jp.psi(
        families.Exponential(), Flat(), 0, 1, 1
    ),
    "theta1 must hold real numbers": lambda: jp.psi(COIN, PAIR, 0.2, "0.5", 1),
    "n must be a whole number from 0 to 1,000,000,000,000, but it is -1 at index [1]": lambda: (
        jp.psi(COIN, PAIR, 0.2, 0.5, [1, -1])
    ),
    "but it is 2.5": lambda: jp.psi(COIN, PAIR, 0.2, 0.5, 2.5),
    "but it is 10000000000000": lambda: jp.psi(COIN, PAIR, 0.2, 0.5, 10**13),
    "n must list at most": lambda: jp.psi(COIN, PAIR, 0.2, 0.5, range(10**11)),
    "split the batch": lambda: jp.psi(COIN, PAIR, 0.2, np.full(10**5, 0.5), range(10**5)),
    "no derivative in it": lambda: jax.grad(lambda n: jp.psi(COIN, PAIR, 0.2, 0.5, n))(3.0),
    "n_max must be a whole number from 0 to 10,000,000": lambda: jp.modes(
        COIN, PAIR, 0.2, 0.5, 10**8
    ),
    "n_max must be one concrete number": lambda: jax.jit(
        lambda n: jp.modes(COIN, PAIR, 0.2, 0.5, n)
    )(5),
    "do not broadcast together: theta0 (2,), theta1 (3,)": lambda: jp.psi(
        COIN, PAIR, [0.2, 0.5], [0.1, 0.2, 0.3], 1
    ),
    "family must be a family": lambda: jp.psi(families.Bernoulli, PAIR, 0.2, 0.5, 1),
    "prior must be a prior": lambda: jp.psi(COIN, [0.2, 0.5], 0.2, 0.5, 1),
    "atoms must be within the family's range (0, 1], but it is 0 at index [1]": lambda: jp.psi(
        families.Geometric(), Discrete([0.5, 0], [1, 1]), 0.5, 0.5, 1
    ),
    "the upper end of the Gamma prior's support": lambda: jp.psi(COIN, Gamma(1, 1), 0.2, 0.5, 1),
    "the lower end of the Normal prior's support": lambda: jp.psi(
        families.Poisson(), priors.Normal(1, 1), 0.2, 0.5, 1
    ),
    "the truncated prior is improper": lambda: jp.psi(
        families.Poisson(), Truncated(Flat(), 1, np.inf), 2, 2, 1
    ),
    "weights must be finite and not negative, but it is -1 at index [1, 0]": lambda: Discrete(
        [0.2, 0.5], [[1, 1], [-1, 1]]
    ),
    "the largest of the weights must be positive": lambda: Discrete([0.2, 0.5], [0, 0]),
    "the atoms number 2 and the weights 1": lambda: Discrete([0.2, 0.5], [1]),
    "weights holds a number below": lambda: Discrete([0.2, 0.5], [1, Fraction(1, 10**400)]),
    "atoms must be finite, but it is nan": lambda: Discrete([np.nan], [1]),
    "atoms must be rectangular": lambda: Discrete([[0.2], [0.2, 0.5]], [1]),
    "the components number 1 and the weights 2": lambda: Mixture([PAIR], [1, 1]),
    "b must be positive and finite, but it is 0": lambda: Beta(1, 0),
    "sigma must be positive and finite, but it is -1": lambda: families.Normal(-1),
    "trials must be a whole number": lambda: families.Binomial(2.5),
    "low must be less than high": lambda: Truncated(Beta(1, 1), 0.6, 0.2),
    "holds some of the prior's mass": lambda: Truncated(PAIR, 0.3, 0.4),
    "log_density must map a number to a number": lambda: Density(lambda t: t * np.ones(2), 0, 1),
}


@pytest.mark.parametrize("message", CASES)
def test_the_error_names_the_cause(message):
    with pytest.raises(ValueError, match=re.escape(message)):
        CASES[message]()


def test_concrete_input_is_checked_inside_jit():
    with pytest.raises(ValueError, match="theta0 must be one of"):
        jax.jit(lambda theta1: jp.psi(COIN, PAIR, 0.3, theta1, 1))(0.5)


def test_a_rebuilt_pytree_is_checked_at_the_call():
    with pytest.raises(ValueError, match="a must be positive"):
        jp.psi(COIN, jax.tree.map(lambda x: x - 3, Beta(2, 5)), 0.2, 0.5, 1)


def test_32_bit_mode_is_refused():
    with jax.enable_x64(False), pytest.raises(RuntimeError, match="jax_enable_x64"):
        jp.psi(COIN, PAIR, 0.2, 0.5, 1)
