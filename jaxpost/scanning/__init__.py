"""Grids of problems that outgrow memory and one machine. Arrow and xarray load only when used."""

from jaxpost.scanning._reading import open_scan, problem_at, table_at
from jaxpost.scanning._scan import ScanEstimate, ScanResult, estimate_scan, scan
from jaxpost.scanning._spec import Spec

__all__ = [
    "ScanEstimate",
    "ScanResult",
    "Spec",
    "estimate_scan",
    "open_scan",
    "problem_at",
    "scan",
    "table_at",
]
