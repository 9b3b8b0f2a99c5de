"""Hashes of code, so that editing it retires whatever it left in the cache.

Nothing here keeps a list of files. The library's code is followed through its imports, and a
user's class through the names that it uses.
"""

import ast
import dis
import inspect
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from importlib import import_module, metadata
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from cmlib.storage import PACKAGE, digest

NUMERICAL = ("torch", "torchvision", "timm", "numpy", "scipy", "pillow")  # their versions count

# Read now, so that a file that is edited during a run is not taken for the code that is running.
SOURCES = {
    ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): (
        file.read_bytes()
    )
    for file in PACKAGE.rglob("*.py")
}


@cache
def code_version(module: str) -> str:
    """A hash of a library module and all that it imports. Comments and layout do not count."""
    code = [_parsed(name)[0] for name in sorted(reached_from(module))]
    return digest(*map(metadata.version, NUMERICAL), *code)


def reached_from(module: str) -> set[str]:
    """A library module, the library modules that it imports, the ones that they import, and so on."""
    reached, waiting = set(), {module}
    while waiting:
        reached.add(name := waiting.pop())
        waiting |= imports_of(name) - reached
    return reached


def imports_of(module: str) -> set[str]:
    return _parsed(module)[1]


@cache
def _parsed(module: str) -> tuple[str, set[str]]:
    """A module's code without its docstrings, and the library modules that it imports."""
    tree, imported = ast.parse(SOURCES[module]), set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = None
        elif isinstance(node, ast.Import):
            imported |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):  # `from a import b` needs the module a.b, or else a
            names = [f"{node.module}.{alias.name}" for alias in node.names]
            imported |= {name if name in SOURCES else str(node.module) for name in names}
    return ast.dump(tree), imported & set(SOURCES)


def user_version(thing: object) -> str:
    """A hash of a class or any object, with the classes, functions and values that it uses."""
    return digest(*_contents(thing, {}))


def _contents(thing: Any, met: dict[int, object]) -> Iterator[object]:
    """Everything that `thing` is made of, as plain values. `met` keeps it from going in circles."""
    if thing is None or isinstance(thing, str | bytes | int | float):
        yield thing
    elif isinstance(thing, type | FunctionType | ModuleType) and (found := _installed(thing)):
        yield found
    elif hasattr(thing, "__array__") and not isinstance(thing, type):  # tensors, arrays, tables
        yield thing
    elif not isinstance(thing, tuple) and id(thing) in met:
        yield getattr(thing, "__name__", "met before")
    else:
        met[id(thing)] = thing
        for part in _parts(thing):
            yield from _contents(part, met)


def _installed(thing: Any) -> str | None:
    """The name and version of what comes from this library or an installed one, and not the user."""
    module = thing.__name__ if isinstance(thing, ModuleType) else str(thing.__module__)
    package, name = module.partition(".")[0], getattr(thing, "__qualname__", "")
    folders = Path(getattr(sys.modules.get(module), "__file__", None) or "").parts
    if hasattr(thing, "__wrapped__") or "<locals>" in name:  # it may have the user's code inside
        return None
    if module in SOURCES:
        return f"{module}.{name} {code_version(module)}"
    if package in sys.stdlib_module_names or {"site-packages", "dist-packages"} & set(folders):
        return f"{module}.{name} {getattr(sys.modules.get(package), '__version__', '')}"
    return None


def _parts(thing: Any) -> list[Any]:
    match thing:
        case type():
            members = {n: m for n, m in vars(thing).items() if callable(m) or n[:2] != "__"}
            members.pop("_abc_impl", None)
            return [thing.__name__, thing.__bases__, sorted(members.items())]
        case FunctionType():
            captured = [cell.cell_contents for cell in thing.__closure__ or ()]
            used = _named_in(thing.__code__, thing.__globals__)
            return [thing.__code__, thing.__defaults__, thing.__kwdefaults__, *captured, *used]
        case CodeType():
            return [thing.co_code, thing.co_names, thing.co_consts]
        case ModuleType():
            return [item for item in vars(thing).items() if not item[0].startswith("__")]
        case staticmethod() | classmethod():
            return [thing.__func__]
        case property():
            return [thing.fget]
        case partial():
            return [thing.func, thing.args, thing.keywords]
        case Mapping():
            return [len(thing), *thing.items()]
        case list() | tuple():
            return [len(thing), *thing]
        case set() | frozenset():
            return [len(thing), *sorted(thing, key=repr)]
    if inspect.ismethod(thing):
        return [thing.__func__, thing.__self__]
    if hasattr(thing, "__dict__"):
        return [type(thing), vars(thing)]
    return [repr(thing).partition(" at 0x")[0]]


def _named_in(code: CodeType, names: Mapping[str, Any]) -> Iterator[object]:
    """The global values that some code reads, and the modules that it imports as it runs."""
    for step in dis.get_instructions(code):
        if step.opname == "LOAD_GLOBAL" and step.argval in names:
            yield names[step.argval]
        elif step.opname == "IMPORT_NAME":
            with suppress(ImportError, ValueError):
                yield import_module(step.argval)
        elif isinstance(step.argval, CodeType):
            yield from _named_in(step.argval, names)
