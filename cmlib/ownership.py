"""The rule for everything that we replace or remove: we must be able to show that we made it.

There are three kinds of proof.

1. Its name. An entry of the cache is named by a hash, in a form that nobody would choose by hand.
2. Its contents. A saved model, a checkpoint and a few other files say that cmlib wrote them.
3. The folder's list. For any other file we note a hash in `.cmlib-files`, so an edited file is no
   longer ours. Earlier releases kept no list, and their folders are recognised by what they hold.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from PIL import Image

from cmlib.errors import InputError, listed

LIST = ".cmlib-files"  # a line for each version of each file that we wrote: its hash and its name

_KEY = "[0-9a-f]{24}"
CACHE_ENTRIES = {  # by the part of the cache that holds them
    "fits": rf"\w+-{_KEY}\.(safetensors|unfinished)",
    "measures": rf"[\w-]+-{_KEY}(-[0-9a-f]{{8}})?\.(json|npy)",
    "features": rf"{_KEY}\.npy",
    "encodings": _KEY,  # of an earlier release
    "images": rf"{_KEY}\.u8",
    "jobs": rf"\w+-{_KEY}\.(job|log)|{_KEY}\.npy",
    "slurm": r"\d+(_\d+)*_(log\.(out|err)|(result|submitted)\.pkl|submission\.sh)",
    "cub": _KEY,
    "locks": _KEY,
}
SIGNATURES = (  # each is looked for in the first bytes of a file
    rb'\A.{8}\{"__metadata__":\{"cmlib":',  # a saved model
    rb"\Acmlib checkpoint ",
    rb'\A\{\s*"format_version": \d+,\s*"chapters":',  # provenance.json
    rb"`cmlib index` writes this page",
)


def is_cache_entry(path: Path) -> bool:
    """Whether this is an entry of the cache, its lock, or what a killed run left of it."""
    name = re.sub(r"^\.partial-[0-9a-f]{8}-|^\.(?=.*\.lock$)|\.lock$", "", path.name)
    pattern = CACHE_ENTRIES.get(path.parent.name)
    return pattern is not None and re.fullmatch(pattern, name) is not None


def check(paths: Iterable[Path], folder: Path) -> None:
    """Refuse to go on if writing these files, which lie in `folder`, would lose someone's work."""
    at_risk = [path for path in paths if os.path.lexists(path) and not _needs_no_list(path, path)]
    ours = _entries(folder) if at_risk else set()
    foreign = [
        path
        for path in at_risk
        if not path.is_file() or (path.stat().st_size and _entry(path, path, folder) not in ours)
    ]
    if foreign:
        names = listed(path.relative_to(folder).as_posix() for path in foreign)
        raise InputError(
            f"Writing to {folder} would replace {names}, which cmlib did not write or which has "
            "been changed since. It is left as it is. Move it away, or write somewhere else."
        )


def note(contents: Mapping[Path, Path], folder: Path) -> None:
    """Add to the folder's list. `contents` maps each path to the file that is about to become it."""
    new = {
        _entry(path, file, folder)
        for path, file in contents.items()
        if not _needs_no_list(path, file)
    }
    if not new:
        return
    unlisted = (new | _entries(folder)) - _listed(folder)
    # The list is only ever added to, so that chapters which run side by side need no lock.
    with open(folder / LIST, "ab", buffering=0) as file:
        file.write("".join(f"{entry}\n" for entry in sorted(unlisted)).encode())


def _needs_no_list(path: Path, file: Path) -> bool:
    """Whether the name `path`, or the contents of `file`, show that we made it."""
    if is_cache_entry(path) or is_cache_entry(path.parent):
        return True
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        start = stream.read(200)
    return any(re.search(signature, start, re.DOTALL) for signature in SIGNATURES)


def _entry(path: Path, file: Path, folder: Path) -> str:
    content = file.read_bytes().replace(b"\r\n", b"\n")  # git may change the line endings
    return f"{hashlib.sha256(content).hexdigest()[:16]} {path.relative_to(folder).as_posix()}"


def _listed(folder: Path) -> set[str]:
    file = folder / LIST
    return set(file.read_text("utf-8", "replace").splitlines()) if file.is_file() else set()


def _entries(folder: Path) -> set[str]:
    """The folder's list, or what would be on it if an earlier release had kept one."""
    if entries := _listed(folder):
        return entries
    files = [*_released_results(folder), *_released_notebooks(folder), *_released_site(folder)]
    return {_entry(file, file, folder) for file in files if file.is_file()}


def _released_results(folder: Path) -> list[Path]:
    """The provenance names the figures, though a run that was stopped has dropped some from it."""
    try:
        chapters = json.loads((folder / "provenance.json").read_bytes())["chapters"]
        names = {name for record in chapters.values() for name in record["figures"]}
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return []
    names |= {png.stem for png in folder.glob("*.png") if _is_our_figure(png)}
    files = [folder / f"{name}{ending}" for name in names for ending in (".png", ".csv")]
    if _holds(folder / "claims.csv", "claim,paper,ours,verdict"):
        files.append(folder / "claims.csv")
    if any(chapter.startswith("08") for chapter in chapters):
        files.append(folder / "audit.json")
    return files


def _is_our_figure(png: Path) -> bool:
    """We save at 130 dots an inch, and without matplotlib's usual mark."""
    try:
        with Image.open(png) as image:
            return set(image.info) == {"dpi"} and round(image.info["dpi"][0]) == 130
    except OSError:
        return False


def _released_notebooks(folder: Path) -> list[Path]:
    notebooks = folder.glob("[!.]*.ipynb") if folder.name == "executed" else []
    return [path for path in notebooks if _holds(path, '"papermill": {', '"output_path"')]


def _released_site(folder: Path) -> list[Path]:
    """Every page links to the explorer's page. A download is ours unless it was saved again."""
    home = folder / "index.html"
    if not _holds(home, "Benign leakage", "explorer.html"):
        return []
    pages = [page for page in folder.glob("*.html") if _holds(page, "explorer.html")]
    assets = [*folder.glob("_static/**/*"), *folder.glob("pictures/*.png")]
    assets += [folder / name for name in (".buildinfo", "objects.inv", "searchindex.js")]
    copies = [*folder.glob("notebooks/*"), *folder.glob("figures/*/*"), *folder.glob("docs/*.png")]
    built = home.stat().st_mtime
    return [*pages, *assets, *(file for file in copies if file.stat().st_mtime <= built)]


def _holds(path: Path, *texts: str) -> bool:
    content = path.read_text("utf-8", "replace") if path.is_file() else ""
    return all(text in content for text in texts)
