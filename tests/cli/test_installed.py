"""The wheel, in a new environment and an empty folder. It borrows this one's dependencies."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from cmlib.cli import main
from cmlib.storage import checkout


def test_the_wheel_runs_a_chapter_away_from_the_repository(tmp_path):
    def call(*command):
        done = subprocess.run(command, cwd=tmp_path / "empty", capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    (tmp_path / "empty").mkdir()
    venv.create(tmp_path / "env", symlinks=True)
    python, pip = tmp_path / "env" / "bin" / "python", [sys.executable, "-m", "pip"]
    call(
        *pip, "wheel", "--no-deps", "--no-index", "--no-build-isolation", "-w", tmp_path, checkout()
    )
    call(*pip, "--python", python, "install", "--no-deps", "--no-index", *tmp_path.glob("*.whl"))
    packages = Path(call(python, "-c", "import site; print(site.getsitepackages()[0])"))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert call(python, "-c", "import cmlib; print(cmlib.__file__)").startswith(str(packages))

    call(python.with_name("cmlib"), "run", "04", "--profile", "smoke", "-p", "n_seeds", "1")
    assert list(tmp_path.glob("empty/figures/aviary--smoke*/stored_real_photos.png"))
    call(python.with_name("cmlib"), "init", "course")
    assert len(list((tmp_path / "empty/course").glob("*.ipynb"))) == 8
    assert (packages / "cmlib/cli/site/static/style.css").exists() and (
        packages / "cmlib/docs/api.md"
    ).exists()


def test_init_never_overwrites_an_edit(tmp_path, capsys):
    assert main(["init", str(tmp_path)]) == 0
    assert not [path for path in tmp_path.iterdir() if "](../" in path.read_text("utf-8")]
    first, second, *_ = sorted(tmp_path.glob("*.ipynb"))
    first.write_text("my notes")
    second.unlink()
    assert main(["init", str(tmp_path)]) == 0
    assert first.read_text() == "my notes" and second.exists()
    assert f"{first}: differs, so it is left as it is" in capsys.readouterr().out
