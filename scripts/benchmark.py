"""Time `jaxpost.log_psi` beside the two baselines, check its answers, and print Markdown tables.

Each case runs in a new process, so that its compile time and peak memory are its own.
"""

import argparse
import multiprocessing
import platform
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import jax
import numpy as np
from baselines import numba_recurrence, plain_jax, random_problems
from scipy import special

import jaxpost as jp
from jaxpost import families, priors
from jaxpost.expectation._loops import ON_ONE_THREAD, cores

BERNOULLI = families.Bernoulli()
TOLERANCE = 1e-11


def timed(f: Callable[[], Any], repeats: int) -> tuple[float, float, Any]:
    """The seconds of the first call, the least of the later ones, and the result."""
    seconds, result = [], None
    for _ in range(repeats + 1):
        del result
        start = time.perf_counter()
        result = jax.block_until_ready(f())
        seconds.append(time.perf_counter() - start)
    return seconds[0], min(seconds[1:]), result


def peak_megabytes() -> float:
    """On the device if it is a GPU, and otherwise in the whole process."""
    if stats := jax.devices()[0].memory_stats():
        return stats["peak_bytes_in_use"] / 1e6
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def seconds_per_division() -> float:
    """With every core busy, and the numbers in the cache. No kernel here can beat this rate."""
    size, rounds = 1024 if jax.default_backend() == "cpu" else 2**22, 5000

    def divide(x: jax.Array) -> jax.Array:
        return jax.lax.fori_loop(0, rounds, lambda _, x: sum(1 / (x + i) for i in range(16)), x)

    program = jax.jit(divide, compiler_options=ON_ONE_THREAD)
    _, seconds, _ = timed(partial(program, np.ones(size)), 5)
    return seconds / (16 * size * rounds) / (cores() if jax.default_backend() == "cpu" else 1)


def log_terms(atoms: np.ndarray, weights: np.ndarray, theta1: float, n: int) -> np.ndarray:
    """The log of each term of ψ(n), in extended precision where the platform has it."""
    atoms, weights, theta1 = (np.asarray(x, np.longdouble) for x in (atoms, weights, theta1))
    k = np.arange(n + 1, dtype=np.longdouble)
    log_choose = np.append(0, np.cumsum(np.log((n - k[:-1]) / k[1:])))
    joint = (
        np.log(weights)[:, None] + np.outer(np.log(atoms), k) + np.outer(np.log1p(-atoms), n - k)
    )
    chances = log_choose + k * np.log(theta1) + (n - k) * np.log1p(-theta1)
    return chances + joint[0] - special.logsumexp(joint, axis=0)


def defining_sum(*problem: Any) -> float:
    return float(special.logsumexp(log_terms(*problem)))


def terms_needed(*problem: Any) -> int:
    """How many terms are above 1e-14 of the largest."""
    logs = log_terms(*problem)
    return int((logs > logs.max() + np.log(1e-14)).sum())


