"""Pictures. Each function draws on the Axes that it is given, or on new ones, and returns them."""

from jaxpost.plot._curves import bends, curvature, curve, psi
from jaxpost.plot._law import fan, power
from jaxpost.plot._risk import risk
from jaxpost.plot._scan import scan_map

__all__ = ["bends", "curvature", "curve", "fan", "power", "psi", "risk", "scan_map"]
