"""Where the cache lives, how its entries are named, and writes that are whole or absent."""

import ast
import hashlib
import os
import re
import shutil
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import platformdirs
from filelock import FileLock

from cmlib.errors import InputError

S = TypeVar("S")
T = TypeVar("T")
PACKAGE = Path(__file__).resolve().parent


def checkout() -> Path | None:
    """The root of the repository, or None when the package was installed without it."""
    root = PACKAGE.parent
    return root if (root / "pyproject.toml").is_file() and (root / "notebooks").is_dir() else None


def cache_dir() -> Path:
    """$CMLIB_CACHE, else data/cache in a checkout, else the user's cache folder."""
    if chosen := os.environ.get("CMLIB_CACHE"):
        return Path(chosen).expanduser().resolve()
    root = checkout()
    return root / "data" / "cache" if root else platformdirs.user_cache_path("benign-leakage")


def digest(*parts: Any) -> str:
    """A short hash of tensors and bytes by content, and of anything else by its repr."""
    total = hashlib.sha256()
    for part in parts:
        if hasattr(part, "detach"):
            total.update(repr((part.dtype, part.shape)).encode())
            part = part.detach().cpu().contiguous().numpy().data
        content = part if isinstance(part, bytes | memoryview) else repr(part).encode()
        total.update(hashlib.sha256(content).digest())
    return total.hexdigest()[:24]


def code_version(*patterns: str) -> str:
    """A hash of the library's source files that match, so that an edit retires what they made.

    Comments, docstrings and layout do not count.
    """
    files = [file for pattern in patterns for file in sorted(PACKAGE.glob(pattern))]
    trees = [ast.parse(file.read_bytes()) for file in files]
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = None
    return digest(version("torch"), *map(ast.dump, trees))


def safe_name(name: str) -> str:
    """`name` as one harmless path component."""
    return re.sub(r"[^\w.=+-]+", "_", name).strip("._")[:80] or "unnamed"


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, for a file or a folder, that becomes `path` only if all goes well."""
    scratch = path.with_name(f".partial-{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        scratch.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        _remove(scratch)


def _remove(path: Path) -> None:
    if os.path.isdir(path):
        shutil.rmtree(path)
    elif os.path.isfile(path):
        path.unlink()


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold the lock of a cache entry, so that two runs never build it at once."""
    lock = FileLock(path.with_name(f".{path.name}.lock"))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except OSError as error:
        raise InputError(
            f"Cannot write to the cache at {path.parent}: {error.strerror}. "
            "Set CMLIB_CACHE to a folder that you can write to."
        ) from error
    try:
        if not path.exists():  # whatever a killed run left of this entry, nobody is writing it now
            for scratch in path.parent.glob(f".partial-*-{path.name}"):
                _remove(scratch)
        yield
    finally:
        lock.release()


def cached(
    path: Path,
    build: Callable[[], S],
    save: Callable[[S, Path], object],
    load: Callable[[Path], T],
) -> T:
    """Load a cache entry, building it first if it is absent or damaged."""
    with locked(path):
        if path.exists():
            try:
                return load(path)
            except (InputError, MemoryError):  # not the entry's fault
                raise
            except Exception as error:  # each format's reader has errors of its own
                warnings.warn(f"Rebuilding damaged cache entry {path.name}: {error}", stacklevel=2)
        value = build()
        with writing(path) as scratch:
            save(value, scratch)
        return load(path)  # a first run sees exactly what later runs will
