"""What the cache holds. CMLIB_CACHE can name any folder, so only our own entries count."""

from contextlib import suppress
from pathlib import Path

import pooch

from cmlib.errors import InputError, unknown
from cmlib.ownership import is_cache_entry
from cmlib.storage import cache_dir, remove

PARTS = {
    "fits": "trained models, and the checkpoints of unfinished ones",
    "measures": "estimates in bits, and exact values",
    "features": "what backbones made of photos and texts",
    "images": "photos, decoded for fine-tuning",
    "jobs": "the files and logs of --gpus and --slurm",
    "cub": "the official CUB, downloaded and unpacked",
    "cebab": "CEBaB, downloaded",
}
MORE_FOLDERS = {"features": ["encodings"], "jobs": ["jobs/slurm"]}


def _folders(part: str) -> list[Path]:
    return [cache_dir() / name for name in (*MORE_FOLDERS.get(part, []), part)]


def _entries(part: str) -> list[Path]:
    paths = [path for folder in _folders(part) for path in folder.glob("*")]
    return [path for path in paths if is_cache_entry(path)] + _download(part)


def _download(part: str) -> list[Path]:
    """The part's archive, if it is the published file. Any other copy cannot be fetched again."""
    from cmlib.data import cebab, cub

    source = {"cub": cub, "cebab": cebab}.get(part)
    if source is None or not (archive := cache_dir() / source.ARCHIVE).is_file():
        return []
    return [archive] if pooch.file_hash(str(archive)) == source.SHA256 else []


def _megabytes(entries: list[Path]) -> float:
    files = [file for path in entries for file in (path, *path.rglob("*")) if file.is_file()]
    return sum(file.stat().st_size for file in files) / 1e6


def listing() -> str:
    sizes = {part: _megabytes(_entries(part)) for part in PARTS}
    rows = [f"{part:9}{size:10,.1f} MB  {PARTS[part]}" for part, size in sizes.items()]
    total = f"{'total':9}{sum(sizes.values()):10,.1f} MB"
    return "\n".join([f"The cache is in {cache_dir()}", *rows, total])


def clear(part: str) -> str:
    if part != "all" and part not in PARTS:
        raise unknown("part of the cache", part, [*PARTS, "all"])
    parts = list(PARTS) if part == "all" else [part]
    entries = [path for part in parts for path in _entries(part)]
    freed = _megabytes(entries)
    for path in entries:
        try:
            remove(path)
        except OSError as error:
            raise InputError(f"Cannot remove {path}: {error.strerror or error}.") from error
    for folder in [folder for part in parts for folder in _folders(part)]:
        with suppress(OSError):  # it is absent, or holds someone else's files
            folder.rmdir()
    return f"Emptied {', '.join(parts)}: {freed:,.1f} MB."
