"""The trunk of g when it is fine-tuned on pictures."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cmlib.devices import half_precision

CROP_ASPECT = 4 / 3  # the most that a crop is stretched
BRIGHTNESS, SATURATION = 0.125, 0.5  # the largest relative changes
BATCH = 32  # pictures in one pass, outside training
STRIDE = (
    32  # pixels: a training picture grows in such steps, which a backbone's layers divide evenly
)


def augment(pixels: Tensor, smallest_crop: float, fewer_pixels: int = 0) -> Tensor:
    """Crop, flip and recolour each of (n, 3, h, w) pictures in [0, 1] by a draw of its own.

    Each side of the result is shorter by `fewer_pixels`.
    """
    n, channels, h, w = pixels.shape
    area, aspect, left, top, flip, light, colour = torch.rand(7, n, 1, 1, 1, device=pixels.device)
    side = (smallest_crop + (1 - smallest_crop) * area).sqrt()
    stretch = ((aspect - 0.5) * math.log(CROP_ASPECT)).exp()
    width, height = (side * stretch).clamp(max=1), (side / stretch).clamp(max=1)

    # A crop only scales and shifts the grid of the whole picture, so all the crops share that grid.
    shape = [1, channels, h - fewer_pixels, w - fewer_pixels]
    whole = F.affine_grid(torch.eye(2, 3, device=pixels.device)[None], shape, align_corners=False)
    scale = torch.cat([torch.where(flip < 0.5, -width, width), height], 3)
    shift = torch.cat([(1 - width) * (2 * left - 1), (1 - height) * (2 * top - 1)], 3)
    grid = scale * whole + shift
    pixels = F.grid_sample(pixels, grid, padding_mode="reflection", align_corners=False)

    pixels = pixels.mean(1, keepdim=True).lerp(pixels, 1 + SATURATION * (2 * colour - 1))
    return (pixels * (1 + BRIGHTNESS * (2 * light - 1))).clamp(0, 1)


class ImageEncoder(nn.Module):
    """uint8 pictures (n, 3, h, w) to a backbone's features. Like dropout, it augments in training."""

    # If it is set, evaluation gets its features from this function of (encoder, pictures).
    feature_cache: Callable[["ImageEncoder", Tensor], Tensor] | None = None
    first_size = 0  # pixels that training pictures start at, or 0 for their full size
    growth_left = 0.0  # `fit` takes this from 1, for `first_size`, to 0, for the full size

    def __init__(
        self,
        network: nn.Module,
        mean: Sequence[float],
        std: Sequence[float],
        width: int,
        smallest_crop: float = 0.3,
        cpu_bf16: bool = False,
    ) -> None:
        super().__init__()
        self.network, self.width = network, width
        self.smallest_crop, self.cpu_bf16 = smallest_crop, cpu_bf16
        self.mean = nn.Buffer(torch.tensor(mean).float().view(3, 1, 1))
        self.std = nn.Buffer(torch.tensor(std).float().view(3, 1, 1))

    @property
    def trains_in_float16(self) -> bool:
        """If so, the loop scales the loss."""
        return half_precision(self.mean.device) == torch.float16

    def forward(self, x: Tensor) -> Tensor:
        if self.feature_cache and not self.training and not torch.is_grad_enabled():
            return self.feature_cache(self, x)
        return self.features(x)

    def features(self, x: Tensor) -> Tensor:
        device = self.mean.device
        # Convolutions run faster with the channels last in memory, except on Apple's GPUs.
        layout = torch.contiguous_format if device.type == "mps" else torch.channels_last
        for weight in self.network.parameters():
            if weight.dim() == 4:
                weight.data = weight.data.contiguous(memory_format=layout)

        half = half_precision(device, self.cpu_bf16) if self.training else None
        rows = []
        for pictures in [x] if self.training else x.split(BATCH):
            pixels = pictures.to(device) / 255
            if self.training:
                pixels = augment(pixels, self.smallest_crop, self._fewer_pixels(x))
            pixels = ((pixels - self.mean) / self.std).contiguous(memory_format=layout)
            with torch.autocast(device.type, half) if half else nullcontext():
                rows.append(self.network(pixels).float())  # the heads and losses stay in float32
        return torch.cat(rows).to(x.device)

    def _fewer_pixels(self, x: Tensor) -> int:
        """A step costs in proportion to a picture's area, so the first epochs use small ones."""
        spare = max(x.shape[-1] - self.first_size, 0) if self.first_size else 0
        return STRIDE * round(spare // STRIDE * self.growth_left)
