"""Which calls share compiled code, and how much of it a process keeps."""

import gc
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import assert_accurate, ball_log_psi

import jaxpost as jp
from jaxpost import families, priors
from jaxpost.engine import Closure, compiled
from jaxpost.engine._programs import programs

BERNOULLI = families.Bernoulli()


def test_nearby_numbers_of_atoms_share_a_program(rng, compilations):
    for count in range(49, 65):
        atoms, weights = rng.uniform(0.05, 0.95, (2, count))
        got = jp.log_psi(BERNOULLI, priors.Discrete(atoms, weights), atoms[-1], 0.4, [7, 300])
        assert_accurate(
            np.asarray(got)[1], ball_log_psi("bernoulli", atoms[::-1], weights[::-1], 0.4, 300)
        )
    assert len(compilations) <= 1


def test_spare_atoms_take_no_part_in_a_gradient(rng):
    atoms, weights = rng.uniform(0.05, 0.95, (2, 9))

    def value(weights):
        return jp.log_psi(BERNOULLI, priors.Discrete(atoms, weights), atoms[-1], 0.4, 20)

    steps = 1e-5 * np.eye(9)
    differences = [(value(weights + step) - value(weights - step)) / 2e-5 for step in steps]
    np.testing.assert_allclose(jax.grad(value)(weights), differences, atol=1e-9)


def test_functions_that_close_over_different_integers_are_one_program():
    def density(k):
        return Closure("f", lambda t: k * jnp.log(t) + jnp.log1p(-t) * (10 - k) + (t > k))

    assert jax.tree.structure(density(3)) == jax.tree.structure(density(4))
    assert density(4)(0.5) == pytest.approx(10 * np.log(0.5))


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux")
def test_compiled_code_is_bounded_and_what_is_dropped_is_freed(monkeypatch):
    monkeypatch.setattr("jaxpost.engine._programs._MOST_EQUATIONS", 2000)
    monkeypatch.setattr(programs, "kept", type(programs.kept)())
    total, maps = compiled(lambda x: jnp.sin(x).sum()), []
    for size in range(1, 61):
        assert total(np.ones(size)) == pytest.approx(size * np.sin(1))
        if size in (10, 60):
            gc.collect()
            maps.append(len(Path("/proc/self/maps").read_text().splitlines()))
    assert len(programs.kept) == 5
    assert maps[1] < maps[0] + 75  # Fifty more programs would take at least 150.
