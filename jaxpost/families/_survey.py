"""Where a user's density is singular, where it has narrow features, and where its mass lies."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import (
    EPSILON,
    Array,
    Requirement,
    compiled,
    enforce,
    namespace,
    surely,
    unbatched_field,
    with_real_leaves,
)
from jaxpost.families._location import Location
from jaxpost.families._model import Space
from jaxpost.numerics import are_too_many, find_features, reversible

# A traced density keeps this many singular points, landmarks and spikes, since every observation
# is paired with every slot.
_MOST_TRACED = 16, 32, 8
_FINDABLE = (
    "have so few jumps, kinks and narrow bumps that all can be found, and none narrower than 1e-140"
)
_MOST_MODES = 16
_LENGTHS = 0, *(8 * 4**i for i in range(9))  # Of the landmarks: few, so that few compile.
_STEPS = 4.0 ** -np.arange(1, 250)  # In scales, down to 1e-150.
_LINE = Space(-np.inf, np.inf).spread(np.linspace(0, 1, 2048))
_EVERY_SCALE = np.outer([-1, 1], np.geomspace(1e-140, 1e140, 1024)).ravel()
_FARTHEST = 1e100  # Beyond this a formula changes only by overflowing.
_NEAREST = 1e-100  # At this distance from a pole, the second derivative is still a float.
_OVERFLOWING = 1e-140  # Nearer to 0, a place is only where the slope of 1 / z overflows.


class SurveyedLocation(Location):
    """A `Location` whose singular points are all listed. If it is traced, some of them are NaN."""

    places: Array = unbatched_field()
    """Those of its features that are smooth, padded with NaN."""
    tops: Array = unbatched_field()
    width: Array = unbatched_field()
    centre: Array = unbatched_field()
    scale: Array = unbatched_field()
    is_whole: Array = unbatched_field()
    """Whether every feature could be listed."""

    def __init__(self, family: Location, *survey: Array) -> None:
        self.log_density, self.sample = family.log_density, family.sample
        self.singular_points, self.places, self.tops, *rest = survey
        self.width, self.centre, self.scale, self.is_whole = rest

    def requirements(self) -> Iterator[Requirement]:
        yield Requirement("log_density", self.is_whole, self.is_whole, _FINDABLE)

    def finest(self) -> Array:
        return self.width

    def landmarks(self) -> Array:
        return self.places

    def spikes(self) -> Array:
        return self.tops

    def bulk(self) -> tuple[Array, Array]:
        return self.centre, self.scale


def _sides(family: Location, places: Array) -> tuple[Array, Array]:
    """The log density and two derivatives, by distance, side and place; and the least distance."""
    nudge = 4 * EPSILON * jnp.abs(places) + _NEAREST
    gaps = nudge * np.array([[-1.0, 1.0], [-16.0, 16.0]])[..., None]

    def with_slope(gaps: Array) -> tuple[Array, Array]:
        return jax.jvp(lambda x: family.log_shape_near(places, x), (gaps,), (jnp.ones_like(gaps),))

    (logs, slopes), (_, bends) = jax.jvp(with_slope, (gaps,), (jnp.ones_like(gaps),))
    return jnp.stack([logs, slopes, bends]), nudge


def _is_smooth(sides: Array, nudge: Array) -> Array:
    """Whether the log density and two derivatives all meet from the two sides."""
    logs, slopes, bends = sides
    # This is about one over the width of the feature. The floor serves a top as flat as z⁴.
    pace = jnp.abs(slopes[0]).max(axis=0) + jnp.abs(bends[0]).max(axis=0) ** 0.5 + 1e-60
    slack = 1e-12 + 100 * pace * nudge
    return (
        jnp.isfinite(sides).all(axis=(0, 1, 2))
        & (jnp.abs(logs[0, 1] - logs[0, 0]) <= slack + 8 * EPSILON * jnp.abs(logs[0, 0]))
        & (jnp.abs(slopes[0, 1] - slopes[0, 0]) <= (1e-9 + slack) * pace)
        & (jnp.ptp(bends, axis=(0, 1)) <= 0.2 * pace * pace)
    )


def _is_underflow(sides: Array, nudge: Array, top: Array) -> Array:
    """Whether the density ends there only because it has fallen below the least float."""
    logs, slopes = sides[:2, 0]
    height = logs.max(axis=0)
    is_faint = (height < top - 460) | ((height < -700) & (height < top - 30))
    is_level = (jnp.where(logs > -jnp.inf, jnp.abs(slopes), 0.0) * nudge < 1e-3).all(axis=0)
    return is_faint & is_level & (height > -jnp.inf)


def _is_repeat(places: Array, sides: Array, is_singular: Array) -> Array:
    """Whether an earlier place is the same point, but for the rounding of the formula."""
    gaps, size = jnp.abs(places[:, None] - places), jnp.abs(places)
    is_alike = jnp.isclose(sides[0, 0, :, None], sides[0, 0, ..., None], 1e-9, 0).all(axis=0)
    is_alike &= jnp.isclose(sides[1, 0, :, None], sides[1, 0, ..., None], 1e-9, 0, True).all(axis=0)
    is_same = (gaps <= 8 * EPSILON * size) | (is_alike & (gaps < 1e-13 * (1 + size)))
    return jnp.tril(is_same & is_singular, -1).any(axis=1)


def _heights(family: Location, z: Array) -> Array:
    return jnp.nan_to_num(family.log_shape(z), nan=-jnp.inf, posinf=-jnp.inf, neginf=-jnp.inf)


def _bulk(family: Location, places: Array) -> tuple[Array, Array]:
    """Roughly the median and the interquartile range, from three grids that close in on them."""
    places = jnp.nan_to_num(places)
    seeds = jnp.concatenate([places, places * (1 + 1e-12), places * (1 - 1e-12), _LINE])

    def narrow(bulk: tuple[Array, Array], offsets: Array) -> tuple[tuple[Array, Array], None]:
        grid = jnp.sort(jnp.append(bulk[0] + bulk[1] * offsets, places))
        logs = _heights(family, grid)
        logs = jnp.minimum(logs[1:], logs[:-1]) + jnp.log(jnp.diff(grid))
        shares = jnp.cumsum(jnp.exp(logs - logs.max()))
        low, middle, high = jnp.argmax(shares >= np.array([[0.25], [0.5], [0.75]]) * shares[-1], 1)
        is_seen = logs.max() > -jnp.inf
        found = grid[middle] / 2 + grid[middle + 1] / 2, grid[high + 1] - grid[low]
        return (jnp.where(is_seen, found[0], bulk[0]), jnp.where(is_seen, found[1], bulk[1])), None

    start = seeds[_heights(family, seeds).argmax()], jnp.ones(())
    return lax.scan(narrow, start, np.stack([_EVERY_SCALE, _LINE, _LINE]))[0]


def _modes(family: Location, centre: Array, scale: Array) -> Array:
    """The highest of the peaks that a grid shows, if there are several."""
    grid = jnp.sort(jnp.append(_LINE, centre + scale * _LINE))
    logs = _heights(family, grid)
    margin = 1e-12 * (1 + jnp.abs(logs[1:-1]))
    is_peak = (logs[1:-1] > logs[:-2] + margin) & (logs[1:-1] > logs[2:] + margin)
    is_peak &= logs[1:-1] > logs.max() - 1e4  # Deeper ones are the noise of huge logarithms.
    order = jnp.argsort(jnp.where(is_peak, -logs[1:-1], jnp.inf))[:_MOST_MODES]
    return jnp.where(is_peak[order] & (is_peak.sum() > 1), grid[order + 1], jnp.nan)


def _widths(family: Location, places: Array, scale: Array, top: Array) -> Array:
    """The least distance over which the fourth difference of log f at each place would be 1."""
    steps = scale * _STEPS[:, None]
    logs = family.log_shape(places + steps * np.arange(-2.0, 3.0)[:, None, None])
    wiggles = jnp.abs(jnp.diff(logs, 4, axis=0)[0])
    noise = 1e-10 + 64 * EPSILON * (abs(logs[2]) + jnp.ptp(logs, axis=0) * abs(places) / steps)
    # Where the density is far below its top, a feature must be the larger to matter.
    widths = steps * (jnp.maximum((top - logs[2]) / 50, 1.0) / wiggles) ** 0.25
    return jnp.where((wiggles > noise) & (widths > 0), widths, jnp.inf).min(axis=0)


def _width_beside(family: Location, points: Array, scale: Array) -> Array:
    """Of the narrowest bump that sits on one of the sorted singular points.

    Against the log of the distance, a power of it bends more and more. A bump bends and then stops.
    """
    room = jnp.nan_to_num(jnp.diff(points, prepend=-jnp.inf, append=jnp.inf), nan=jnp.inf)
    steps = scale * _STEPS[:, None, None]
    logs = family.log_shape(points + steps * np.array([[-1.0], [1.0]]))
    logs = jnp.where((steps < jnp.stack([room[:-1], room[1:]])) & (steps > 1e-150), logs, jnp.nan)
    bends, steps = jnp.abs(jnp.diff(logs, 2, axis=0)), steps[2:]
    noise = 1e-10 + 64 * EPSILON * (1 + abs(logs[2:])) * (1 + abs(points) / steps)
    is_bump = bends[2:] > 2 * jnp.maximum(bends[1:-1], bends[:-2]) + noise[2:]
    return jnp.where(is_bump & (bends[2:] < jnp.inf), steps[2:], jnp.inf).min()


def _is_summit(family: Location, places: Array, points: Array) -> Array:
    """Whether each sorted place is above the middles between it and its nearest neighbours."""
    marks = jnp.sort(jnp.hstack([-jnp.inf, places, points, jnp.inf]))
    before = marks[jnp.searchsorted(marks, places, "left") - 1]
    after = marks[jnp.searchsorted(marks, places, "right")]
    left, own, right = _heights(family, (jnp.stack([before, places, after]) + places) / 2)
    is_first = places != jnp.append(jnp.nan, places[:-1])
    return (own > left) & (own >= right) & is_first & ~jnp.isin(places, points)


def _is_too_narrow(family: Location) -> Array:
    """Whether a bump at 0 has a level top that is nearer than its density can be read."""
    logs = family.log_shape(np.outer([1e-300, 1e-280, _OVERFLOWING], [-1, 1]))
    return ((jnp.abs(logs[0] - logs[1]) < 1e-3) & (logs[1] > logs[2] + 30)).any()


@compiled
def _survey(family: Location, listed: Array) -> tuple[Array, ...]:
    """The fields of a `SurveyedLocation`, without the listed points and with NaN last."""
    # Reverse mode would carry the NaN of an empty slot into every derivative.
    found = reversible(
        find_features, family.log_density, -jnp.inf, jnp.inf, lax.stop_gradient(listed)
    )
    is_whole = ~are_too_many(found) & ~_is_too_narrow(family)
    found = jnp.where(jnp.abs(found) < _FARTHEST, found, jnp.nan)
    found -= lax.stop_gradient(jnp.where(jnp.abs(found) < _OVERFLOWING, found, 0.0))
    family, places = lax.stop_gradient((family, jnp.append(listed, found)))
    centre, scale = _bulk(family, places)
    sides, nudge = _sides(family, places)
    top = _heights(family, centre + scale * _LINE).max()
    is_plain = _is_smooth(sides, nudge) | _is_underflow(sides, nudge, top)
    is_singular = (~is_plain & ~jnp.isnan(places)) | (np.arange(len(places)) < len(listed))
    is_new = ~_is_repeat(places, sides, is_singular)[len(listed) :]
    is_singular = is_singular[len(listed) :]
    smooth = jnp.where(is_new & ~is_singular, found, jnp.nan)
    smooth = jnp.sort(jnp.append(smooth, _modes(family, centre, scale)))
    singular = jnp.sort(jnp.where(is_new & is_singular, found, jnp.nan))
    marks, points = lax.stop_gradient((smooth, jnp.sort(jnp.append(listed, singular))))
    widths = _widths(family, marks, scale, top)
    extent = scale + jnp.nan_to_num(jnp.abs(marks)).max()
    is_spike = _is_summit(family, marks, points) & (jnp.minimum(widths, scale) < 1e-3 * extent)
    width = jnp.minimum(widths.min(), _width_beside(family, points, scale))
    spikes = jnp.sort(jnp.where(is_spike, smooth, jnp.nan))
    return singular, smooth, spikes, width, centre, scale, is_whole


def _trimmed(places: np.ndarray) -> np.ndarray:
    count = (~np.isnan(places)).sum()
    return places[: next(length for length in _LENGTHS if length >= count)]


def surveyed(family: Any) -> Any:
    """A `Location` with the features that the user did not list. Other families are unchanged."""
    if not isinstance(family, Location) or isinstance(family, SurveyedLocation):
        return family
    family = with_real_leaves(family)
    listed, valid = family.singular_points, enforce(family.requirements()).all()
    found = _survey(family, listed.ravel())
    if surely(~found[-1]):
        raise ValueError(f"log_density must {_FINDABLE}")
    if surely(found[-1]):  # The empty slots are known too, and can be left out.
        points, places, spikes, *sizes, is_whole = map(np.asarray, found)
        points = np.unique(points[~np.isnan(points)])
        places, spikes = _trimmed(places), _trimmed(spikes)
    else:
        lists = [*zip(found, _MOST_TRACED, strict=False)]
        points, places, spikes = (x[:most] for x, most in lists)
        spare = jnp.concatenate([x[most:] for x, most in lists])
        *sizes, is_whole = *found[3:-1], found[-1] & valid & jnp.isnan(spare).all()
    xp = namespace(family)
    points = xp.concatenate([listed, xp.broadcast_to(points, listed.shape[:-1] + points.shape)], -1)
    return SurveyedLocation(family, points, places, spikes, *sizes, is_whole)
