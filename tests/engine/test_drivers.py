"""The threads, the call back into them from a caller's program, and the accelerator's program."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import assert_accurate, ball_log_psi

import jaxpost as jp
from jaxpost import families, priors

BERNOULLI = families.Bernoulli()


def curves(atoms, weights, theta1, n):
    return jp.log_psi(BERNOULLI, priors.Discrete(atoms, weights), atoms[..., 0], theta1, n)


def problems(rng, count):
    return rng.uniform(0.05, 0.95, (count, 3)), rng.uniform(0.1, 1, (count, 3)), rng.random(count)


def test_plain_and_traced_calls_use_the_same_methods_and_programs(rng, compilations):
    batch, n = problems(rng, 50), np.array([3, 700, 10**9])
    with jp.methods_used() as plain:
        expected = curves(*batch, n)
    compilations.clear()
    with jp.methods_used() as traced:
        got = jax.jit(curves)(*batch, n).block_until_ready()
    assert len(compilations) == 1  # The caller's own program.
    assert traced == plain
    assert plain.total() == 150
    assert plain["adaptive sum"] == 50
    np.testing.assert_array_equal(got, expected)
    assert_accurate(got[7, 1], ball_log_psi("bernoulli", *(x[7] for x in batch), 700))


ON_FEW_CORES = """
import os, sys
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1])])
import jax, numpy as np, jaxpost as jp
from concurrent.futures import ThreadPoolExecutor

def curves(theta1):
    prior = jp.priors.Discrete([0.2, 0.5, 0.85], [2000, 1, 1000])
    return jp.log_psi(jp.families.Bernoulli(), prior, 0.2, theta1, range(41))

# Independent calls in one program, which XLA may run at once, and from several threads too.
program = jax.jit(lambda t: sum(curves(jax.numpy.sin(t) / (i + 1)).sum() for i in range(4)))
thetas = np.linspace(0.1, 0.9, 40_000)
totals = list(ThreadPoolExecutor(3).map(lambda _: float(program(thetas)), range(3)))
expected = sum(float(curves(np.sin(thetas) / (i + 1)).sum()) for i in range(4))
print(np.allclose(totals, expected, rtol=1e-12))
"""


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
@pytest.mark.parametrize("cores", [1, 2])
def test_jit_does_not_hang_when_callbacks_outnumber_the_cores(cores):
    words = [sys.executable, "-c", ON_FEW_CORES, str(cores)]
    done = subprocess.run(words, capture_output=True, text=True, timeout=300)
    assert done.stdout == "True\n", done.stderr


def test_calls_inside_a_callers_loops_and_branches(rng):
    (atoms, weights, _), thetas = [x[0] for x in problems(rng, 1)], rng.uniform(0.1, 0.9, 5)

    def step(total, theta1):
        value = jax.lax.cond(theta1 > 0, lambda: curves(atoms, weights, theta1, 30), lambda: 0.0)
        return total + value, value

    _, got = jax.jit(lambda thetas: jax.lax.scan(step, 0.0, thetas))(thetas)
    assert_accurate(got, [ball_log_psi("bernoulli", atoms, weights, t, 30) for t in thetas])


def test_an_exported_program_stands_by_itself(rng):
    def value(theta1):
        return jp.log_psi(families.Poisson(), priors.Gamma(1, 1), 1.0, theta1, 1)

    exported = jax.export.export(jax.jit(value))(2.0)
    # Σ_k Poisson(k; 2) · Gamma(1; k + 1, 2) = 2 e^−4 Σ 4^k / k!²
    assert_accurate(exported.call(2.0), np.log(2 * np.i0(4)) - 4)


@pytest.mark.parametrize("setting", [jax.disable_jit, jax.debug_nans])
def test_a_callers_debugging_does_not_reach_inside(setting):
    arguments = np.array([0.2, 0.5, 0.85]), np.ones(3), np.array([0.4, 1.0]), 700
    expected = curves(*arguments)
    with setting(True):
        np.testing.assert_array_equal(jax.jit(curves, static_argnums=3)(*arguments), expected)


def test_an_accelerator_keeps_a_call_in_one_program(rng, request):
    batch = problems(rng, 300)
    batch[0][0], batch[2][0] = [0.01, 0.5, 0.99], 1.0  # Only the last method takes a θ1 at an edge.
    expected = curves(*batch, range(41))
    request.getfixturevalue("accelerator")
    with jp.methods_used() as used:
        got = curves(*map(jnp.asarray, batch), range(41))
    assert_accurate(got, expected, 1e-13)
    assert used.total() == 300 * 41
    assert used["adaptive sum"]
    with pytest.raises(ValueError, match=r"theta1 must .* at index \[0\]"):
        curves(*map(jnp.asarray, (*batch[:2], batch[2] + 1)), range(41))


def test_an_accelerators_program_has_no_callback_and_little_memory_under_vmap(accelerator):
    shapes = [jax.ShapeDtypeStruct(shape, float) for shape in ((10_000, 3), (10_000, 3), (10_000,))]
    lowered = jax.jit(jax.vmap(lambda *p: curves(*p, range(1001)))).lower(*shapes)
    assert "callback" not in lowered.as_text()
    assert lowered.compile().memory_analysis().temp_size_in_bytes < 32 * 2**20
