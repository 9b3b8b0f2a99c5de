"""The dataset folder: samples.csv, and optionally class_concepts.csv, photos and features."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from cmlib.data.assembly import assemble, check_features, number_classes
from cmlib.data.dataset import Dataset
from cmlib.data.photos.backbones import DEFAULT_BACKBONE, PAPER_BACKBONE
from cmlib.data.photos.features import extract_features
from cmlib.data.photos.files import Photo
from cmlib.data.splits import read_split
from cmlib.data.tables import concept_values, read_table
from cmlib.errors import InputError


def load_folder(
    folder: Path, backbone: str | None, seed: int, device: str, image_size: int | None = None
) -> Dataset:
    path = folder / "samples.csv"
    samples = read_table(path)
    class_names, y = number_classes(samples["label"], path)
    concept_names, c = _concepts(samples, path)
    split = read_split(samples.get("split", samples["label"].str[:0]), y, seed, path, "line")
    photos = _photos(samples, split, path)
    x: np.ndarray | int
    if image_size is None:
        backbone, x = _features(folder, photos, len(samples), backbone, device)
    elif photos:
        backbone, x = backbone or PAPER_BACKBONE, image_size
    else:
        raise InputError(f"Fine-tuning needs photos, but {path} has no 'image' column.")
    name = folder.resolve().name
    return assemble(name, backbone, x, c, y, split, concept_names, class_names, photos)


def _features(
    folder: Path, photos: list[Photo], n_samples: int, backbone: str | None, device: str
) -> tuple[str, np.ndarray]:
    stored = {f.stem.removeprefix("features-"): f for f in sorted(folder.glob("features-*.npy"))}
    if backbone is None:
        backbone = next(iter(stored)) if len(stored) == 1 else DEFAULT_BACKBONE
    if backbone in stored:
        return backbone, _stored_features(stored[backbone], n_samples)
    if not photos:
        raise InputError(
            f"{folder} has no features-{backbone}.npy, and samples.csv has no 'image' column to "
            f"extract them from. It has stored features for: {', '.join(stored) or 'nothing'}."
        )
    try:
        return backbone, extract_features(photos, backbone, device)
    except InputError as error:
        hint = f"\nThe folder has stored features for: {', '.join(stored)}." if stored else ""
        raise InputError(f"{error}{hint}") from error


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


def _photos(samples: pd.DataFrame, split: np.ndarray, path: Path) -> list[Photo]:
    if "image" not in samples:
        return []
    root, names = path.parent.resolve(), samples["image"].str.replace("\\", "/")
    photos = [Photo(Path(os.path.normpath(root / name))) for name in names]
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
    if len(check_features(x, path)) != n_samples:
        raise InputError(f"{path} has {len(x)} rows, but samples.csv has {n_samples} samples.")
    return x
