"""Values computed from the definition in high precision."""

import numpy as np
import pytest
from oracles import arguments, assert_accurate, reference

import jaxpost as jp


@pytest.mark.parametrize("case", reference("psi"), ids=lambda case: case["name"])
def test_reference_value(case):
    problem, n = arguments(case), np.array(case["n"])
    tolerance = np.where((n <= 10**4) & problem[1].is_named, 1e-11, 1e-9)
    expected = np.array(case["log_psi"], float)
    assert_accurate(jp.log_psi(*problem, n), expected, tolerance)
    np.testing.assert_allclose(jp.psi(*problem, n), np.exp(expected), rtol=1e-9, atol=1e-307)
