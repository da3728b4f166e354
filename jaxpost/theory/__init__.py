"""Sections 5 and 6 and the appendix of Hart and Rinott, as functions."""

from jaxpost.theory._asymptotics import log_psi_asymptotic, log_symmetric_psi
from jaxpost.theory._average import GeometricAverage, geometric_average
from jaxpost.theory._bessel import bessel_ratio, bessel_ratio_bounds
from jaxpost.theory._curvature import (
    Curvature,
    LogConcavity,
    bounded_curvature,
    curvature,
    log_concavity,
    second_difference,
)
from jaxpost.theory._decay import decay_rate
from jaxpost.theory._fisher import fisher_information
from jaxpost.theory._normal import NormalShape, Shape, normal_shape
from jaxpost.theory._turan import (
    log_binomial_squares,
    log_legendre,
    turan_bound,
    turan_excess,
    turan_ratio,
)

__all__ = [
    "Curvature",
    "GeometricAverage",
    "LogConcavity",
    "NormalShape",
    "Shape",
    "bessel_ratio",
    "bessel_ratio_bounds",
    "bounded_curvature",
    "curvature",
    "decay_rate",
    "fisher_information",
    "geometric_average",
    "log_binomial_squares",
    "log_concavity",
    "log_legendre",
    "log_psi_asymptotic",
    "log_symmetric_psi",
    "normal_shape",
    "second_difference",
    "turan_bound",
    "turan_excess",
    "turan_ratio",
]
