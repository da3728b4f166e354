"""Problems as TOML or JSON files."""

from jaxpost.files._fractions import digits, intended, simplest_between
from jaxpost.files._problem import (
    DEFAULT_N_MAX,
    ProblemFile,
    build_family,
    build_problem,
    describe,
    parse_problem,
    read_problem,
)
from jaxpost.files._table import Table, check_name, fold_name, number, numbers, read_table
from jaxpost.files._writing import as_json, check_writable, write_whole

__all__ = [
    "DEFAULT_N_MAX",
    "ProblemFile",
    "Table",
    "as_json",
    "build_family",
    "build_problem",
    "check_name",
    "check_writable",
    "describe",
    "digits",
    "fold_name",
    "intended",
    "number",
    "numbers",
    "parse_problem",
    "read_problem",
    "read_table",
    "simplest_between",
    "write_whole",
]
