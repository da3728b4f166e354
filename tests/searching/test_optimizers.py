"""Optax's optimisers, on a bowl whose lowest point is known."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from optax import contrib

import jaxpost as jp
from jaxpost.searching._optimizers import STEPS, Loss, as_optimizer

BOTTOM = np.array([0.5, -1.0, 0.25])
CLIMB = optax.chain(contrib.normalize(), optax.sgd(0.01))


def bowl(point):
    return ((point - BOTTOM) ** 2).sum()


@pytest.mark.parametrize(
    "transformation",
    [
        optax.lookahead(optax.sgd(0.3), 4, 0.5),
        contrib.sophia(0.05, b1=0.5, b2=0.5, gamma=0.1),
        contrib.sam(optax.sgd(0.2), CLIMB),
        contrib.sam(optax.sgd(0.2), CLIMB, opaque_mode=True),
        optax.polyak_sgd(),
        optax.MultiSteps(optax.sgd(0.3), 2),
    ],
)
def test_each_way_of_calling_descends(transformation):
    optimizer = as_optimizer(transformation, 3)

    def step(_, carried):
        point, state = carried
        return optimizer.step(state, Loss(*jax.value_and_grad(bowl)(point), bowl, bowl))

    start = jnp.zeros(3)
    point, _ = jax.lax.fori_loop(0, STEPS, step, (start, optimizer.init(start)))
    np.testing.assert_allclose(point, BOTTOM, atol=0.02)


def test_one_that_needs_more_is_refused_by_name():
    with pytest.raises(ValueError, match="optimizer, made by differentially_private_aggregate"):
        jp.search(optimizer=contrib.differentially_private_aggregate(1.0, 0.1, 0))
