"""Data sets: built in, the official CUB, or a folder of your own."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from cmlib.data import aviary, digits
from cmlib.data.cub import find_root, load_cub
from cmlib.data.dataset import Dataset
from cmlib.data.folder import load_folder
from cmlib.data.photos.backbones import PAPER_BACKBONE
from cmlib.data.photos.pixels import with_images
from cmlib.errors import InputError

BUILT_IN: dict[str, Callable[..., Dataset]] = {"aviary": aviary.aviary, "digits": digits.digits}


def load_dataset(
    source: str | os.PathLike[str] = "aviary",
    backbone: str | None = None,
    *,
    crop: bool = False,
    images: bool = False,
    image_size: int = 299,
    seed: int = 0,
    device: str = "auto",
) -> Dataset:
    """Load a built-in set, `cub`, a dataset folder, or your own copy of the CUB archive.

    `backbone` turns photos into features, on `device`; built-in sets bring their own features and
    ignore it. `crop` cuts CUB's photos to their bounding boxes. `seed` draws whatever the source
    leaves open: a generated set's samples, or the missing parts of a split. With `images`, the
    samples stay pictures, `image_size` pixels square, and training fine-tunes the backbone.
    """
    if images and not (isinstance(image_size, int) and 16 <= image_size <= 2048):
        raise InputError(f"image_size must be a whole number from 16 to 2048, not {image_size!r}.")
    size = image_size if images else None
    if source == "cub":
        return load_cub(None, backbone, crop, seed, device, size)
    path = Path(source).expanduser()
    built_in = BUILT_IN.get(source) if isinstance(source, str) else None
    if built_in is None and not (path / "samples.csv").is_file():
        if find_root(path) or (path.is_file() and path.suffix in (".tgz", ".gz", ".tar")):
            return load_cub(path, backbone, crop, seed, device, size)
        problem = "is not a folder with a samples.csv" if path.exists() else "does not exist"
        raise InputError(
            f"Data set {str(source)!r} {problem}. Choose {', '.join(BUILT_IN)} or cub, or give "
            "the path of a dataset folder or of the CUB archive."
        )
    if crop:
        raise InputError(f"Only the official CUB has bounding boxes to crop to, not {source}.")
    if built_in is None:
        return load_folder(path, backbone, seed, device, size)
    if size is None:
        return built_in(seed=seed)
    if source == "digits":
        raise InputError("digits cannot be fine-tuned on: crops and flips would change its labels.")
    return with_images(
        replace(built_in(seed=seed), backbone=backbone or PAPER_BACKBONE), None, size
    )
