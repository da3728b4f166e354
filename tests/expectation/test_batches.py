"""Shapes, transformations, compilation and memory."""

from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import assert_accurate, ball_log_psi
from scipy import stats

import jaxpost as jp
from jaxpost import families, priors
from jaxpost.expectation._turning_points import _from_differences
from jaxpost.numerics import Scaled

BERNOULLI = families.Bernoulli()
FIGURE_2 = priors.Discrete([0.2, 0.5, 0.85], [2000, 1, 1000])


def curves(atoms, weights, theta1, n):
    return jp.log_psi(BERNOULLI, priors.Discrete(atoms, weights), atoms[..., 0], theta1, n)


def problems(rng, *shape):
    return (
        rng.uniform(0.05, 0.95, (*shape, 3)),
        rng.uniform(0.1, 1, (*shape, 3)),
        rng.uniform(0.05, 0.95, shape),
    )


def test_parameters_broadcast_and_n_comes_last(rng):
    atoms, weights, _ = problems(rng, 2, 1)
    theta1, n = np.array([0.3, 0.5, 0.7]), np.array([[40, 1, 7, 0], [3, 3, 9, 2]])
    got = curves(atoms, weights, theta1, n)
    assert got.shape == (2, 3, 2, 4)
    for p, q in np.ndindex(2, 3):
        assert_accurate(got[p, q], curves(atoms[p, 0], weights[p, 0], theta1[q], range(41))[n])


def test_very_many_short_curves_against_the_defining_sum(rng):
    """So many are computed in longer calls, the last of which is partly padding."""
    atoms, weights, theta1 = problems(rng, 40_001)
    k = np.arange(21)
    joint = weights[..., None] * stats.binom.pmf(k, 20, atoms[..., None])
    psi = (stats.binom.pmf(k, 20, theta1[:, None]) * joint[:, 0] / joint.sum(axis=1)).sum(axis=1)
    for call in curves, jax.jit(curves, static_argnums=3):
        assert_accurate(call(atoms, weights, theta1, range(21))[:, -1], np.log(psi))


def test_family_parameters_broadcast():
    got = jp.log_psi(families.Binomial([[1], [5]]), FIGURE_2, 0.2, [0.4, 0.5], range(9))
    singles = np.asarray(jp.log_psi(BERNOULLI, FIGURE_2, 0.2, [0.4, 0.5], range(41)))
    assert_accurate(got, [singles[:, :9], singles[:, ::5]])


def test_empty_batches():
    assert jp.log_psi(BERNOULLI, FIGURE_2, 0.2, [], range(3)).shape == (0, 3)
    assert jp.psi(BERNOULLI, FIGURE_2, 0.2, 0.5, []).shape == (0,)
    assert jp.modes(BERNOULLI, FIGURE_2, 0.2, [], 5).is_maximum.shape == (0, 6)


def test_every_kind_of_number_is_accepted():
    prior = priors.Discrete((Fraction(1, 5), 0.5, np.float64(0.85)), jnp.array([2000, 1, 1000]))
    got = jp.psi(BERNOULLI, prior, 0.6 - 0.4, Fraction(1, 2), np.arange(41, dtype=np.int8))
    assert isinstance(got, jax.Array)
    np.testing.assert_array_equal(got, jp.psi(BERNOULLI, FIGURE_2, 0.2, 0.5, range(41)))


def test_equal_atoms_pool_their_weights():
    split = priors.Discrete([0.2, 0.5, 0.2], [1, 3, 2])
    pooled = priors.Discrete([0.2, 0.5, 0.7], [3, 3, 0])
    assert_accurate(
        *(jp.log_psi(BERNOULLI, prior, 0.2, 0.4, range(41)) for prior in (split, pooled))
    )


def test_jit_and_vmap_agree_with_eager_calls_and_mark_bad_elements(rng):
    atoms, weights, theta1 = problems(rng, 6)
    atoms[0, 1] = 0
    n = np.array([0, 1, 20, 500, 10**6])
    expected = np.array(curves(atoms, weights, theta1, n))
    weights[1, 2], theta1[2], atoms[3, 1], atoms[4, 0] = -1, 1.5, 2, np.nan
    expected[1:5] = np.nan
    sizes = np.tile(n, (6, 1))
    sizes[5, 1], expected[5, 1] = -1, np.nan
    assert_accurate(jax.jit(jax.vmap(curves))(atoms, weights, theta1, sizes), expected)
    assert_accurate(jax.vmap(curves)(atoms, weights, theta1, sizes), expected)


