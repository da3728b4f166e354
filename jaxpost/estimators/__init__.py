"""Generalized Bayes and Pitman estimates, their rates and their limit laws.

The mathematics is that of Ibragimov and Khasminskii, *On the asymptotic behavior of generalized
Bayes estimates* (1970), and equations and theorems are numbered as they are there.
"""

from jaxpost.estimators._averages import Estimate
from jaxpost.estimators._conditions import condition_i, condition_ii, condition_iii, hellinger
from jaxpost.estimators._expansion import Expansion, absolute_moment, expansion
from jaxpost.estimators._jump_process import Jumps
from jaxpost.estimators._limit import Limit, limit
from jaxpost.estimators._maximum import maximum_likelihood
from jaxpost.estimators._posterior import (
    CredibleInterval,
    credible_interval,
    posterior_density,
    posterior_mean,
    posterior_quantile,
    posterior_variance,
    rescaled_density,
    summary,
)
from jaxpost.estimators._powers import Side
from jaxpost.estimators._process import Gaussian, Path
from jaxpost.estimators._rate import normalising_factor, rate
from jaxpost.estimators._risk import Risk, risk
from jaxpost.estimators._sampling import sample
from jaxpost.estimators._simulated_psi import SimulatedPsi, psi
from jaxpost.estimators._singular_processes import (
    FractionalBrownian,
    PoissonIntegral,
    cusp_constant,
)
from jaxpost.estimators._singularities import (
    Rate,
    Singularity,
    rate_of_singularities,
    singularities,
)

__all__ = [
    "CredibleInterval",
    "Estimate",
    "Expansion",
    "FractionalBrownian",
    "Gaussian",
    "Jumps",
    "Limit",
    "Path",
    "PoissonIntegral",
    "Rate",
    "Risk",
    "Side",
    "SimulatedPsi",
    "Singularity",
    "absolute_moment",
    "condition_i",
    "condition_ii",
    "condition_iii",
    "credible_interval",
    "cusp_constant",
    "expansion",
    "hellinger",
    "limit",
    "maximum_likelihood",
    "normalising_factor",
    "posterior_density",
    "posterior_mean",
    "posterior_quantile",
    "posterior_variance",
    "psi",
    "rate",
    "rate_of_singularities",
    "rescaled_density",
    "risk",
    "sample",
    "singularities",
    "summary",
]
