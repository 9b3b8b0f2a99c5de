"""The dataset folder: a table of samples, and optionally class_concepts.csv, photos and features."""

import os
import shlex
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.lib.recfunctions import structured_to_unstructured
from PIL import Image

from cmlib.data.assembly import assemble, check_features
from cmlib.data.concepts import MAX_VALUES, read_concepts
from cmlib.data.dataset import Dataset
from cmlib.data.doubts import warn_of_doubts
from cmlib.data.labels import match_class_table, number_classes, unified
from cmlib.data.photos.backbones import DEFAULT_BACKBONE, PAPER_BACKBONE
from cmlib.data.photos.features import extract_features
from cmlib.data.photos.files import Photo
from cmlib.data.samples import TABLES, read_samples, visible_files
from cmlib.data.splits import read_split, split_problem
from cmlib.data.tables import KEY_COLUMNS, column_key, no_such_column, read_table
from cmlib.errors import InputError, listed, unknown

CLASS_TABLE = "class_concepts.csv"
DATA_FILES = (*TABLES, ".xlsx", ".xls", ".ods", ".parquet", ".npy", ".npz")


def load_folder(
    files: dict[Path, str],
    concepts: Sequence[str],
    backbone: str | None,
    seed: int,
    device: str,
    image_size: int | None = None,
    label: str = "label",
    image: str = "image",
) -> Dataset:
    """`files` are the tables of samples. `concepts`, `label` and `image` name their columns."""
    path = next(iter(files))
    folder, samples = path.parent, read_samples(files, label, image)
    needs_photos = image_size is not None or not _uses_stored_features(folder, backbone)
    declared = "image" in samples
    samples = _with_image_column(samples, folder, needs_photos)
    _check_columns(samples, path, concepts, label, image, needs_photos)
    classes, concepts, left_out = _class_table(folder, samples, concepts, label)
    samples, columns = _concept_columns(samples, concepts)
    unread = [name for name in samples if name not in (*KEY_COLUMNS, *columns)]
    passed_over = _passed_over(samples[unread], left_out, folder, list(files))
    for name in samples.columns.difference(unread):
        if samples[name].isna().any():
            place = samples[name].isna().idxmax()
            raise InputError(f"{place}: this table lacks the column {name!r}, which another has.")

    labels, concept_names, c = _labels_and_concepts(samples, columns, classes)
    if not concept_names:
        raise InputError(
            f"{folder} has no concepts. Choose columns with concepts=, name them like group::value "
            f"or concept::name, or add {CLASS_TABLE}. {passed_over}".strip()
        )
    if passed_over:  # it may explain an error below
        warnings.warn(passed_over, stacklevel=3)
    class_names, y = number_classes(labels, path)
    split = read_split(samples["split"], y, seed, path)
    photos = _photos(samples, split, folder, may_repeat=not (declared or needs_photos))
    x: np.ndarray | int
    if image_size is None:
        backbone, x = _features(folder, photos, len(samples), backbone, device)
    elif photos:
        backbone, x = backbone or PAPER_BACKBONE, image_size
    else:
        raise InputError(f"Fine-tuning needs photos, but {path} has no 'image' column.")
    name = folder.resolve().name
    data = assemble(name, backbone, x, c, y, split, concept_names, class_names, photos)
    return warn_of_doubts(data)


def _check_columns(
    samples: pd.DataFrame,
    path: Path,
    concepts: Sequence[str],
    label: str,
    image: str,
    needs_photos: bool,
) -> None:
    """If the label's or the photos' column is not found, say all that is wrong in one message."""
    with_photos = [name for name in samples if _picture_names(samples[name]).size]
    lacks_image = "image" not in samples and (image != "image" or (needs_photos and with_photos))
    if "label" in samples and not lacks_image:
        return
    problems = [no_such_column(path, samples, image if "label" in samples else label)]
    if "label" not in samples:
        problems.append("Name the column of classes with label=, or --label on the command line.")
    if lacks_image:
        guess = f", such as {with_photos[0]!r}," if with_photos else ""
        problems.append(f"Name the column of photos{guess} with image= or --image.")
    has_concepts = any("::" in name for name in samples) or (path.parent / CLASS_TABLE).exists()
    if not concepts and not has_concepts:
        problems.append("Name the columns of concepts with concepts= or --concepts.")
    raise InputError(" ".join([*problems, split_problem(samples["split"])]).strip())


