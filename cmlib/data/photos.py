"""Photos on disk."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageOps

from cmlib.errors import InputError

UNREADABLE = (OSError, ValueError, Image.DecompressionBombError)


@dataclass(frozen=True)
class Photo:
    path: Path
    box: tuple[int, int, int, int] | None = None  # left, top, right, bottom

    def open(self) -> Image.Image:
        """The photo in RGB, upright, and cropped to the part of its box that lies inside it."""
        with Image.open(self.path) as stored:
            # A box is in the stored pixels' coordinates, so a boxed photo is never turned.
            image = (stored if self.box else ImageOps.exif_transpose(stored)).convert("RGB")
        if self.box is None:
            return image
        left, top, right, bottom = self.box
        return image.crop(
            (max(left, 0), max(top, 0), min(right, image.width), min(bottom, image.height))
        )


def unreadable(photos: Sequence[Photo]) -> InputError:
    """An error that lists every photo that cannot be opened, so that one round fixes them all."""
    problems = []
    for photo in photos:
        try:
            photo.open()
        except UNREADABLE as error:
            problems.append(f"  {photo.path}: {getattr(error, 'strerror', None) or error}")
    count = f"{len(problems)} of {len(photos)}"
    return InputError("\n".join([f"Cannot read {count} images:", *problems]))
