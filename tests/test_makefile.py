"""The Makefile's first step, with stand-ins for Python that only note what they were asked."""

import shutil
import subprocess

import pytest

from cmlib.storage import checkout

PYTHON = """#!/bin/sh
echo "{version} $*" >> {log}
case "$*" in
  --version) echo Python {version};;
  -c*) exit {too_old};;
  "-m venv"*) mkdir -p .venv/bin; touch .venv/pyvenv.cfg; cp "$0" .venv/bin/python;;
esac
"""


@pytest.mark.skipif(not shutil.which("make"), reason="there is no make")
def test_an_old_python_is_named_and_a_second_try_installs_only_the_course(tmp_path):
    def make(python):
        command = ["make", "figures", f"PYTHON=./{python}", "VENV=.venv"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    for name in ("Makefile", "pyproject.toml"):
        shutil.copy(checkout() / name, tmp_path)
    for version in ("3.9", "3.12"):
        script = PYTHON.format(version=version, log=tmp_path / "log", too_old=int(version == "3.9"))
        (tmp_path / version).write_text(script)
        (tmp_path / version).chmod(0o755)
    refused = make("3.9")
    assert refused.returncode and "3.11.4 or later, and ./3.9 is Python 3.9" in refused.stderr
    assert not (tmp_path / ".venv").exists()

    subprocess.run(["./3.9", "-m", "venv"], cwd=tmp_path)  # as an earlier release left it
    assert make("3.12").returncode == 0
    log = (tmp_path / "log").read_text()
    assert "3.12 -m venv --clear .venv" in log and "3.12 -m cmlib run" in log and "dev" not in log
