"""Where the mean of normal data is measured from, so that it keeps its digits far from 0."""

import jax.numpy as jnp
from jax import lax

from jaxpost.engine import Array
from jaxpost.families import AbstractFamily, Normal
from jaxpost.law._hypotheses import Contrast
from jaxpost.priors import Measure

# Added to the log of the truth's density. A place with this much less of it is out of the running.
_PREFERENCE = 100.0


def centred_at(family: AbstractFamily, centre: Array) -> AbstractFamily:
    """Other data have a natural origin, and are left as they are."""
    return family.centred(lax.stop_gradient(centre)) if isinstance(family, Normal) else family


def centred_for(contrast: Contrast, truth: Measure) -> Contrast:
    """The contrast, for data centred where they are likely and where the level is steep.

    Those are the truth's atoms, or the points of the hypothesis that the truth's densities cover,
    or else 0, or else any landmark.
    """
    if not isinstance(family := contrast.family, Normal):
        return contrast
    truth, points = lax.stop_gradient((truth, contrast.points))
    count = len(truth.atoms)
    places = truth.atoms
    merits = truth.weights[:count].to_log() - jnp.log(family.sigma) + 2 * _PREFERENCE
    if truth.slabs:
        others = jnp.hstack([contrast.landmarks, truth.landmarks((0.0,))])
        candidates = jnp.hstack([points, 0.0, others])
        ranks = jnp.hstack([jnp.full(len(points), 2.0), 1.0, jnp.zeros(len(others))])
        places = jnp.append(places, candidates)
        merits = jnp.append(merits, truth.log_densities(candidates) + _PREFERENCE * ranks)
    merits = jnp.where(jnp.isfinite(places) & ~jnp.isnan(merits), merits, -jnp.inf)
    centre = jnp.where(merits.max() > -jnp.inf, places[merits.argmax()], 0.0)
    return contrast._replace(family=centred_at(family, centre))
