"""A first answer takes time in proportion to its program, so the main programs have caps."""

import benchmark_first_call
import jax
import pytest

from jaxpost.engine._programs import programs

# The equations in all the programs of each call, with a tenth to spare.
CAPS = {
    "`modes`, spike and slab": 4000,
    "`log_psi`, truncated Beta": 2600,
    "`jit` of `modes`, three atoms": 2100,
    "`posterior_law`, an `Interval` under a Beta mixture": 3400,
    "`hessian` of `log_psi` in a Beta's parameters": 900,
    "`grad` of `log_psi` in three weights": 2100,
    "`log_psi`, a batch of Poisson curves": 3900,
    "`log_psi`, exponential data": 1800,
    "`log_psi`, your own density": 4100,
    "`hessian` of `log_psi` at n = 10⁴": 9300,
    "`curvature`": 3100,
    "`log_psi_asymptotic`": 1000,
    "`posterior_law`, normal data": 4300,
    "`posterior_law`, a quantile for Poisson data": 2600,
    "`evidence_probability`": 1600,
    "`sample_size`, Bernoulli data": 1900,
    "`sample_size`, normal data": 4200,
    "`posterior`, a Beta mixture": 4000,
    "`posterior_mean`, logistic data": 6300,
    "`credible_interval`, Cauchy data": 4600,
}


def test_every_timed_call_has_a_cap():
    assert CAPS.keys() == benchmark_first_call.CALLS.keys()


@pytest.mark.parametrize("name", benchmark_first_call.CALLS)
def test_the_size_of_a_first_call(name, monkeypatch):
    used, get, names = set(), programs.get, {}
    monkeypatch.setattr(programs, "get", lambda *key: used.add(found := get(*key)) or found)
    exec(benchmark_first_call.SETUP, names)
    jax.block_until_ready(eval(benchmark_first_call.CALLS[name], names))
    assert 0 < sum(program.equations for program in used) <= CAPS[name]
