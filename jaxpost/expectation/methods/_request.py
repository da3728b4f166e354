"""What a method is asked for: ψ or its log, and which derivatives."""

import dataclasses

import jax.numpy as jnp

from jaxpost.engine import Array, Derivative


@dataclasses.dataclass(frozen=True)
class Request(Derivative):
    """The derivatives of ψ do not follow from those of log ψ where ψ is 0, so a method is told."""

    of_log: bool = True

    def from_log(self, log_psi: Array) -> Array:
        return log_psi if self.of_log else jnp.exp(log_psi)
