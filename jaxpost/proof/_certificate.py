"""A problem in exact fractions, with what is known of its modes."""

import dataclasses
from pathlib import Path

from jaxpost.files import ProblemFile, Table, as_json, build_problem, check_writable, write_whole
from jaxpost.proof._saving import Stored, save_keeping

FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Certificate:
    """The result of `certify`, `verify` and `search`: a problem, its modes and what is proved.

    Examples
    --------
    >>> from jaxpost import certify, families, priors
    >>> proof = certify(families.Bernoulli(), priors.Beta(7, 1), 0.75, 0.9, n_max=10)
    >>> proof.proved, proof.all_n, proof.exact["theta1"]
    (True, False, Fraction(9, 10))
    """

    exact: Table
    """The problem as a problem file states it, with every number a `Fraction`."""
    modes: tuple[int, ...]
    """Every mode of ψ(0), …, ψ(n_max)."""
    proved: bool
    """Whether the fields here are proved. If not, `modes` is numerical only."""
    all_n: bool = False
    """Whether it is proved that ψ has no other mode at any n."""
    reason: str = ""
    """Why `proved` or `all_n` is false."""
    ties: tuple[int, ...] = ()
    """The n below n_max with ψ(n + 1) = ψ(n) exactly."""
    not_log_concave: tuple[int, ...] | None = None
    """The n from 2 to n_max − 1 with ψ(n − 1) ψ(n + 1) > ψ(n)², or None if that is not proved."""
    decreasing_from: int | None = None
    """The theorem's N, where it applies: ψ(n + 1) < ψ(n) for every n ≥ N."""

    @property
    def count(self) -> int:
        """The number of modes."""
        return len(self.modes)

    @property
    def problem(self) -> ProblemFile:
        """The arguments of `jaxpost.modes`, rounded to floats."""
        return build_problem(self.exact)

    def to_json(self) -> str:
        """The text of its file."""
        if not isinstance(family := self.exact["family"], dict):
            raise ValueError(
                f"a file cannot state your own family, {type(family).__name__}, unless its class "
                "is registered by families.register and keeps each argument in a field"
            )
        table = {"format_version": FORMAT_VERSION, **self.exact, "n_max": int(self.exact["n_max"])}
        table |= {"modes": self.modes, "all_n": self.all_n, "proved": self.proved}
        table |= {key: value for key in ("reason", "ties") if (value := getattr(self, key))}
        if self.not_log_concave is not None:
            table["not_log_concave"] = self.not_log_concave
        return as_json(table)

    def save(self, path: str | Path, *, overwrite: bool = False) -> Path:
        """Write a JSON file for `verify`, and return its path.

        Without `overwrite`, nothing that is there already is lost. A certificate that this one
        outranks is moved aside. Any other file stays, and this one is saved beside it. Either way
        a line on standard error says where.
        """
        path, content = Path(path), f"{self.to_json()}\n".encode()
        check_writable("path", path, (".json",))
        if not overwrite:
            return save_keeping(path, content, self._outranks, self._tag)
        write_whole(path, content)
        return path

    def _outranks(self, stored: Stored) -> bool:
        return self.count >= stored.mode_count

    @property
    def _tag(self) -> str:
        """The word in its file's name if it is saved beside another."""
        return "new"
