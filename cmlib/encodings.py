"""A fine-tuned backbone's outputs, cached, so that a chapter that is run again only has to plot."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from cmlib.devices import choose_device, explained_if_out_of_memory
from cmlib.models import ConceptModel, ImageEncoder
from cmlib.storage import cache_dir, cached, code_version, digest

CODE = code_version("models/images.py")


def remembering(model: ConceptModel, device: str) -> ConceptModel:
    """For a model whose weights are final. It stays on the CPU, and visits `device` for new pictures."""
    for module in model.modules():
        if isinstance(module, ImageEncoder):
            key = digest(CODE, *module.state_dict().values())
            vars(module)["forward"] = partial(_forward, module, key, device)
    return model


def _forward(encoder: ImageEncoder, key: str, device: str, x: Tensor) -> Tensor:
    @torch.no_grad()
    @explained_if_out_of_memory()
    def build() -> np.ndarray:
        features = ImageEncoder.forward(encoder.eval().to(choose_device(device)), x)
        encoder.cpu()
        return features.numpy()

    path = cache_dir() / "encodings" / key / f"{digest(x)}.npy"
    return torch.from_numpy(cached(path, build, lambda value, to: np.save(to, value), np.load))
