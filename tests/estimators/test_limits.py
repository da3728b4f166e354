import json

import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib import image
from oracles import reference
from scipy import stats

from jaxpost import estimators, families, priors
from jaxpost.estimators import FractionalBrownian, Jumps, PoissonIntegral

FLAT, KNOWN = priors.Flat(), reference("estimators")


def assert_near(value, error, expected, expected_error=0.0):
    assert abs(value - expected) < 4 * np.hypot(error, expected_error)


def assert_mean(draws, *expected):
    assert_near(np.mean(draws), stats.sem(draws), *expected)


def test_exact_second_moments():
    steps = families.Location(
        lambda z: jnp.log(jnp.where(z < 0.5, 3, 1) * (abs(z - 0.5) < 0.5)), [0, 0.5, 1]
    )
    for family, theta, expected in [
        (families.UniformLocation(), 0, 0.5),
        (families.ShiftedExponential(), 0, 1),
        (families.UniformScale(), 3, 9),
        (families.ShiftedGamma(2), 0, 2),
        (families.Poisson(), 3, 3),
        (families.TwoLevel(1.5, 0.5), 0.5, KNOWN["chernoff_rubin_beta1.5_gamma0.5"]["value"]),
        (steps, 0, KNOWN["three_jump_location"]["value"]),
    ]:
        moment = estimators.limit(family, theta).second_moment()
        assert (moment, moment.standard_error) == (pytest.approx(expected, rel=1e-9), 0)
    for rho, expected in KNOWN["dachian_B_rho"]["value"].items():
        with np.errstate(over="ignore"):
            low = 1 / np.expm1(float(rho))
        assert Jumps([low], [low + 1], [1]).exact_second_moment() == pytest.approx(
            expected, rel=1e-8
        )
    brownian = KNOWN["rubin_song"]["value"]
    assert FractionalBrownian(0.5).exact_second_moment() == pytest.approx(brownian)
    assert 1e-16 * Jumps([1], [1 + 1e-4], [1]).exact_second_moment() == pytest.approx(
        brownian, rel=1e-3
    )
    for case in KNOWN["cusp_constant"]["value"]:
        assert estimators.cusp_constant(
            case["alpha"], case["a_plus"], case["a_minus"]
        ) == pytest.approx(case["K"])


def test_simulated_second_moments(rng):
    cases = [
        (Jumps([0.5], [1.5], [1]), [KNOWN["chernoff_rubin_beta1.5_gamma0.5"]["value"]]),
        (FractionalBrownian(0.5), [KNOWN["rubin_song"]["value"]]),
        *(
            (FractionalBrownian(float(h)), KNOWN["fbm_pitman_variance"]["value"][h]["pitman"])
            for h in ("0.6", "0.9")
        ),
        *(
            (PoissonIntegral(float(a), [(0, 1 + float(a))]), x)
            for a, x in KNOWN["one_sided_pole_zero_limit_variance"]["value"].items()
        ),
    ]
    for process, expected in cases:
        zeta, variance, _ = process.draws(rng, 800)
        assert_mean(variance, *expected)
        assert_mean(zeta**2, *expected)


def test_a_path_holds_its_density():
    path = estimators.limit(families.ShiftedGamma(2), 0).path(3)
    assert np.trapezoid(path.eta, path.u) == pytest.approx(1)
    assert np.trapezoid(path.eta * path.u, path.u) == pytest.approx(path.zeta)


def two_sided(power):
    return families.Location(
        lambda z: power * jnp.log(abs(z)) - z * z + jnp.log(jnp.where(z < 0, 3, 1)), [0]
    )


@pytest.mark.parametrize(
    ("family", "theta", "n"),
    [
        (families.Cauchy(), 0, 64),
        (families.UniformLocation(), 0, 64),
        (families.ShiftedGamma(0.5), 0, 64),
        (families.ShiftedGamma(1.25), 0, 64),
        (families.TwoLevel(1.8, 0.2), 0.5, 200),
        (two_sided(-0.4), 0, 100),
        (families.ShiftedGamma(2), 0, 2000),
    ],
)
def test_the_finite_law_nears_the_limit(family, theta, n):
    limit, x = estimators.limit(family, theta), estimators.sample(5, family, theta, (400, n))
    errors = limit.rate.at(n) * (estimators.posterior_mean(family, FLAT, x) - theta)
    assert stats.ks_2samp(errors, limit.sample(6, 800)).pvalue > 0.003


def test_the_finite_law_nears_that_of_a_cusp():
    family = families.Location(lambda z: -(abs(z) ** 0.25) * jnp.where(z < 0, 1, 3) - z * z, [0])
    limit, x = estimators.limit(family, 0), estimators.sample(5, family, 0, (400, 200))
    # The smooth part of the density still counts at this n, and the numerical φ(n) takes it in.
    factors = estimators.normalising_factor(family, 0, [200, 1e12]) * limit.process.strength ** (
        -2 / 3
    )
    assert factors[1] == pytest.approx(limit.rate.at(1e12), rel=0.05)
    errors = factors[0] * estimators.posterior_mean(family, FLAT, x)
    assert stats.ks_2samp(errors, limit.sample(6, 800)).pvalue > 0.003


def test_sampling_by_inversion():
    x = np.asarray(estimators.sample(0, two_sided(-0.9), 0, 20_000))
    assert stats.kstest(x * x, stats.gamma(0.05).cdf).pvalue > 0.01
    assert_mean(x < 0, 0.75)


