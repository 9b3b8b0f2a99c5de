"""A fine-tuned backbone's outputs, cached, so that a chapter that is run again only has to plot."""

from functools import partial

from torch import Tensor

from cmlib.data.photos.features import cached_features
from cmlib.models import ConceptModel, ImageEncoder
from cmlib.storage import digest


def remembering(model: ConceptModel, device: str) -> ConceptModel:
    """The model stays on the CPU, and visits `device` for pictures that it has not seen."""
    for module in model.modules():
        if isinstance(module, ImageEncoder):
            vars(module)["forward"] = partial(_forward, module, device)
    return model


def _forward(encoder: ImageEncoder, device: str, x: Tensor) -> Tensor:
    if encoder.training:  # its weights are about to change, so from now on it remembers nothing
        del vars(encoder)["forward"]
        return encoder(x)
    key = digest(x, *encoder.state_dict().values())
    return cached_features(key, lambda: encoder, lambda: x, device).to(x.device)
