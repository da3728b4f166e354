"""Time first answers: each call or command in a new process, with no compiled code kept.

A time is that of the whole process, over that of one which computes the defining sum of Figure 2
in plain JAX. Give words to run only the cases that hold them.
"""

import argparse
import inspect
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

SETUP = """
import jax, numpy as np
import jaxpost as jp
from jaxpost import families, priors

coin, counts, gauss = families.Bernoulli(), families.Poisson(), families.Normal(1)
beta, gamma, normal = priors.Beta(2, 3), priors.Gamma(2, 3), priors.Normal(0, 1)
mixture, interval = priors.Mixture([beta, priors.Beta(1, 1)], [1, 1]), jp.Interval(0.2, 0.5)
spike_and_slab = priors.Mixture([priors.Discrete([0.5], [1]), priors.Beta(1, 1)], [1, 1])
weights, x = np.array([2000.0, 1, 1000]), np.array([0.1, 0.5, 2, -0.3, 0.8])

def atoms(weights):
    return priors.Discrete([0.2, 0.5, 0.85], weights)
"""

CALLS = {
    "`modes`, spike and slab": "jp.modes(families.Binomial(5), spike_and_slab, 0.5, 0.55, 300)",
    "`log_psi`, truncated Beta": (
        "jp.log_psi(coin, priors.Truncated(beta, 0.2, 0.9), 0.5, 0.6, range(41))"
    ),
    "`jit` of `modes`, three atoms": (
        "jax.jit(lambda w: jp.modes(coin, atoms(w), 0.2, 0.5, 1000))(weights)"
    ),
    "`posterior_law`, an `Interval` under a Beta mixture": (
        "jp.posterior_law(coin, mixture, interval, 0.4, 50).cdf(0.7)"
    ),
    "`hessian` of `log_psi` in a Beta's parameters": (
        "jax.hessian(lambda p: jp.log_psi(coin, priors.Beta(*p), 0.5, 0.6, 40))(np.array([2.0, 3]))"
    ),
    "`grad` of `log_psi` in three weights": (
        "jax.grad(lambda w: jp.log_psi(coin, atoms(w), 0.2, 0.5, 40))(weights)"
    ),
    "`log_psi`, a batch of Poisson curves": "jp.log_psi(counts, gamma, 1, [1, 2], range(1001))",
    "`log_psi`, exponential data": "jp.log_psi(families.Exponential(), gamma, 1, 2, 40)",
    "`log_psi`, your own density": (
        "jp.log_psi(gauss, priors.Density(lambda t: -abs(t), -5, 5), 0.5, 0.6, 40)"
    ),
    "`hessian` of `log_psi` at n = 10⁴": (
        "jax.hessian(lambda t: jp.log_psi(coin, beta, t[0], t[1], 10**4))(np.array([0.5, 0.6]))"
    ),
    "`curvature`": "jp.curvature(counts, gamma, 1, 2, 40)",
    "`log_psi_asymptotic`": "jp.log_psi_asymptotic(coin, beta, 0.5, 0.6, 40)",
    "`posterior_law`, normal data": "jp.posterior_law(gauss, normal, interval, 0.4, 50).cdf(0.7)",
    "`posterior_law`, a quantile for Poisson data": (
        "jp.posterior_law(counts, gamma, interval, 0.4, 50).quantile(0.5)"
    ),
    "`evidence_probability`": "jp.evidence_probability(coin, beta, 0.5, beta, 150, 10)",
    "`sample_size`, Bernoulli data": "jp.sample_size(coin, beta, 0.5, beta, 10, 0.8).n",
    "`sample_size`, normal data": "jp.sample_size(gauss, normal, 0, 0.4, 10, 0.8).n",
    "`posterior`, a Beta mixture": "jp.posterior(coin, mixture, interval, [1, 0, 0, 1, 0])",
    "`posterior_mean`, logistic data": (
        "jp.estimators.posterior_mean(families.Logistic(), normal, x)"
    ),
    "`credible_interval`, Cauchy data": "jp.credible_interval(families.Cauchy(), priors.Flat(), x)",
}

COMMANDS = [
    "--help",
    "psi examples/figure2.toml",
    "psi examples/figure2.toml --plot psi.png",
    "psi examples/spike_and_slab.json",
    "certify examples/figure2.toml --out proof.json",
    "verify records/atoms3.json",
    "search --atoms 3",
    "scan examples/around_figure2.toml --out results",
    "sample-size --family bernoulli --hypothesis flat --alternative 0.5 --factor 10 --power 0.8",
    "estimate data.csv --family cauchy",
    "risk --family cauchy --theta 0",
]


def baseline_program() -> str:
    """It holds the baseline's source, since importing its module would load Numba too."""
    from baselines import plain_jax

    return f"""
import jax, jax.numpy as jnp, numpy as np
from functools import partial
from jax.scipy.special import gammaln, logsumexp
jax.config.update("jax_enable_x64", True)
{inspect.getsource(plain_jax)}
problem = np.array([[0.2, 0.5, 0.85]]), np.array([[2000.0, 1, 1000]]), np.array([0.5])
plain_jax(*problem, 40, 1).block_until_ready()
"""


def seconds(words: list[str], cache: str | None = None) -> float:
    """Of a new Python, in a new folder, that keeps compiled code in `cache` or nowhere."""
    environment = {name: x for name, x in os.environ.items() if not name.startswith("JAX_")}
    environment |= {"JAX_COMPILATION_CACHE_DIR": cache} if cache else {}
    with tempfile.TemporaryDirectory() as folder:
        for name in "examples", "records":
            Path(folder, name).symlink_to(Path(__file__).resolve().parents[1] / name)
        np.savetxt(Path(folder, "data.csv"), np.random.default_rng(0).standard_cauchy(100))
        start, words = time.perf_counter(), [sys.executable, *words]
        subprocess.run(words, cwd=folder, env=environment, capture_output=True, check=True)
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    words = parser.parse_args().words or [""]
    names, commands = (
        [x for x in xs if any(word in x for word in words)] for xs in (CALLS, COMMANDS)
    )
    baseline = float(np.median([seconds(["-c", baseline_program()]) for _ in range(5)]))
    print(f"The baseline takes {baseline:.2f} s.\n\n| first call | × baseline |\n| --- | --- |")
    for name in names:
        program = f"{SETUP}\njax.block_until_ready({CALLS[name]})"
        print(f"| {name} | {seconds(['-c', program]) / baseline:.1f} |", flush=True)
    print("\n| command | first run | repeated |\n| --- | --- | --- |")
    for command in commands:
        with tempfile.TemporaryDirectory() as cache:
            runs = [seconds(["-m", "jaxpost", *command.split()], cache) for _ in range(2)]
        print(f"| `{command}` | {runs[0] / baseline:.1f} | {runs[1] / baseline:.1f} |", flush=True)


if __name__ == "__main__":
    main()