def _picture_names(cells: pd.Series) -> pd.Series:
    endings = tuple(Image.registered_extensions())
    return cells[cells.str.lower().str.endswith(endings, na=False)]


def _uses_stored_features(folder: Path, backbone: str | None) -> bool:
    names = [file.stem.removeprefix("features-") for file in folder.glob("features-*.npy")]
    return (backbone or DEFAULT_BACKBONE) in names or (backbone is None and len(names) == 1)


def _with_image_column(samples: pd.DataFrame, folder: Path, needs_photos: bool) -> pd.DataFrame:
    """A column called `path` will do for `image`, if it names pictures that are needed or there."""
    if "image" in samples:
        return samples
    for name in samples:
        if column_key(name) == "path":
            pictures = _picture_names(samples[name])
            if len(pictures) and (needs_photos or os.path.isfile(folder / pictures.iloc[0])):
                return samples.rename(columns={name: "image"})
    return samples


def _class_table(
    folder: Path, samples: pd.DataFrame, chosen: Sequence[str], label: str
) -> tuple[pd.DataFrame | None, list[str], list[str]]:
    """The class table, the chosen columns that are not in it, and those of its own left out.

    It is read whole, unless some of its columns are chosen.
    """
    if not (folder / CLASS_TABLE).exists():
        return None, list(chosen), []
    table = read_table(folder / CLASS_TABLE, label)
    if "label" not in table:  # it may keep the usual name, though the samples do not
        table = read_table(folder / CLASS_TABLE)
    if "label" not in table:
        raise InputError(no_such_column(folder / CLASS_TABLE, table, label))
    own = set(map(column_key, table)) - set(map(column_key, samples))
    if not (here := [name for name in chosen if column_key(name) in own]):
        return table, list(chosen), []
    table, columns = _concept_columns(table, here)
    left_out = [name for name in table if name not in ("label", *columns)]
    return table[["label", *columns]], [name for name in chosen if name not in here], left_out


def _concept_columns(
    samples: pd.DataFrame, chosen: Sequence[str]
) -> tuple[pd.DataFrame, list[str]]:
    """The table with the chosen columns spelt as they were asked for, and all its concept columns."""
    others = {column_key(name): name for name in samples if name not in KEY_COLUMNS}
    spelling = {}
    for name in chosen:
        if name not in others.values() and column_key(name) not in others:
            raise unknown("concept column", name, others.values())
        spelling[name if name in samples else others[column_key(name)]] = name
    samples = samples.rename(columns=spelling)
    marked = [name for name in samples if "::" in name]
    return samples, list(dict.fromkeys([*marked, *spelling.values()]))


def _passed_over(
    unread: pd.DataFrame, of_classes: list[str], folder: Path, tables: list[Path]
) -> str:
    """What the folder holds and we did not read, with how to have it read. Empty if nothing."""
    sentences = []
    if of_classes:
        sentences.append(
            f"These columns of {CLASS_TABLE} were not chosen: {listed(of_classes, 40)}."
        )
    if len(unread.columns):
        sentences.append(f"These columns were not read: {listed(unread.columns, 40)}.")
    for name, cells in unread.items():
        words = set(cells.dropna().str.lower())
        if {"train", "training"} & words:
            sentences.append(f"To use {name!r} as the split, rename it to 'split'.")
        elif len(words) <= min(MAX_VALUES, len(cells) / 2):
            continue
        unread = unread.drop(columns=name)  # it is no concept
    if candidates := list(unread.columns):
        in_one_word = shlex.quote(unread[:0].to_csv(index=False).strip())
        sentences.append(
            f"To read columns as concepts, pass concepts={candidates}, or on the command line "
            f"--concepts {in_one_word}."
        )

    read = [file for file in (*tables, folder / CLASS_TABLE) if file.exists()]
    files = [
        file.name
        for file in visible_files(folder)
        if (file.suffix.lower() in DATA_FILES or file.stem.lower() in ("samples", "class_concepts"))
        and not file.match("features-*.npy")
        and not any(map(file.samefile, read))
    ]
    if files:
        sentences.append(
            f"These files were not read: {listed(files)}. Concepts for each class go in "
            f"{CLASS_TABLE}, spelt just so, and features in features-<name>.npy."
        )
    return " ".join(sentences)


