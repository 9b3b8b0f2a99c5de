"""Concept models, interventions and benign leakage. docs/api.md describes what is exported.

The paper's method is in `core/`, so start reading there. Everything else serves it, and
docs/contributing.md has the map.
"""

from importlib import import_module
from pathlib import Path
from typing import Any

__version__ = "0.3.0"

_FOLDERS = ("core", "models", "data", "training", "evaluation", "measures", "display")
_HOMES = {
    "Bottleneck": "core",
    "ConceptModel": "core",
    "InputError": "core",
    "intervention_loss": "core",
    "make_dataset": "data.arrays",
    "Dataset": "data.dataset",
    "load_dataset": "data.loading",
    "Recipe": "training.recipes",
    "PRESETS": "training.recipes",
    "end_to_end": "training.recipes",
    "fit": "training.fitting",
    "train": "training.jobs",
    "load": "training.saving",
    "save": "training.saving",
    "intervention_curve": "measures.curves",
    "compare": "evaluation.comparison",
    "predict": "evaluation.prediction",
    "audit": "measures.audit",
    "InterventionExplorer": "display.explorer",
}
__all__ = list(_HOMES)


def read_sources() -> dict[Path, bytes]:
    package = Path(__file__).parent
    return {file.relative_to(package): file.read_bytes() for file in sorted(package.rglob("*.py"))}


SOURCES_AT_IMPORT = read_sources()  # read before any of them runs, since they name cache entries


def __getattr__(name: str) -> Any:
    """Import a name on first use, so that a program loads only the libraries that it needs."""
    if name in _FOLDERS:
        return import_module(f"cmlib.{name}")
    if name in _HOMES:
        return getattr(import_module(f"cmlib.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'cmlib' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_FOLDERS]
