"""A scan over several devices, which are simulated on the CPU."""

import json
import os
import subprocess
import sys

import pandas as pd
from oracles import figure_2_scan

import jaxpost as jp

PROGRAM = """
import json, sys
import jax
import jaxpost as jp
from jaxpost.scanning import _runners

used, compute = set(), _runners.compute_chunk

def watched(*arguments):
    used.add(jax.default_device.value.id)
    return compute(*arguments)

_runners.compute_chunk = watched
jp.scan(json.loads(sys.argv[1]), sys.argv[2], chunk_size=20, progress=False)
print(sorted(used))
"""


def test_every_device_takes_chunks_and_the_rows_are_the_same(tmp_path):
    spec = figure_2_scan()
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, json.dumps(spec), tmp_path / "three"],
        env=os.environ | {"JAX_NUM_CPU_DEVICES": "3", "JAX_PLATFORMS": "cpu"},
        capture_output=True,
        text=True,
    )
    assert done.stdout == "[0, 1, 2]\n", done.stderr
    jp.scan(spec, tmp_path / "one", progress=False)
    pd.testing.assert_frame_equal(*(pd.read_parquet(tmp_path / name) for name in ("three", "one")))
