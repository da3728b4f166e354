"""Every tuned method against the adaptive sum, and that against exact arithmetic."""

import jax
import mpmath as mp
import numpy as np
import pytest
from oracles import assert_accurate, ball_log_psi, bernoulli_psi, continuous_psi

import jaxpost as jp
from jaxpost import families, priors
from jaxpost.engine import Batch
from jaxpost.engine._tiles import run_tiles
from jaxpost.expectation import Problem
from jaxpost.expectation.methods import _short_curves
from jaxpost.expectation.methods._choice import tiled_methods
from jaxpost.expectation.methods._matrix_product import fill_grid, is_grid
from jaxpost.expectation.methods._request import Request

BERNOULLI = families.Bernoulli()
COUNTS = {"bernoulli": BERNOULLI, "poisson": families.Poisson(), "geometric": families.Geometric()}
PROBLEMS = 96


def draw(rng, kind, shape):
    """Parameters that are ordinary for the first half of the problems, and wild for the second."""
    spread = np.where(np.arange(PROBLEMS) < PROBLEMS // 2, 1.0, 6.0)
    x = np.exp(rng.normal(size=shape).T * spread).T
    return x if kind == "poisson" else x / (1 + x)


def discrete(rng, kind, atoms):
    weights = draw(rng, "poisson", (PROBLEMS, atoms)) ** rng.choice([1, 10], (PROBLEMS, 1))
    weights[::7, -1] = 0
    return priors.Discrete(draw(rng, kind, (PROBLEMS, atoms)), weights)


def assert_kernels_agree(family, prior, theta0, theta1, n):
    batch = Batch.of(Problem.of(family, prior, theta0, theta1), np.array(n, float))
    batch = batch.take(np.arange(batch.size))
    everything = np.ones((batch.size, len(n)), bool)
    *tuned, general = (run_tiles(m, batch, everything) for m in tiled_methods(batch, Request()))
    assert tuned
    assert not np.isnan(general).any()
    for values in tuned:
        settled = ~np.isnan(values)
        assert settled[: PROBLEMS // 2].mean() > 0.9
        assert_accurate(values[settled], general[settled], 3e-12)


@pytest.mark.parametrize(
    ("kind", "atoms"), [("bernoulli", 3), ("bernoulli", 50), ("poisson", 3), ("geometric", 3)]
)
def test_the_ratio_recurrence_with_discrete_priors(rng, kind, atoms):
    prior, n = discrete(rng, kind, atoms), [0, 1, 2, 3, 17, 31, 32, 33, 64, 200, 999, 4000, 10**4]
    assert_kernels_agree(COUNTS[kind], prior, prior.atoms[:, 0], draw(rng, kind, PROBLEMS), n)


@pytest.mark.parametrize("kind", COUNTS)
def test_the_ratio_recurrence_with_conjugate_priors(rng, kind):
    prior = (priors.Gamma if kind == "poisson" else priors.Beta)(
        *draw(rng, "poisson", (PROBLEMS, 2)).T ** 2
    )
    theta0, theta1 = draw(rng, kind, (PROBLEMS, 2)).T
    assert_kernels_agree(
        COUNTS[kind], prior, theta0, theta1, [0, 1, 2, 3, 17, 32, 33, 200, 999, 10**4]
    )


@pytest.mark.parametrize("kind", ["bernoulli", "poisson"])
def test_the_ratio_recurrence_with_spikes_and_slabs(rng, kind):
    spikes, slab = discrete(rng, kind, 2), priors.Gamma if kind == "poisson" else priors.Beta
    slabs = [slab(*draw(rng, "poisson", (PROBLEMS, 2)).T ** 2) for _ in range(2)]
    weights = draw(rng, "poisson", (PROBLEMS, 3)) ** 8
    weights[::5, 1] = 0
    theta0, theta1 = draw(rng, kind, (PROBLEMS, 2)).T
    theta0[::2] = spikes.atoms[::2, 0]
    prior, n = priors.Mixture([spikes, *slabs], weights), [0, 1, 2, 3, 17, 32, 33, 200, 999, 10**4]
    assert_kernels_agree(COUNTS[kind], prior, theta0, theta1, n)


def test_the_short_bernoulli_method(rng):
    prior = discrete(rng, "bernoulli", 3)
    n = [*range(20), 255, 31, 32, 100, 7, 7]
    assert_kernels_agree(BERNOULLI, prior, prior.atoms[:, 0], draw(rng, "bernoulli", PROBLEMS), n)


@pytest.mark.parametrize("kind", ["normal", "exponential"])
def test_the_trapezoidal_rule(rng, kind):
    prior, theta1 = discrete(rng, "poisson", 3), draw(rng, "poisson", PROBLEMS)
    family, n = families.Exponential(), [0, 7.5, 10, 30, 200, 3000, 10**5]
    if kind == "normal":
        family, n = families.Normal(draw(rng, "poisson", PROBLEMS)), [0.3, 1, *n, 10**9]
        prior, theta1 = priors.Discrete(np.log(prior.atoms), prior.weights), np.log(theta1)
    assert_kernels_agree(family, prior, prior.atoms[:, 0], theta1, n)


def test_a_peak_far_below_the_mean_waiting_time():
    atoms, weights = [3343.4, 0.011, 3671.5], [5e-4, 155, 8e-10]
    got = jp.log_psi(families.Exponential(), priors.Discrete(atoms, weights), atoms[0], 0.65, 3000)
    # The posterior is nearly a step, so ψ is nearly the chance of a total time below its place.
    step = (3000 * mp.log(atoms[0] / atoms[1]) + mp.log(weights[0] / weights[1])) / (
        atoms[0] - atoms[1]
    )
    assert got == pytest.approx(
        float(mp.log(mp.gammainc(3000, 0, 0.65 * step, regularized=True))), abs=0.05
    )


def test_the_descent_from_one_integrated_row():
    a, b, low, theta0, theta1 = 2.5, 0.6, 0.1, 0.63, 0.92
    arguments = BERNOULLI, priors.Truncated(priors.Beta(a, b), low, 1), theta0, theta1
    batch = Batch.of(Problem.of(*arguments), np.arange(300.0))
    got = run_tiles(tiled_methods(batch, Request())[0], batch)[0]
    with mp.workdps(30):
        area = mp.betainc(a, b, low, 1)
        density = mp.mpf(theta0) ** (a - 1) * (1 - mp.mpf(theta0)) ** (b - 1) / area
        for n in 0, 1, 7, 60, 256:
            psi = bernoulli_psi(
                lambda k, n=n: mp.log(mp.betainc(b + n - k, a + k, 0, 1 - mp.mpf(low)) / area),
                density,
                theta0,
                theta1,
                n,
            )
            assert_accurate(got[n], mp.log(psi), 1e-12)


@pytest.mark.parametrize("kind", ["discrete", "beta", "mixture"])
def test_one_short_curve_compiles_nothing(rng, kind, compilations):
    theta0, theta1 = draw(rng, "bernoulli", (PROBLEMS, 2)).T
    prior, n = priors.Beta(*draw(rng, "poisson", (PROBLEMS, 2)).T), np.array([0, 1, 40, 255, 7])
    if kind == "discrete":
        prior = discrete(rng, "bernoulli", 3)
        theta0 = prior.atoms[:, 0]
    if kind == "mixture":
        spikes, weights = discrete(rng, "bernoulli", 2), draw(rng, "poisson", (PROBLEMS, 3)) ** 8
        weights[::5, 1], theta0[::2] = 0, spikes.atoms[::2, 0]
        prior = priors.Mixture([spikes, prior, priors.Beta(prior.b + 1, prior.a)], weights)
    batch = Batch.of(Problem.of(BERNOULLI, prior, theta0, theta1), n.astype(float))
    with np.errstate(all="ignore"):
        parts = (batch.take(np.array([i])) for i in range(PROBLEMS))
        singly = np.vstack([_short_curves.fill(part, np.empty((1, len(n)))) for part in parts])
    jp.psi(BERNOULLI, jax.tree.map(lambda x: x[0], prior), theta0[0], theta1[0], range(41))
    assert not compilations
    settled = ~np.isnan(singly)
    assert settled[: PROBLEMS // 2].mean() > 0.8
    together = np.asarray(jp.log_psi(BERNOULLI, prior, theta0, theta1, [*n, 1000]))[:, :-1]
    assert_accurate(singly[settled], together[settled], 1e-12)


@pytest.mark.parametrize("kind", ["short", "ratios", "trapezoid", "marginals"])
def test_the_larger_tiles_of_a_gpu(rng, kind, monkeypatch):
    family = {"ratios": families.Poisson(), "trapezoid": families.Normal(1)}.get(kind, BERNOULLI)
    prior = priors.Discrete([0.2, 0.5, 0.85], [2, 1, 1])
    if kind == "marginals":
        prior = priors.Truncated(priors.Beta(2, 3), 0.1, 0.9)
    arguments = family, prior, 0.2, rng.uniform(0.2, 0.8, 5), range(40)
    expected = jp.log_psi(*arguments)
    monkeypatch.setattr("jaxpost.engine._tiles.enlarged", lambda size, *_: 2 * size)
    assert_accurate(jp.log_psi(*arguments), expected, 1e-13)


def test_the_normal_closed_form(rng):
    mu, theta0, theta1 = rng.normal(0, 3, (3, PROBLEMS))
    sigma, tau = draw(rng, "poisson", (PROBLEMS, 2)).T
    n = np.array([0, 1, 30, 10**4, 10**9])
    closed = jp.log_psi(families.Normal(sigma), priors.Normal(mu, tau), theta0, theta1, n)
    wrapped = priors.Mixture([priors.Normal(mu, tau)], [1])
    assert_accurate(closed, jp.log_psi(families.Normal(sigma), wrapped, theta0, theta1, n))


@pytest.mark.parametrize("family", [BERNOULLI, families.Binomial(2)])
def test_the_matrix_product(rng, family):
    prior, theta1 = discrete(rng, "bernoulli", 3), draw(rng, "bernoulli", PROBLEMS)[::3]
    prior.atoms[1, 1], theta1[1] = 0, 1
    n = np.array([0, 1, 2, 63, 64, 500, 1000, 3000])
    grid = Problem.of(family, prior, prior.atoms[:, 0], theta1[:, None])
    batch = Batch.of(grid, n.astype(float))
    assert is_grid(batch)
    assert 0.5 < np.isfinite(fill_grid(batch, np.empty((batch.size, len(n))))).mean() < 1
    scattered = jp.log_psi(family, prior, prior.atoms[:, 0], np.tile(theta1[:, None], PROBLEMS), n)
    assert_accurate(
        jp.log_psi(family, prior, prior.atoms[:, 0], theta1[:, None], n), scattered, 3e-12
    )


@pytest.mark.parametrize("kind", COUNTS)
def test_counts_against_ball_arithmetic(rng, kind):
    atoms, weights = rng.uniform(0.15, 0.95, (12, 3)), 10 ** rng.uniform(-30, 0, (12, 3))
    theta1, n = rng.uniform(0.15, 0.95, 12), [1, 5, 90, 700]
    got = jp.log_psi(COUNTS[kind], priors.Discrete(atoms, weights), atoms[:, 0], theta1, n)
    problems = zip(atoms, weights, theta1, strict=True)
    assert_accurate(got, [[ball_log_psi(kind, *p, size) for size in n] for p in problems])


@pytest.mark.parametrize(
    ("kind", "family"), [("normal", families.Normal(1)), ("exponential", families.Exponential())]
)
def test_continuous_data_against_quadrature(rng, kind, family):
    for n in 1, 6, 40:
        atoms, weights, theta1 = rng.uniform(0.5, 2, 3), rng.uniform(0, 1, 3), rng.uniform(0.5, 2)
        got = jp.log_psi(family, priors.Discrete(atoms, weights), atoms[0], theta1, n)
        with mp.workdps(20):
            assert_accurate(got, mp.log(continuous_psi(kind, atoms, weights, theta1, n)))


@pytest.mark.parametrize(
    ("a", "b", "theta0"),
    [
        (1e15, 1e15, 0.5 + 3e-8),
        (1e15, 3e15, 0.25 - 2e-8),
        (1e15, 0.05, 1 - 2**-50),
        (1e-9, 1e-12, 0.3),
    ],
)
def test_extreme_beta_priors(a, b, theta0):
    n = [0, 1, 40, 300]
    with mp.workdps(60):
        a_, b_, t = mp.mpf(a), mp.mpf(b), mp.mpf(theta0)
        density = t ** (a_ - 1) * (1 - t) ** (b_ - 1) / mp.beta(a_, b_)
        exact = [
            bernoulli_psi(
                lambda k, n=size: mp.log(mp.beta(a_ + k, b_ + n - k) / mp.beta(a_, b_)),
                density,
                t,
                0.6,
                size,
            )
            for size in n
        ]
        assert_accurate(
            jp.log_psi(BERNOULLI, priors.Beta(a, b), theta0, 0.6, n), [mp.log(x) for x in exact]
        )


def test_geometric_data_near_zero_become_exponential():
    atoms, weights, n = np.array([1, 1.5, 3]), [3, 1, 2], [1, 2, 50, 10**4, 10**9]
    tiny = jp.log_psi(
        COUNTS["geometric"], priors.Discrete(1e-14 * atoms, weights), 1e-14, 1.2e-14, n
    )
    assert_accurate(
        tiny, jp.log_psi(families.Exponential(), priors.Discrete(atoms, weights), 1, 1.2, n)
    )


def test_the_largest_n_meets_theorem_9():
    n, theta = 10**12, 0.3
    limit = np.log(n / (4 * np.pi * theta * (1 - theta))) / 2
    assert_accurate(jp.log_psi(BERNOULLI, priors.Beta(2, 3), theta, theta, n), limit)


@pytest.mark.parametrize("kind", COUNTS)
def test_proposition_3(rng, kind):
    prior, n = discrete(rng, kind, 3), [1, 10, 10**3, 10**6, 10**9]
    (first, second, _), log_weights = prior.atoms.T, np.log(prior.weights[:, :2])
    forward = jp.log_psi(COUNTS[kind], prior, first, second, n) - log_weights[:, :1]
    assert_accurate(forward, jp.log_psi(COUNTS[kind], prior, second, first, n) - log_weights[:, 1:])


@pytest.mark.parametrize(("rate", "theta1"), [(1e6, 1e-15), (1, 1e-22), (1, 1e-200), (1e-3, 1e30)])
def test_exponential_data_far_from_theta0(rate, theta1):
    both = 1 + theta1
    exact = np.log(theta1 * (rate**2 / both + 2 * rate / both**2 + 2 / both**3)) - rate
    assert_accurate(jp.log_psi(families.Exponential(), priors.Gamma(1, rate), 1, theta1, 1), exact)


@pytest.mark.parametrize(
    "kind",
    [
        "bernoulli",
        "geometric",
        "gamma",
    ],
)
def test_tuned_gradients(rng, kind):
    n = np.array([0, 1, 2, 40, 255])
    if kind == "gamma":
        shape, rate, theta0, theta1 = draw(rng, "poisson", (PROBLEMS, 4)).T
        problem = Problem.of(families.Poisson(), priors.Gamma(shape, rate), theta0, theta1)
    else:
        prior = discrete(rng, kind, 3)
        problem = Problem.of(COUNTS[kind], prior, prior.atoms[:, 0], draw(rng, kind, PROBLEMS))
    batch = Batch.of(problem, n.astype(float)).take(np.arange(PROBLEMS))
    request = Request(((0, 1, 2, 3),))
    methods = tiled_methods(batch, request)
    *tuned, general = (run_tiles(method, batch, None, request.shape(batch)) for method in methods)
    assert tuned
    # Each derivative is put in the units of its parameter, to compare like with like.
    x = np.column_stack(batch.leaves)
    units = x if kind == "gamma" else np.where(x < 1, x * (1 - x), x)
    units = np.column_stack([units, np.ones(PROBLEMS)])[:, None]
    for method, values in zip(methods, tuned, strict=False):
        settled = ~np.isnan(values).any(axis=-1)
        # The defining sum has room for short sums only, and a geometric total can be long.
        assert settled[: PROBLEMS // 2].mean() > (0.5 if method.name == "defining sum" else 0.7)
        scale = np.broadcast_to(units, values.shape)[settled]
        assert_accurate(values[settled] * scale, general[settled] * scale, 1e-9)


@pytest.mark.parametrize("kind", ["bernoulli", "poisson"])
def test_hessians_by_the_defining_sum_against_mpmath(rng, kind):
    """For a spike at θ0 and a slab, in the slab's parameters, the spike's weight and θ1."""
    slab = priors.Beta if kind == "bernoulli" else priors.Gamma

    def value(x, n):
        prior = priors.Mixture([priors.Discrete([0.3], [1]), slab(x[0], x[1])], [x[2], 1])
        return jp.log_psi(COUNTS[kind], prior, 0.3, x[3], n)

    def exact(n, a, b, weight, theta1):
        def term(k):
            if kind == "bernoulli":
                ways, marginal = mp.binomial(n, k), mp.beta(a + k, b + n - k) / mp.beta(a, b)
                own, true = (mp.mpf(t) ** k * (1 - mp.mpf(t)) ** (n - k) for t in (0.3, theta1))
            else:
                ways, marginal = n**k / mp.factorial(k), mp.rf(a, k) * b**a / (b + n) ** (a + k)
                own, true = (mp.mpf(t) ** k * mp.exp(-n * mp.mpf(t)) for t in (0.3, theta1))
            return ways * true * weight * own / (weight * own + marginal)

        return mp.log(mp.fsum(map(term, range(n + 1 if kind == "bernoulli" else 2 * n + 40))))

    for n in 0, 3, 150:
        x = np.append(np.exp(rng.normal(size=3)), rng.uniform(0.1, 0.9))
        with jp.methods_used() as used:
            got = np.asarray(jax.hessian(value)(x, n))
        assert set(used) == {"defining sum"}
        for i, j in (0, 0), (0, 1), (1, 3), (2, 2), (2, 3), (3, 3):
            with mp.workdps(30):
                expected = mp.diff(
                    lambda *x, n=n: exact(n, *x), x, np.bincount([i, j], None, 4).tolist()
                )
            assert got[i, j] == pytest.approx(float(expected), rel=1e-9, abs=1e-11)
