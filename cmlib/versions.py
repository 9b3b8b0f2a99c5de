"""Hashes of code, so that editing it retires whatever it left in the cache, and nothing else.

A function's version covers its own code, and that of every function, class and constant that it
names, and so on. Comments, docstrings, layout, errors and warnings shape no result, and are left out.
"""

import ast
import dis
import inspect
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from importlib import import_module, metadata
from importlib.util import resolve_name
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from cmlib.storage import PACKAGE, digest

# The packages whose versions count
NUMERICAL = ("torch", "torchvision", "timm", "numpy", "scipy", "scikit-learn", "pillow")

# These modules and definitions shape no cached result, or only through values that its key holds.
NEUTRAL = {
    "cmlib.errors",
    "cmlib.fits.cores",
    "cmlib.progress",
    "cmlib.storage",
    "cmlib.training.cards",
    "cmlib.training.checkpoints",
    "cmlib.training.checks",
    "cmlib.training.presets",
    "cmlib.training.recipes.DEEP_HYBRID",
    "cmlib.training.recipes.MODELS",
    "cmlib.training.recipes.Recipe",
    "cmlib.versions",
}

# Read now, so that a file that is edited during a run is not taken for the code that is running.
SOURCES = {
    ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): (
        file.read_bytes()
    )
    for file in PACKAGE.rglob("*.py")
}


def code_version(thing: Any) -> str:
    """A hash of one of the library's functions or classes, and of all that it uses."""
    outermost = thing.__qualname__.partition(".")[0]
    return _version(f"{thing.__module__}.{outermost}")


@cache
def _version(start: str) -> str:
    reached, waiting, code = {start}, [start], []
    while waiting:
        module, _, name = waiting.pop().rpartition(".")
        definitions, imported = parsed(module)
        used = {imported[name]} if name in imported else set()
        for node in definitions.get(name, []):
            code.append(ast.dump(node))
            used |= set(_used_by(node, module, imported))
        for other in used - reached:
            home = other.rpartition(".")[0]
            if home in SOURCES and not {home, other} & NEUTRAL:
                reached.add(other)
                waiting.append(other)
    return digest(*map(metadata.version, NUMERICAL), *sorted(code))


def _used_by(node: ast.AST, module: str, imported: Mapping[str, str]) -> Iterator[str]:
    """The full names that some code may refer to."""
    for part in ast.walk(node):
        if isinstance(part, ast.Name):
            yield f"{module}.{part.id}"
        elif isinstance(part, ast.Attribute) and isinstance(part.value, ast.Name):
            yield f"{imported.get(part.value.id)}.{part.attr}"  # as in `probes.blend`


@cache
def parsed(module: str) -> tuple[dict[str, list[ast.stmt]], dict[str, str]]:
    """The statements that define each of a module's names, and the full name of each import."""
    tree = _WithoutMessages().visit(ast.parse(SOURCES[module]))
    definitions: dict[str, list[ast.stmt]] = {}
    for node in tree.body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            definitions[node.name] = [node]
            continue
        for part in ast.walk(node):
            if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store):
                definitions.setdefault(part.id, []).append(node)

    imported: dict[str, str] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            imported |= {each.asname or each.name: f"{source}.{each.name}" for each in node.names}
    return definitions, imported


class _WithoutMessages(ast.NodeTransformer):
    """Removes docstrings, warnings, errors, and each `if` that only guards one of those."""

    def visit_Raise(self, node: ast.Raise) -> None:
        return None

    def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
        called = ast.unparse(node.value.func) if isinstance(node.value, ast.Call) else ""
        is_message = isinstance(node.value, ast.Constant) or called in (
            "warnings.warn",
            "warn_once",
        )
        return None if is_message else node

    def visit_If(self, node: ast.If) -> ast.If | None:
        self.generic_visit(node)
        assigns = any(isinstance(part, ast.NamedExpr) for part in ast.walk(node.test))
        return node if node.body or node.orelse or assigns else None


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
        return module if isinstance(thing, ModuleType) else f"{name} {code_version(thing)}"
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
    latest = imported = None
    for step in dis.get_instructions(code):
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD") and _is_ours(latest):
            latest = getattr(latest, step.argval, None)  # as in `cmlib.models.CBM`
            yield latest
            continue
        latest = None
        if step.opname == "LOAD_GLOBAL" and step.argval in names:
            latest = names[step.argval]
            yield latest
        elif step.opname == "IMPORT_NAME":
            with suppress(ImportError, ValueError):
                imported = import_module(step.argval)
                yield imported
        elif step.opname == "IMPORT_FROM" and _is_ours(imported):
            yield getattr(imported, step.argval, None)
        elif isinstance(step.argval, CodeType):
            yield from _named_in(step.argval, names)


def _is_ours(thing: object) -> bool:
    return isinstance(thing, ModuleType) and thing.__name__ in SOURCES
