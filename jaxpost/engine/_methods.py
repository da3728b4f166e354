"""A method: one way to compute cells, which gives NaN for those that it declines."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from jaxpost.engine._arrays import Array
from jaxpost.engine._batch import Batch
from jaxpost.engine._derivatives import Derivative

# A costly formula takes a millisecond or more, so this many make the cost of a call negligible.
_FORMULAS_PER_CALL = 32


@dataclasses.dataclass(frozen=True)
class _Bound:
    function: Callable[..., Any]
    keywords: tuple[tuple[str, Any], ...]

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **dict(self.keywords), **keywords)


def bound(function: Callable[..., Any], **keywords: Any) -> Callable[..., Any]:
    """Like `functools.partial`, but equal parts give equal functions, which share compiled code."""
    return _Bound(function, tuple(keywords.items()))


class Method(NamedTuple):
    """A method that the engine runs over tiles of one fixed shape.

    A *strip* is one problem at `width` values of n, and a *tile* is `strips` of those. The shape is
    the one that suits a CPU, and the engine enlarges it for an accelerator.
    """

    name: str
    """What `methods_used` reports."""
    compute: Callable[[Any, Array], Array]
    """From (strips,) problems and (strips, width) n to (strips, width, ...) values."""
    width: int = 1
    strips: int = 1
    tiles_per_call: int = _FORMULAS_PER_CALL
    prepare: Callable[[Any, Array], Any] | None = None
    """What the cells of a problem have in common, which `compute` then gets in place of the
    problems. It runs outside the loop over tiles, where XLA cannot repeat it for each cell."""
    shares_n: bool = False
    """Whether every strip has the same n, which `compute` then gets as one row."""
    is_tuned: bool = False
    """Whether it is a few long vectorised loops, which repay a slower compilation. The first
    method of a large job is compiled in that way too."""
    is_closed_form: bool = False
    """Whether it is so short that a caller's compiled program may as well hold it."""

    @staticmethod
    def of_formula(
        name: str, formula: Callable[[Any, int], Array], derivative: Derivative, strips: int = 1
    ) -> "Method":
        """From a function of one problem, and of the order of derivatives that must be right."""
        return Method(name, bound(_formula, formula=formula, derivative=derivative), 1, strips)


class BatchMethod(NamedTuple):
    """A method that divides a batch by itself, to share work between problems. It comes first."""

    name: str
    fill: Callable[[Batch, Array], Array]
    """Is given the batch and room for (problems, n, ...) values, and returns the values."""
    is_numpy: bool = False
    """Whether it is written in NumPy, to spare a small job any compilation. It is then passed over
    on an accelerator."""


def each_strip(problems: Any, n: Array, f: Callable[[Any, Array], Array]) -> Array:
    """Map a function of one problem and its n over a tile."""
    if len(n) == 1:  # Loops take long to trace under `vmap`.
        return f(*jax.tree.map(lambda x: x[0], (problems, n)))[None]
    return jax.vmap(f)(problems, n)


def each_cell(problems: Any, n: Array, f: Callable[[Any, Array], Array]) -> Array:
    """Map a function of one problem and one n over a tile."""
    if n.shape[1] == 1:
        return each_strip(problems, n[:, 0], f)[:, None]
    return each_strip(problems, n, jax.vmap(f, (None, 0)))


def _formula(
    problems: Any, n: Array, formula: Callable[[Any, int], Array], derivative: Derivative
) -> Array:
    def tile(problems: Any, n: Array) -> Array:
        return each_cell(problems, n, lambda problem, _: formula(problem, derivative.order))

    return derivative.of(tile, problems, n)
