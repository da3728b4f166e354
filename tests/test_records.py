"""The certificates in records/, and the docs' table of them."""

import re
import sys
from fractions import Fraction

import pytest
from matplotlib import image
from oracles import ROOT

import jaxpost as jp
import records

TABLE = dict(
    re.findall(
        r"records/(\w+)\.json\) \|[^|]*\| (\d+) \|", (ROOT / "docs" / "search.md").read_text()
    )
)


def test_every_record_has_its_search_and_its_row():
    assert {path.stem for path in records.RECORDS.iterdir()} == set(records.SEARCHES) == set(TABLE)


@pytest.mark.parametrize("name", records.SEARCHES)
def test_a_record_is_proved_and_meets_its_constraints(name):
    proof, search = jp.verify(records.RECORDS / f"{name}.json"), records.SEARCHES[name]
    weights = proof.exact["prior"].get("weights", [1])
    assert proof.count == int(TABLE[name])
    assert len(weights) == search.get("atoms", search.get("betas"))
    assert min(weights) / sum(weights) >= Fraction(1, 3001)
    assert proof.all_n == name.startswith("atoms")
    assert bool(proof.not_log_concave) == ("objective" in search)


@pytest.mark.parametrize("name", ["atoms3", "atoms5"])
def test_the_kernels_agree(name):
    proof = jp.verify(records.RECORDS / f"{name}.json")
    assert tuple(jp.modes(*proof.problem).is_maximum.nonzero()[0]) == proof.modes


def test_the_picture(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "DRAWN", {"atoms3": "three", "atoms5": "five"})
    monkeypatch.setattr(sys, "argv", ["records.py", "--draw", str(tmp_path / "records.png")])
    records.main()
    assert image.imread(tmp_path / "records.png").std() > 0
