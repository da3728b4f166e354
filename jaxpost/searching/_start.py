"""Points near a problem that is already known."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxpost import priors
from jaxpost.engine import broadcast_batch_shapes
from jaxpost.expectation import Problem
from jaxpost.families import AbstractModel
from jaxpost.files import describe, read_problem
from jaxpost.proof import Certificate
from jaxpost.searching._space import SearchSpace, Values


class Start(NamedTuple):
    family: AbstractModel
    values: Values

    @staticmethod
    def of(start: Any) -> "Start":
        """From a file, a certificate, or the arguments of `modes`."""
        start = read_problem(start) if isinstance(start, str | Path) else start
        start = start.problem if isinstance(start, Certificate) else start
        if not isinstance(start, tuple | list) or len(start) < 4:
            raise ValueError(f"start must be a problem, a certificate or a file, not {start!r:.80}")
        problem = Problem.of(*start[:4])
        if broadcast_batch_shapes(problem):
            raise ValueError("start must be one problem, not a batch")
        prior = problem.prior
        parts = prior.components if isinstance(prior, priors.Mixture) else [prior]
        betas = [(part.a, part.b) for part in parts if isinstance(part, priors.Beta)]
        if len(betas) == len(parts):
            a, b = np.array(betas).T
            places, weights, concentrations = (
                a / (a + b),
                getattr(prior, "weights", np.ones(1)),
                a + b,
            )
        elif isinstance(prior, priors.Discrete):
            places, weights, concentrations = prior.atoms, prior.weights, np.zeros(0)
        else:
            raise ValueError("start must have a prior of atoms alone, or of Beta densities alone")
        thetas = np.array([problem.theta0, problem.theta1])
        return Start(
            problem.family, Values(places, weights / weights.sum(), concentrations, thetas)
        )

    @property
    def counts(self) -> tuple[int | None, int | None]:
        """As the arguments `atoms` and `betas`."""
        size = len(self.values.places)
        return (None, size) if len(self.values.concentrations) else (size, None)


def points_near(
    space: SearchSpace, start: Start, rng: np.random.Generator, count: int
) -> np.ndarray:
    """Copies of `start`, moved inside the constraints. Components that it lacks are drawn."""
    places, weights, concentrations, thetas = start.values
    if describe("family", start.family) != space.constraints.family:
        raise ValueError("start must have the family that is searched")
    if space.constraints.is_beta != bool(len(concentrations)) or len(places) > space.size:
        kind = "Beta densities" if space.constraints.is_beta else "atoms"
        raise ValueError(f"start must have a prior of {kind}, at most {space.size} of them")
    nearest = abs(places - thetas[:, None]).argmin(axis=1).tolist()
    allowed, points = space.constraints, space.sample(rng, count)
    logits = space.split(points)

    def logit(x: np.ndarray) -> np.ndarray:
        share = np.clip(
            (x - float(allowed.low)) / float(allowed.high - allowed.low), 1e-9, 1 - 1e-9
        )
        return np.log(share / (1 - share))

    # A held place takes the component that is nearest to it, and free places take the others.
    slots: dict[int, int] = {}
    for slot in sorted(range(space.size), key=lambda slot: allowed.places[slot] is None):
        held, left = allowed.places[slot], [i for i in range(len(places)) if i not in slots]
        if left:
            slots[min(left, key=lambda i: i if held is None else abs(places[i] - held))] = slot
    columns = [slots[i] for i in range(len(places))]

    logits.places[:, columns] = logit(places)
    logits.weights[:] -= 2
    logits.weights[:, columns] = np.log(np.maximum(weights - float(allowed.min_weight), 1e-300))
    if allowed.is_beta:
        logits.concentrations[:, columns] = np.log(concentrations)
    logits.thetas[:] = logit(thetas)[2 - logits.thetas.shape[1] :]
    matches = (np.array(allowed.roles) == [slots[i] for i in nearest]).sum(axis=1)
    points[:, -1] = matches.argmax()
    return space.clip(points)
