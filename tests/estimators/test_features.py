"""A user's density: singularities wherever they lie, and features that nobody listed."""

import itertools

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from scipy import special, stats

import jaxpost as jp
from jaxpost import estimators, families, priors
from jaxpost.estimators._tilt import Tilt

FLAT, NORMAL = priors.Flat(), families.Location(lambda z: -z * z / 2)


def singular(point, power, is_pure=False, log_power=0.0):
    """A pole or a zero, or else a cusp, times a power of a logarithm. The point is not listed."""

    def log_density(z):
        gap = abs(z - point)
        factor = jnp.log(2 + 1 / gap) ** log_power
        pure = power * jnp.log(gap) + jnp.log(factor)
        return jnp.where(np.array(is_pure), pure, -(gap**power) * factor) - gap * gap / 2

    return families.Location(log_density)


def mixture(weights, centres, widths):
    weights, centres, widths = (np.array(x, float) for x in (weights, centres, widths))
    return families.Location(
        lambda z: jax.nn.logsumexp(np.log(weights / widths) - ((z - centres) / widths) ** 2 / 2)
    )


@pytest.mark.parametrize("point", [0.0, 0.3, 1.0, -1000.0, 1e6])
@pytest.mark.parametrize("power", [0.02, 0.1, 0.45])
def test_a_cusp_reads_the_same_wherever_it_lies(point, power):
    family = singular(point, power)
    limit, rate = estimators.limit(family, 0), estimators.rate(family, 0)
    for found in limit.rate, rate:
        assert abs(found.exponent - 1 / (1 + 2 * power)) <= found.error < 1e-9
    mass = 2 * mp.quad(lambda z: mp.exp(-(z**power) - z * z / 2), [0, 1, mp.inf])
    strength = estimators.cusp_constant(power, 1, 1) / float(mass)
    assert limit.process.strength == pytest.approx(strength, rel=1e-7)


@pytest.mark.parametrize("point", [0.0, 0.3, 1000.0])
def test_a_pole_is_integrated_the_same_wherever_it_lies(point):
    family, step = singular(point, -0.6, True), 1e-20
    mass = 2**0.2 * special.gamma(0.2)
    expected = estimators.cusp_constant(-0.3, 1, 1) * step**0.4 / mass
    assert estimators.hellinger(family, 0, step) == pytest.approx(expected, rel=1e-6, abs=0)
    mean, spread = estimators.summary(family, FLAT, [0.25])
    np.testing.assert_allclose([mean + point, spread], [0.25, 0.4**0.5], rtol=1e-9)
    information = jp.fisher_information(singular(point, 1.1, True), 0)
    assert information == pytest.approx(1.1 / 0.1 + 1, rel=1e-9)


@pytest.mark.parametrize("point", [0.0, 1.0])
@pytest.mark.parametrize(
    ("power", "is_pure", "log_power"),
    [(0.25, False, 1.0), (0.4, False, -0.1), (-0.5, True, 2.0), (0.0, True, 1.0), (1.0, True, 1.0)],
)
def test_a_logarithmic_factor_is_not_taken_for_a_power(point, power, is_pure, log_power):
    family = singular(point, power, is_pure, log_power)
    with pytest.raises(ValueError, match="slowly varying"):
        estimators.limit(family, 0)
    assert not estimators.rate(family, 0).determined
    side = estimators.singularities(family, 0)[0].right
    assert abs(side.power - power) <= side.error


def test_a_pole_inside_one_of_jaxs_own_densities():
    family = families.Location(lambda z: jax.scipy.stats.beta.logpdf(z, 1.5, 0.4))
    found = estimators.rate(family, 0)
    assert abs(found.exponent - 2.5) <= found.error < 1e-9


def test_a_logarithmic_factor_on_a_mild_zero_leaves_the_rate():
    assert estimators.rate(singular(1.0, 2.0, True, 1.0), 0).exponent == 0.5


def test_a_formula_that_rounds_the_distance_is_read_within_its_error():
    family = families.Location(lambda z: -(abs(jnp.exp(z) - 3) ** 0.25) - z * z)
    found = estimators.rate(family, 0)
    assert abs(found.exponent - 2 / 3) <= found.error < 1e-3


def test_a_curved_family_with_a_cusp_has_its_rate_from_the_hellinger_distance():
    family = families.Curved(lambda t: [0.5 + abs(t) ** 0.4 / 4, 0.5 - abs(t) ** 0.4 / 4], -1, 1)
    found = estimators.rate(family, [0, 0.5])
    assert (abs(found.exponent - [1.25, 0.5]) <= found.error).all()


