"""Where the statistic is measured from, so that it keeps its digits for data far from 0.

A family whose θ and statistic can be shifted together, as the normal's can, has a method `centred`.
Other data have a natural origin, and are left as they are.
"""

from typing import Any

import jax.numpy as jnp
from jax import lax

from jaxpost.engine import Array
from jaxpost.families import AbstractFamily
from jaxpost.law._hypotheses import Contrast
from jaxpost.priors import Measure

# A preferred kind of centre wins unless the truth's log density is this much lower there.
_PREFERENCE = 100.0


def centred_at(family: Any, centre: Array) -> AbstractFamily:
    return family.centred(lax.stop_gradient(centre)) if hasattr(family, "centred") else family


def centred_for(contrast: Contrast, truth: Measure) -> Contrast:
    """The contrast, for data centred where they are likely and where the log odds are steep.

    In order of preference, the centre is an atom of the truth or a point of the hypothesis, or 0,
    or any landmark. Among those, it is the one where the truth has the most density.
    """
    if not hasattr(family := contrast.family, "centred"):
        return contrast
    truth, points = lax.stop_gradient((truth, contrast.points))
    places, deviation = truth.atoms, family.statistic(0.0, 1.0).scale
    merits = truth.weights[: len(places)].to_log() - jnp.log(deviation) + 2 * _PREFERENCE
    if truth.slabs:
        others = jnp.hstack([contrast.landmarks, truth.landmarks((0.0,))])
        candidates = jnp.hstack([points, 0.0, others])
        ranks = jnp.hstack([jnp.full(len(points), 2.0), 1.0, jnp.zeros(len(others))])
        places = jnp.append(places, candidates)
        merits = jnp.append(merits, truth.log_densities(candidates) + _PREFERENCE * ranks)
    merits = jnp.where(jnp.isfinite(places) & ~jnp.isnan(merits), merits, -jnp.inf)
    centre = jnp.where(merits.max() > -jnp.inf, places[merits.argmax()], 0.0)
    return contrast._replace(family=centred_at(family, centre))
