"""Where the cache lives, how its entries are named, and writes that are whole or absent."""

import glob
import hashlib
import os
import re
import shutil
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import platformdirs
import psutil
from filelock import FileLock

from cmlib import SOURCES_AT_IMPORT, read_sources
from cmlib.errors import InputError, explained

T = TypeVar("T")
AnyPath = str | os.PathLike[str]
PACKAGE = Path(__file__).resolve().parent
NUMERICAL = "torch torchvision timm transformers numpy scipy scikit-learn pillow pandas"
_VERSIONS = [metadata.version(name) for name in NUMERICAL.split()]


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
    """A short hash of tensors, arrays and bytes by content, and of anything else by its repr."""
    total = hashlib.sha256()
    for part in parts:
        if hasattr(part, "detach"):
            total.update(repr((part.dtype, part.shape)).encode())
            part = part.detach().cpu().contiguous().numpy().data
        elif hasattr(part, "__array__"):
            part = part.__array__().tolist()
        content = part if isinstance(part, bytes | memoryview) else repr(part).encode()
        total.update(hashlib.sha256(content).digest())
    return total.hexdigest()[:24]


def code_version(*folders: str) -> str:
    """A hash of all that shapes a result besides its inputs, for the name of a cache entry.

    That is the source of these folders and of the loose files, the versions of the numerical
    packages, and the settings of torch's arithmetic.
    """
    import torch  # the command imports this file, and needs no torch itself

    def chosen(sources: dict[Path, bytes]) -> list[bytes]:
        paths = [path for path in sources if path.parts[0] in folders or len(path.parts) == 1]
        return [sources[path] for path in paths]

    if (code := chosen(read_sources())) != chosen(SOURCES_AT_IMPORT):
        warnings.warn(
            "cmlib's source has changed since it was imported. Restart Python or the kernel: until "
            "then, nothing is cached and no fit can resume.",
            stacklevel=1,
        )
        return uuid.uuid4().hex  # We cannot tell which version is running, so nothing may match.
    backends: Any = torch.backends
    parts = backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul
    precision = [part.fp32_precision for part in parts]
    autocast = [torch.is_autocast_enabled(kind) for kind in ("cpu", "cuda")]
    return digest(*code, _VERSIONS, precision, autocast, torch.get_default_dtype())


def safe_name(name: str) -> str:
    """`name` as one harmless path component."""
    return re.sub(r"[^\w.=+-]+", "_", name).strip("._")[:80] or "unnamed"


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, for a file or a folder, that replaces `path` only if all goes well."""
    if os.path.isdir(path):
        raise InputError(f"Cannot write {path}: it is a folder. Give the name of a file in it.")
    scratch = path.with_name(f".partial-{os.getpid():08x}-{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        for left in path.parent.glob(f".partial-{'[0-9a-f]' * 8}-*{glob.escape(path.name)}"):
            if left == scratch or int(left.name.split("-")[1], 16) not in psutil.pids():
                remove(left)  # a process that was killed left it behind
        yield scratch
        scratch.replace(path)
    except OSError as error:
        about = Path(error.filename or scratch)
        if not (about.is_relative_to(scratch) or path.is_relative_to(about)):
            raise  # it is about some other file that the block used
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        remove(scratch)


def write(path: Path, content: bytes) -> None:
    with writing(path) as scratch:
        scratch.write_bytes(content)


def refuse_unless_ours(path: Path, mark: str, kind: str) -> None:
    """A file may be replaced only if it is empty, or has our `mark` near its start."""
    if path.is_file():
        with path.open("rb") as file:
            if (start := file.read(200)) and mark.encode() not in start:
                raise InputError(f"{path} is not {kind}, so it is left as it is. Rename it first.")


def remove(path: Path) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        path.unlink()


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold the lock of a cache entry, so that two runs never build it at once."""
    advice = "Set CMLIB_CACHE to a folder that you can write to."
    with explained(f"Cannot write to the cache at {path.parent}", OSError, advice=advice):
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(path.with_name(f".{path.name}.lock")).acquire()
    with lock:
        yield


def cached(path: Path, build: Callable[[Path], object], load: Callable[[Path], T]) -> T:
    """Load a cache entry. If it is absent or damaged, `build` first writes it to the path given.

    `load` must only read the file, so that any error of its own means that the file is damaged.
    """
    if path.exists():  # An entry is whole or absent, so reading it needs no lock.
        try:
            return load(path)
        except (OSError, MemoryError) as error:  # the file may be whole
            raise InputError(f"Cannot read {path}: {error!r}.") from error
        except Exception as error:  # each format's reader has errors of its own
            warnings.warn(f"Rebuilding the damaged cache entry {path}: {error}", stacklevel=2)
            remove(path)
    with locked(path):
        if not path.exists():  # another process may have built it meanwhile
            with writing(path) as scratch:
                build(scratch)
    return load(path)  # a first run sees exactly what later runs will


def cached_array(part: str, key: str, build: Callable[[], Any]) -> Any:
    """An array from that part of the cache."""
    return cached(cache_dir() / part / f"{key}.npy", lambda file: np.save(file, build()), np.load)
