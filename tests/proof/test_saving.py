"""Saving a certificate or a find never loses another."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor

import pytest
from oracles import ROOT

import jaxpost as jp

FIGURE_2 = ROOT / "examples" / "figure2.toml"
RECORD = (ROOT / "records" / "atoms3.json").read_text()


def certificate(**changes):
    return jp.certify_table(jp.files.read_table(FIGURE_2) | changes)


def find(proof, **changes):
    outcome = {"objective": "modes", "score": proof.count, "rounds": 1, "interrupted": False}
    return jp.Find(**vars(proof), **outcome | changes)


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


@pytest.mark.parametrize("older", [RECORD, "notes", '{"modes": []}', "{}"])
@pytest.mark.parametrize("make", [lambda proof: proof, find])
def test_a_better_find_or_another_kind_of_file_stays(tmp_path, capsys, older, make):
    path, proof = tmp_path / "found.json", make(certificate())
    path.write_text(older)
    assert proof.save(path) == tmp_path / "found-new-1.json"
    assert "found-new-1.json" in capsys.readouterr().err
    assert contents(tmp_path) == {"found.json": older, "found-new-1.json": f"{proof.to_json()}\n"}
    assert proof.save(path, overwrite=True) == path
    assert jp.verify(path).count == 8


def test_a_worse_find_is_moved_aside(tmp_path, capsys):
    path = certificate().save(tmp_path / "found.json")
    older = path.read_text()
    assert find(jp.verify(ROOT / "records" / "atoms3.json")).save(path) == path
    assert "found-earlier-1.json" in capsys.readouterr().err
    assert contents(tmp_path) == {"found.json": RECORD, "found-earlier-1.json": older}


@pytest.mark.parametrize(
    ("record", "changes"),
    [
        ("poisson3", {}),
        ("atoms4", {}),
        ("atoms3", {"objective": "rebound"}),
        ("atoms3", {"interrupted": True}),
    ],
)
def test_more_modes_from_another_kind_of_search_are_not_better(tmp_path, record, changes):
    path = certificate().save(tmp_path / "found.json")
    saved = find(jp.verify(ROOT / "records" / f"{record}.json"), **changes).save(path)
    assert jp.verify(path).count == 8 < jp.verify(saved).count


def test_only_a_file_that_says_nothing_more_is_replaced(tmp_path, capsys):
    path = tmp_path / "proof.json"
    path.touch()
    for n_max in 10, 30, 30:
        assert certificate(n_max=n_max).save(path) == path
    assert (len(contents(tmp_path)), capsys.readouterr().err) == (1, "")
    certificate(n_max=25).save(path)
    assert jp.verify(tmp_path / "proof-earlier-1.json").exact["n_max"] == 30


@pytest.mark.parametrize("attempt", range(5))
def test_finds_that_are_saved_at_once_are_all_kept(attempt, tmp_path):
    proof = certificate()
    finds = [
        find(dataclasses.replace(proof, exact=proof.exact | {"theta1": i}, modes=(1,) * i))
        for i in range(24)
    ]
    with ThreadPoolExecutor(8) as pool:
        [*pool.map(lambda x: x.save(tmp_path / "found.json"), finds)]
    assert sorted(contents(tmp_path).values()) == sorted(f"{x.to_json()}\n" for x in finds)


def test_the_command_says_where_and_obeys_overwrite(run, tmp_path):
    (tmp_path / "found.json").write_text(RECORD)
    code, _, err = run("certify --out found.json", FIGURE_2)
    assert (code, "found-new-1.json" in err, contents(tmp_path)["found.json"]) == (0, True, RECORD)
    assert run("certify --out found.json --overwrite", FIGURE_2)[::2] == (0, "")
    assert jp.verify(tmp_path / "found.json").count == 8


def test_the_lock_of_a_killed_process_is_taken_over(tmp_path, monkeypatch):
    monkeypatch.setattr("jaxpost.files._writing._STALE_SECONDS", 0.05)
    (tmp_path / ".found.json.lock").touch()
    certificate().save(tmp_path / "found.json")
    assert [path.name for path in tmp_path.iterdir()] == ["found.json"]
