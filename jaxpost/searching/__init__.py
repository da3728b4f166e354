"""The search for priors whose ψ behaves worst."""

from jaxpost.searching._search import Find, search

__all__ = ["Find", "search"]
