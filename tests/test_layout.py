"""Imports point one way, so the paper's part can be read without the rest."""

import pytest

from cmlib.storage import PACKAGE
from cmlib.versions import SOURCES, imports_of

# A module may import those of its own row, and those below. docs/contributing.md explains each.
ROWS = [
    ["__main__"],
    ["cli"],
    ["api"],
    ["course"],
    ["fits", "measures"],
    ["training", "interventions"],
    ["recipes", "evaluation", "losses"],
    ["data"],
    ["models"],
    ["devices", "errors", "moved", "ownership", "processes", "progress", "storage", "versions"],
]
ROW = {room: number for number, rooms in enumerate(ROWS) for room in rooms}


def room(module):
    return module.split(".")[1]


@pytest.mark.parametrize("module", sorted(set(SOURCES) - {"cmlib"}))
def test_a_module_imports_only_from_below(module):
    for other in imports_of(module) - {"cmlib"}:  # the package itself loads nothing until asked
        assert ROW[room(other)] >= ROW[room(module)], other
        assert {room(module), room(other)} != {"fits", "measures"}, other


def test_the_top_of_the_package_can_be_taken_in_at_a_glance():
    assert len(list(PACKAGE.glob("*.py"))) <= 15
