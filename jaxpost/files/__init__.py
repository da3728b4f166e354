"""Problems as TOML or JSON files."""

from jaxpost.files._fractions import (
    any_number,
    exact_number,
    intended,
    simplest_between,
    whole_number,
)
from jaxpost.files._observations import read_observations
from jaxpost.files._problem import (
    DEFAULT_N_MAX,
    ProblemFile,
    build_belief,
    build_family,
    build_parsed,
    build_problem,
    describe,
    parse_problem,
    read_problem,
)
from jaxpost.files._table import (
    Table,
    check_keys,
    check_name,
    fold_keys,
    fold_name,
    number,
    numbers,
    read_table,
)
from jaxpost.files._writing import (
    DRAFTS,
    as_json,
    check_writable,
    locked,
    reserve_beside,
    write_whole,
)

__all__ = [
    "DEFAULT_N_MAX",
    "DRAFTS",
    "ProblemFile",
    "Table",
    "any_number",
    "as_json",
    "build_belief",
    "build_family",
    "build_parsed",
    "build_problem",
    "check_keys",
    "check_name",
    "check_writable",
    "describe",
    "exact_number",
    "fold_keys",
    "fold_name",
    "intended",
    "locked",
    "number",
    "numbers",
    "parse_problem",
    "read_observations",
    "read_problem",
    "read_table",
    "reserve_beside",
    "simplest_between",
    "whole_number",
    "write_whole",
]
