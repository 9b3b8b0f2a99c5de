"""Old module paths that people's copies of the notebooks import, and where each leads."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "cmlib.exercises": "cmlib.course.exercises",
    "cmlib.experiments": "cmlib.course.experiments",
    "cmlib.explorers": "cmlib.course.explorers",
    "cmlib.measures.calibration": "cmlib.course.calibration",
    "cmlib.paper": "cmlib.course.paper",
    "cmlib.plots": "cmlib.course.plots",
    "cmlib.presets": "cmlib.recipes",
    "cmlib.results": "cmlib.course.results",
    "cmlib.study": "cmlib.course.study",
}


class _OldPaths(MetaPathFinder, Loader):
    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(MOVED[module.__name__])


def keep_old_paths() -> None:
    sys.meta_path.insert(0, _OldPaths())
