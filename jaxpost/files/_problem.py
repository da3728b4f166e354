"""Between a table and a family, a prior, θ0 and θ1."""

import inspect
import re
from collections.abc import Callable, Collection
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxpost import families, priors
from jaxpost.engine import Array, ArrayLike, Requirement, as_real, enforce, finite, positive
from jaxpost.files._fractions import intended
from jaxpost.files._table import (
    Reader,
    Table,
    check_keys,
    check_name,
    fold_name,
    number,
    numbers,
    read_table,
)

DEFAULT_N_MAX = 200
_MAX_NESTING = 16  # Far more than any prior needs, and far less than Python's limit on recursion.
# A title, and what a certificate holds beside its problem.
_OTHER_KEYS = (
    *("name", "format_version", "modes", "all_n"),
    *("proved", "reason", "ties", "not_log_concave"),
)


def _logit_normal(mu: ArrayLike, sigma: ArrayLike) -> priors.Density:
    centre, scale = as_real("mu", mu), as_real("sigma", sigma)
    enforce([finite("mu", centre), positive("sigma", scale)])

    def log_density(theta: Array) -> Array:
        up, down = jnp.log(theta), jnp.log1p(-theta)
        log = -(((up - down - centre) / scale) ** 2) / 2 - up - down
        return jnp.where((theta > 0) & (theta < 1), log, -jnp.inf)

    return priors.Density(log_density, 0, 1)


def _triangular(mode: ArrayLike) -> priors.Density:
    top = as_real("mode", mode)
    enforce([Requirement("mode", top, (top >= 0) & (top <= 1), "be within [0, 1]")])
    return priors.Density(
        lambda theta: jnp.log(jnp.fmin(theta / top, (1 - theta) / (1 - top))), 0, 1, [top]
    )


_PRIORS: dict[str, Callable[..., Any]] = {
    "discrete": priors.Discrete,
    "beta": priors.Beta,
    "gamma": priors.Gamma,
    "normal": priors.Normal,
    "dirichlet": priors.Dirichlet,
    "mixture": priors.Mixture,
    "truncated": priors.Truncated,
    "flat": priors.Flat,
    "logitnormal": _logit_normal,
    "triangular": _triangular,
}


def _constructor(role: str, kind: str) -> Callable[..., Any]:
    """What builds a kind of "family" or of "prior", which are the two roles."""
    if role == "family":
        return families.class_of_kind(kind)
    check_name(kind, role, _PRIORS)
    return _PRIORS[kind]


