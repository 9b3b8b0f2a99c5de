"""Features from a frozen backbone, extracted once and cached by the photos' content."""

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
import torch
from tqdm.auto import tqdm

from cmlib.data.backbones import Backbone, canonical, load_backbone
from cmlib.data.photos import Photo, contents, reading, resized
from cmlib.devices import choose_device, explained_if_out_of_memory
from cmlib.storage import cache_dir, cached, digest

PREPROCESSING = "whole photo, bicubic, v1"  # in the cache key: change it with `_extract`
CHUNK, BATCH = 256, 32  # photos per cache entry (all that an interruption loses), and per pass


@torch.inference_mode()
@explained_if_out_of_memory("Choose a smaller backbone")
def _extract(photos: Sequence[Photo], get: Callable[[], Backbone], device: str) -> np.ndarray:
    backbone, where = get(), choose_device(device)
    network = backbone.network.eval().to(where)
    mean, std = (torch.tensor(v, device=where) for v in (backbone.mean, backbone.std))
    features = []
    for start in range(0, len(photos), BATCH):
        batch = [resized(photo.open(), backbone.size) for photo in photos[start : start + BATCH]]
        pixels = torch.from_numpy(np.array(batch)).to(where)  # (n, height, width, 3)
        features.append(network(((pixels / 255 - mean) / std).permute(0, 3, 1, 2)).float().cpu())
    return torch.cat(features).numpy()


def extract_features(photos: Sequence[Photo], backbone: str, device: str = "auto") -> np.ndarray:
    """One float32 row for each photo. The backbone is loaded only if some are not cached."""
    get_backbone = cache(partial(load_backbone, backbone))
    chunks = [photos[start : start + CHUNK] for start in range(0, len(photos), CHUNK)]
    features = []
    with reading(photos):
        keys = [digest(canonical(backbone), PREPROCESSING, contents(chunk)) for chunk in chunks]
        paths = [cache_dir() / "features" / f"{key}.npy" for key in keys]
        finished = all(path.exists() for path in paths)
        if not finished:
            get_backbone()  # a bad name fails before the bar is drawn
        with tqdm(total=len(photos), desc=backbone, unit=" photos", disable=finished) as bar:
            for chunk, path in zip(chunks, paths, strict=True):
                build = partial(_extract, chunk, get_backbone, device)
                features.append(cached(path, build, lambda x, to: np.save(to, x), np.load))
                bar.update(len(chunk))
    return np.concatenate(features)