MIXTURES = [
    ([0.6, 0.3, 0.1], [0, 0.5, 3], [1, 1e-7, 1]),
    ([0.6, 0.3, 0.1], [0, 1000, -40], [1, 0.2, 2]),
    ([0.6, 0.3, 0.1], [0, 2e-30, 9e-30], [1e-30, 1e-33, 1e-30]),
]


@mp.workdps(250)
def mixture_posterior(weights, centres, widths, x, sigma=mp.inf):
    """The mean and the deviation, over every assignment of the data to components.

    One more observation, at 0, has a normal error with the deviation `sigma`.
    """
    sums = mp.zeros(3, 1)
    for way in itertools.product(range(len(weights)), repeat=len(x)):
        places = [0, *(mp.mpf(float(v)) - centres[k] for v, k in zip(x, way, strict=True))]
        precisions = [mp.mpf(w) ** -2 for w in (sigma, *(widths[k] for k in way))]
        total = mp.fsum(precisions)
        mean = mp.fdot(places, precisions) / total
        share = mp.fprod(weights[k] / mp.mpf(widths[k]) for k in way) / mp.sqrt(total)
        share *= mp.exp(-mp.fdot(precisions, [(v - mean) ** 2 for v in places]) / 2)
        sums += share * mp.matrix([1, mean, mean**2 + 1 / total])
    mean = sums[1] / sums[0]
    return float(mean), float(mp.sqrt(sums[2] / sums[0] - mean**2))


def assert_summary(got, mean, spread):
    assert abs(got[0] - mean) <= 1e-9 * spread + 4 * np.spacing(abs(mean))
    assert got[1] == pytest.approx(spread, rel=1e-9, abs=0)


@pytest.mark.parametrize("parts", MIXTURES)
def test_spikes_and_far_modes_are_found(parts):
    family, (weights, centres, widths) = mixture(*parts), map(np.array, parts)
    draws = np.asarray(estimators.sample(0, family, 0, 2000))
    cdf = lambda x: stats.norm(centres, widths).cdf(x[:, None]) @ weights  # noqa: E731
    assert stats.kstest(draws, cdf).pvalue > 0.003
    for x in draws[:1], draws[1:3], *draws[3:15].reshape(3, 4):
        assert_summary(estimators.summary(family, FLAT, x), *mixture_posterior(*parts, x))


# The weight, the place and the width. The second is a bump that is lower than its surroundings.
SPIKES = [(0.3, 0.5, 1e-12), (1e-5, 0.5, 1e-4), (1e-4, 0, 1e-40), (0.3, 0, 1e-90), (30, 0.5, 1e-9)]


@pytest.mark.parametrize("spike", SPIKES)
def test_a_spike_of_any_width_in_the_density(spike):
    parts = [*zip((0.6, 0, 1), spike, (0.1, 3, 1), strict=True)]
    for x in [0.3, 0.77, 2.1], [0.25, 0.25, 0.25 + spike[2], 1.5], [0, 0, 0, 9, 9.5]:
        assert_summary(estimators.summary(mixture(*parts), FLAT, x), *mixture_posterior(*parts, x))


@pytest.mark.parametrize("spike", [*SPIKES, (1e12, 0.5, 1e-9)])
def test_a_spike_of_any_width_in_the_prior(spike):
    weights, centres, widths = zip((0.6, 0, 1), spike, (0.1, 3, 1), strict=True)
    prior = priors.Density(mixture(weights, centres, widths).log_density, -np.inf, np.inf)
    expected = mixture_posterior(weights, [-c for c in centres], widths, [0], sigma=2)
    assert_summary(estimators.summary(families.Normal(2), prior, [0]), *expected)


def test_sharp_peaks_between_the_data_and_the_prior():
    parts = [1, 2, 1], [100, -100, 300], [0.01] * 3
    prior = priors.Density(mixture(*parts).log_density, -np.inf, np.inf)
    expected = mixture_posterior(parts[0], [-100, 100, -300], parts[2], [0], sigma=0.01)
    np.testing.assert_allclose(
        estimators.summary(families.Normal(0.01), prior, [0]), expected, 1e-7
    )


def test_every_sharp_peak_along_a_curve():
    family = families.Curved(lambda t: 0.5 + jnp.array([0.4, -0.4]) * jnp.sin(40 * t), 0, 1)
    grid = (np.arange(10**5) + 0.5) / 10**5
    shares = special.softmax(np.log(family.probabilities(grid)) @ [70_000, 30_000])
    mean = shares @ grid
    got = estimators.summary(family, FLAT, np.repeat([0, 1], [70_000, 30_000]))
    assert_summary(got, mean, (shares @ (grid - mean) ** 2) ** 0.5)


