"""What the cache holds. CMLIB_CACHE can name any folder, so only our own parts are ever removed."""

from pathlib import Path

from cmlib.errors import InputError, unknown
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
ARCHIVES = {"cub": ["CUB_200_2011.tgz"], "cebab": ["CEBaB-v1.1.zip"]}


def _paths(part: str) -> list[Path]:
    return [cache_dir() / name for name in (part, *ARCHIVES.get(part, []))]


def _megabytes(part: str) -> float:
    files = [file for path in _paths(part) for file in (path, *path.rglob("*")) if file.is_file()]
    return sum(file.stat().st_size for file in files) / 1e6


def listing() -> str:
    sizes = {part: _megabytes(part) for part in PARTS}
    rows = [f"{part:9}{size:10,.1f} MB  {PARTS[part]}" for part, size in sizes.items()]
    total = f"{'total':9}{sum(sizes.values()):10,.1f} MB"
    return "\n".join([f"The cache is in {cache_dir()}", *rows, total])


def clear(part: str) -> str:
    if part != "all" and part not in PARTS:
        raise unknown("part of the cache", part, [*PARTS, "all"])
    parts = list(PARTS) if part == "all" else [part]
    freed = sum(map(_megabytes, parts))
    for path in (path for part in parts for path in _paths(part)):
        try:
            remove(path)
        except OSError as error:
            raise InputError(f"Cannot remove {path}: {error.strerror or error}.") from error
    return f"Emptied {', '.join(parts)}: {freed:,.1f} MB."
