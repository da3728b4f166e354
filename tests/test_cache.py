"""The compiled code that commands keep. Every cache here is in a temporary folder."""

import os
import subprocess
import sys

import pytest

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME moves the cache on Linux"),
]

COMMAND = "-m jaxpost psi --family normal:1 --prior normal:0,1 --theta0 0 --theta1 1 --n-max 3"


def run(home, words=COMMAND, **variables):
    environment = {key: value for key, value in os.environ.items() if "_CACHE_" not in key}
    environment |= {"XDG_CACHE_HOME": str(home), **variables}
    done = subprocess.run([sys.executable, *words.split()], env=environment, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    return done.stdout


def entries(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*-cache")}


def test_a_command_keeps_its_programs_within_a_bound(tmp_path):
    first, kept = run(tmp_path), entries(tmp_path / "jaxpost" / "jax")
    assert kept
    (tmp_path / "jaxpost" / "jax" / "left-by-a-kill-cache").write_bytes(b"half")
    assert (run(tmp_path), entries(tmp_path)) == (first, kept)

    # A longer curve is another program, for which the first must make room.
    bound = sum(path.stat().st_size for path in kept) * 3 // 2
    run(tmp_path, f"{COMMAND}000", JAX_COMPILATION_CACHE_MAX_SIZE=str(bound))
    assert entries(tmp_path).keys() - kept.keys()
    assert sum(path.stat().st_size for path in entries(tmp_path)) <= bound


def test_a_cache_that_cannot_be_written_is_passed_over(tmp_path):
    (tmp_path / "file").write_text("")
    assert run(tmp_path / "file")
    (tmp_path / "jaxpost" / "jax" / ".lockfile").mkdir(parents=True)
    assert run(tmp_path)


def test_the_users_own_folder_wins_and_the_library_sets_none(tmp_path):
    run(tmp_path / "home", JAX_COMPILATION_CACHE_DIR=str(tmp_path / "own"))
    assert entries(tmp_path / "own")
    (tmp_path / "a.py").write_text(
        "import jaxpost.cli, jaxpost.expectation, jax; print(jax.config.jax_compilation_cache_dir)"
    )
    assert run(tmp_path / "home", str(tmp_path / "a.py")) == b"None\n"
    assert not (tmp_path / "home").exists()
