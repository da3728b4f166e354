"""Families of distributions for one observation, indexed by θ."""

from jaxpost.families._base import (
    AbstractContinuousFamily,
    AbstractCountFamily,
    AbstractFamily,
    Linear,
    Stages,
)
from jaxpost.families._binomial import AbstractTrials, Bernoulli, Binomial
from jaxpost.families._error_law import ErrorLaw
from jaxpost.families._exponential import Exponential
from jaxpost.families._finite import AbstractFinite, Categorical, Curved, average_of
from jaxpost.families._jumping import AbstractJumping, TwoLevel
from jaxpost.families._location import (
    AbstractExponentialTails,
    AbstractLocation,
    Cauchy,
    Laplace,
    Location,
    Logistic,
    ShiftedExponential,
    ShiftedGamma,
    UniformLocation,
    UniformScale,
)
from jaxpost.families._model import (
    AbstractModel,
    AbstractSummable,
    ClosedUnderAverages,
    Space,
    as_model,
)
from jaxpost.families._multivariate_normal import MultivariateNormal
from jaxpost.families._natural import AbstractExponentialFamily
from jaxpost.families._negative_binomial import Geometric, NegativeBinomial
from jaxpost.families._normal import Normal
from jaxpost.families._pitman import FACTORS
from jaxpost.families._poisson import Poisson
from jaxpost.families._registry import (
    UnknownKindError,
    class_of_kind,
    is_built_in,
    register,
    registry,
)
from jaxpost.families._survey import surveyed
from jaxpost.families._unreduced import CHUNK, AbstractUnreduced, PitmanRule, SampleLikelihood

__all__ = [
    "CHUNK",
    "FACTORS",
    "AbstractContinuousFamily",
    "AbstractCountFamily",
    "AbstractExponentialFamily",
    "AbstractExponentialTails",
    "AbstractFamily",
    "AbstractFinite",
    "AbstractJumping",
    "AbstractLocation",
    "AbstractModel",
    "AbstractSummable",
    "AbstractTrials",
    "AbstractUnreduced",
    "Bernoulli",
    "Binomial",
    "Categorical",
    "Cauchy",
    "ClosedUnderAverages",
    "Curved",
    "ErrorLaw",
    "Exponential",
    "Geometric",
    "Laplace",
    "Linear",
    "Location",
    "Logistic",
    "MultivariateNormal",
    "NegativeBinomial",
    "Normal",
    "PitmanRule",
    "Poisson",
    "SampleLikelihood",
    "ShiftedExponential",
    "ShiftedGamma",
    "Space",
    "Stages",
    "TwoLevel",
    "UniformLocation",
    "UniformScale",
    "UnknownKindError",
    "as_model",
    "average_of",
    "class_of_kind",
    "is_built_in",
    "register",
    "registry",
    "surveyed",
]

# The families whose arguments a file can state, in the order in which messages list them.
for _family in (
    *(Bernoulli, Binomial, Poisson, Normal, Exponential, Geometric, NegativeBinomial, Categorical),
    *(Cauchy, Laplace, Logistic, UniformLocation, UniformScale),
    *(ShiftedExponential, ShiftedGamma, TwoLevel),
):
    register(_family)
