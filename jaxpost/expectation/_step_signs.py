"""The sign of each step of ψ, settled by the cheapest of three routes that can."""

import numpy as np

from jaxpost.engine import (
    Array,
    Batch,
    Method,
    block_size,
    bound,
    cascade,
    each_cell,
    namespace,
    surely,
    write_rows,
)
from jaxpost.expectation._increment import increment_sign
from jaxpost.expectation.methods._choice import adaptive_strips, choose_methods
from jaxpost.families import AbstractFamily
from jaxpost.priors import nearest_atom


def error_bound(accuracy: float, log_psi: Array) -> Array:
    """A bound on the error of a computed log ψ, given the problem's `accuracy`."""
    return accuracy * namespace(log_psi).maximum(abs(log_psi), 1.0)


def _difference_signs(accuracy: float, logs: Array) -> Array:
    xp = namespace(logs)
    before, after = logs[:, :-1], logs[:, 1:]
    zero = xp.minimum(before, after) == -np.inf
    errors = error_bound(accuracy, logs)
    settled = zero | (abs(after - before) > errors[:, :-1] + errors[:, 1:])
    return xp.where(settled, (after > before) * 1.0 - (after < before), np.nan)


def _log_complement(batch: Batch, wanted: Array) -> Array:
    """log(1 − ψ) for a discrete prior, as the sum of ψ over the other atoms."""
    xp, problem = namespace(batch, wanted), batch.problem
    atoms = xp.sort(problem.prior.listed_atoms(), axis=-1)
    problems, count = atoms.shape
    repeat = xp.pad(atoms[:, 1:] == atoms[:, :-1], ((0, 0), (1, 0)))
    rival = ~repeat & ~xp.isnan(atoms) & (atoms != nearest_atom(atoms, problem.theta0)[:, None])
    rivals = batch.take(xp.repeat(xp.arange(problems), count))
    wanted = wanted[:, None] & rival[..., None]
    rivals = rivals.with_fields(theta0=atoms.ravel()).replace(
        wanted=wanted.reshape(rivals.size, -1)
    )
    logs = cascade(choose_methods(rivals), rivals).reshape(wanted.shape)
    logs = xp.where(rival[..., None], logs, -np.inf)
    top = xp.maximum(logs.max(axis=1), -1e300)
    return top + xp.log(xp.exp(logs - top[:, None]).sum(axis=1))


def step_signs(batch: Batch, log_psi: Array) -> Array:
    """1, −1, 0 for proved level or NaN for undecided, between consecutive n of a flat batch."""
    xp, problem = namespace(batch, log_psi), batch.problem
    prior, atoms = problem.prior, problem.prior.listed_atoms()
    signs = _difference_signs(problem.accuracy, log_psi)

    # Corollary 5: under its own data, belief in θ0 never falls once the posterior is proper.
    same = (problem.theta0 == problem.theta1) | (
        nearest_atom(atoms, problem.theta0) == problem.theta1
    )
    same = same.all(axis=-1) if problem.family.event_rank else same
    signs = xp.where(same[:, None] & xp.isnan(signs), 1.0, signs)
    is_known = (log_psi[:, :-1] < np.inf) & ~xp.isnan(log_psi[:, 1:])
    usable = is_known & (prior.is_proper | (batch.n[:, :-1] > 0))

    if prior.is_discrete and not problem.family.event_rank:
        # Close to 1, ψ has lost its digits, but 1 − ψ has not.
        flat = xp.isnan(signs) & is_known & (log_psi[:, :-1] > -0.1)

        def by_complement(rows: Array, signs: Array) -> Array:
            steps = flat[rows]
            ends = xp.pad(steps, ((0, 0), (1, 0))) | xp.pad(steps, ((0, 0), (0, 1)))
            found = -_difference_signs(problem.accuracy, _log_complement(batch.take(rows), ends))
            return xp.where(steps, found, signs[rows])

        size = 2 * block_size(batch) // atoms.shape[-1]
        signs = write_rows(by_complement, flat.any(axis=1), size, signs)

    if not isinstance(problem.family, AbstractFamily) or problem.family.is_checked:
        return signs
    if surely(~(is_open := xp.isnan(signs) & usable)):
        return signs
    increment = Method("increment", bound(each_cell, f=increment_sign), 1, adaptive_strips(batch))
    found = cascade([increment], batch.replace(n=batch.n[:, :-1], wanted=is_open))
    return xp.where(is_open, found, signs)
