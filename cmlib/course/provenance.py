"""provenance.json: which run made each figure in a results folder."""

import ast
import json
import os
import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from cmlib.errors import InputError
from cmlib.storage import cache_dir, digest, locked, writing

FORMAT_VERSION = 1
Record = dict[str, Any]  # of one chapter


def read_provenance(folder: Path) -> dict[str, Any]:
    path = folder / "provenance.json"
    if not path.exists():
        return {"format_version": FORMAT_VERSION, "chapters": {}}
    try:
        provenance = json.loads(path.read_text("utf-8"))
        version = int(provenance["format_version"])
        if version <= FORMAT_VERSION and not isinstance(provenance["chapters"], dict):
            raise ValueError("it lists no chapters")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is damaged, or is not ours ({error}). Move it away, or use another --out."
        ) from error
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format {version}; this cmlib reads up to {FORMAT_VERSION}.")
    return provenance


def editing(folder: Path) -> AbstractContextManager[None]:
    """Chapters can run side by side, so one at a time edits the files that they share."""
    return locked(cache_dir() / "locks" / digest(str(folder.resolve())))


def write_provenance(folder: Path, chapter: str, record: Record) -> None:
    """Replace one chapter's record, and keep the others'."""
    with editing(folder):
        provenance = read_provenance(folder)
        provenance["chapters"] = dict(sorted({**provenance["chapters"], chapter: record}.items()))
        with writing(folder / "provenance.json") as scratch:
            scratch.write_text(json.dumps(provenance, indent=1, default=repr) + "\n", "utf-8")


def literals(source: str) -> dict[str, Any]:
    """What a cell of parameters sets. A value that is not a plain literal is a ValueError."""
    lines = [line for line in ast.parse(source).body if isinstance(line, ast.Assign)]
    return {ast.unparse(line.targets[0]): ast.literal_eval(line.value) for line in lines}


def notebook_parameters() -> dict[str, Any]:
    """The running notebook's parameters: whatever its cells of nothing but literals have set."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    parameters: dict[str, Any] = {}
    for cell in shell.user_ns["In"] if shell else []:
        with suppress(SyntaxError, TypeError, ValueError):
            if all(isinstance(line, ast.Assign) for line in ast.parse(cell).body):
                parameters |= literals(cell)
    return {name: _portable(value) for name, value in parameters.items()}


def _portable(value: object) -> object:
    """Results get shared, so a path keeps only its last part."""
    is_path = isinstance(value, str) and Path(value).name != value
    if is_path and os.path.exists(path := os.path.expanduser(str(value))):
        return f"path/to/{Path(path).resolve().name}"
    return value


def same_run(one: Record, other: Record) -> bool:
    """Whether two chapters had the same data and profile, and agree on the parameters they share."""
    first, second = one.get("parameters", {}), other.get("parameters", {})
    shared = (first.keys() & second.keys()) - {"dataset", "backbone", "device", "out"}
    same_data = all(one.get(key) == other.get(key) for key in ("fingerprint", "profile"))
    return same_data and all(first[name] == second[name] for name in shared)


def remarks(folder: Path) -> list[str]:
    """What a reader of the folder could otherwise miss: that its files are not all from one run."""
    chapters, found = read_provenance(folder)["chapters"], []
    runs: dict[str, list[str]] = {}  # by the first chapter of each
    for name, record in chapters.items():
        first = next((other for other in runs if same_run(chapters[other], record)), name)
        runs.setdefault(first, []).append(name[:2])
    if len(runs) > 1:
        each = [f"{', '.join(runs[first])} on {_in_words(chapters[first])}" for first in runs]
        found.append(
            f"This folder mixes runs: {'; '.join(each)}. claims.csv covers only the latest."
        )
    for name, record in chapters.items():
        for model, settings in record.get("changed", {}).items():
            found.append(f"In {name}, {model} has {_pairs(settings)}, so no claim is judged on it.")
    listed = {figure for record in chapters.values() for figure in record["figures"]}
    if left := sorted(path.name for path in folder.glob("*.png") if path.stem not in listed):
        found.append(f"Left from an earlier run: {', '.join(left)}.")
    return found


def _in_words(record: Record) -> str:
    keys = "backbone", "profile", "image_size", "epochs", "seeds"
    return f"{record['dataset']} ({_pairs({key: record[key] for key in keys if record.get(key)})})"


def _pairs(settings: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={value}" for name, value in settings.items())
