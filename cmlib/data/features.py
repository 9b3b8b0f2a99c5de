"""Features from a frozen backbone, extracted once and cached by the photos' content."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from tqdm.auto import tqdm

from cmlib.data.photos import UNREADABLE, Photo, unreadable
from cmlib.devices import choose_device
from cmlib.errors import InputError
from cmlib.storage import cache_dir, cached, digest

DEFAULT_BACKBONE = "resnet18"
PREPROCESSING = "whole photo, bicubic, v1"  # in the cache key: change it with `_extract`
CHUNK, BATCH = 256, 32  # photos per cache entry (all that an interruption loses), and per pass


@dataclass(frozen=True)
class Backbone:
    network: nn.Module
    size: tuple[int, int] = (224, 224)  # height, width
    mean: Sequence[float] = (0.485, 0.456, 0.406)
    std: Sequence[float] = (0.229, 0.224, 0.225)


class ClassToken(nn.Module):
    """A Hugging Face vision transformer that returns its class token."""

    def __init__(self, transformer: nn.Module) -> None:
        super().__init__()
        self.transformer = transformer

    def forward(self, pixels: Tensor) -> Tensor:
        return self.transformer(pixel_values=pixels).last_hidden_state[:, 0]


def _canonical(name: str) -> str:
    name = name.removeprefix("timm/")
    return "resnet18.a1_in1k" if name == "resnet18" else name


def load_backbone(name: str) -> Backbone:
    """`dinov2-small` or any timm model, with its pretrained weights."""
    import timm  # slow to import, and only photos need it

    name = _canonical(name)
    if name != "dinov2-small" and not timm.is_model(name):
        raise InputError(
            f"Unknown backbone {name!r}. Choose resnet18, dinov2-small, or any name in "
            "timm.list_models(pretrained=True)."
        )
    try:
        if name == "dinov2-small":
            from transformers import AutoModel

            return Backbone(ClassToken(AutoModel.from_pretrained("facebook/dinov2-small")))
        network = timm.create_model(name, pretrained=True, num_classes=0)
    except ImportError as error:
        raise InputError(f'{name} needs an extra: run pip install ".[dinov2]".') from error
    except Exception as error:  # the hub clients raise many kinds
        reason = str(error).partition("\n")[0]
        raise InputError(f"Cannot get the pretrained weights of {name}: {reason}") from error
    config = timm.data.resolve_model_data_config(network)
    return Backbone(network, config["input_size"][1:], config["mean"], config["std"])


@torch.inference_mode()
def _extract(photos: Sequence[Photo], get: Callable[[], Backbone], device: str) -> np.ndarray:
    backbone, where = get(), choose_device(device)
    network = backbone.network.eval().to(where)
    mean, std = (torch.tensor(v, device=where) for v in (backbone.mean, backbone.std))
    features = []
    for start in range(0, len(photos), BATCH):
        resized = [
            photo.open().resize(backbone.size[::-1], Image.Resampling.BICUBIC)
            for photo in photos[start : start + BATCH]
        ]
        pixels = torch.from_numpy(np.array(resized)).to(where)  # (n, height, width, 3)
        features.append(network(((pixels / 255 - mean) / std).permute(0, 3, 1, 2)).float().cpu())
    return torch.cat(features).numpy()


def extract_features(photos: Sequence[Photo], backbone: str, device: str = "auto") -> np.ndarray:
    """One float32 row for each photo. The backbone is loaded only if some are not cached."""
    get_backbone = cache(partial(load_backbone, backbone))
    chunks = [photos[start : start + CHUNK] for start in range(0, len(photos), CHUNK)]
    features = []
    try:
        contents = [[digest(p.path.read_bytes(), p.box) for p in chunk] for chunk in chunks]
        keys = [digest(_canonical(backbone), PREPROCESSING, content) for content in contents]
        paths = [cache_dir() / "features" / f"{key}.npy" for key in keys]
        finished = all(path.exists() for path in paths)
        if not finished:
            get_backbone()  # a bad name fails before the bar is drawn
        with tqdm(total=len(photos), desc=backbone, unit=" photos", disable=finished) as bar:
            for chunk, path in zip(chunks, paths, strict=True):
                build = partial(_extract, chunk, get_backbone, device)
                features.append(cached(path, build, lambda x, to: np.save(to, x), np.load))
                bar.update(len(chunk))
    except InputError:
        raise
    except UNREADABLE as error:
        raise unreadable(photos) from error
    return np.concatenate(features)
