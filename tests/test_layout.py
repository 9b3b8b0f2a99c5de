"""Imports point one way, so the paper's part can be read without the rest."""

import re
import subprocess
import sys

import pytest

from cmlib.storage import PACKAGE

# A folder may import those after it, and the loose files. docs/contributing.md explains each.
FOLDERS = [
    "cli",
    "course",
    "evaluation",
    "measures",
    "display",
    "training",
    "data",
    "models",
    "core",
]


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_folder_imports_only_from_below(folder):
    source = "".join(file.read_text("utf-8") for file in (PACKAGE / folder).rglob("*.py"))
    imported = set(re.findall(r"(?:from|import) cmlib(?:\.| import )(\w+)", source))
    assert source and not imported & set(FOLDERS[: FOLDERS.index(folder)])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "unneeded"),
    [
        ("InputError", "torch"),
        ("intervention_loss", "pandas matplotlib ipywidgets cmlib.data cmlib.training"),
        ("compare", "matplotlib ipywidgets sklearn pooch cmlib.course"),
    ],
)
def test_a_name_imports_only_what_it_needs(name, unneeded):
    code = f"import sys, cmlib; cmlib.{name}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not set(unneeded.split()) & set(loaded)
