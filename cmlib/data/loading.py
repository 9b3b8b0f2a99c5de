"""`cmlib.load_dataset`: from a name or a path to the files, and to the loader that reads them."""

import os
import uuid
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pooch
import requests

from cmlib.data import aviary, cebab, cub, digits
from cmlib.data.backbones import PAPER_BACKBONE
from cmlib.data.concepts import as_choice, choose
from cmlib.data.dataset import Dataset
from cmlib.data.features import with_images
from cmlib.data.folder import find_samples, load_folder
from cmlib.errors import InputError, check_flags
from cmlib.progress import progress
from cmlib.storage import AnyPath, cache_dir, cached

BUILT_IN: dict[str, Callable[..., Dataset]] = {"aviary": aviary.aviary, "digits": digits.digits}
TRIES = 3
TIMEOUT = (30, 120)  # seconds to connect, and to wait for the next bytes


def load_dataset(
    source: AnyPath = "aviary",
    backbone: str | None = None,
    *,
    crop: bool = False,
    images: bool = False,
    image_size: int = 299,
    centre_crop: bool | str = False,
    seed: int = 0,
    device: str = "auto",
    concepts: str | Sequence[str] | None = None,
    label: str | None = None,
    image: str | None = None,
) -> Dataset:
    """Load a built-in set, `cub`, `cebab`, a dataset folder, or your own copy of either archive.

    `backbone` turns photos or texts into features, on `device`; built-in sets bring their own features and
    ignore it. `crop` cuts CUB's photos to their bounding boxes. `seed` draws whatever the source
    leaves open: a generated set's samples, or the missing parts of a split. With `images`, the
    samples stay pictures, `image_size` pixels square, and training fine-tunes the backbone.
    They are resized whole, unless `centre_crop` is True or "auto": see docs/paper.md.
    `concepts` names the concepts or groups to use, and `label` and `image` a folder's columns of
    classes and photos, if they are called something else.
    """
    check_flags(crop=crop, images=images, centre_crop=centre_crop == "auto" or centre_crop)
    if images and not (isinstance(image_size, int) and 16 <= image_size <= 2048):
        raise InputError(f"image_size must be a whole number from 16 to 2048, not {image_size!r}.")
    choice, path = as_choice(concepts), Path(source).expanduser()
    own = None if source in (*BUILT_IN, "cub", "cebab") else path
    tables = find_samples(own) if own else {}
    is_cub = source == "cub" or bool(own and not tables and cub.is_copy(own))
    if own and not (tables or is_cub or cebab.is_copy(own)):
        raise InputError(
            f"Data set {str(source)!r} {'cannot be read' if own.exists() else 'does not exist'}. "
            f"Choose {', '.join(BUILT_IN)}, cub or cebab, or give the path of CUB's or CEBaB's "
            "archive, or of a folder with a samples.csv or with tables whose names end in train, "
            'val and test. Save a spreadsheet as "CSV UTF-8".'
        )
    if (label or image) and not tables:
        raise InputError(f"label= and image= name columns of a table, and {source} has none.")
    if crop and not is_cub:
        raise InputError(f"Only the official CUB has bounding boxes to crop to, not {source}.")
    if images and not (tables or is_cub or source == "aviary"):
        raise InputError(f"{source} has no photos to fine-tune on. Leave out images=True.")

    backbone = backbone or (PAPER_BACKBONE if images else None)
    if tables:
        data = load_folder(tables, choice, backbone, seed, device, images, label or "label", image)
    elif is_cub:
        root = cub.read(own) if own else _published(cub)
        data = cub.load(root, backbone, crop, seed, device, images)
    elif own or source == "cebab":
        data = cebab.load(cebab.read(own) if own else _published(cebab), backbone, device)
    else:
        data = BUILT_IN[str(source)](seed=seed)
        data = replace(data, backbone=backbone) if images else data
    if choice and not tables:
        data = data.keep_concepts(choose(choice, data.concept_names))
    return with_images(data, image_size, centre_crop) if images else data


def _published(source: Any) -> Any:
    """Read the archive of `source`, the module cub or cebab. It is fetched if absent or damaged."""
    archive = cache_dir() / source.ARCHIVE
    if archive.exists():
        try:
            return source.read(archive)
        except InputError:
            if not archive.is_file() or pooch.file_hash(str(archive)) == source.SHA256:
                raise  # another download would not help
        # Someone may have put it there by hand, so it is not ours to delete.
        aside = archive.rename(f"{archive}.unreadable-{uuid.uuid4().hex[:8]}")
        warnings.warn(f"{archive.name} is fetched again. The old one is {aside}.", stacklevel=3)
    return source.read(cached(archive, partial(_download, source), Path))


def _download(source: Any, file: Path) -> None:
    url = os.environ.get(f"CMLIB_{source.NAME.upper()}_URL", source.URL)
    for _ in range(TRIES):
        try:
            with progress("Downloading", total=1, unit_scale=True) as bar:
                pooch.HTTPDownloader(bar, chunk_size=1 << 20, timeout=TIMEOUT)(url, file, None)
            if pooch.file_hash(str(file)) == source.SHA256:
                return
            problem = f"The download from {url} has the wrong hash. Is it an HTML page?"
        except requests.RequestException as error:
            problem = f"Cannot reach {url}, or the download was cut short: {error}"
    raise InputError(
        f"{problem}\nTo supply {source.NAME} yourself, get {source.ARCHIVE} from {source.HOME}. "
        f"Give its path as the data set, or save it as {cache_dir() / source.ARCHIVE}."
    )
