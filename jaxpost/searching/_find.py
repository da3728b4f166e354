"""The result of a search, and when it is better than one that is stored."""

import dataclasses
from typing import Any

from jaxpost.files import Table
from jaxpost.proof import Certificate, Stored
from jaxpost.searching._objectives import MODES


def _category(exact: Table) -> tuple[Any, ...]:
    """Finds compete only if they have one family, and priors of one kind and size."""
    prior = exact["prior"]
    return exact["family"], prior["kind"], len(prior.get("weights", ()))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Find(Certificate):
    """The certificate of the best problem that a search found."""

    objective: str
    """What was maximised: a name that `search` takes, or "objective" for a function."""
    score: float
    """The objective's value for that problem."""
    rounds: int
    """How many rounds were begun."""
    interrupted: bool
    """Whether Ctrl-C was pressed."""

    def _outranks(self, stored: Stored) -> bool:
        # A file does not say what it was searched for, so only its modes can be compared.
        return (
            self.objective == MODES.name
            and not self.interrupted
            and _category(self.exact) == _category(stored.exact)
            and (self.count, self.all_n) > (stored.mode_count, stored.table.get("all_n") is True)
        )

    @property
    def _tag(self) -> str:
        return "interrupted" if self.interrupted else "new"
