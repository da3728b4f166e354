"""Functions that differ are never taken for one, and one function is known again.

These tests depend on how JAX represents a traced function, so they matter most on a new JAX.
"""

import dataclasses
import functools
import subprocess
import sys
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import special, stats
from oracles import figure_2_scan

import jaxpost as jp
from jaxpost import families, priors
from jaxpost.engine import Closure, lasting_digest

KNOTS = np.linspace(0, 1, 301)
NUMBER = jax.ShapeDtypeStruct((), np.float64)


def digest(function):
    return lasting_digest(jax.make_jaxpr(lambda x: function(x))(NUMBER))


@jax.jit
def derivatives(closure, x):
    """Closures that are taken for one get the same compiled code here."""
    return closure(x), jax.grad(closure)(x), jax.grad(jax.grad(closure))(x)


value = jax.jit(lambda closure, x: closure(x))


def in_a_custom_rule(table):
    function = jax.custom_jvp(jax.jit(lambda x: (x * table).sum()))
    function.defjvps(lambda step, *_: step)
    return function


NESTINGS = {
    "plain": lambda w: lambda x: (x * w).sum(),
    "jit": lambda w: jax.jit(lambda x: (x * w).sum()),
    "jit of a JAX array": lambda w: jax.jit(lambda x, w=jnp.asarray(w): (x * w).sum()),  # noqa: B008
    "cond": lambda w: jax.jit(lambda x: jax.lax.cond(x > 0, lambda: (x * w).sum(), lambda: x)),
    "scan": lambda w: jax.jit(lambda x: jax.lax.scan(lambda c, a: (c + a * x, None), 0.0, w)[0]),
    "while": lambda w: lambda x: jax.lax.fori_loop(0, 1, jax.jit(lambda _, y: (y * w).sum()), x),
    "checkpoint": lambda w: jax.checkpoint(jax.jit(lambda x: (x * w).sum())),
    "custom_jvp": in_a_custom_rule,
    "root": lambda w: (
        lambda x: jax.lax.custom_root(
            lambda y: y - x,
            x,
            jax.jit(lambda _, y: (y * w).sum(), static_argnums=0),
            lambda _, y: y,
        )
    ),
}


@pytest.mark.parametrize("nesting", NESTINGS)
def test_one_entry_of_a_large_constant(nesting, rng):
    first = rng.integers(0, 9, 2000).astype(float)
    second = first + (np.arange(2000) == rng.integers(100, 1900))
    make = NESTINGS[nesting]
    for table in first, second:
        assert value(Closure("f", make(table)), 2.0) == 2 * table.sum()
    assert digest(make(first)) == digest(make(first.copy())) != digest(make(second))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (lambda x: x - jnp.sin(x), lambda x: jnp.sin(x) - x),
        (lambda x: x**2, lambda x: x**3),
        (lambda x: x / 0.0, lambda x: x / -0.0),
        (lambda x: x * 0.1, lambda x: x * np.nextafter(0.1, 1)),
        (lambda x: x.astype("float32") * 1, lambda x: x.astype("float16") * 1),
        (lambda x: (x * KNOTS)[3], lambda x: (x * KNOTS)[4]),
        (
            lambda x: jnp.searchsorted(KNOTS, x, side="left"),
            lambda x: jnp.searchsorted(KNOTS, x, side="right"),
        ),
        (
            lambda x: jax.random.normal(jax.random.key(0)),
            lambda x: jax.random.normal(jax.random.key(1)),
        ),
    ],
)
def test_small_differences(first, second):
    assert digest(first) != digest(second)
    assert Closure("f", jax.jit(first)).program != Closure("f", jax.jit(second)).program


def test_two_density_tables_inside_a_jit():
    def prior(table):
        return priors.Density(jax.jit(lambda t: (t * table).mean()), 0, 1)

    for rate in 2, -2:
        got = jp.psi(families.Bernoulli(), prior(2 * rate * KNOTS), 0.3, 0.5, 0)
        assert got == pytest.approx(rate * np.exp(0.3 * rate) / np.expm1(rate), rel=1e-9)


def with_slope(table):
    function = jax.custom_jvp(lambda x: x)
    function.defjvp(lambda x, step: (function(*x), (step[0] * table).sum()))
    return function


def with_reverse_slope(table):
    function = jax.custom_vjp(lambda x: x)
    function.defvjp(lambda x: (function(x), None), lambda _, step: ((step * table).sum(),))
    return function


def with_bend(table):
    function, slope = jax.custom_jvp(lambda x: x), with_slope(table)
    function.defjvp(lambda x, step: (function(*x), slope(*x) * step[0]))
    return function


