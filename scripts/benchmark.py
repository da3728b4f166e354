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
from typing import Any, NamedTuple

import jax
import numpy as np
from baselines import numba_recurrence, plain_jax, random_problems
from benchmark_reference import defining_gradient, defining_sum, log_terms, reference_log_psi

import jaxpost as jp
from jaxpost import families, priors
from jaxpost.engine import compiled, cores

BERNOULLI = families.Bernoulli()
TOLERANCE = 1e-11
LOOSE_TOLERANCE = 1e-9  # For gradients, which add up a whole curve, and for SciPy's laws.
CHECKED_CURVES = 8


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

    program = compiled(divide, is_tuned=True)
    _, seconds, _ = timed(partial(program, np.ones(size)), 5)
    return seconds / (16 * size * rounds) / (cores() if jax.default_backend() == "cpu" else 1)


def terms_needed(*problem: Any) -> int:
    """How many terms are above 1e-14 of the largest."""
    logs = log_terms(*problem)
    return int((logs > logs.max() + np.log(1e-14)).sum())


def error(got: np.ndarray, expected: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.abs(got - expected) / np.maximum(1, np.abs(expected))


def require(holds: Any, claim: str) -> None:
    """A time is only worth printing if the result was right."""
    if not np.all(holds):
        raise AssertionError(f"a timed result is wrong: it is not true that {claim}")


def check_gradient(gradient: tuple[Any, ...], problems: tuple[Any, ...], n_max: int) -> None:
    """Each number must be finite, and those of the first few curves must be right."""
    got = np.column_stack(gradient)
    require(np.isfinite(got), "the gradient is finite")
    # The reference costs n_max² for a curve.
    for i in range(min(len(got), CHECKED_CURVES, max(10**7 // n_max**2, 1))):
        each = np.array([defining_gradient(*(x[i] for x in problems), n) for n in range(n_max + 1)])
        allowed = LOOSE_TOLERANCE * np.maximum(abs(each), 1).sum(axis=0)
        require(abs(got[i] - each.sum(axis=0)) < allowed, "the gradient is that of the definition")


def check_modes(problem: tuple[Any, ...], is_maximum: Any, count: Any) -> np.ndarray:
    """Wherever the definition's own curve, which is returned, can tell the signs of both steps."""
    logs = np.array([defining_sum(*problem, n) for n in range(len(is_maximum))])
    rises, is_clear = np.diff(logs) > 0, error(logs[1:], logs[:-1]) > TOLERANCE
    agrees = np.asarray(is_maximum)[1:-1] == rises[:-1] & ~rises[1:]
    require(agrees[is_clear[:-1] & is_clear[1:]], "the modes are those of the definition")
    require(is_maximum.sum() == count, "the modes are counted")
    return logs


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
    _, jit_seconds, jitted = timed(partial(jax.jit(curves), atoms, weights, theta1), repeats)
    jitted = np.asarray(jitted).reshape(ours.shape)
    require(np.isfinite(ours), "every value is finite")
    require(error(jitted, ours) < TOLERANCE, "jit gives the values of the plain call")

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
        gaps = error(ours[chosen[: len(plain)]], np.asarray(plain))
        require(gaps < 10 * TOLERANCE, "plain JAX agrees")
        versus_plain = f"{plain_seconds * len(ours) / len(plain) / seconds:.0f}"

    checks = [(i, n) for i in range(min(len(chosen), 200)) for n in (n_max, rng.integers(n_max))]
    expected = np.array([defining_sum(*(x[i] for x in problems), n) for i, n in checks])
    curves_checked, sizes = np.transpose(checks)
    worst = np.max([error(x[chosen[curves_checked], sizes], expected) for x in (ours, jitted)])
    require(worst < TOLERANCE, "the values are those of the definition")

    terms = np.mean(
        [terms_needed(*(x[i] for x in problems), rng.integers(n_max + 1)) for i, _ in checks]
    )
    gradient, floor = "", ""
    if not grid:
        slopes = jax.grad(lambda *problem: curves(*problem).sum(), (0, 1, 2))
        _, gradient_seconds, found = timed(partial(slopes, atoms, weights, theta1), repeats)
        check_gradient(found, (atoms, weights, theta1), n_max)
        gradient = f"{gradient_seconds / seconds:.1f}"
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


class Case(NamedTuple):
    """A batch of problems, for which either log ψ or its modes are timed."""

    family: Any
    prior: Any
    theta0: np.ndarray
    theta1: np.ndarray
    n_max: int
    of_modes: bool = False

    def call(self) -> Any:
        if self.of_modes:
            return jp.modes(*self[:4], self.n_max)
        return jp.log_psi(*self[:4], range(self.n_max + 1))

    def check(self, result: Any) -> None:
        if self.of_modes:
            require(result.valid, "every problem has its modes")
        else:
            require(np.isfinite(result), "every value is finite")
        for i in range(min(len(self.theta0), CHECKED_CURVES)):
            prior = jax.tree.map(lambda x, i=i: x[i] if np.ndim(x) else x, self.prior)
            if self.of_modes:
                problem = prior.atoms, prior.weights, self.theta1[i]
                check_modes(problem, result.is_maximum[i], result.count[i])
                continue
            for n in 1, self.n_max // 7 + 1, self.n_max:
                expected = reference_log_psi(self.family, prior, self.theta0[i], self.theta1[i], n)
                gap = error(np.asarray(result[i, n]), np.asarray(expected))
                require(gap < LOOSE_TOLERANCE, "the values are those of the definition")


def other_cases(count: int, n_max: int, seed: int) -> dict[str, Case]:
    atoms, weights, theta1 = random_problems(count, seed=seed)
    many_atoms, many_weights, _ = random_problems(count, atoms=50, seed=seed)
    shapes = 10 * atoms

    def case(size: int, family: Any, prior: Any, theta0: np.ndarray = atoms[:, 0]) -> Case:
        prior = jax.tree.map(lambda x: x[:size] if np.ndim(x) else x, prior)
        return Case(family, prior, theta0[:size], theta1[:size], n_max)

    discrete, beta = priors.Discrete(atoms, weights), priors.Beta(shapes[:, 1], shapes[:, 2])
    some, few = max(count // 8, 1), max(count // 64, 1)
    return {
        "Bernoulli, 3 atoms": case(count, BERNOULLI, discrete),
        "the same, `modes`": case(count, BERNOULLI, discrete)._replace(of_modes=True),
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
    for name, case in other_cases(count, n_max, seed).items():
        jax.clear_caches()
        first, seconds, result = timed(case.call, repeats)
        case.check(result)
        each = seconds / len(case.theta0)
        unit = unit or each
        rows.append(f"| {name} | {each / unit:,.1f} | {first - seconds:.1f} s |")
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
