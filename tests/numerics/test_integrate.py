import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxpost.numerics import (
    Domain,
    Scaled,
    integrate,
    integrate_interval,
    integrate_line,
    integrate_pieces,
    piece_edges,
)

INF = np.inf


def terms(log):
    return Scaled(log, jnp.ones((1, len(log))))


@jax.jit
def log_gaussian_integral(centre, width):
    def f(x):
        return terms(-((x.minus(centre) / width) ** 2) / 2)

    return integrate(f, Domain(-INF, INF, 0.0, 1.0), lattice=False, tolerance=3e-13)[0].to_log()


@pytest.mark.parametrize(
    ("centre", "width"), [(0, 1), (15, 1e-3), (-1e9, 1e-4), (3, 1e12), (0.3, 1e-14)]
)
def test_a_peak_is_found_at_any_place_and_width(centre, width):
    got = log_gaussian_integral(float(centre), float(width))
    assert got == pytest.approx(math.log(width * math.sqrt(math.tau)), abs=1e-13)


@jax.jit
def log_geometric_sum(rate, last):
    def f(k):
        return terms(-rate * k.value)

    return integrate(f, Domain(0.0, last, 7.0, 1.0), lattice=True, tolerance=3e-13)[0].to_log()


@pytest.mark.parametrize("rate", [30, 1, 0.01, 1e-6, 1e-18])
@pytest.mark.parametrize("last", [0, 31, 32, 1000, 123456789, INF])
def test_sums_of_any_width_are_exact(rate, last):
    exact = math.log(math.expm1(-rate * (last + 1)) / math.expm1(-rate))
    assert log_geometric_sum(float(rate), float(last)) == pytest.approx(exact, abs=1e-13)


def test_a_sharp_step_inside_a_wide_peak():
    def f(x):  # The logistic function at x and at −x adds up to 1.
        return terms(-(x.value**2) / 2 + jax.nn.log_sigmoid(1e7 * x.value))

    got = integrate(f, Domain(-INF, INF, 0.4, 1.0), lattice=False, tolerance=3e-13)[0].to_float()
    assert got == pytest.approx(math.sqrt(math.tau) / 2, rel=1e-12)


HARD = {
    "pole": (lambda t: -0.999 * jnp.log(t), 0, 1, 1000),
    "heavy tail": (lambda t: -1.01 * jnp.log(t), 1, INF, 100),
    "lower half line": (lambda t: t, -INF, 2, math.exp(2)),
    "jump": (lambda t: jnp.where(t < 0.3, 0.0, math.log(2)), 0, 1, 1.7),
    "kink": (lambda t: -jnp.abs(t - 3), 0, INF, 2 - math.exp(-3)),
    "two narrow peaks": (
        lambda t: jnp.logaddexp(-(((t - 0.1) / 1e-3) ** 2), -(((t - 0.77) / 1e-4) ** 2)),
        0,
        1,
        1.1e-3 * math.sqrt(math.pi),
    ),
    "divergent at 0": (lambda t: -jnp.log(t), 0, 1, INF),
    "divergent at infinity": (lambda t: 0 * t, 0, INF, INF),
    "too slow to tell": (lambda t: -jnp.log(t) - 2 * jnp.log(-jnp.log(t)), 0, 0.5, np.nan),
}


@jax.jit
def hard_integral(which, low, high):
    def f(node):
        return terms(jax.lax.switch(which, [case[0] for case in HARD.values()], node.point.value))

    return integrate_interval(f, Domain(low, high, 0.0, 1.0), tolerance=3e-13)[0].to_float()


@pytest.mark.parametrize("name", HARD)
def test_hard_integrals(name):
    _, low, high, exact = HARD[name]
    got = hard_integral(list(HARD).index(name), float(low), float(high))
    np.testing.assert_allclose(got, exact, rtol=5e-12)


def test_heavy_tails_on_the_line():
    def cauchy(u):
        return terms(-jnp.log1p(u.value**2))

    found = integrate_line(cauchy, Domain(-INF, INF, 3.0, 1.0), tolerance=3e-13)
    assert found[0].to_float() == pytest.approx(math.pi, rel=1e-13)


def test_pieces_with_a_moving_pole_and_an_integrand_that_is_traced_once():
    traces = []

    def area(pole):
        def f(node):
            traces.append(node)
            return terms(-jnp.log(jnp.abs(node.from_end.minus(pole))) / 2)

        # Of the two equal cuts, the last moves. The others are outside or NaN.
        cuts = jnp.stack([2.0, jax.lax.stop_gradient(pole), np.nan, pole, -1.0])
        edges = piece_edges(0.0, cuts, 1.0)
        return integrate_pieces(f, edges, (0.5, 1.0), tolerance=3e-13)[0].to_float()

    found = jax.jit(lambda pole: jax.jvp(area, (pole,), (1.0,)))(0.36)
    np.testing.assert_allclose(found, [2 * (0.6 + 0.8), 1 / 0.6 - 1 / 0.8], rtol=1e-11)
    assert len(traces) == 1
