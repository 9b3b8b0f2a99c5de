"""Any change to code that shapes a result retires it, and no other change does."""

import importlib
import sys

import pytest

from cmlib import versions

FITS, FEATURES = "cmlib.fits.jobs", "cmlib.data.photos.features"


@pytest.fixture
def edit(monkeypatch):
    def forget():
        versions.code_version.cache_clear()
        versions._parsed.cache_clear()

    def edit(module, old, new):
        source = versions.SOURCES[module].decode()
        assert old in source
        monkeypatch.setitem(versions.SOURCES, module, source.replace(old, new).encode())
        forget()

    yield edit
    forget()


@pytest.mark.parametrize(
    ("module", "old", "new", "cached_by", "retired"),
    [
        ("cmlib.evaluation", "c >= 0.5", "c > 0.5", FITS, True),
        ("cmlib.evaluation", "c >= 0.5", "c > 0.5", "cmlib.measures.leakage", True),
        ("cmlib.data.photos.backbones", "0.485", "0.5", FEATURES, True),
        ("cmlib.data.photos.backbones", "0.485", "0.5", FITS, True),
        ("cmlib.measures.probes", "FOLDS = 5", "FOLDS = 4", "cmlib.course.calibration", True),
        ("cmlib.measures.probes", "FOLDS = 5", "FOLDS = 4", FITS, False),
        ("cmlib.losses", "The objective of", "What is minimised in", FITS, False),
    ],
)
def test_an_edit_to_the_library(edit, module, old, new, cached_by, retired):
    before = versions.code_version(cached_by)
    edit(module, old, new)
    assert (versions.code_version(cached_by) != before) == retired


def test_a_file_that_moves_is_still_followed(edit, monkeypatch):
    monkeypatch.setitem(versions.SOURCES, "cmlib.elsewhere", versions.SOURCES["cmlib.losses"])
    edit("cmlib.training.objective", "cmlib.losses", "cmlib.elsewhere")
    before = versions.code_version(FITS)
    edit("cmlib.elsewhere", "< randint", "> randint")
    assert versions.code_version(FITS) != before


PARTS = """
from torch import nn
SCALE = 2
def squash(x):
    return x.tanh()
class Head(nn.Module):
    def forward(self, x):
        return SCALE * squash(x) + 1
"""
MINE = """
import cmlib
class Mine(cmlib.ConceptModel):
    def __init__(self, data, recipe):
        self.head = {head}()
"""


@pytest.mark.parametrize(("old", "new"), [("+ 1", "- 1"), ("tanh", "relu"), ("= 2", "= 3")])
@pytest.mark.parametrize("where", ["the same notebook", "another file"])
def test_an_edit_to_what_a_module_of_your_own_uses(tmp_path, monkeypatch, where, old, new):
    def version(parts):
        code = parts + MINE.format(head="Head")
        if where == "another file":
            (tmp_path / "my_parts.py").write_text(parts)
            sys.modules.pop("my_parts", None)
            importlib.invalidate_caches()
            code = "import my_parts" + MINE.format(head="my_parts.Head")
        exec(code, names := {"__name__": "notebook"})
        return versions.user_version(names["Mine"])

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    assert version(PARTS) == version("\n# a comment" + PARTS) != version(PARTS.replace(old, new))
