"""Data sets that hold pictures in place of features, for fine-tuning."""

import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from tqdm.auto import tqdm

from cmlib.data.backbones import canonical, load_backbone
from cmlib.data.dataset import SPLITS, Dataset
from cmlib.data.features import PREPROCESSING
from cmlib.data.photos import Photo, contents, reading, resized
from cmlib.devices import choose_device, explained_if_out_of_memory
from cmlib.models import ImageEncoder
from cmlib.storage import cache_dir, cached, digest, locked, writing


def _decoded(picture: Callable[[int], Image.Image], n: int, size: int, key: object) -> Tensor:
    """Pictures 0 to n - 1 as uint8 (n, 3, size, size), decoded once and mapped from the cache."""
    path = cache_dir() / "images" / f"{digest(key, size, PREPROCESSING)}.u8"
    shape = n, 3, size, size
    with locked(path):
        if path.exists() and path.stat().st_size != np.prod(shape):
            warnings.warn(f"Rebuilding damaged cache entry {path.name}.", stacklevel=2)
            path.unlink()
        if not path.exists():
            with writing(path) as scratch, scratch.open("wb") as file, ThreadPoolExecutor() as pool:
                each = pool.map(lambda i: resized(picture(i), (size, size)), range(n))
                for pixels in tqdm(each, "decoding", n, unit=" pictures", delay=2):
                    file.write(pixels.transpose(2, 0, 1).tobytes())
    return torch.from_numpy(np.memmap(path, np.uint8, "c", shape=shape))


def with_images(data: Dataset, photos: dict[str, Sequence[Photo]] | None, size: int) -> Dataset:
    """`data` with its pictures as `x`: those `photos`, or else its drawings."""
    splits = {}
    with reading([photo for part in (photos or {}).values() for photo in part]):
        for name in SPLITS:
            split = data.split(name)
            key = contents(photos[name]) if photos else (data.name, digest(split.x))
            x = _decoded(data.pictures[name], len(split), size, key)
            splits[name] = replace(split, x=x)
    return replace(data, train=splits["train"], val=splits["val"], test=splits["test"], world=None)


def frozen(data: Dataset, device: str = "auto") -> Dataset:
    """A set of pictures as the features of its backbone, before any fine-tuning."""
    if not data.has_images:
        return data

    @torch.no_grad()
    @explained_if_out_of_memory()
    def extract(x: Tensor) -> np.ndarray:
        backbone = load_backbone(str(data.backbone))
        encoder = ImageEncoder(backbone.network, backbone.mean, backbone.std, width=0)
        return encoder.eval().to(choose_device(device))(x).numpy()

    splits = []
    for split in (data.train, data.val, data.test):
        path = cache_dir() / "features" / f"{digest(canonical(str(data.backbone)), split.x)}.npy"
        x = cached(path, partial(extract, split.x), lambda x, to: np.save(to, x), np.load)
        splits.append(replace(split, x=torch.from_numpy(x)))
    return replace(data, train=splits[0], val=splits[1], test=splits[2])