def _features(
    folder: Path, photos: list[Photo], n_samples: int, backbone: str | None, device: str
) -> tuple[str, np.ndarray]:
    stored = {f.stem.removeprefix("features-"): f for f in sorted(folder.glob("features-*.npy"))}
    if backbone is None:
        backbone = next(iter(stored)) if len(stored) == 1 else DEFAULT_BACKBONE
    if backbone in stored:
        return backbone, _stored_features(stored[backbone], n_samples)
    if not photos:
        others = [file.name for file in folder.glob("*.np[yz]") if file not in stored.values()]
        hint = f" To use {listed(others)}, save the array as features-<name>.npy." if others else ""
        raise InputError(
            f"{folder} has no features-{backbone}.npy, and its samples have no 'image' column to "
            f"extract them from. It has stored features for: {', '.join(stored) or 'nothing'}."
            + hint
        )
    try:
        return backbone, extract_features(photos, backbone, device)
    except InputError as error:
        hint = f"\nThe folder has stored features for: {', '.join(stored)}." if stored else ""
        raise InputError(f"{error}{hint}") from error


def _labels_and_concepts(
    samples: pd.DataFrame, columns: list[str], table: pd.DataFrame | None
) -> tuple[pd.Series, list[str], np.ndarray]:
    """Concepts that are fixed per class come first, and then those given for each sample."""
    names, values = read_concepts(samples[columns])
    if table is None:
        return unified(samples["label"])[0], names, values
    labels, rows = match_class_table(table.pop("label"), samples["label"], CLASS_TABLE)
    fixed_names, fixed = read_concepts(table)
    for name, cells in table.items():
        if len(table) > 3 and cells.is_unique and name not in fixed_names:
            warnings.warn(
                f"{name!r} in {CLASS_TABLE} has another word for every class, so as a concept it "
                "gives the label away. If it is only a name, remove it.",
                stacklevel=4,
            )
    if both := sorted(set(fixed_names) & set(names)):
        raise InputError(f"Concept {both[0]!r} is a column of both the samples and {CLASS_TABLE}.")
    return labels, [*fixed_names, *names], np.hstack([fixed[rows], values])


def _photos(
    samples: pd.DataFrame, split: np.ndarray, folder: Path, may_repeat: bool
) -> list[Photo]:
    if "image" not in samples:
        return []
    root, names = folder.resolve(), samples["image"].str.replace("\\", "/")
    photos = [Photo(Path(os.path.normpath(root / name))) for name in names]
    seen: dict[Photo, str] = {}
    for (place, name), photo, part in zip(samples["image"].items(), photos, split, strict=True):
        if name and not may_repeat and seen.setdefault(photo, part) != part:
            raise InputError(f"{place}: {name} is in both {seen[photo]} and {part}.")
    return photos


def _stored_features(path: Path, n_samples: int) -> np.ndarray:
    try:
        x = np.load(path, allow_pickle=False)
        x = (structured_to_unstructured(x) if x.dtype.names else x).astype(np.float32)
    except (OSError, TypeError, ValueError, EOFError, AttributeError) as error:
        raise InputError(f"Cannot read {path} as a NumPy array of numbers: {error}") from error
    if len(check_features(x, path)) != n_samples:
        raise InputError(f"{path} has {len(x)} rows, but the folder lists {n_samples} samples.")
    return x
