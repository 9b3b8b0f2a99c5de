"""A folder that we write into, and its records of what we wrote and of which run made it.

Two rules keep a user's work safe. A folder that has files and no mark of ours is refused. Inside
our own, a file that is not as we last wrote it is kept as a backup before it is replaced.
"""

import csv
import hashlib
import json
import os
import sys
import time
import uuid
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import pandas as pd
import platformdirs

from cmlib.errors import InputError, listed
from cmlib.storage import cache_dir, digest, locked, write

PROVENANCE, FORMAT_VERSION = "provenance.json", 1
HASHES = ".cmlib-files"  # a line for each file that we wrote: its hash and its name
BACKUPS = ".cmlib-backups"
Record = dict[str, Any]  # of one chapter


def require_ours(folder: Path, mark: str) -> None:
    # Git ignores these two, so they stay behind when it removes a folder of results.
    names = {path.name for path in folder.glob("[!.]*")} - {"executed", "audit.json"}
    if names and not (folder / mark).is_file():
        raise InputError(
            f"{folder} holds {listed(sorted(names))}, and no {mark} shows that cmlib made it. "
            "It is left as it is. Choose a new or empty folder for the output."
        )


def editing(path: Path) -> AbstractContextManager[None]:
    """Chapters can run side by side, so one at a time edits a file that they share."""
    root = cache_dir()
    if root.exists() and not os.access(root, os.W_OK):  # such as a lecturer's
        root = platformdirs.user_cache_path("benign-leakage")
    return locked(root / "locks" / digest(str(path.resolve())))


def as_csv(table: pd.DataFrame) -> bytes:
    texts = table.select_dtypes(exclude="number").map(_as_text)
    safe = table.assign(**texts).rename(columns=_as_text)
    return safe.to_csv(index=False, float_format="%.6g", lineterminator="\n").encode()


def _as_text(value: object) -> object:
    """A spreadsheet would run a name such as `=cmd` as a formula, but not after an apostrophe."""
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value


def replace_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write these files, by their names, into a folder of ours."""
    with editing(folder / HASHES):
        hashes = _hashes(folder)
        for name, content in files.items():
            path = folder / name
            known = hashes.get(name), _hash(content)
            if path.is_file() and _hash(path.read_bytes()) not in known:
                back_up(folder, name, "may hold edits")
            write(path, content)
            hashes[name] = _hash(content)
        lines = sorted(f"{mark} {name}\n" for name, mark in hashes.items())
        write(folder / HASHES, "".join(lines).encode())


def back_up(folder: Path, name: str, why: str) -> None:
    copy = folder / BACKUPS / f"{time.strftime('%Y-%m-%d-%H%M%S')}-{uuid.uuid4().hex[:8]}" / name
    write(folder / BACKUPS / ".gitignore", b"*\n")
    write(copy, (folder / name).read_bytes())
    print(f"{folder / name} {why}, which are kept in {copy}", file=sys.stderr)


def is_edited(path: Path) -> bool:
    with editing(path.parent / HASHES):
        now = _hash(path.read_bytes())
        if edited := _hashes(path.parent).get(path.name, now) != now:
            print(f"{path} was edited, so it is not used.", file=sys.stderr)
        return edited


def _hash(content: bytes) -> str:
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:16]  # git may add the \r


def _hashes(folder: Path) -> dict[str, str]:
    text = (folder / HASHES).read_text("utf-8", "replace") if (folder / HASHES).is_file() else ""
    return {line[17:]: line[:16] for line in text.splitlines()}


def read_provenance(folder: Path) -> dict[str, Record]:
    """Each chapter's record, by the chapter's name."""
    if not (path := folder / PROVENANCE).exists():
        return {}
    try:
        content = json.loads(path.read_bytes())
        if (version := content["format_version"]) <= FORMAT_VERSION:
            return dict(content["chapters"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is damaged, or is not ours ({error}). Restore it, or use another folder."
        ) from error
    raise InputError(f"{path} has format {version}; this cmlib reads up to {FORMAT_VERSION}.")


def write_provenance(folder: Path, records: Mapping[str, Record]) -> None:
    """Mark the folder as ours. These chapters' records are replaced, and the others are kept."""
    with editing(folder / PROVENANCE):
        require_ours(folder, PROVENANCE)
        chapters = dict(sorted({**read_provenance(folder), **records}.items()))
        content = {"format_version": FORMAT_VERSION, "chapters": chapters}
        text = json.dumps(content, indent=1, default=repr) + "\n"
        replace_files(folder, {PROVENANCE: text.encode()})


def read_verdicts(folder: Path) -> list[Record]:
    """The rows of claims.csv, one for each claim and recipe. An older file has fewer columns.

    One that was edited has none, since we did not measure what it says.
    """
    path = folder / "claims.csv"
    if not path.exists() or is_edited(path):
        return []
    found = []
    for row in csv.DictReader(path.read_text("utf-8-sig").splitlines()):
        found.append({"recipe": "author" if row["claim"] == "C12" else "ours"} | row)
        if row.get("author_verdict"):
            authors = {name: row.get(f"author_{name}", text) for name, text in row.items()}
            found.append(authors | {"recipe": "author"})
    return found
