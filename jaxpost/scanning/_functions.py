"""A user's columns in the manifest, and whether a stored scan was begun with the same ones."""

import hashlib
import uuid
from collections.abc import Callable, Mapping

import jax

from jaxpost.engine import Array, lasting_digest
from jaxpost.files import Table

_DTYPES = {"b": "bool", "i": "int64", "u": "int64", "f": "float64"}
_UNREADABLE = "unreadable-"


def _traced(function: Callable[[Array], Array], n_max: int) -> jax.stages.Traced:
    # A new lambda, because JAX's cache would not see that a global had changed.
    return jax.jit(lambda logs: function(logs)).trace(jax.ShapeDtypeStruct((n_max + 1,), float))


def describe_functions(functions: Mapping[str, Callable[[Array], Array]], n_max: int) -> Table:
    """The type of each column, and a digest of its arithmetic."""

    def describe(name: str, function: Callable[[Array], Array]) -> Table:
        if not callable(function):
            raise ValueError(f"the column {name!r} must be a function, but it is {function!r:.80}")
        traced = _traced(function, n_max)
        result = traced.out_info
        if getattr(result, "shape", None) != () or result.dtype.kind not in _DTYPES:
            raise ValueError(f"the column {name!r} must be one real number, but it is {result}")
        digest = lasting_digest(traced.jaxpr) or _UNREADABLE + uuid.uuid4().hex
        return {"dtype": _DTYPES[result.dtype.kind], "structure": digest}

    return {name: describe(name, function) for name, function in functions.items()}


def doubt_about(stored: Table, given: Table, stored_jax: str | None) -> str | None:
    """Why a column's two descriptions cannot be taken for one function, if they cannot."""
    if stored == given:
        return None
    if stored["structure"].startswith(_UNREADABLE):
        return (
            "it calls back into Python code that holds something which cannot be compared, such as "
            "an open file or a lock. Scan into a new folder, with a callback that holds only data"
        )
    if stored_jax != jax.__version__:
        return (
            f"it was traced by JAX {stored_jax}, and JAX {jax.__version__} finds other operations "
            f"in it. If it is unchanged, resume with JAX {stored_jax}; or scan into a new folder"
        )
    return (
        "its operations or its constants differ. Give the function that began the scan, or scan "
        "into a new folder"
    )


def doubt_about_format_1(
    stored: Table, function: Callable[[Array], Array], n_max: int
) -> str | None:
    """Format 1 holds a digest of the lowered text, which is proof only if that text is complete."""
    text = _traced(function, n_max).lower(lowering_platforms=("cpu",)).as_text()
    if "jax.const" in text or "callback" in text:
        return (
            "format 1 recorded neither the large constants nor the callbacks of a function, and "
            "this one has some. Finish the scan with the jaxpost that began it, or scan into a new "
            "folder"
        )
    if hashlib.sha256(text.encode()).hexdigest()[:16] != stored["digest"]:
        return (
            "either it or JAX has changed, and format 1 does not record which. Resume with the "
            "function and the JAX that began the scan, or scan into a new folder"
        )
    return None
