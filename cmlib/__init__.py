"""Concept models, interventions and benign leakage. docs/api.md describes what is exported.

The paper's method is in `core/`, so start reading there. Everything else serves it, and
docs/contributing.md has the map.
"""

from importlib import import_module
from pathlib import Path
from typing import Any

__version__ = "0.3.0"

_FOLDERS = ("core", "models", "data", "training", "evaluation", "measures", "display")
_EXPORTS = {
    "core": ["Bottleneck", "ConceptModel", "InputError", "intervention_loss"],
    "data.arrays": ["make_dataset"],
    "data.dataset": ["Dataset"],
    "data.loading": ["load_dataset"],
    "training.recipes": ["Recipe", "PRESETS", "end_to_end"],
    "training.fitting": ["fit"],
    "training.jobs": ["train"],
    "training.saving": ["load", "save"],
    "measures.curves": ["intervention_curve"],
    "evaluation.comparison": ["compare"],
    "evaluation.prediction": ["predict"],
    "measures.audit": ["audit"],
    "display.explorer": ["InterventionExplorer"],
}
__all__ = [name for names in _EXPORTS.values() for name in names]


def read_sources() -> dict[Path, bytes]:
    package = Path(__file__).parent
    return {file.relative_to(package): file.read_bytes() for file in sorted(package.rglob("*.py"))}


SOURCES_AT_IMPORT = read_sources()  # read before any of them runs, since they name cache entries


def __getattr__(name: str) -> Any:
    """Import a name on first use, so that a program loads only the libraries that it needs."""
    if name in _FOLDERS:
        return import_module(f"cmlib.{name}")
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(import_module(f"cmlib.{module}"), name)
    raise AttributeError(f"module 'cmlib' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_FOLDERS]
