"""A user's columns and family in the manifest, and whether a stored scan had the same ones."""

import hashlib
import uuid
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from jaxpost.engine import Array, broadcasting, lasting_digest, staged
from jaxpost.families import is_built_in
from jaxpost.files import Table
from jaxpost.numerics import Split
from jaxpost.scanning._spec import Spec

_DTYPES = {"b": "bool", "i": "int64", "u": "int64", "f": "float64"}
_UNREADABLE = "unreadable-"


def _traced(function: Callable[[Array], Array], n_max: int) -> jax.stages.Traced:
    return staged(function, jax.ShapeDtypeStruct((n_max + 1,), float))


def _digest(traced: jax.stages.Traced) -> str:
    return lasting_digest(traced.jaxpr) or _UNREADABLE + uuid.uuid4().hex


@broadcasting
def describe_family(spec: Spec) -> Table | None:
    """A digest of the law of a user's own family, or None for one of the library's."""

    def law(numbers: tuple[Table, Array, Array, Array]) -> Any:
        values, theta, n, u = numbers
        family = spec.family_with(values)
        claims = np.array([*family.space, family.lattice, family.log_concave, family.accuracy])
        checks = [requirement.holds for requirement in family.requirements()]
        return family.statistic(theta, n), family.probability(theta, n, Split(u)), claims, checks

    if is_built_in(spec.family_class):
        return None
    number = jax.ShapeDtypeStruct((), float)
    return {"structure": _digest(staged(law, (dict.fromkeys(spec.axes, number), *[number] * 3)))}


def is_comparable(description: Table) -> bool:
    return not description.get("structure", "").startswith(_UNREADABLE)


def describe_functions(functions: Mapping[str, Callable[[Array], Array]], n_max: int) -> Table:
    """The type of each column, and a digest of its arithmetic."""

    def describe(name: str, function: Callable[[Array], Array]) -> Table:
        if not callable(function):
            raise ValueError(f"the column {name!r} must be a function, but it is {function!r:.80}")
        traced = _traced(function, n_max)
        result = traced.out_info
        if getattr(result, "shape", None) != () or result.dtype.kind not in _DTYPES:
            raise ValueError(f"the column {name!r} must be one real number, but it is {result}")
        return {"dtype": _DTYPES[result.dtype.kind], "structure": _digest(traced)}

    return {name: describe(name, function) for name, function in functions.items()}


def difference_between(stored: Table, given: Table, stored_jax: str | None) -> str | None:
    """Why two descriptions cannot be taken for one function or one family, if they cannot."""
    if stored == given:
        return None
    if not is_comparable(stored):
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
        "its operations or its constants differ. Give the one that began the scan, or scan "
        "into a new folder"
    )


def difference_in_format_1(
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
