"""Time grids of 10,000 Bernoulli designs against a loop of vectorised SciPy, and check them."""

import argparse
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from benchmark import describe, require, timed
from scipy import special

import jaxpost as jp
from jaxpost import families, priors

COIN = families.Bernoulli()
N_MAX, POWER, LOOKAHEAD = 1000, 0.8, 10


def scipy_powers(design: Any, sizes: np.ndarray, is_truncated: bool) -> np.ndarray:
    """Beta(a, 2) against a point, or its parts above and below that point, at all the sizes."""
    a, null, truth, factor = design
    n = np.repeat(sizes, sizes + 1)
    starts = np.cumsum(sizes + 1) - sizes - 1
    k = np.arange(len(n)) - np.repeat(starts, sizes + 1)
    if is_truncated:
        below, prior = special.betainc(a + k, 2 + n - k, null), special.betainc(a, 2, null)
        is_enough = (1 - below) * prior >= factor * below * (1 - prior)
    else:
        slab = special.betaln(a + k, 2 + n - k) - special.betaln(a, 2)
        is_enough = slab - k * np.log(null) - (n - k) * np.log1p(-null) >= np.log(factor)
    log_factorials = special.gammaln(np.arange(sizes.max() + 1) + 1)
    log_choose = log_factorials[n] - log_factorials[k] - log_factorials[n - k]
    chances = np.exp(log_choose + k * np.log(truth) + (n - k) * np.log1p(-truth))
    return np.add.reduceat(chances * is_enough, starts)


def scipy_sample_size(design: Any, is_truncated: bool) -> int:
    """In runs of 50 sizes, stopping as soon as the answer is known."""
    reaches = np.zeros(0, bool)
    for start in range(1, N_MAX + LOOKAHEAD + 1, 50):
        powers = scipy_powers(design, np.arange(start, start + 50), is_truncated)
        reaches = np.append(reaches, powers >= POWER)
        windows = np.lib.stride_tricks.sliding_window_view(reaches, LOOKAHEAD + 1)
        runs = np.asarray(windows.all(axis=1))
        if runs[:N_MAX].any():
            return int(runs.argmax()) + 1
    return -1


def compare(
    name: str, ours: Callable[..., Any], theirs: Callable[..., Any], grid: Any, loops: int
) -> str:
    """The loop runs on a random subset of the designs, and its time is scaled up."""
    first, seconds, got = timed(lambda: ours(*grid), 2)
    require(np.isfinite(got), "every result is finite")
    traced = jax.jit(ours)
    _, traced_seconds, same = timed(lambda: traced(*grid), 2)
    np.testing.assert_array_equal(same, got)
    designs = np.stack([x.ravel() for x in np.broadcast_arrays(*grid)], axis=1)
    chosen = np.random.default_rng(0).choice(len(designs), loops, replace=False)
    start = time.perf_counter()
    expected = np.array([theirs(*design) for design in designs[chosen]])
    baseline = (time.perf_counter() - start) * len(designs) / loops
    got = np.asarray(got).reshape(len(designs), -1)[chosen]
    np.testing.assert_allclose(got, expected.reshape(loops, -1), rtol=1e-8, atol=1e-200)
    ratios = f"{baseline / seconds:.0f} | {baseline / traced_seconds:.0f}"
    return f"| {name} | {ratios} | {seconds:.2f} s | {max(first - seconds, 0):.1f} s |"


def rows(side: int, is_truncated: bool, seed: int) -> list[str]:
    rng = np.random.default_rng(seed)
    ranges = (0.5, 5), (0.1, 0.3), (0.33, 0.45), (3, 100)
    grid = np.ix_(*(rng.uniform(*ends, side) for ends in ranges))
    sizes, loops = np.arange(1, N_MAX + 1), min(side**4, 40)

    def stated(x: Any) -> tuple[Any, Any, Any, Any]:
        a, null, truth, _ = x
        slab = priors.Beta(a, 2)
        if is_truncated:
            return COIN, priors.Truncated(slab, null, 1), priors.Truncated(slab, 0, null), truth
        return COIN, slab, null, truth

    kind = "truncated Betas" if is_truncated else "a Beta against a point"
    jobs = {
        "power at n = 1,000": (
            lambda *x: jp.evidence_probability(*stated(x), N_MAX, x[3]),
            lambda *design: scipy_powers(design, sizes[-1:], is_truncated),
        ),
        "power at every n ≤ 1,000": (
            lambda *x: jp.evidence_probability(*stated(x), sizes, x[3]),
            lambda *design: scipy_powers(design, sizes, is_truncated),
        ),
        "sample size up to 1,000": (
            lambda *x: jp.sample_size(*stated(x), x[3], POWER, 1, LOOKAHEAD, n_max=N_MAX).n,
            lambda *design: scipy_sample_size(design, is_truncated),
        ),
    }
    return [compare(f"{job}; {kind}", *pair, grid, loops) for job, pair in jobs.items()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="draws the designs")
    seed = parser.parse_args().seed
    print(describe())
    print(f"\n| 10,000 designs | × SciPy | under `jit` | time | compile |\n{'| --- ' * 5}|")
    for is_truncated in False, True:
        print("\n".join(rows(10, is_truncated, seed)), flush=True)


if __name__ == "__main__":
    main()
