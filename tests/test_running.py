"""What happens around any command: warnings, a full disk and the compilation cache."""

import contextlib
import errno
import os
import subprocess
import sys
import warnings
from pathlib import Path
from unittest import mock

import pytest
from support import FIXTURES

import orcaid_jax as ox
from orcaid_jax.cli import cache, commands, running
from orcaid_jax.teachers import FarBelowRecord

RULES = str(FIXTURES / "pendulum.json")
COMPILE = """
import resource, sys, jax
from orcaid_jax.cli import commands, main
def show(options):
    '''Compiles two programs, with a limit on the size of files.'''
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]),) * 2)
    print(jax.jit(jax.lax.neg)(1), jax.jit(jax.lax.abs)(1))
commands.show = show
sys.exit(main(["show", "rules.json"]))
"""


@pytest.mark.filterwarnings("always")
def test_each_distinct_warning_comes_once(capsys):
    with running._warnings_as_lines():
        for text in "a leak", "a clock", "a leak":
            warnings.warn(text, ox.OrcaidWarning, stacklevel=1)
        for text in "scores 5", "scores 6":
            warnings.warn(text, FarBelowRecord, stacklevel=1)
    assert capsys.readouterr().err.splitlines() == ["a leak", "a clock", "scores 6"]


@pytest.mark.parametrize(("users", "set_here"), [(None, 0.05), ("3", None)])
def test_the_cache_keeps_small_programs_unless_the_user_chose(users, set_here, monkeypatch):
    name = "jax_persistent_cache_min_compile_time_secs"
    monkeypatch.delenv(name.upper(), raising=False)
    if users:
        monkeypatch.setenv(name.upper(), users)
    monkeypatch.setattr("jax.config.update", (settings := {}).__setitem__)
    with cache.compilation_cache():
        assert settings.get(name) == set_here


def test_verify_spells_names_as_the_rules_do(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(running, "compilation_cache", contextlib.nullcontext)
    text = Path(RULES).read_text("utf-8").replace("torque", "τ").replace("theta_dot", "θ / s")
    (tmp_path / "rules.json").write_text(text, "utf-8")
    assert running.main(["verify", str(tmp_path / "rules.json"), "--state=1,0,0"]) == 0
    printed = capsys.readouterr().out
    assert "-2 <= τ <= 2" in printed and ', "θ / s" = ' in printed


def test_rules_that_cannot_be_saved_are_still_printed(tmp_path, capsys):
    rules, out = ox.load(RULES), tmp_path / "rules.json"
    out.write_text("an earlier result")
    full = mock.patch("os.fsync", side_effect=OSError(errno.ENOSPC, "No space left on device"))
    with full, pytest.raises(ox.OrcaidError, match=r"cannot write .*rules\.json: No space"):
        commands.publish(rules, str(out))
    assert str(rules) in capsys.readouterr().out
    assert [path.read_text() for path in tmp_path.iterdir()] == ["an earlier result"]


@pytest.mark.slow
@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux")
def test_output_to_a_full_disk_gets_one_line():
    command = [Path(sys.executable).with_name("orcaid"), "show", RULES]
    with Path("/dev/full").open("w") as full:
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and "No space" in line


@pytest.mark.slow
def test_the_compilation_cache_heals(tmp_path):
    folder = tmp_path / "cache[1]"
    variables = os.environ | {
        "JAX_COMPILATION_CACHE_DIR": str(folder),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }

    def run(limit):
        command = [sys.executable, "-c", COMPILE, str(limit)]
        result = subprocess.run(command, env=variables, capture_output=True, text=True)
        assert result.stdout == "-1 1\n", result.stderr
        return result.stderr.splitlines()

    (line,) = run(100)
    assert "Cannot write to the cache" in line and not any(folder.iterdir())
    assert not run(10**9)
    first, second = folder.iterdir()
    os.truncate(first, 100), os.truncate(second, 0)
    assert not run(10**9)
    assert min(first.stat().st_size, second.stat().st_size) > 100
