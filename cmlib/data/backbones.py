"""Pretrained networks that turn a picture or a text into a vector."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from cmlib.errors import InputError, explained
from cmlib.models.images import ImageEncoder

DEFAULT_BACKBONE = "resnet18"
PAPER_BACKBONE = "torchvision-resnet18"  # the default for fine-tuning
SENTENCE_ENCODER = "all-MiniLM-L6-v2"
# A hub model can be replaced under its name, so we name its revision. That is part of a cache key.
REVISIONS = {
    "microsoft/resnet-18": "65a5785d9156231087c481e0c7dd33a5ff6f7e3e",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
}
PINNED = (PAPER_BACKBONE, "resnet18.a1_in1k", "dinov2-small")  # the first three, by our names


@dataclass(frozen=True)
class Backbone:
    network: nn.Module
    size: tuple[int, int] = (224, 224)  # height, width
    mean: Sequence[float] = (0.485, 0.456, 0.406)
    std: Sequence[float] = (0.229, 0.224, 0.225)
    any_size: bool = True  # whether it also takes pictures of other sizes

    def encoder(self, width: int = 0, crop: float = 1, cpu_bf16: bool = False) -> ImageEncoder:
        return ImageEncoder(self.network, self.mean, self.std, width, crop, cpu_bf16)

    def width(self, image_size: int) -> int:
        """The length of its output, if it takes pictures of this size."""
        problem = f"This backbone needs an image_size such as {self.size[0]}, not {image_size}"
        with explained(problem, AssertionError, RuntimeError, ValueError), torch.no_grad():
            return self.network.eval()(torch.zeros(1, 3, image_size, image_size)).shape[1]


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


def is_for_photos(name: str) -> bool:
    import timm  # slow to import

    return name in (PAPER_BACKBONE, "dinov2-small") or timm.is_model(canonical(name))


def _torchvision_weights() -> dict[str, Tensor]:
    """The hub's microsoft/resnet-18 holds torchvision's ImageNet weights under other names."""
    from huggingface_hub import hf_hub_download

    def renamed(name: str) -> str:
        name = name.replace("resnet.embedder.embedder.", "layer.0.")
        name = re.sub(r"resnet.encoder.stages.(\d).layers", lambda m: f"layer{int(m[1]) + 1}", name)
        name = re.sub(r"layer\.(\d).convolution", lambda m: f"conv{int(m[1]) + 1}", name)
        name = re.sub(r"layer\.(\d).normalization", lambda m: f"bn{int(m[1]) + 1}", name)
        name = name.replace("shortcut.convolution", "downsample.0")
        return name.replace("shortcut.normalization", "downsample.1")

    source = "microsoft/resnet-18"
    weights = load_file(hf_hub_download(source, "model.safetensors", revision=REVISIONS[source]))
    return {renamed(name): w for name, w in weights.items() if not name.startswith("classifier")}


def load_backbone(name: str, pretrained: bool = True) -> Backbone:
    """`torchvision-resnet18`, `dinov2-small` or any timm model."""
    import timm  # slow to import, and only photos need them
    import torchvision

    name = canonical(name)
    if not is_for_photos(name):
        raise InputError(
            f"Unknown backbone {name!r}. Choose resnet18, dinov2-small, {PAPER_BACKBONE}, or any "
            "name in timm.list_models(pretrained=True)."
        )
    with explained(f"Cannot get the pretrained weights of {name}", Exception):  # of many kinds
        if name == "dinov2-small":
            from transformers import Dinov2Config, Dinov2Model

            if not pretrained:
                shape = Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)
                return Backbone(ClassToken(Dinov2Model(shape)))
            return Backbone(ClassToken(_from_pretrained(Dinov2Model, "facebook/dinov2-small")))
        if name == PAPER_BACKBONE:
            network = torchvision.models.resnet18()
            network.fc = nn.Identity()
            if pretrained:
                network.load_state_dict(_torchvision_weights())
            return Backbone(network)
        revision = REVISIONS.get(f"timm/{name}")
        pinned = {"hf_hub_id": f"timm/{name}@{revision}"} if revision else None
        network = timm.create_model(name, pretrained, pretrained_cfg_overlay=pinned, num_classes=0)
    config = timm.data.resolve_model_data_config(network)
    any_size = not network.pretrained_cfg.get("fixed_input_size")
    return Backbone(network, config["input_size"][1:], config["mean"], config["std"], any_size)


def text_source(name: str) -> str:
    """`name` is one of sentence-transformers' models, or any text model's hub name or folder."""
    return name if "/" in name or Path(name).is_dir() else f"sentence-transformers/{name}"


def load_text_encoder(name: str) -> tuple[Any, Any]:
    """A tokenizer, and the network that reads its tokens."""
    from transformers import AutoModel, AutoTokenizer, logging  # slow to import

    logging.disable_progress_bar()
    with explained(f"Cannot get the sentence encoder {name!r}", Exception):
        tokenizer = _from_pretrained(AutoTokenizer, text_source(name))
        return tokenizer, _from_pretrained(AutoModel, text_source(name))


def _from_pretrained(kind: Any, source: str) -> Any:
    """Given a hub name, transformers asks the hub even for a model that it has cached."""
    from huggingface_hub import try_to_load_from_cache

    revision = REVISIONS.get(source, "main")
    if not Path(source).is_dir():
        weights = try_to_load_from_cache(source, "model.safetensors", revision=revision)
        source = str(Path(weights).parent) if isinstance(weights, str) else source
    return kind.from_pretrained(source, revision=revision)
