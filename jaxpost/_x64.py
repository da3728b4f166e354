"""JAX's 64-bit mode, turned on without waiting for JAX to load."""

import os
import sys

_VARIABLE, _OURS = "JAX_ENABLE_X64", "on"
_given = os.environ.get(_VARIABLE)


def turn_on() -> None:
    if "jax" in sys.modules:
        import jax

        jax.config.update("jax_enable_x64", True)
    else:
        os.environ[_VARIABLE] = _OURS


def restore_environment() -> None:
    """For when JAX has loaded, so that child processes do not inherit the mode."""
    if os.environ.get(_VARIABLE) == _OURS:
        del os.environ[_VARIABLE]
        os.environ.update({} if _given is None else {_VARIABLE: _given})
