"""The search for priors whose ψ behaves worst."""

from jaxpost.searching._find import Find
from jaxpost.searching._search import search

__all__ = ["Find", "search"]
