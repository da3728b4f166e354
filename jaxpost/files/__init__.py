"""Problems as TOML or JSON files."""

from jaxpost.files._problem import ProblemFile, build_problem, read_problem
from jaxpost.files._table import read_table

__all__ = ["ProblemFile", "build_problem", "read_problem", "read_table"]