def error(got: np.ndarray, expected: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.abs(got - expected) / np.maximum(1, np.abs(expected))


def headline(count: int, n_max: int, grid: bool, repeats: int, seed: int) -> str:
    atoms, weights, theta1 = random_problems(count, seed=seed)
    if grid:
        atoms, weights = atoms[:, None], weights[:, None]

    def curves(atoms: np.ndarray, weights: np.ndarray, theta1: np.ndarray) -> jax.Array:
        prior = priors.Discrete(atoms, weights)
        return jp.log_psi(BERNOULLI, prior, atoms[..., 0], theta1, range(n_max + 1))

    division = seconds_per_division()
    first, seconds, ours = timed(partial(curves, atoms, weights, theta1), repeats)
    memory, ours = peak_megabytes(), np.asarray(ours).reshape(-1, n_max + 1)
    _, jit_seconds, _ = timed(partial(jax.jit(curves), atoms, weights, theta1), repeats)

    # The baselines take scattered problems, and are timed on as many as give a steady figure.
    shape, rng = np.broadcast_shapes(atoms.shape[:-1], theta1.shape), np.random.default_rng(seed)
    chosen = rng.permutation(len(ours))[: max(2 * 10**9 // n_max**2, 32)]
    index = np.unravel_index(chosen, shape)
    problems = [np.broadcast_to(x, (*shape, 3))[index] for x in (atoms, weights)]
    problems.append(np.broadcast_to(theta1, shape)[index])
    _, numba_seconds, theirs = timed(partial(numba_recurrence, *problems, n_max), repeats)
    numba_seconds *= len(ours) / len(chosen)
    numba_wrong = np.mean(~(error(theirs, ours[chosen]).max(axis=1) < 1e-9))

    versus_plain = "not run"
    if n_max <= 1000:
        on_cpu = jax.default_backend() == "cpu"
        few = [x[: 32 * 10**6 // n_max**2 if on_cpu else 1024] for x in problems]
        runs = [
            timed(partial(plain_jax, *few, n_max, b), 2)
            for b in ((4,) if on_cpu else (16, 64, 256))
        ]
        _, plain_seconds, plain = min(runs, key=lambda run: run[1])
        assert error(ours[chosen[: len(plain)]], np.asarray(plain)).max() < 10 * TOLERANCE
        versus_plain = f"{plain_seconds * len(ours) / len(plain) / seconds:.0f}"

    assert np.isfinite(ours).all()
    checks = [(i, n) for i in range(min(len(chosen), 200)) for n in (n_max, rng.integers(n_max))]
    worst = max(
        error(ours[chosen[i], n], defining_sum(*(x[i] for x in problems), n)) for i, n in checks
    )
    assert worst < TOLERANCE

    terms = np.mean(
        [terms_needed(*(x[i] for x in problems), rng.integers(n_max + 1)) for i, _ in checks]
    )
    gradient, floor = "", ""
    if not grid:
        slopes = jax.grad(lambda *problem: curves(*problem).sum(), (0, 1, 2))
        gradient = f"{timed(partial(slopes, atoms, weights, theta1), repeats)[1] / seconds:.1f}"
        floor = f"{seconds / (ours.size * terms * division):.1f} ({terms:.0f})"

    name = f"{count} priors × {count} θ1" if grid else f"{count:,} problems"
    cells = [
        f"{name}, n ≤ {n_max:,}",
        f"{numba_seconds / seconds:.2f}",
        versus_plain,
        f"{numba_seconds / jit_seconds:.2f}",
        f"{len(ours) / seconds:,.0f}",
        floor,
        gradient,
        f"{first - seconds:.1f} s",
        f"{memory:,.0f} ({ours.nbytes / 1e6:,.0f})",
        f"{worst:.0e}",
        f"{numba_wrong:.0%}",
    ]
    return f"| {' | '.join(cells)} |"


def other_cases(count: int, n_max: int, seed: int) -> dict[str, tuple[int, Callable[[], Any]]]:
    """The number of curves in each case, and the call that computes them."""
    atoms, weights, theta1 = random_problems(count, seed=seed)
    many_atoms, many_weights, _ = random_problems(count, atoms=50, seed=seed)
    n, shapes = range(n_max + 1), 10 * atoms

    def case(size: int, family: Any, prior: Any, theta0: np.ndarray = atoms[:, 0]) -> tuple:
        prior = jax.tree.map(lambda x: x[:size] if np.ndim(x) else x, prior)
        return size, lambda: jp.log_psi(family, prior, theta0[:size], theta1[:size], n)

    discrete, beta = priors.Discrete(atoms, weights), priors.Beta(shapes[:, 1], shapes[:, 2])
    some, few = max(count // 8, 1), max(count // 64, 1)
    return {
        "Bernoulli, 3 atoms": case(count, BERNOULLI, discrete),
        "the same, `modes`": (
            count,
            lambda: jp.modes(BERNOULLI, discrete, atoms[:, 0], theta1, n_max),
        ),
        "Bernoulli, 50 atoms": case(
            some, BERNOULLI, priors.Discrete(many_atoms, many_weights), many_atoms[:, 0]
        ),
        "Bernoulli, Beta": case(count, BERNOULLI, beta),
        "Binomial(5), 3 atoms": case(count, families.Binomial(5), discrete),
        "Poisson, 3 atoms": case(count, families.Poisson(), discrete),
        "Poisson, Gamma": case(count, families.Poisson(), priors.Gamma(shapes[:, 1], shapes[:, 2])),
        "Geometric, 3 atoms": case(some, families.Geometric(), discrete),
        "Normal, Normal": case(count, families.Normal(1), priors.Normal(atoms[:, 1], atoms[:, 2])),
        "Normal, 3 atoms": case(some, families.Normal(1), discrete),
        "Exponential, 3 atoms": case(some, families.Exponential(), discrete),
        "Bernoulli, mixture of 3 atoms and a Beta": case(
            some, BERNOULLI, priors.Mixture([discrete, beta], weights[:, 1:])
        ),
        "Bernoulli, truncated Beta": case(few, BERNOULLI, priors.Truncated(beta, 0.01, 0.99)),
    }


def others(count: int, n_max: int, repeats: int, seed: int) -> str:
    rows, unit = [], None
    for name, (size, call) in other_cases(count, n_max, seed).items():
        jax.clear_caches()
        first, seconds, _ = timed(call, repeats)
        unit = unit or seconds / size
        rows.append(f"| {name} | {seconds / size / unit:,.1f} | {first - seconds:.1f} s |")
    return "\n".join(rows)


def in_new_process(f: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(f, *arguments).result()


def describe() -> str:
    device, cores = jax.devices()[0].device_kind, multiprocessing.cpu_count()
    return f"jax {jax.__version__}, {device}, {cores} {platform.machine()} cores"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="draws the problems")
    parser.add_argument("--repeats", type=int, default=5, help="timed calls; the fastest counts")
    parser.add_argument("--scale", type=int, default=1, help="multiplies the batches, for a GPU")
    options = parser.parse_args()
    common, scale = (options.repeats, options.seed), options.scale

    print(in_new_process(describe), flush=True)
    print(
        "\n| case | × Numba | × plain JAX | × Numba, under `jit` | curves/s "
        "| ÷ floor (terms) | gradient ÷ value | compile | peak MB (output) | worst error "
        "| curves Numba gets wrong |\n" + "| --- " * 11 + "|"
    )
    for count, n_max in (50_000, 100), (4_000, 1_000), (128, 10_000):
        print(in_new_process(headline, count * scale, n_max, False, *common), flush=True)
    print(in_new_process(headline, 200, 1_000, True, *common), flush=True)
    print(
        "\n| curves to n = 1,000 | time, relative to the first row | compile |\n"
        + "| --- " * 3
        + "|"
    )
    print(in_new_process(others, 1_024 * scale, 1_000, *common), flush=True)


if __name__ == "__main__":
    main()