@pytest.mark.parametrize(
    ("make", "order"), [(with_slope, 1), (with_reverse_slope, 1), (with_bend, 2)]
)
@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_functions_that_differ_only_in_a_rule(make, order, wrap):
    for table in np.ones(200), np.full(200, 2.0):
        assert derivatives(Closure("f", wrap(make(table))), 0.5)[order] == table.sum()
    assert Closure("f", wrap(make(table))).program == Closure("f", wrap(make(table + 0))).program


def test_a_rule_that_is_never_needed_may_raise():
    def without_a_slope(factor):
        function = jax.custom_jvp(lambda x: factor * x)
        function.defjvp(lambda *_: 1 / 0)
        return function

    for factor in 2, 3:
        assert value(Closure("f", without_a_slope(factor)), 1.0) == factor


def test_new_numbers_keep_the_program():
    def program(a):
        return Closure(
            "f",
            lambda t: (
                jnp.logaddexp(a, stats.norm.logcdf(t / a))
                + special.xlogy(a, t)
                + jax.nn.relu(t - a)
                + jnp.interp(t, KNOTS, a * KNOTS)
            ),
        ).program

    assert program(2.0) == program(3.0)
    assert hash(program(2.0)) == hash(program(3.0))


def test_a_table_that_changes_afterwards():
    table = np.ones(200)
    closure = Closure("f", lambda x: (x * table).sum())
    table += 1
    assert closure(1.0) == 200


def calling(callback):
    return lambda x: jax.pure_callback(callback, NUMBER, x, vmap_method="sequential")


@dataclasses.dataclass(eq=False)
class Scale:
    factor: float

    def __call__(self, x):
        return np.multiply(x, self.factor)


def reading_a_global(factor):
    return eval("lambda x: inner(x)", {"inner": eval("lambda x: k * x", {"k": factor})})


CALLBACKS = {
    "closure": lambda k: lambda x: k * x,
    "default": lambda k: lambda x, k=k: k * x,
    "instructions": lambda k: eval(f"lambda x: {k} * x", {}),
    "global": reading_a_global,
    "partial": lambda k: functools.partial(np.multiply, k),
    "object": Scale,
    "method": lambda k: Scale(k).__call__,
    "class": lambda k: type("Own", (), {"__call__": lambda _, x: k * x})(),
}


@pytest.mark.parametrize("kind", CALLBACKS)
def test_callbacks(kind):
    make = CALLBACKS[kind]
    for factor in 2.0, 3.0:
        assert value(Closure("f", calling(make(factor))), 1.0) == factor
    assert digest(calling(make(2.0))) == digest(calling(make(2.0))) != digest(calling(make(3.0)))


def test_a_callback_that_cannot_be_read_has_no_digest():
    lock = threading.Lock()
    assert digest(calling(lambda x: x + lock.locked())) is None


PROGRAM = """
import jaxpost, jax, jax.numpy as jnp, numpy as np, scipy.special
from jaxpost.engine import lasting_digest

def column(x):
    names = {"a", "b", "c"}
    called = jax.pure_callback(lambda y: scipy.special.erf(y) * len(names), jax.typeof(x), x)
    return jnp.interp(called, np.arange(300.0), jnp.sort(x * np.arange(300.0))) + jax.nn.softplus(x)

print(lasting_digest(jax.make_jaxpr(column)(1.0)))
"""


def test_a_digest_holds_in_another_process():
    first, second = (
        subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
        for program in (PROGRAM, "\n\n" + PROGRAM.replace("column", "renamed"))
    )
    assert first.stdout == second.stdout != "None\n"


def by_a_callback(weights):
    return calling(lambda curve: np.dot(curve, weights))


@pytest.mark.parametrize("column", [lambda weights: lambda curve: curve @ weights, by_a_callback])
def test_scan_columns_that_differ_in_their_weights(column, tmp_path, rng):
    def scan(folder, weights):
        spec = figure_2_scan(n_max=200, columns="curve")
        functions = {"f": column(weights)}
        return jp.scan(spec, tmp_path / folder, functions=functions, chunk_size=60, progress=False)

    weights = rng.uniform(size=201)
    for folder, given in ("plus", weights), ("minus", -weights):
        scan(folder, given)
        found = jp.open_scan(tmp_path / folder)
        np.testing.assert_allclose(found.f, found.curve.values @ given, rtol=1e-12)
    assert scan("plus", weights.copy()).computed == 0
    with pytest.raises(ValueError, match=r"'f' in functions.*constants differ"):
        scan("plus", -weights)
