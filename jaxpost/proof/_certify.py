"""From a problem to its certificate. FLINT is imported only once a proof is wanted."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from jaxpost import expectation
from jaxpost.engine import ArrayLike, as_real, broadcast_batch_shapes, enforce, require_concrete
from jaxpost.families import AbstractModel
from jaxpost.files import Table, build_problem, describe, parse_problem
from jaxpost.priors import AbstractPrior, nearest_atom
from jaxpost.proof._certificate import Certificate
from jaxpost.proof._model import Model, NoProofError

REACH = 10_000
"""The largest N of the theorem, past n_max, up to which steps are decided one by one."""


def certify(
    family: AbstractModel,
    prior: AbstractPrior,
    theta0: ArrayLike,
    theta1: ArrayLike,
    n_max: ArrayLike,
    *,
    log_concavity: bool = True,
) -> Certificate:
    """Prove the modes of one problem up to n_max, and if possible that there are no others.

    Each float stands for the shortest decimal or fraction that rounds to it, such as 17/20 for
    0.85. Families and priors hold floats, so give `certify_table` any fractions of over 15 digits.
    A problem of a kind that has no proof gets a certificate that is not `proved`.

    Parameters
    ----------
    family, prior, theta0, theta1, n_max
        As for `modes`, but one concrete problem.
    log_concavity
        Whether to prove also where ψ fails to be log-concave.

    Returns
    -------
    Certificate
        The problem in exact fractions, its modes, and what is proved of them.

    Examples
    --------
    >>> from jaxpost import families, priors
    >>> prior = priors.Discrete(atoms=[0.2, 0.5, 0.85], weights=[2000, 1, 1000])
    >>> proof = certify(families.Bernoulli(), prior, 0.2, 0.5, n_max=40)
    >>> proof.modes, proof.all_n
    ((2, 4, 6, 11, 13, 15, 17, 19), True)
    >>> certify(families.Bernoulli(), priors.Beta(7, 1), 3 / 4, 9 / 10, n_max=40).not_log_concave
    (2, 3, 4)
    """
    problem, last = expectation.Problem.of(family, prior, theta0, theta1), as_real("n_max", n_max)
    message = "certify needs concrete numbers, so it cannot run under jit, vmap or grad"
    require_concrete(message, problem, last)
    if shape := broadcast_batch_shapes(problem):
        raise ValueError(f"certify takes one problem, but this is a batch of shape {shape}")
    if problem.family.event_rank:
        raise ValueError(
            f"there are no proofs for {type(family).__name__} data, whose θ is a vector"
        )
    # A θ that misses an atom by a rounding error means that atom.
    thetas = np.array([problem.theta0, problem.theta1])
    atoms = nearest_atom(problem.prior.listed_atoms(), thetas)
    values = problem.family, problem.prior, *np.where(np.isnan(atoms), thetas, atoms), last
    keys = "family", "prior", "theta0", "theta1", "n_max"
    table = {key: describe(key, value) for key, value in zip(keys, values, strict=True)}
    # Families and priors hold floats, but a θ that is given exactly can stay so.
    for key, theta, atom in zip(keys[2:], (theta0, theta1), atoms, strict=False):
        if isinstance(theta, Fraction) and np.isnan(atom):
            table[key] = theta
    return certify_table(table, log_concavity=log_concavity)


def checked(table: Table) -> Table:
    """The exact problem in a table, if it is valid."""
    exact = parse_problem(table)
    problem = expectation.Problem.of(*build_problem(exact)[:4])
    if shape := broadcast_batch_shapes(problem):
        raise ValueError(f"a certificate is for one problem, but this is a batch of shape {shape}")
    enforce(problem.requirements())
    expectation.as_n_max(exact["n_max"])
    return exact


def certify_table(table: Table, *, log_concavity: bool = True) -> Certificate:
    """`certify` for a dict laid out like a problem file. Its fractions and strings stay exact.

    Parameters
    ----------
    table
        Has the keys `family`, `prior`, `theta0`, `theta1` and perhaps `n_max`.
    log_concavity
        As for `certify`.

    Returns
    -------
    Certificate

    Examples
    --------
    >>> table = {"family": "bernoulli", "prior": "beta:7,1", "theta0": "3/4", "theta1": "9/10"}
    >>> certify_table(table | {"n_max": 10}).not_log_concave
    (2, 3, 4)
    """
    exact = checked(table)
    try:
        certificate, signs = prove(exact, log_concavity)
    except NoProofError as error:
        found = expectation.modes(*build_problem(exact))
        reason = f"numerical only: {error}"
        if found.undecided:
            reason += f"; {found.undecided} undecided steps may hide more modes"
        modes = tuple(np.flatnonzero(np.asarray(found.is_maximum)).tolist())
        return Certificate(exact, modes, proved=False, reason=reason)
    return extend(certificate, signs, 0)[0]


def prove(exact: Table, log_concavity: bool) -> tuple[Certificate, Iterator[int]]:
    """The certificate up to n_max, and the signs of all the steps, for `extend`."""
    from jaxpost.proof._signs import convex_centres, modes_of, step_signs

    model, n_max = Model.of(exact), int(exact["n_max"])
    model.check_limits(n_max)
    steps = step_signs(model)
    signs = list(itertools.islice(steps, n_max))
    certificate = Certificate(
        exact,
        tuple(modes_of(signs)),
        proved=True,
        ties=tuple(n for n, sign in enumerate(signs) if sign == 0),
        not_log_concave=convex_centres(model, n_max) if log_concavity else None,
    )
    return certificate, itertools.chain(signs, steps)


def extend(
    certificate: Certificate, signs: Iterator[int], look_until: int
) -> tuple[Certificate, int | None]:
    """The certificate with `all_n` settled, and the first mode that it lacks if one is seen.

    Where the theorem cannot help, the steps below `look_until` are still searched for such a mode.
    """
    from jaxpost.proof._decrease import decreasing_from
    from jaxpost.proof._signs import modes_of

    bound, missed, is_covered, reason = None, None, False, ""
    try:
        bound = decreasing_from(Model.of(certificate.exact))
        if bound > max(REACH, certificate.exact["n_max"]):
            raise NoProofError(f"the theorem's N = {bound:,} is beyond the reach of {REACH:,}")
        steps, is_covered = bound + 1, True
    except NoProofError as error:
        steps, reason = look_until, str(error)
    try:
        modes = modes_of(itertools.islice(signs, steps))
        missed = next(itertools.islice(modes, certificate.count, None), None)
    except NoProofError as error:
        is_covered, reason = False, str(error)
    reason = reason if missed is None else f"there is another mode at n = {missed}"
    changes = {"all_n": is_covered and missed is None, "reason": reason, "decreasing_from": bound}
    return dataclasses.replace(certificate, **changes), missed


def theorem_bound(exact: Table) -> float:
    """The theorem's N for an exact table, or ∞ where it does not apply."""
    from jaxpost.proof._decrease import decreasing_from

    try:
        return decreasing_from(Model.of(exact))
    except NoProofError:
        return math.inf
