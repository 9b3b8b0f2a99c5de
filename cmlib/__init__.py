"""Concept models, interventions and benign leakage. docs/api.md describes what is exported.

The paper is in `models/`, `losses.py`, `training/`, `interventions.py`, `evaluation.py` and
`recipes.py`. Everything else serves those: docs/contributing.md has the map.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from cmlib import moved

if TYPE_CHECKING:
    from cmlib.api import *  # noqa: F403

__version__ = "0.1.0"

moved.keep_old_paths()


def __getattr__(name: str) -> Any:
    """Import the library on first use, so that the command line starts without torch."""
    if name.isidentifier() and not name.startswith("_") and find_spec(f"cmlib.{name}"):
        return import_module(f"cmlib.{name}")
    api = import_module("cmlib.api")
    if name == "__all__" or name in api.__all__:
        return getattr(api, name)
    raise AttributeError(f"module 'cmlib' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *__getattr__("__all__")]
