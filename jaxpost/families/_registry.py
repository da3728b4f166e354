"""The families that files and commands can name. Looking a name up never imports anything."""

import dataclasses
import difflib
import inspect
import re
import types
from collections.abc import Mapping

from jaxpost.families._model import AbstractModel

_registry: dict[str, type[AbstractModel]] = {}

registry: Mapping[str, type[AbstractModel]] = types.MappingProxyType(_registry)
"""Every registered family by its `kind`. It is read-only: `register` adds to it."""


class UnknownKindError(ValueError):
    """A file or a command names a family that is not registered."""


def _full_name(family: type) -> str:
    return f"{family.__module__}.{family.__qualname__}"


def is_built_in(family: type[AbstractModel]) -> bool:
    return family.__module__.startswith("jaxpost.families.")


def _check_arguments(family: type[AbstractModel]) -> None:
    """A file states a family as one number for each argument, which is read back from a field."""
    fields = {field.name: field for field in dataclasses.fields(family)}
    names = list(inspect.signature(family).parameters)
    for name in names:
        if name not in fields or fields[name].metadata.get("static"):
            raise ValueError(
                f"a file cannot state the argument {name!r} of {family.__name__}: each argument "
                "must be a field of the same name that holds a number, and is not static"
            )
    # Files ignore letter case.
    if len({"kind", *map(str.lower, names)}) <= len(names):
        raise ValueError(
            f"the arguments of {family.__name__} must differ from each other and from 'kind' by "
            f"more than letter case, but they are {', '.join(names)}"
        )


def register[Family: AbstractModel](family: type[Family]) -> type[Family]:
    """Let problem files, scan files and saved finds name a family of your own.

    Use it as a class decorator. The name is the class's `kind`, which is its own name in lower
    case unless it sets another. A class that is defined again, as in a notebook, replaces itself.

    Parameters
    ----------
    family
        A class, each of whose arguments is a field that holds a number.

    Returns
    -------
    The same class.

    Raises
    ------
    ValueError
        If another class has the same `kind`, or if a file could not state this one.

    Examples
    --------
    docs/families.md registers a whole family. A taken name is refused:

    >>> from jaxpost import families
    >>> @register  # doctest: +ELLIPSIS
    ... class Counts(families.Poisson):
    ...     kind = "poisson"
    Traceback (most recent call last):
    ValueError: the kind 'poisson' is taken by ...
    """
    if not (isinstance(family, type) and issubclass(family, AbstractModel)):
        raise ValueError(f"register takes the class of a family, but it was given {family!r:.80}")
    name, kind = family.__name__, family.kind
    if inspect.isabstract(family):
        missing = ", ".join(sorted(family.__abstractmethods__))
        raise ValueError(f"{name} cannot be registered, because it lacks {missing}")
    if not isinstance(kind, str) or not re.fullmatch(r"[^\W\d]\w*", kind) or kind != kind.lower():
        raise ValueError(f"the kind of {name} must be one word in lower case, but it is {kind!r}")
    if _full_name(other := _registry.get(kind, family)) != _full_name(family):
        raise ValueError(
            f"the kind {kind!r} is taken by {_full_name(other)}; set kind = ... in {name} to give "
            "it another"
        )
    if not is_built_in(family):
        _check_arguments(family)
    _registry[kind] = family
    return family


def class_of_kind(kind: str) -> type[AbstractModel]:
    if kind not in _registry:
        close = difflib.get_close_matches(kind, _registry, n=1, cutoff=0.7)
        hint = f"did you mean {close[0]!r}? Otherwise " if close else ""
        raise UnknownKindError(
            f"unknown family {kind!r:.80}; {hint}choose from {', '.join(_registry)}. For a family "
            "of your own, first register its class in Python with jaxpost.families.register"
        )
    return _registry[kind]
