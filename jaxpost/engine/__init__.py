"""Batches, checks of input, the cascade of methods, derivatives, threads and devices.

Nothing here knows any statistics, and nothing outside knows whether its input is traced or where
it runs. docs/architecture.md explains how the parts fit.
"""

from jaxpost.engine._arrays import (
    EPSILON,
    Array,
    ArrayLike,
    Key,
    as_key,
    as_real,
    broadcast_shapes,
    broadcasting,
    cumulative_max,
    eagerly,
    namespace,
    precision_of,
    require_concrete,
    require_x64,
    rows_with_nan,
    stop_gradient,
    surely,
    without_slope,
)
from jaxpost.engine._batch import Batch, as_sizes, per_problem
from jaxpost.engine._cascade import cascade, methods_used
from jaxpost.engine._checks import (
    MAX_DIMENSION,
    AbstractValidated,
    Requirement,
    check_length,
    covariance_requirements,
    enforce,
    finite,
    first_nan,
    nan_where_invalid,
    positive,
    recording,
    show,
    show_index,
    whole,
)
from jaxpost.engine._closure import Closure
from jaxpost.engine._derivatives import MAX_DERIVATIVE_ORDER, Derivative, N, chained
from jaxpost.engine._devices import cores, enlarged
from jaxpost.engine._drivers import as_result, run
from jaxpost.engine._elementwise import elementwise
from jaxpost.engine._identity import lasting_digest
from jaxpost.engine._layouts import Layout, in_layouts
from jaxpost.engine._loops import Cells, empty, unfused, write_blocks, write_rows
from jaxpost.engine._map import Map, cellwise
from jaxpost.engine._methods import BatchMethod, Method, bound, each_cell, each_strip
from jaxpost.engine._parameters import (
    AbstractParameters,
    AbstractPrinted,
    broadcast_batch_shapes,
    gathered,
    matrix_field,
    named_leaves,
    theta_field,
    unbatched_field,
    vector_field,
    with_real_leaves,
    with_trailing_axes,
)
from jaxpost.engine._programs import compiled, is_tuned_for_cpu, traced_once
from jaxpost.engine._repeats import without_repeats
from jaxpost.engine._sequences import distinct, for_each, repeat, with_problem
from jaxpost.engine._staging import staged
from jaxpost.engine._tiles import BLOCK_CELLS, block_size, page_size, piece_indices
from jaxpost.engine._workers import local_workers, new_lock

__all__ = [
    "BLOCK_CELLS",
    "EPSILON",
    "MAX_DERIVATIVE_ORDER",
    "MAX_DIMENSION",
    "AbstractParameters",
    "AbstractPrinted",
    "AbstractValidated",
    "Array",
    "ArrayLike",
    "Batch",
    "BatchMethod",
    "Cells",
    "Closure",
    "Derivative",
    "Key",
    "Layout",
    "Map",
    "Method",
    "N",
    "Requirement",
    "as_key",
    "as_real",
    "as_result",
    "as_sizes",
    "block_size",
    "bound",
    "broadcast_batch_shapes",
    "broadcast_shapes",
    "broadcasting",
    "cascade",
    "cellwise",
    "chained",
    "check_length",
    "compiled",
    "cores",
    "covariance_requirements",
    "cumulative_max",
    "distinct",
    "each_cell",
    "each_strip",
    "eagerly",
    "elementwise",
    "empty",
    "enforce",
    "enlarged",
    "finite",
    "first_nan",
    "for_each",
    "gathered",
    "in_layouts",
    "is_tuned_for_cpu",
    "lasting_digest",
    "local_workers",
    "matrix_field",
    "methods_used",
    "named_leaves",
    "namespace",
    "nan_where_invalid",
    "new_lock",
    "page_size",
    "per_problem",
    "piece_indices",
    "positive",
    "precision_of",
    "recording",
    "repeat",
    "require_concrete",
    "require_x64",
    "rows_with_nan",
    "run",
    "show",
    "show_index",
    "staged",
    "stop_gradient",
    "surely",
    "theta_field",
    "traced_once",
    "unbatched_field",
    "unfused",
    "vector_field",
    "whole",
    "with_problem",
    "with_real_leaves",
    "with_trailing_axes",
    "without_repeats",
    "without_slope",
    "write_blocks",
    "write_rows",
]
