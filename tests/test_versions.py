"""Any change to code that shapes a result retires it, and no other change does."""

import importlib
import sys

import pytest

from cmlib import PRESETS, versions
from cmlib.course.calibration import calibrate
from cmlib.data.photos.features import extract_features
from cmlib.fits import Job
from cmlib.measures import concept_leakage


@pytest.fixture
def edit(monkeypatch):
    def forget():
        versions._version.cache_clear()
        versions.parsed.cache_clear()

    def edit(module, old, new):
        source = versions.SOURCES[f"cmlib.{module}"].decode()
        assert old in source
        monkeypatch.setitem(versions.SOURCES, f"cmlib.{module}", source.replace(old, new).encode())
        forget()

    yield edit
    forget()


@pytest.mark.parametrize(
    ("module", "old", "new", "retired"),
    [
        ("core.evaluation", "c >= 0.5", "c > 0.5", {"hybrid", "probcbm", "leakage", "calibration"}),
        ("core.losses", "< randint", "> randint", {"hybrid", "probcbm", "calibration"}),
        ("core.recipe", "momentum=0.9", "momentum=0.8", {"hybrid", "probcbm", "calibration"}),
        ("core.models", ") + self.side_", ") - self.side_", {"hybrid", "calibration"}),
        ("models.probcbm", "5e-5", "5e-4", {"probcbm"}),
        ("models.anchors", "value > predicted", "value < predicted", {"probcbm"}),
        ("data.photos.backbones", "0.485", "0.5", {"hybrid", "probcbm", "photos", "calibration"}),
        ("measures.probes", "FOLDS = 5", "FOLDS = 4", {"leakage", "calibration"}),
        ("core.losses", "In symbols", "Formally", set()),
        ("errors", "Choose from", "Pick from", set()),
        ("core.loop", "Lower lr", "Reduce lr", set()),
        ("data.photos.backbones", "Unknown backbone", "No such backbone", set()),
        ("data.photos.files", "nearly black", "very dark", set()),
        ("training.presets", "PRESETS = {", 'PRESETS = {"new": Recipe(),', set()),
        ("training.recipes", "MODELS = {", 'MODELS = {"new": DEEP_HYBRID,', set()),
        ("progress", "DELAY = 1.0", "DELAY = 2.0", set()),
    ],
)
def test_an_edit_to_the_library(small, edit, module, old, new, retired):
    def keys():
        return {
            "hybrid": Job(small, PRESETS["hybrid_lint"]).path,
            "probcbm": Job(small, PRESETS["probcbm_lint"]).path,
            "photos": versions.code_version(extract_features),
            "leakage": versions.code_version(concept_leakage),
            "calibration": versions.code_version(calibrate),
        }

    before = keys()
    edit(module, old, new)
    assert {name for name, key in keys().items() if key != before[name]} == retired


def test_code_that_moves_keeps_its_version_and_is_still_followed(edit, monkeypatch):
    before = versions.code_version(Job)
    losses = versions.SOURCES["cmlib.core.losses"]
    monkeypatch.setitem(versions.SOURCES, "cmlib.core.elsewhere", losses)
    edit("core.loop", "from .losses", "from .elsewhere")
    edit("training.fitting", "core.losses", "core.elsewhere")
    assert versions.code_version(Job) == before
    edit("core.elsewhere", "< randint", "> randint")
    assert versions.code_version(Job) != before


def test_an_edit_to_a_part_of_the_library_that_your_own_function_names(edit):
    exec("import cmlib\ndef mine(): return cmlib.models.ProbCBM", names := {"__name__": "notebook"})
    before = versions.user_version(names["mine"])
    edit("models.probcbm", "5e-5", "5e-4")
    assert versions.user_version(names["mine"]) != before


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
