"""The dataset folder: a table of samples, and optionally class_concepts.csv, photos and features."""

import csv
import os
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from bs4 import UnicodeDammit
from PIL import Image

from cmlib.data import assembly
from cmlib.data.arrays import read_inputs
from cmlib.data.assembly import SPLIT_NAMES, Table
from cmlib.data.backbones import DEFAULT_BACKBONE
from cmlib.data.concepts import chosen_columns, column_key, take
from cmlib.data.dataset import SPLITS, Dataset
from cmlib.data.features import extract_features
from cmlib.data.photos import Photo, contents, reading
from cmlib.errors import InputError, explained, listed, refuse_repeats

TABLES, CLASS_TABLE = (".csv", ".tsv"), "class_concepts.csv"


def find_samples(source: Path) -> dict[Path, str]:
    """Each table of samples, and the split that its name gives it, if any. Empty if there is none."""
    if source.is_file():
        return {source: ""} if source.suffix.lower() in TABLES else {}
    tables = _tables_in(source)
    if samples := [file for file in tables if file.stem.lower() == "samples"]:
        return {samples[0]: ""}
    # The last word counts: cells_test, cellsTest, and cellstest beside cellstrain, but not latest.
    start = next((f.stem[: -len("train")] for f in tables if f.stem.lower().endswith("train")), "")
    words = {f: re.findall(r"[A-Z]?[a-z]+$|[A-Z]*$", f.stem.removeprefix(start))[0] for f in tables}
    named = {f: s for s in SPLITS for f in tables if SPLIT_NAMES.get(words[f].lower()) == s}
    if len(set(named.values())) < len(named):
        raise InputError(f"Two of these tables are for one split: {listed(named)}.")
    return named if "train" in named.values() else {}


def _tables_in(folder: Path) -> list[Path]:
    """Without hidden files, and the lock files that a spreadsheet leaves."""
    return sorted(f for f in folder.glob("[!.~]*") if f.is_file() and f.suffix.lower() in TABLES)


def load_folder(
    files: dict[Path, str],
    choice: list[str],
    backbone: str | None,
    seed: int,
    device: str,
    fine_tune: bool,
    label: str,
    image: str | None,
) -> Dataset:
    """`files` are the tables of samples. `label` and `image` name two of their columns."""
    folder = next(iter(files)).parent
    stored = {f.stem.removeprefix("features-"): f for f in sorted(folder.glob("features-*.npy"))}
    backbone = backbone or (next(iter(stored)) if len(stored) == 1 else DEFAULT_BACKBONE)
    needs_photos = fine_tune or backbone not in stored

    labels, marks, table = _read_samples(files, label)
    photos = _photos(table, marks, folder, image, needs_photos)
    class_file = folder / CLASS_TABLE
    class_table = None
    if class_file.exists():
        per_class = _read_table(class_file, label, "label")
        assembly.refuse_transposed(per_class, labels)
        class_table = _labelled(per_class, class_file, label, "label")
    read = list(chosen_columns(choice, list(table))) if choice else [n for n in table if "::" in n]
    if (lacking := table[read].isna()).any(axis=None):
        place, column = lacking.stack().idxmax()
        raise InputError(f"{place}: this table lacks the column {column!r}, which another has.")
    c, y = assembly.annotate((labels, table if choice else table[read]), class_table, choice)
    unread = table.drop(columns=read)
    if "test" not in marks:
        assembly.refuse_hidden_split(unread)
    if c.empty:
        raise InputError(
            f"{folder} has no concepts. Its other columns are {listed(unread, 40)}. Choose some that "
            f"hold words or numbers from 0 to 1 with concepts= or --concepts, or add {CLASS_TABLE}."
        )
    others = [f.name for f in _tables_in(folder) if f not in (*files, class_file)]
    if passed_over := listed([*([] if choice else unread), *others], 40):
        warnings.warn(f"These columns and tables were not read: {passed_over}.", stacklevel=3)

    if not needs_photos:
        x = _stored_features(stored[backbone], len(labels))
        inputs = list(assembly.identities(x))
        if photos:  # several rows may hold features of one photo
            inputs = pd.Series(inputs).groupby(list(map(str, photos))).transform("first").tolist()
    elif photos:
        with reading(photos):
            inputs = list(contents(photos))
        x = None if fine_tune else extract_features(photos, backbone, device)
    else:
        raise InputError(
            f"{folder} needs photos, but has no 'image' column. Name one of {listed(table, 40)} with "
            f"image= or --image, or save an array as features-<name>.npy and choose it as the "
            f"backbone. It has stored features for: {', '.join(stored) or 'nothing'}."
        )
    name, split = folder.resolve().name, assembly.draw_split(marks, y.codes, seed, inputs)
    data = assembly.assemble(name, x, c, y, split, photos, backbone=backbone, chosen=bool(choice))
    return assembly.checked(data)


def _read_samples(files: dict[Path, str], label: str) -> tuple[pd.Series, np.ndarray, pd.DataFrame]:
    """The tables as one: its labels, its marks of the split, and its other columns."""
    labels, tables = zip(
        *(_labelled(_read_table(file, label), file, label) for file in files), strict=True
    )
    spelling = {column_key(name): name for name in tables[0]}  # it may differ between the tables
    for own in tables[1:]:
        own.columns = [n if n in tables[0] else spelling.get(column_key(n), n) for n in own]
    table = pd.concat(tables)
    by_name = np.repeat(list(files.values()), [len(own) for own in tables])
    cells = take(table, "split")
    marks = by_name if cells is None else assembly.read_marks(cells.fillna(""))
    if (wrong := table.index[(by_name != "") & (marks != "") & (marks != by_name)]).size:
        raise InputError(f"{wrong[0]}: the split is not the one that the file's name gives.")
    return pd.concat(labels), np.where(by_name != "", by_name, marks), table


