"""Photos on disk."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from cmlib.errors import InputError
from cmlib.storage import cached_array, digest

CHANGES = attrgetter("st_size", "st_mtime_ns", "st_ctime_ns")
UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)


@dataclass(frozen=True)
class Photo:
    path: Path
    box: tuple[int, int, int, int] | None = None  # left, top, right, bottom

    def open(self) -> Image.Image:
        """The photo in RGB, upright, and cropped to the part of its box that lies inside it."""
        with Image.open(self.path) as stored:
            # A box is in the stored pixels' coordinates, so a boxed photo is never turned.
            image = _rgb(stored) if self.box else upright(stored)
        if self.box is None:
            return image
        left, top, right, bottom = self.box
        right, bottom = min(right, image.width), min(bottom, image.height)
        return image.crop((max(left, 0), max(top, 0), right, bottom))


class Album(tuple[Photo, ...]):
    """The photos of one split. Calling it with a sample's index opens that photo."""

    def __call__(self, index: int) -> Image.Image:
        with reading([self[index]]):
            return self[index].open()


def upright(image: Image.Image) -> Image.Image:
    """In RGB, and turned as its EXIF tag asks."""
    return _rgb(ImageOps.exif_transpose(image))


def _rgb(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips 16-bit greys, and shows what lies under transparent pixels."""
    if image.mode.startswith(("I", "F")):
        # Stretching a picture by its own range would hide how bright it is, so the scale is fixed.
        deep = np.asarray(image)
        greys = np.round(255 * deep) if image.mode == "F" else deep >> 8
        is_dark = image.mode != "F" and 0 < deep.max() < 2**14  # it may have only 12 bits
        if is_dark or not 0 <= greys.min() <= greys.max() <= 255:
            raise ValueError(f"its greys run from {deep.min()} to {deep.max()}. Save it in 8 bits")
        image = Image.fromarray(greys.astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def resized(image: Image.Image, size: Sequence[int]) -> np.ndarray:
    """The whole picture as (height, width, 3) bytes."""
    return np.asarray(image.resize((size[1], size[0]), Image.Resampling.BICUBIC))


def middle_square(image: Image.Image, size: Sequence[int]) -> np.ndarray:
    """The largest square in the middle of the picture, resized. Nothing is stretched."""
    return np.asarray(ImageOps.fit(image, (size[1], size[0]), Image.Resampling.BICUBIC))


def middle(image: Image.Image, size: Sequence[int]) -> np.ndarray:
    """The picture's middle pixels, with no resizing. Whatever lies outside a small one is black."""
    left, top = (image.width - size[1]) // 2, (image.height - size[0]) // 2
    return np.asarray(image.crop((left, top, left + size[1], top + size[0])))


def contents(photos: Sequence[Photo]) -> list[str]:
    """A hash of each photo. A file is read again only if the system says that it has changed."""

    def read() -> list[str]:
        return [digest(photo.path.read_bytes(), photo.box) for photo in photos]

    changes = [(photo, CHANGES(photo.path.stat())) for photo in photos]
    return cached_array("features", digest(changes), read).tolist()


@contextmanager
def reading(photos: Sequence[Photo]) -> Iterator[None]:
    """If one photo cannot be opened, count all that cannot, and list the first few."""
    try:
        yield
    except UNREADABLE as first:
        if isinstance(first, InputError) and not isinstance(first.__cause__, UNREADABLE):
            raise
        problems = []
        for photo in photos:
            try:
                photo.open()
            except UNREADABLE as error:
                problems.append(f"  {photo.path}: {getattr(error, 'strerror', None) or error}")
        if not problems:
            raise
        count = f"{len(problems)} of {len(photos)}"
        raise InputError(
            "\n".join([f"Cannot read {count} images, such as:", *problems[:10]])
        ) from first
