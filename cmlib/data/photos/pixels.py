"""Data sets that hold pictures in place of features, for fine-tuning."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cmlib.core.interface import Split
from cmlib.data.dataset import SPLITS, Dataset
from cmlib.data.photos.files import Photo, contents, reading, resized
from cmlib.progress import Progress
from cmlib.storage import cache_dir, cached, digest
from cmlib.versions import code_version, user_version

AUTHORS_SIZE = 299  # pixels


def _decoded(picture: Callable[[int], Image.Image], n: int, size: int, key: object) -> Tensor:
    """Pictures 0 to n - 1 as uint8 (n, 3, size, size), decoded once and mapped from the cache."""

    def decode(path: Path) -> None:
        with path.open("wb") as file, ThreadPoolExecutor() as pool:
            each = pool.map(lambda i: resized(picture(i), (size, size)), range(n))
            for pixels in Progress("Decoding pictures", each, total=n):
                file.write(pixels.transpose(2, 0, 1).tobytes())

    def load(path: Path) -> Tensor:
        return torch.from_numpy(np.memmap(path, np.uint8, "c").reshape(n, 3, size, size))

    name = digest(key, size, *map(code_version, (_decoded, Photo, _middle)))
    return cached(cache_dir() / "images" / f"{name}.u8", decode, load)


def with_images(data: Dataset, photos: dict[str, Sequence[Photo]] | None, size: int) -> Dataset:
    """`data` with its pictures as `x`: those `photos`, or else its drawings."""
    splits = {}
    with reading([photo for part in (photos or {}).values() for photo in part]):
        for name in SPLITS:
            split = data.split(name)
            key = contents(photos[name]) if photos else user_version(data.pictures[name])
            x = _decoded(data.pictures[name], len(split), size, key)
            splits[name] = replace(split, x=x)
    return replace(data, train=splits["train"], val=splits["val"], test=splits["test"], world=None)


def centre_cropped(data: Dataset) -> Dataset:
    """`data` with the author's held-out pictures: the middle of each photo, with no resizing.

    That makes sense only at the author's size, and for photos that are mostly larger than it.
    """
    if data.train.x.shape[1:] != (3, AUTHORS_SIZE, AUTHORS_SIZE) or not data.pictures:
        return data
    some = range(0, len(data.test), max(len(data.test) // 50, 1))
    if np.median([min(data.picture(index).size) for index in some]) < AUTHORS_SIZE:
        return data

    def cropped(name: str) -> Split:
        split, middle = data.split(name), partial(_middle, data.pictures[name])
        return replace(split, x=_decoded(middle, len(split), AUTHORS_SIZE, digest(split.x)))

    return replace(data, val=cropped("val"), test=cropped("test"), centre_cropped=True)


def _middle(picture: Callable[[int], Image.Image], index: int) -> Image.Image:
    """Whatever lies outside a small photo is black."""
    photo = picture(index)
    left, top = ((side - AUTHORS_SIZE) // 2 for side in photo.size)
    return photo.crop((left, top, left + AUTHORS_SIZE, top + AUTHORS_SIZE))
