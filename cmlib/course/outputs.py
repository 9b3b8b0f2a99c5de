"""A folder that we write into, and its records of what we wrote and of which run made it.

Two rules keep a user's work safe. A folder that has files and no mark of ours is refused. Inside
our own, a file that is not as we last wrote it is kept as a backup before it is replaced.
"""

import csv
import hashlib
import json
import sys
import time
import uuid
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import pandas as pd

from cmlib.errors import InputError, listed
from cmlib.storage import cache_dir, digest, locked, writing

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
    return locked(cache_dir() / "locks" / digest(str(path.resolve())))


def write(path: Path, content: bytes) -> None:
    with writing(path) as scratch:
        scratch.write_bytes(content)


def as_csv(table: pd.DataFrame) -> bytes:
    safe = table.map(_as_text).rename(columns=_as_text)
    return safe.to_csv(index=False, float_format="%.6g", lineterminator="\n").encode()


def _as_text(value: object) -> object:
    """A spreadsheet would run a name such as `=cmd` as a formula, but not after an apostrophe."""
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value


def replace_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write these files, by their names, into a folder of ours."""
    backups = folder / BACKUPS / f"{time.strftime('%Y-%m-%d-%H%M%S')}-{uuid.uuid4().hex[:8]}"
    with editing(folder / HASHES):
        known = _hashes(folder)
        for name, content in files.items():
            path, ours = folder / name, {*known, (_hash(content), name)}
            if path.is_file() and (_hash(old := path.read_bytes()), name) not in ours:
                write(folder / BACKUPS / ".gitignore", b"*\n")
                write(backups / name, old)
                print(f"{path} may hold edits, which are kept in {backups / name}", file=sys.stderr)
            write(path, content)
        lines = [f"{mark} {name}\n" for mark, name in known if name not in files]
        lines += [f"{_hash(content)} {name}\n" for name, content in files.items()]
        write(folder / HASHES, "".join(sorted(lines)).encode())


def is_edited(path: Path) -> bool:
    with editing(path.parent / HASHES):
        written = {mark for mark, name in _hashes(path.parent) if name == path.name}
        return bool(written) and _hash(path.read_bytes()) not in written


def _hash(content: bytes) -> str:
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:16]  # git may add the \r


def _hashes(folder: Path) -> set[tuple[str, str]]:
    text = (folder / HASHES).read_text("utf-8", "replace") if (folder / HASHES).is_file() else ""
    return {(line[:16], line[17:]) for line in text.splitlines()}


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
        write(folder / PROVENANCE, (json.dumps(content, indent=1, default=repr) + "\n").encode())


def read_verdicts(folder: Path) -> list[Record]:
    """The rows of claims.csv, one for each claim and recipe. An older file has fewer columns."""
    path, found = folder / "claims.csv", []
    for row in csv.DictReader(path.read_text("utf-8").splitlines() if path.exists() else []):
        found.append({"recipe": "author" if row["claim"] == "C12" else "ours"} | row)
        if row.get("author_verdict"):
            authors = {name: row.get(f"author_{name}", text) for name, text in row.items()}
            found.append(authors | {"recipe": "author"})
    return found


def same_run(one: Record, other: Record) -> bool:
    """Whether two chapters had the same data, profile and seeds, and agree on shared parameters."""
    first, second = one.get("parameters", {}), other.get("parameters", {})
    shared = (first.keys() & second.keys()) - {"dataset", "backbone", "concepts", "device", "out"}
    same_data = all(one.get(key) == other.get(key) for key in ("fingerprint", "profile", "seeds"))
    return same_data and all(first[name] == second[name] for name in shared)


def remarks(folder: Path) -> list[str]:
    """What a reader of the folder could otherwise miss: that its files are not all from one run."""
    chapters, found = read_provenance(folder), []
    latest = max(chapters.values(), key=lambda record: record.get("time", ""), default={})
    if others := [name for name, record in chapters.items() if not same_run(record, latest)]:
        found.append(f"This folder mixes runs. claims.csv leaves out the older {listed(others)}.")
    for name, record in chapters.items():
        for model, settings in record.get("changed", {}).items():
            found.append(f"In {name}, {model} has {settings}, so no claim is judged on it.")
    made = {figure for record in chapters.values() for figure in record["figures"]}
    if left := sorted(path.name for path in folder.glob("*.png") if path.stem not in made):
        found.append(f"Left from an earlier run: {', '.join(left)}.")
    return found
