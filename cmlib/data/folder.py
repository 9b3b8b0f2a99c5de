"""The dataset folder: samples.csv, and optionally class_concepts.csv, photos and features."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image

from cmlib.data.dataset import SPLITS, Dataset, Split
from cmlib.data.features import DEFAULT_BACKBONE, extract_features
from cmlib.data.photos import Photo
from cmlib.data.splits import complete_split
from cmlib.data.tables import concept_values, read_table
from cmlib.errors import InputError

SPLIT_NAMES = {name: name for name in ("", *SPLITS)} | {
    "training": "train",
    "valid": "val",
    "validation": "val",
    "testing": "test",
}


def load_folder(folder: Path, backbone: str | None, seed: int, device: str) -> Dataset:
    path = folder / "samples.csv"
    samples = read_table(path)
    class_names = sorted(samples["label"].unique(), key=_natural_order)
    if len(class_names) < 2:
        raise InputError(f"{path} has a single class, {class_names[0]!r}: nothing to predict.")
    y = pd.Index(class_names).get_indexer(pd.Index(samples["label"]))
    concept_names, c = _concepts(samples, path)
    split = complete_split(_marked_split(samples, path), y, seed)
    for name in SPLITS:
        if name not in split:
            raise InputError(f"{path} has no {name} samples, and too few rows to draw them from.")
    photos = _photos(samples, split, path)

    stored = {f.stem.removeprefix("features-"): f for f in sorted(folder.glob("features-*.npy"))}
    if backbone is None:
        backbone = next(iter(stored)) if len(stored) == 1 else DEFAULT_BACKBONE
    if backbone in stored:
        x = _stored_features(stored[backbone], len(samples))
    elif photos:
        try:
            x = extract_features(photos, backbone, device)
        except InputError as error:
            hint = f"\nThe folder has stored features for: {', '.join(stored)}." if stored else ""
            raise InputError(f"{error}{hint}") from error
    else:
        raise InputError(
            f"{folder} has no features-{backbone}.npy, and samples.csv has no 'image' column to "
            f"extract them from. It has stored features for: {', '.join(stored) or 'nothing'}."
        )
    name = folder.resolve().name
    return assemble(name, backbone, x, c, y, split, concept_names, class_names, photos)


def assemble(
    name: str,
    backbone: str,
    x: np.ndarray,
    c: np.ndarray,
    y: np.ndarray,
    split: np.ndarray,
    concept_names: list[str],
    class_names: list[str],
    photos: Sequence[Photo],
) -> Dataset:
    """Sort rows into splits, keeping their order."""
    rows = {part: np.flatnonzero(split == part).tolist() for part in SPLITS}
    samples = Split(torch.tensor(x).float(), torch.tensor(c).float(), torch.tensor(y).long())
    train, val, test = (samples[torch.tensor(rows[part], dtype=torch.long)] for part in SPLITS)
    pictures = {part: partial(_open, [photos[i] for i in rows[part]]) for part in SPLITS if photos}
    return Dataset(name, train, val, test, concept_names, class_names, backbone, pictures=pictures)


def _open(photos: Sequence[Photo], index: int) -> Image.Image:
    return photos[index].open()


def _natural_order(name: str) -> tuple[list[str | int], str]:
    """Sorts class 2 before class 10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))], name


def _concepts(samples: pd.DataFrame, path: Path) -> tuple[list[str], np.ndarray]:
    """Concepts fixed per class, followed by those given per sample."""
    names = [name for name in samples.columns if "::" in name]
    values = concept_values(samples[names], path)
    table_path = path.with_name("class_concepts.csv")
    if table_path.exists():
        table = read_table(table_path)
        labels = table.pop("label")
        for line, label in labels[labels.duplicated()].items():
            raise InputError(f"{table_path}, line {line}: class {label!r} appears twice.")
        for name in table.columns.intersection(names):
            raise InputError(f"Concept {name!r} is a column of both {path} and {table_path.name}.")
        rows = pd.Index(labels).get_indexer(pd.Index(samples["label"]))
        for line, label in samples["label"][rows < 0].items():
            raise InputError(f"{path}, line {line}: {label!r} has no row in {table_path.name}.")
        names = [*table.columns, *names]
        values = np.hstack([concept_values(table, table_path)[rows], values])
    if not names:
        raise InputError(
            f"{path.parent} has no concepts. Add class_concepts.csv, or give samples.csv columns "
            "named like group::value or concept::name."
        )
    return names, values


def _marked_split(samples: pd.DataFrame, path: Path) -> np.ndarray:
    if "split" not in samples:
        return np.full(len(samples), "")
    split = samples["split"].str.lower().map(SPLIT_NAMES)
    for line, value in samples["split"][split.isna()].items():
        raise InputError(f"{path}, line {line}: split is {value!r}, not train, val or test.")
    return split.to_numpy(str)


def _photos(samples: pd.DataFrame, split: np.ndarray, path: Path) -> list[Photo]:
    if "image" not in samples:
        return []
    photos = [Photo(path.parent.resolve() / name.replace("\\", "/")) for name in samples["image"]]
    seen: dict[Photo, str] = {}
    for (line, name), photo, part in zip(samples["image"].items(), photos, split, strict=True):
        if name and seen.setdefault(photo, part) != part:
            raise InputError(f"{path}, line {line}: {name} is in both {seen[photo]} and {part}.")
    return photos


def _stored_features(path: Path, n_samples: int) -> np.ndarray:
    try:
        x = np.load(path, allow_pickle=False).astype(np.float32)
    except (OSError, ValueError, EOFError, AttributeError) as error:
        raise InputError(f"Cannot read {path} as a NumPy array of numbers: {error}") from error
    if x.ndim != 2 or not x.shape[1]:
        raise InputError(f"{path} has shape {x.shape}, but features must be (samples, width).")
    if len(x) != n_samples:
        raise InputError(f"{path} has {len(x)} rows, but samples.csv has {n_samples} samples.")
    for row, column in np.argwhere(~np.isfinite(x))[:1]:
        raise InputError(f"{path}, row {row} (from 0): feature {column} is {x[row, column]}.")
    return x