def test_risks_against_closed_forms_and_published_simulations():
    found = estimators.risk(0, families.UniformLocation(), FLAT, 7, [3, 20], 2000)
    for n, *row in zip([3, 20], *found, strict=True):
        assert_near(*row[:2], 1 / (2 * (n + 1) * (n + 2)))
        assert_near(*row[2:], 0)
    for n, known in list(KNOWN["pitman_laplace_n_times_risk"]["value"].items())[:4]:
        found = estimators.risk(0, families.Laplace(), FLAT, 0, int(n), 2000)
        assert_near(int(n) * found.value, int(n) * found.standard_error, *known)
    found, plain = (
        estimators.risk(0, families.Cauchy(), FLAT, 0, 50, 4000, reduce_variance=x)
        for x in (True, False)
    )
    known = KNOWN["pitman_cauchy_n2_times_risk_minus_2_over_n"]["value"]["50"]
    assert_near(2500 * found.value - 100, 2500 * found.standard_error, *known)
    assert found.standard_error < plain.standard_error / 10


def test_the_bias_of_a_rate():
    found = estimators.risk(1, families.Exponential(), FLAT, 2, 20, 3000)
    assert_near(found.value, found.standard_error, 4 * 27 / (19 * 18))
    assert_near(found.bias, found.bias_standard_error, 4 / 19)


def test_the_standard_errors_cover():
    for family, n, replicates in (families.Laplace(), 10, 200), (families.Cauchy(), 60, 1000):
        values, errors = np.transpose(
            [estimators.risk(i, family, FLAT, 0, n, replicates)[:2] for i in range(60)]
        )
        assert np.mean(abs(values - values.mean()) < 1.96 * errors) > 0.86
        assert 0.75 < values.std() / errors.mean() < 1.3


def test_psi_of_the_uniform_and_its_limit():
    family, n = families.UniformLocation(), np.array([5, 60])
    same = estimators.psi(0, family, FLAT, 0, 0, n, 1000)
    for value, error, size in zip(same.value, same.standard_error, n, strict=True):
        assert_near(value, error, size)
    assert same.relative_error.max() < 0.06
    density = estimators.limit(families.ShiftedExponential(), 0).mean_density(paths=1000)
    assert_near(density, density.standard_error, 0.5)

    # Both θ allow a range of 1 − d, within which the posterior has the height 1 / (1 − range).
    apart, width = estimators.psi(0, family, FLAT, 0, 0.9, n, 1000), 0.1
    for log, error, size in zip(*apart, n, strict=True):
        mean = stats.beta(size - 1, 2).expect(lambda r: 1 / (1 - width * r))
        assert_near(log, error, size * np.log(width) + np.log(mean))
    assert estimators.psi(0, family, FLAT, 0, 2, 5, 10).value == 0


def test_psi_keeps_its_relative_error_as_it_decays():
    normal = families.Location(lambda z: -z * z / 2)
    found = estimators.psi(0, normal, FLAT, 0, 3, [4, 64], 500)
    for log, error, n in zip(*found, [4, 64], strict=True):
        assert_near(log, error, np.log(n / (4 * np.pi)) / 2 - 9 * n / 4)
    assert found.relative_error.max() < 0.03


FILES = [
    ",0\n0,-1\n1,0.5\n2,3\n",
    '"x"\n"1" -1\n"2" 0.5\n"3" 3\n',
    "sep=;\nx;\n-1;\n0,5;\n3;\n",
    "-1\n0.5\n3\n",
    "-1 0.5  3",
    "-1, 1/2, 3,\n",
    "\ufeffwait in days\r\n-1\r\n\r\n0.5\r\n3\r\n",
    '# measured twice\n"","x"\n"1",−1\n"2",0.5\n"3",3e0\n',
    "x;\n-1;\n0,5;\n3;\n;\n",
    'x\n"-1"\n"0,5"\n"3"\n',
]
BAD_FILES = {
    "but it is '#N/A'": "x\n1\n#N/A\n2\n",
    "but it is ''": 'x\n1.5\n""\n2\n',
    "first line, <0.5, is neither": "<0.5\n1\n2\n",
    "first line, null, is neither": "null\n1\n2\n",
    "choose one with --column: a, b": "a,b\n1,2\n3,4\n",
    "if a comma marks decimals": "x\n1,5\n2,5\n",
    "line 3 must be a number": "x\n1\nNA\n",
    "line 2 must be finite": "1\nnan\n",
    "decimals or thousands": 'x\n"1,500"\n"2,250"\n',
    "neither numbers nor titles": "1.5x\n2\n",
    "no observations": "x\n",
}


def test_the_estimate_command(run, tmp_path):
    for text in FILES:
        (tmp_path / "x.csv").write_text(text, newline="")
        code, out, _ = run("estimate x.csv --family laplace")
        assert (code, out.split()[1], out.split()[3]) == (0, "3", "0.617836109"), text
    (tmp_path / "x.csv").write_text("name\tx\na b\t-1\nc\t0.5\nd\t3\n")
    result = json.loads(run("estimate x.csv --family laplace --column x --json")[1])
    assert result["estimate"] == pytest.approx(0.6178361085348376)
    for message, text in BAD_FILES.items():
        (tmp_path / "x.csv").write_text(text)
        code, out, err = run("estimate x.csv --family laplace")
        assert (code, out, message in err) == (2, "", True), err


def test_the_risk_command(run, tmp_path):
    flags = "risk --family uniformlocation --theta 0 --n 20,5 --replicates 200"
    code, out, _ = run(f"{flags} --plot risk.png")
    assert (code, out.splitlines()[0]) == (0, "In theory the risk tends to 0.5 over n^2.")
    assert image.imread(tmp_path / "risk.png").std() > 0
    result = json.loads(run(f"{flags} --json")[1])
    assert (result["n"], result["theory"]) == ([5, 20], pytest.approx([0.02, 0.00125]))
    assert_near(result["risk"][0], result["standard_error"][0], 1 / 84)
