"""Proofs in ball and exact arithmetic. Nothing that is proved here rests on JAX."""

from jaxpost.proof._certificate import Certificate
from jaxpost.proof._certify import certify, certify_table, theorem_bound
from jaxpost.proof._saving import Stored
from jaxpost.proof._verify import UnprovedError, verify

__all__ = [
    "Certificate",
    "Stored",
    "UnprovedError",
    "certify",
    "certify_table",
    "theorem_bound",
    "verify",
]
