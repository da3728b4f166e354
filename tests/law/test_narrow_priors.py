import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import norm
from scipy import optimize, stats

import jaxpost as jp
from jaxpost import families, priors


@pytest.mark.parametrize(
    ("share", "place", "width", "n", "factor"),
    [(0.5, 0.3, 1e-6, 100, 2), (1e-3, 0.4, 1e-9, 10**4, 0.97), (1e-5, 2.4, 1e-4, 10**7, 7.1)],
)
def test_a_narrow_bump_adds_two_crossings_however_slight_it_is(share, place, width, n, factor):
    def log_density(theta):
        bump = np.log(share) + norm.logpdf(theta, place, width)
        return jnp.logaddexp(np.log1p(-share) + norm.logpdf(theta, 1.0, 1.0), bump)

    broad, narrow = np.hypot([1, width], n**-0.5)

    def excess(u):
        marginal = (1 - share) * stats.norm.pdf(u, 1, broad)
        marginal += share * stats.norm.pdf(u, place, narrow)
        return marginal / stats.norm.pdf(u, 0, broad) - factor

    grid = np.append(place + narrow * np.linspace(-9, 9, 1000), 9)
    (flips,) = np.nonzero(np.diff(excess(grid) > 0))
    cuts = [optimize.brentq(excess, *grid[i : i + 2], xtol=1e-16) for i in flips]
    rivals = priors.Density(log_density, -np.inf, np.inf), priors.Normal(0, 1)
    got = jp.evidence_probability(families.Normal(1), *rivals, place, n, factor)
    assert got == pytest.approx(stats.norm.sf(cuts, place, n**-0.5) @ [1, -1, 1], rel=1e-9)
