"""Points near a problem that is already known."""

import numpy as np

from jaxpost import priors
from jaxpost.files import ProblemFile
from jaxpost.searching._space import Space, Values


def read_start(space: Space, start: ProblemFile) -> tuple[Values, list[int]]:
    """Its numbers, and the components that are nearest to θ0 and θ1."""
    _, prior, theta0, theta1, *_ = start
    parts = prior.components if isinstance(prior, priors.Mixture) else [prior]
    betas = [(part.a, part.b) for part in parts if isinstance(part, priors.Beta)]
    if space.constraints.is_beta and len(betas) == len(parts):
        a, b = np.array(betas).T
        places, weights, concentrations = a / (a + b), getattr(prior, "weights", np.ones(1)), a + b
    elif not space.constraints.is_beta and isinstance(prior, priors.Discrete):
        places, weights, concentrations = prior.atoms, prior.weights, np.zeros(0)
    else:
        wanted = "Beta densities" if space.constraints.is_beta else "atoms"
        raise ValueError(f"start must have a prior of {wanted} alone, like those searched")
    if places.ndim != 1 or weights.ndim != 1 or len(places) > space.size:
        raise ValueError(f"start must be one problem with at most {space.size} components")
    thetas = np.array([theta0, theta1], float)
    nearest = abs(places - thetas[:, None]).argmin(axis=1).tolist()
    return Values(places, weights / weights.sum(), concentrations, thetas), nearest


def points_near(
    space: Space, start: ProblemFile, rng: np.random.Generator, count: int
) -> np.ndarray:
    """Copies of `start`, moved inside the constraints. Components that it lacks are drawn."""
    (places, weights, concentrations, thetas), nearest = read_start(space, start)
    rules, points = space.constraints, space.sample(rng, count)
    logits = space.split(points)

    def logit(x: np.ndarray) -> np.ndarray:
        share = np.clip((x - float(rules.low)) / float(rules.high - rules.low), 1e-9, 1 - 1e-9)
        return np.log(share / (1 - share))

    # A held place takes the component that is nearest to it, and free places take the others.
    slots: dict[int, int] = {}
    for slot in sorted(range(space.size), key=lambda slot: rules.places[slot] is None):
        held, left = rules.places[slot], [i for i in range(len(places)) if i not in slots]
        if left:
            slots[min(left, key=lambda i: i if held is None else abs(places[i] - held))] = slot
    columns = [slots[i] for i in range(len(places))]

    logits.places[:, columns] = logit(places)
    logits.weights[:] -= 2
    logits.weights[:, columns] = np.log(np.maximum(weights - float(rules.floor), 1e-300))
    if rules.is_beta:
        logits.concentrations[:, columns] = np.log(concentrations)
    logits.thetas[:] = logit(thetas)[2 - logits.thetas.shape[1] :]
    matches = (np.array(rules.roles) == [slots[i] for i in nearest]).sum(axis=1)
    points[:, -1] = matches.argmax()
    return space.clip(points)
