"""Pretrained networks that turn a picture into a vector."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cmlib.errors import InputError

DEFAULT_BACKBONE = "resnet18"
PAPER_BACKBONE = "torchvision-resnet18"  # the default for fine-tuning


@dataclass(frozen=True)
class Backbone:
    network: nn.Module
    size: tuple[int, int] = (224, 224)  # height, width
    mean: Sequence[float] = (0.485, 0.456, 0.406)
    std: Sequence[float] = (0.229, 0.224, 0.225)

    def width(self, image_size: int) -> int:
        """The length of its output, if it takes pictures of this size."""
        try:
            with torch.no_grad():
                return self.network.eval()(torch.zeros(1, 3, image_size, image_size)).shape[1]
        except (AssertionError, RuntimeError, ValueError) as error:
            raise InputError(
                f"This backbone cannot take an image_size of {image_size}. Try {self.size[0]}."
            ) from error


class ClassToken(nn.Module):
    """A Hugging Face vision transformer that returns its class token."""

    def __init__(self, transformer: nn.Module) -> None:
        super().__init__()
        self.transformer = transformer

    def forward(self, pixels: Tensor) -> Tensor:
        return self.transformer(pixel_values=pixels).last_hidden_state[:, 0]


def canonical(name: str) -> str:
    name = name.removeprefix("timm/")
    return "resnet18.a1_in1k" if name == "resnet18" else name


def load_backbone(name: str, pretrained: bool = True) -> Backbone:
    """`torchvision-resnet18`, `dinov2-small` or any timm model."""
    import timm  # slow to import, and only photos need them
    import torchvision

    name = canonical(name)
    if name not in (PAPER_BACKBONE, "dinov2-small") and not timm.is_model(name):
        raise InputError(
            f"Unknown backbone {name!r}. Choose resnet18, dinov2-small, {PAPER_BACKBONE}, or any "
            "name in timm.list_models(pretrained=True)."
        )
    try:
        if name == "dinov2-small":
            from transformers import AutoModel

            return Backbone(ClassToken(AutoModel.from_pretrained("facebook/dinov2-small")))
        if name == PAPER_BACKBONE:
            network = torchvision.models.resnet18(weights="IMAGENET1K_V1" if pretrained else None)
            network.fc = nn.Identity()
            return Backbone(network)
        network = timm.create_model(name, pretrained=pretrained, num_classes=0)
    except ImportError as error:
        raise InputError(f'{name} needs an extra: run pip install ".[dinov2]".') from error
    except Exception as error:  # the hub clients raise many kinds
        reason = str(error).partition("\n")[0]
        hint = " The backbone resnet18 has the same architecture." if name == PAPER_BACKBONE else ""
        raise InputError(f"Cannot get the pretrained weights of {name}: {reason}{hint}") from error
    config = timm.data.resolve_model_data_config(network)
    return Backbone(network, config["input_size"][1:], config["mean"], config["std"])
