"""What the cache holds. CMLIB_CACHE can name any folder, so only our own entries count."""

import re
from pathlib import Path

import pooch

from cmlib.data import cebab, cub
from cmlib.errors import unknown
from cmlib.storage import cache_dir, remove

KEY = "[0-9a-f]{24}"
SLURM = r"jobs/slurm/\d+(_\d+)*_(log\.(out|err)|(result|submitted)\.pkl|submission\.sh)"
PARTS = {  # what each part holds, and the paths of its entries
    "fits": ("trained models and checkpoints", rf"fits/.+-{KEY}"),
    "measures": ("estimates in bits, and exact values", rf"measures/.+-{KEY}\.(json|npy)"),
    "features": ("what backbones made of photos and texts", rf"features/{KEY}\.npy"),
    "images": ("photos, decoded for fine-tuning", rf"images/{KEY}\.u8"),
    "jobs": ("job files and logs", rf"jobs/.+-{KEY}\.(job|log|pt)|{SLURM}|locks/{KEY}"),
    "cub": ("the official CUB, downloaded and unpacked", rf"cub/{KEY}|{re.escape(cub.ARCHIVE)}"),
    "cebab": ("CEBaB, downloaded", re.escape(cebab.ARCHIVE)),
}
PUBLISHED = {cub.ARCHIVE: cub.SHA256, cebab.ARCHIVE: cebab.SHA256}


def _entries(part: str) -> list[Path]:
    """With their locks, and with what a killed run left of them."""
    root, found = cache_dir(), []
    for path in [*root.glob("*"), *root.glob("*/*"), *root.glob("jobs/slurm/*")]:
        name = re.sub(r"^\.partial-[0-9a-f]{8}-(.+)|^\.(.+)\.lock$", r"\1\2", path.name)
        if re.fullmatch(PARTS[part][1], (path.parent / name).relative_to(root).as_posix()):
            # An archive that is not the published file could not be fetched again.
            sha256 = PUBLISHED.get(path.name)
            found += [path] if not sha256 or pooch.file_hash(str(path)) == sha256 else []
    return found


def report(clear: str | None) -> None:
    """Print each part's size, after emptying the part that `clear` names, if any."""
    if clear not in (None, "all", *PARTS):
        raise unknown("part of the cache", clear, [*PARTS, "all"])
    for path in [path for part in PARTS if clear in (part, "all") for path in _entries(part)]:
        remove(path)
    print(f"The cache is in {cache_dir()}")
    for part, (about, _) in PARTS.items():
        paths = [path for entry in _entries(part) for path in (entry, *entry.rglob("*"))]
        size = sum(path.stat().st_size for path in paths if path.is_file()) / 1e6
        print(f"{part:9}{size:10,.1f} MB  {about}")
