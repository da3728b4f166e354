"""JAX's 64-bit mode, turned on without waiting for JAX to load."""

import os
import sys

_VARIABLE = "JAX_ENABLE_X64"
_given = os.environ.get(_VARIABLE)


def turn_on() -> None:
    if "jax" in sys.modules:
        import jax

        jax.config.update("jax_enable_x64", True)
    else:
        os.environ[_VARIABLE] = "1"


def restore_environment() -> None:
    """For when JAX has loaded, so that child processes do not inherit the mode."""
    os.environ.pop(_VARIABLE, None)
    if _given is not None:
        os.environ[_VARIABLE] = _given