def _arguments(constructor: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """By their keys in a file."""
    return {fold_name(x.name): x for x in inspect.signature(constructor).parameters.values()}


def _defaults(constructor: Callable[..., Any]) -> Table:
    return {
        key: x.default for key, x in _arguments(constructor).items() if x.default is not x.empty
    }


class ProblemFile(NamedTuple):
    """The arguments of `jaxpost.modes`, in order."""

    family: families.AbstractModel
    prior: priors.AbstractPrior
    theta0: ArrayLike
    theta1: ArrayLike
    n_max: int


def _expand(role: str, text: str) -> Table:
    """The table that a short form such as "beta:7,1" stands for."""
    kind, _, listed = re.sub(r"\s*\((.*)\)\s*$", r":\1", text).partition(":")
    constructor = _constructor(role, fold_name(kind))
    names = list(_arguments(constructor))
    if role == "prior" and {"weights", "prior"} & set(names):
        raise ValueError(f"a {kind} prior must be a table with the keys kind, {', '.join(names)}")
    values = listed.split(",") if listed.strip() else []
    if constructor is priors.Dirichlet:
        return {"kind": kind, "alpha": values}
    if not len(names) - len(_defaults(constructor)) <= len(values) <= len(names):
        form = f"{kind}:{','.join(name.upper() for name in names)}".rstrip(":")
        raise ValueError(f"the {role} {text!r:.80} must be written as {form}")
    return {"kind": kind, **dict(zip(names, values, strict=False))}


def _number_or_list(name: str, value: Any, read: Reader) -> Any:
    return numbers(name, value, read) if isinstance(value, list | tuple) else read(name, value)


def _parse(role: str, table: Any, read: Reader, nesting: int = 0) -> Any:
    if role == "family" and isinstance(table, families.AbstractModel):
        return table
    if isinstance(table, str):
        table = _expand(role, table)
    if not isinstance(table, dict):
        raise ValueError(f"a {role} must be a table with a kind, but it is {table!r:.80}")
    if nesting > _MAX_NESTING:
        raise ValueError(f"priors may be nested at most {_MAX_NESTING} deep")
    if "kind" not in table:
        raise ValueError(f"the {role} lacks kind; its keys are {', '.join(table) or 'none'}")
    kind = fold_name(str(table["kind"]))
    constructor = _constructor(role, kind)
    names, table = _arguments(constructor), _defaults(constructor) | table
    check_keys(table, f"{kind} {role}", ["kind", *names])

    def argument(name: str, value: Any) -> Any:
        if role == "family":
            return read(name, value)
        if name == "prior":
            return _parse(role, value, read, nesting + 1)
        if name == "components":
            if not isinstance(value, list):
                raise ValueError(f"components must be a list of priors, but it is {value!r:.80}")
            return [_parse(role, component, read, nesting + 1) for component in value]
        if name == "atoms" and isinstance(value, list | tuple):
            return [_number_or_list(f"atoms[{i}]", x, read) for i, x in enumerate(value)]
        is_list = name in ("atoms", "weights", "alpha")
        return numbers(name, value, read) if is_list else read(name, value)

    return {"kind": kind, **{name: argument(name, table[name]) for name in names}}


def parse_problem(
    table: Table, read: Reader = number, others: Collection[str] = _OTHER_KEYS
) -> Table:
    """The problem in a table as typed, with its short forms expanded and its numbers exact."""
    # These come first, because in TOML a key below [prior] lands in it, and is missed here.
    parsed = {
        role: _parse(role, table[role], read) for role in ("family", "prior") if role in table
    }
    check_keys(table, "problem", ("family", "prior", "theta0", "theta1"), ("n_max", *others))
    table = {"n_max": DEFAULT_N_MAX} | table
    is_vector = family_class(parsed["family"]).event_rank
    for key in "theta0", "theta1":
        value = table[key].split(",") if is_vector and isinstance(table[key], str) else table[key]
        parsed[key] = numbers(key, value, read) if is_vector else read(key, value)
    return parsed | {"n_max": read("n_max", table["n_max"])}


def family_class(family: Table | families.AbstractModel) -> type[families.AbstractModel]:
    """The class of the family in a parsed problem."""
    return families.class_of_kind(family["kind"]) if isinstance(family, dict) else type(family)


def family_of(family: type[families.AbstractModel], table: Table) -> families.AbstractModel:
    """The member of a class that a parsed table states. Its numbers may be exact, or traced."""
    return family(**{x.name: as_real(key, table[key]) for key, x in _arguments(family).items()})


def _build(role: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_build(role, item) for item in value]
    if not isinstance(value, dict):
        return value
    if role == "family":
        return family_of(family_class(value), value)
    arguments = {name: _build(role, item) for name, item in value.items() if name != "kind"}
    return _PRIORS[value["kind"]](**arguments)


def build_family(table: Table | str | families.AbstractModel) -> families.AbstractModel:
    """From a table with a `kind`, or from its short form, such as "binomial:5"."""
    return _build("family", _parse("family", table, number))


def build_point_or_prior(name: str, text: str) -> Any:
    """A point; or a prior in short form, then perhaps [low,high] to truncate it to.

    A mixture is written as weight*part + weight*part.
    """
    parts = [part.rpartition("*") for part in re.split(r"(?<![:,\[eE])\+", text)]
    if len(parts) > 1:
        if not all(weight.strip() for weight, _, _ in parts):
            raise ValueError(f"each part of {name} must have a weight, as in 1*0.5 + 1*beta:1,1")
        built = (build_point_or_prior(name, part) for _, _, part in parts)
        components = [
            x if isinstance(x, priors.AbstractScalarPrior) else priors.Discrete([x], [1])
            for x in built
        ]
        return priors.Mixture(components, [number(f"a weight in {name}", w) for w, _, _ in parts])
    if match := re.fullmatch(r"(.*)\[(.*),(.*)\]\s*", text):
        ends = (number(f"an end of {name}", end) for end in match.groups()[1:])
        return priors.Truncated(_build("prior", _parse("prior", match[1], number)), *ends)
    is_prior = text.strip()[:1].isalpha()
    return _build("prior", _parse("prior", text, number)) if is_prior else number(name, text)


def build_parsed(parsed: Table) -> ProblemFile:
    """The family and the prior themselves, from the result of `parse_problem`."""
    problem = ProblemFile(**{key: _build(key, value) for key, value in parsed.items()})
    # In a scan, n_max may be a traced value of an axis.
    if not isinstance(problem.n_max, Fraction | float):
        return problem
    if problem.n_max % 1 != 0:
        raise ValueError(f"n_max must be a whole number, but it is {problem.n_max}")
    return problem._replace(n_max=int(problem.n_max))


def build_problem(table: Table) -> ProblemFile:
    return build_parsed(parse_problem(table))


def describe(role: str, value: Any) -> Any:
    """The exact table for one family or prior, or the exact form of one of their numbers.

    A family that no file can state stands for itself: one that is not registered, or whose
    arguments cannot be told from its fields.
    """
    if isinstance(value, tuple) or np.ndim(value):
        return [describe(role, item) for item in value]
    if not isinstance(value, families.AbstractModel | priors.AbstractPrior):
        return intended(float(value))
    known = families.registry if role == "family" else _PRIORS
    kind = next((kind for kind, constructor in known.items() if constructor is type(value)), None)
    if kind is None and role == "family":
        return value
    if kind is None:
        raise ValueError(f"a {type(value).__name__} {role} cannot be stated in a problem file")
    arguments = _arguments(type(value)).items()
    table = {"kind": kind, **{key: describe(role, getattr(value, x.name)) for key, x in arguments}}
    return value if role == "family" and _build(role, table) != value else table


def read_problem(path: str | Path) -> ProblemFile:
    """Read a problem file, whose format docs/command.md gives. It never causes an import.

    Parameters
    ----------
    path
        A TOML or JSON file. A certificate is a problem file too.

    Returns
    -------
    The named tuple (family, prior, theta0, theta1, n_max), ready for `jaxpost.modes(*problem)`.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "problem.toml")
    ...     _ = path.write_text('family="poisson"\\nprior="gamma:2,1"\\ntheta0=1\\ntheta1=3/2')
    ...     problem = read_problem(path)
    >>> problem.family, problem.theta1, problem.n_max
    (Poisson(), Fraction(3, 2), 200)
    """
    return build_problem(read_table(Path(path)))