def test_a_grid_under_jit_and_nested_vmap(rng):
    (atoms, weights, _), theta1 = problems(rng, 30), rng.uniform(0.1, 0.9, 25)
    inner = jax.vmap(lambda a, w, t: jnp.exp(curves(a, w, t, range(20))), (None, None, 0))
    got = jax.jit(jax.vmap(inner, (0, 0, None)))(atoms, weights, theta1)
    prior = priors.Discrete(atoms[:, None], weights[:, None])
    expected = jp.psi(BERNOULLI, prior, atoms[:, :1], np.tile(theta1, (30, 1)), range(20))
    np.testing.assert_allclose(got, expected, rtol=1e-11)
    np.testing.assert_allclose(
        jp.psi(BERNOULLI, prior, atoms[:, :1], theta1, range(20)), expected, rtol=1e-11
    )


def test_the_deep_cells_of_a_grid_under_jit(rng):
    atoms, weights = rng.uniform(0.02, 0.98, (24, 1, 3)), rng.dirichlet([0.5] * 3, (24, 1))
    theta1 = rng.uniform(0.02, 0.98, 24)
    atoms[0, 0], theta1[0] = [0.01, 0.5, 0.99], 0.99
    got = np.asarray(jax.jit(curves)(atoms, weights, theta1, np.arange(1.0, 1001.0, 9)))
    assert np.isfinite(got).all()
    assert got[0, 0, -1] < -1100
    assert_accurate(
        got[0, 0, -1], ball_log_psi("bernoulli", atoms[0, 0], weights[0, 0], 0.99, 1000)
    )
    assert_accurate(got, curves(atoms, weights, theta1, np.arange(1.0, 1001.0, 9)))


def test_large_reductions_under_jit_keep_nan():
    logs = -np.tile(np.arange(1001.0), (600, 1))
    logs[::2, 5] = np.nan
    found = jax.jit(lambda x: _from_differences(1e-11, x))(logs)
    for name in "valid", "is_clear":
        assert found[name].tolist() == [False, True] * 300
    totals = jax.jit(lambda x: Scaled(x).sum().to_float())(logs.T)
    np.testing.assert_allclose(totals, np.exp(logs).sum(axis=1), rtol=1e-14)


def test_constants_inside_jit():
    scaled = jax.jit(lambda c: c * jp.psi(BERNOULLI, FIGURE_2, 0.2, 0.5, range(41)))(2.0)
    np.testing.assert_array_equal(scaled, 2 * jp.psi(BERNOULLI, FIGURE_2, 0.2, 0.5, range(41)))


def test_results_do_not_depend_on_the_batch(rng):
    batch = problems(rng, 700)
    whole = np.asarray(curves(*batch, range(400)))
    for i in 0, 351, 699:
        np.testing.assert_allclose(
            curves(*(x[i] for x in batch), range(400)), whole[i], rtol=1e-14, atol=1e-14
        )


def test_nearby_sizes_and_new_values_do_not_compile(rng, compilations):
    def call(count, n_max):
        atoms, weights, theta1 = problems(rng, count)
        jp.psi(BERNOULLI, priors.Discrete(atoms, weights), atoms[:, 0], theta1, range(n_max))
        jp.modes(BERNOULLI, priors.Discrete(atoms, weights), atoms[:, 0], theta1, n_max)

    call(50, 600)
    jax.jit(lambda x: x)(0)
    assert compilations
    compilations.clear()
    for step in range(1, 8):
        call(3 * step, 600 + 17 * step)
    assert not compilations


def test_a_rebuilt_pytree_is_promoted_to_64_bits():
    prior = priors.Discrete([0.25, 0.5, 0.75], [1, 2, 3])
    narrow = jax.tree.map(lambda x: jnp.asarray(x, jnp.float32), prior)
    np.testing.assert_array_equal(
        *(jp.psi(BERNOULLI, p, 0.25, 0.4, range(41)) for p in (narrow, prior))
    )


@pytest.mark.parametrize(("atom", "theta0"), [(0.3, np.float32(0.3)), (np.float32(0.3), 0.3)])
def test_theta0_finds_its_atom_in_32_bit_floats(atom, theta0):
    prior = priors.Mixture([priors.Discrete(np.array([atom]), [1]), priors.Normal(0, 1)], [9, 1])
    assert jp.psi(families.Normal(1), prior, theta0, 0.35, 0) == pytest.approx(0.9, rel=1e-14)


def test_a_callers_strict_rank_promotion_does_not_reach_inside():
    def total(weights):
        prior = priors.Truncated(priors.Discrete([0.2, 0.5], weights), [[0], [0.1]], 1)
        return jp.log_psi(families.Normal(1), prior, 0.2, [0.4, 0.5], range(3)).sum()

    with jax.numpy_rank_promotion("raise"):
        value, slope = jax.jit(jax.value_and_grad(total))(np.array([1.0, 2.0]))
        assert value == pytest.approx(float(total(np.array([1.0, 2.0]))), rel=1e-13)
        assert slope @ np.array([1.0, 2.0]) == pytest.approx(0, abs=1e-12)
