"""What loads when, and which way imports run."""

import ast
import os
import re
import subprocess
import sys

import pytest
from oracles import ROOT

import jaxpost as jp


def python(*words):
    environment = {key: value for key, value in os.environ.items() if key != "JAX_ENABLE_X64"}
    done = subprocess.run([sys.executable, *words], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("words", ["--help", "sample-size --help"])
def test_help_does_not_wait_for_jax(words):
    done = python("-X", "importtime", "-m", "jaxpost", *words.split())
    assert done.stdout.startswith("Usage: jaxpost")
    assert re.search(r"\| +typer$", done.stderr, re.MULTILINE)
    assert not re.search(r"\| +jax$", done.stderr, re.MULTILINE)


@pytest.mark.parametrize("imports", ["jaxpost, jax", "jax, jaxpost"])
def test_64_bits_are_on_in_either_order_and_psi_loads_little(imports):
    program = f"""
import os, sys, {imports}
print(jax.numpy.ones(1).dtype)
jaxpost.psi(jaxpost.families.Bernoulli(), jaxpost.priors.Beta(1, 1), 0.5, 0.5, 3)
print("JAX_ENABLE_X64" in os.environ)
print(*{{"flint", "dask", "matplotlib", "optax", "pyarrow", "scipy.special"}} & sys.modules.keys())
"""
    assert python("-c", program).stdout.split() == ["float64", "False"]


def test_every_public_name_exists_and_no_other():
    assert all(hasattr(jp, name) for name in jp.__all__)
    assert set(jp.__all__) <= set(dir(jp))
    assert not hasattr(jp, "Batch")


def test_imports_run_down_the_layout_in_the_docs():
    layout = (ROOT / "docs" / "architecture.md").read_text().split("\n## ")[1]
    order = re.findall(r"^\| `(\w+)` \|", layout, re.MULTILINE)
    assert sorted(order) == sorted(path.parent.name for path in ROOT.glob("jaxpost/*/__init__.py"))
    for place, package in enumerate(order):
        for path in (ROOT / "jaxpost" / package).glob("*.py"):
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxpost"):
                    used = node.module.split(".")[1:2] or [alias.name for alias in node.names]
                    assert not set(used) & set(order[place + 1 :]), path
