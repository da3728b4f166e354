"""The examples in the README and the docs. Those with a Python prompt are doctests."""

import re
import shlex
import sys

import jax
import optax
import pandas
import pytest
from matplotlib import pyplot
from oracles import ROOT

import jaxpost as jp
from jaxpost.cli import main
from jaxpost.searching._population import Effort

BLOCK = re.compile(r"^```(sh|python|toml|json)\n(.*?)^```", re.DOTALL | re.MULTILINE)
COMMAND = re.compile(r"(?:^|\.venv/bin/)(jaxpost .*)", re.MULTILINE)
PAGES = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if (
        blocks := [
            b for b in BLOCK.findall(page.read_text()) if b[0] != "sh" or COMMAND.search(b[1])
        ]
    )
}


def as_commands(language, text, folder):
    if language == "sh":
        return COMMAND.findall(text.replace("\\\n", ""))
    (folder / f"example.{language}").write_text(text)
    if "[axes]" in text:
        return [f"jaxpost scan example.{language} --dry-run"]
    # The file's own n_max would only take longer.
    return [f"jaxpost {'verify' if 'all_n' in text else 'psi --n-max 8'} example.{language}"]


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(page, tmp_path, monkeypatch, capsys):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "data.csv").write_text("name,height\nfirst,1.5\nsecond,1.75\nthird,2.5\n")
    monkeypatch.chdir(tmp_path)
    # The searches are cut short here, and `benchmark_search.py` runs them whole.
    effort = Effort.of
    monkeypatch.setattr(Effort, "of", lambda ascent: effort(ascent)._replace(rounds=1))
    names = {"jp": jp, "jax": jax, "jnp": jax.numpy, "optax": optax, "pandas": pandas}
    for language, text in PAGES[page]:
        if language == "python":
            exec(text, names)
            pyplot.close("all")
            continue
        for command in as_commands(language, text, tmp_path):
            monkeypatch.setattr(sys, "argv", shlex.split(command, comments=True))
            with pytest.raises(SystemExit) as exit:
                main()
            out, err = capsys.readouterr()
            assert (exit.value.code, bool(out)) == (0, True), f"{command}: {err}"
            for written in re.findall(r"--(?:out|plot) (\S+)", command):
                assert (tmp_path / written).exists()