def test_a_narrow_step_keeps_its_mass_where_floats_can_hold_it():
    def stepped(low, high):
        height = (2 * np.pi) ** 0.5 / (high - low)
        return families.Location(
            lambda z: jnp.log(jnp.exp(-z * z / 2) + jnp.where((z > low) & (z < high), height, 0))
        )

    # With at most one observation in it, the step acts as a normal spike does.
    x, (low, high) = [0.3, 0.77, 2.1], (0.5 - 2.0**-38, 0.5 + 2.0**-38)
    expected = mixture_posterior([1, 1], [0, 0.5], [1, 1e-12], x)
    assert_summary(estimators.summary(stepped(low, high), FLAT, x), *expected)
    with pytest.raises(ValueError, match="within one float"):
        estimators.summary(stepped(-1e-30, 1e-30), FLAT, x)


def test_features_that_cannot_be_found_are_refused():
    def comb(z):
        return jnp.floor(5000 * z) % 2 - z * z

    with pytest.raises(ValueError, match="not all of them can be found"):
        estimators.posterior_mean(families.Normal(1), priors.Density(comb, -1, 1), [0.3])
    for family in families.Location(comb), mixture([1, 1, 1], [0, 0, 3], [1, 1e-200, 1]):
        with pytest.raises(ValueError, match="that all can be found"):
            estimators.posterior_mean(family, FLAT, [0.3])


def test_the_information_of_far_modes():
    weights, _, widths = MIXTURES[1]
    expected = np.dot(weights, np.power(widths, -2.0))
    assert jp.fisher_information(mixture(*MIXTURES[1]), 0) == pytest.approx(expected, rel=1e-9)


def box(low, high):
    return families.Location(lambda z: jnp.where((z > low) & (z < high), 0.0, -jnp.inf))


@pytest.mark.parametrize(("low", "width"), [(0.0, 1.0), (5.0, 2.0**-20), (-1e4, 3.0)])
def test_the_ends_of_the_support_are_found(low, width):
    family, x = box(low, low + width), width * np.array([0.125, 0.5, 0.625])
    mean, spread = estimators.summary(family, FLAT, x)
    assert mean == pytest.approx(-low - width / 8, rel=1e-14, abs=1e-9 * width)
    assert spread == pytest.approx(width / 2 / 12**0.5, rel=1e-8)
    assert estimators.rate(family, 0).exponent == 1
    assert estimators.limit(family, 0).second_moment() == pytest.approx(width**2 / 2, rel=1e-8)
    with pytest.raises(ValueError, match="a jump"):
        jp.fisher_information(family, 0)


def test_features_that_are_traced_are_found_and_move():
    def estimate(high, place):
        def log_density(z):
            spike = np.log(1e7 / (2 * np.pi) ** 0.5) - ((z - place) / 1e-7) ** 2 / 2
            return jnp.where((z > 0) & (z < high), jnp.logaddexp(0, spike), -jnp.inf)

        return estimators.posterior_mean(families.Location(log_density), FLAT, [0.0])

    def exact(high, place):
        return -(high**2 / 2 + place) / (high + 1)

    got, expected = (jax.value_and_grad(f, (0, 1)) for f in (estimate, exact))
    np.testing.assert_allclose(
        *(jax.tree.leaves(f(2.0, 0.5)) for f in (jax.jit(got), expected)), 1e-8
    )


def test_psi_finds_a_rival_beyond_both_thetas():
    # Nearly all the data sit at 12, where one outlier near 1 rules out the rival θ = 12.
    family = mixture([0.8, 0.1, 0.1], [0, 10, 12], [0.15, 0.15, 0.15])
    found = estimators.psi(0, family, FLAT, 0, 2, [20, 30], 300)
    assert found.relative_error.max() < 0.15
    assert (abs(found.log_value - [-64.5, -86.6]) < 0.1 + 3 * found.relative_error).all()


def test_psi_weighs_its_rivals_by_the_prior():
    far = 1e15
    found = estimators.psi(0, NORMAL, priors.Normal(far + 5, 0.2), far, far + 3, [4, 64], 300)
    expected = jp.log_psi(families.Normal(1), priors.Normal(5, 0.2), 0, 3, [4, 64])
    assert found.relative_error.max() < 0.1
    assert (abs(found.log_value - expected) < 4 * found.relative_error).all()


def test_psi_refuses_weights_that_a_few_samples_carry(monkeypatch):
    # With θ0 as the only rival the data come from θ1, and almost never speak for θ0.
    monkeypatch.setattr(Tilt, "_challengers", lambda *_: np.zeros(0))
    with pytest.raises(ValueError, match="standard error would mean nothing"):
        estimators.psi(0, NORMAL, FLAT, 0, 3, 30, 300)
