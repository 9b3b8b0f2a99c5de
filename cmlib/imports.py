"""How our names are found: a module is imported on first use, and its old paths keep working."""

import sys
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

# Paths that people's copies of the notebooks import, and where each leads.
MOVED = {
    "cmlib.course.comparison": "cmlib.comparison",
    "cmlib.exercises": "cmlib.course.exercises",
    "cmlib.experiments": "cmlib.course.experiments",
    "cmlib.explorers": "cmlib.course.explorers",
    "cmlib.losses": "cmlib.core.losses",
    "cmlib.measures.calibration": "cmlib.course.calibration",
    "cmlib.paper": "cmlib.course.paper",
    "cmlib.plots": "cmlib.course.plots",
    "cmlib.presets": "cmlib.training",
    "cmlib.recipes": "cmlib.training",
    "cmlib.results": "cmlib.course.results",
    "cmlib.study": "cmlib.course.study",
}


def lazily(
    package: str, exports: Mapping[str, Sequence[str]]
) -> tuple[Callable[[str], Any], Callable[[], list[str]], list[str]]:
    """A package's `__getattr__`, `__dir__` and `__all__`, from the names that each module gives it."""
    homes = {name: module for module, names in exports.items() for name in names}

    def find(name: str) -> Any:
        if name in homes:
            return getattr(import_module(homes[name]), name)
        if name.isidentifier() and not name.startswith("_") and find_spec(f"{package}.{name}"):
            return import_module(f"{package}.{name}")
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    def names() -> list[str]:
        return [*vars(sys.modules[package]), *homes]

    return find, names, sorted(homes)


class _OldPaths(MetaPathFinder, Loader):
    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(MOVED[module.__name__])


def keep_old_paths() -> None:
    sys.meta_path.insert(0, _OldPaths())