def _photos(
    table: pd.DataFrame, marks: np.ndarray, folder: Path, image: str | None, needed: bool
) -> list[Photo]:
    """A column called `path` will do for `image`, if photos are needed or it names a file."""
    names = take(table, image or "image")
    if names is None and image:
        raise InputError(f"There is no column {image!r}. The columns are {listed(table, 40)}.")
    is_input = names is not None or needed
    names = take(table, "path") if names is None else names
    if names is None:
        return []
    root = folder.resolve()
    paths = [Path(os.path.normpath(root / name.replace("\\", "/"))) for name in names.fillna("")]
    seen: dict[Path, str] = {}
    for place, path, mark in zip(names.index, paths, marks, strict=True):
        if is_input and mark and path != root and seen.setdefault(path, mark) != mark:
            raise InputError(f"{place}: {names[place]} is in both {seen[path]} and {mark}.")
    is_picture = paths[0].suffix.lower() in Image.registered_extensions() and paths[0].is_file()
    return [Photo(path) for path in paths] if is_input or is_picture else []


def _stored_features(path: Path, n_samples: int) -> Any:
    with explained(f"Cannot read {path} as an array of numbers", OSError, ValueError, EOFError):
        x = np.load(path, allow_pickle=False)
    if np.ndim(x) != 2 or len(x) != n_samples:
        raise InputError(f"{path} has shape {np.shape(x)}, but needs {n_samples} rows of features.")
    return read_inputs(x, path)


def _read_table(path: Path, *label: str) -> pd.DataFrame:
    """A CSV file as text. `label` are the names that its column of labels may have."""
    lines = _lines(path)
    keys = set(map(column_key, label))
    # The header is the widest of the first lines that name the labels. A title may stand above it.
    tries = {(n, d): line.split(d) for n, line in enumerate(lines[:40]) for d in ",;\t|"}
    found = [t for t, cells in tries.items() if keys & {column_key(c.strip(' "\n')) for c in cells}]
    start, delimiter = max(found or tries, key=lambda each: len(tries[each]))
    rows = _rows(path, lines, start, delimiter)
    header = next(iter(rows.values()), [])
    rows = {place: row for place, row in rows.items() if row != header}  # joined files repeat it
    if not rows:
        raise InputError(f"{path} is empty, or has only a header.")
    if found and any(header[(widest := max(map(len, rows.values()))) :]):
        raise InputError(
            f"{path} has {len(header)} names in its header, but no row has more than {widest} cells, "
            "so we cannot tell which column each name is for. Remove the name that has no column."
        )
    for place, row in rows.items():
        if any(row[len(header) :]) and found:
            raise InputError(f"{place}: {len(row)} cells under {len(header)} columns.")
        rows[place] = (row + [""] * len(header))[: len(header)]

    names = [re.sub(r"(?i)^concept::", "concept::", re.sub(r"\s*::\s*", "::", n)) for n in header]
    table = pd.DataFrame(list(rows.values()), list(rows), names, dtype=str)
    # pandas calls a column without a name `Unnamed: 0`, and saves it so.
    table = table.loc[:, [not re.fullmatch(r"(?i)|unnamed: [\d.]+", name) for name in names]]
    refuse_repeats(table, f"The header of {path}")
    return table


def _labelled(table: pd.DataFrame, path: Path, *label: str) -> Table:
    """The column of labels, by the first of these names that the table has, and the other columns."""
    for name in label:
        if (labels := take(table, name)) is not None:
            return labels, table
    raise InputError(
        f"{path} has no {label[0]!r} column. Its columns are {listed(table, 40)}. "
        "Name the column of classes with label= or --label."
    )


def _lines(path: Path) -> list[str]:
    with explained(f"Cannot read {path}", OSError):
        # Latin-1 has a character for every byte, so names that differ always stay apart.
        text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252", "latin-1"])
    if not (encoding := text.original_encoding or "utf-8").startswith("utf"):
        warnings.warn(f"{path.name} is not UTF-8, so it was read as {encoding}.", stacklevel=2)
    return [f"{line}\n" for line in re.split(r"\r\n?|\n", text.unicode_markup or "")]


def _rows(path: Path, lines: list[str], start: int, delimiter: str) -> dict[str, list[str]]:
    """The rows that are not empty, from line `start` on."""
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    rows, done, width = {}, start, lines[start].count(delimiter)
    try:
        for row in reader:
            own = lines[done : start + reader.line_num]
            # A quoted cell may run over several lines. It must end, and must not swallow rows.
            if "\n" in "".join(row):
                list(csv.reader(own, reader.dialect, strict=True))
                if all(line.count(delimiter) >= width for line in own):
                    raise csv.Error("its lines look like rows")
            if any(cells := [cell.lstrip("\ufeff").strip() for cell in row]):
                rows[f"{path}, line {done + 1}"] = cells
            done += len(own)
    except csv.Error as error:
        raise InputError(
            f'{path}, line {done + 1}: a cell opens a quote (") and does not close it ({error}). '
            "Close the quote, or remove it."
        ) from error
    return rows
