"""The trunk of g when it is fine-tuned on pictures."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

CROP_AREA, CROP_ASPECT = 0.3, 4 / 3  # the smallest share of a picture, and the most stretched
BRIGHTNESS, SATURATION = 0.125, 0.5  # the largest relative changes
BATCH = 64  # pictures in one pass, outside training


def augment(pixels: Tensor) -> Tensor:
    """Crop, flip and recolour each of (n, 3, h, w) pictures in [0, 1] by a draw of its own."""
    area, aspect, left, top, flip, light, colour = torch.rand(7, len(pixels), device=pixels.device)
    side = (CROP_AREA + (1 - CROP_AREA) * area).sqrt()
    stretch = ((aspect - 0.5) * math.log(CROP_ASPECT)).exp()
    width, height = (side * stretch).clamp(max=1), (side / stretch).clamp(max=1)
    zero, signed = torch.zeros_like(side), torch.where(flip < 0.5, -width, width)
    rows = signed, zero, (1 - width) * (2 * left - 1), zero, height, (1 - height) * (2 * top - 1)
    grid = F.affine_grid(torch.stack(rows, 1).view(-1, 2, 3), [*pixels.shape], align_corners=False)
    pixels = F.grid_sample(pixels, grid, padding_mode="reflection", align_corners=False)

    light, colour = ((2 * v - 1).view(-1, 1, 1, 1) for v in (light, colour))
    pixels = pixels.mean(1, keepdim=True).lerp(pixels, 1 + SATURATION * colour)
    return (pixels * (1 + BRIGHTNESS * light)).clamp(0, 1)


class ImageEncoder(nn.Module):
    """uint8 pictures (n, 3, h, w) to a backbone's features. Like dropout, it augments in training."""

    mean: Tensor
    std: Tensor

    def __init__(
        self, network: nn.Module, mean: Sequence[float], std: Sequence[float], width: int
    ) -> None:
        super().__init__()
        self.network, self.width = network, width
        self.register_buffer("mean", torch.tensor(mean).float().view(3, 1, 1))
        self.register_buffer("std", torch.tensor(std).float().view(3, 1, 1))
        for weight in network.parameters():
            if weight.dim() == 4:
                weight.data = weight.data.contiguous(memory_format=torch.channels_last)

    def forward(self, x: Tensor) -> Tensor:
        batches = [x] if self.training else x.split(BATCH)
        return torch.cat([self._features(b.to(self.mean.device)) for b in batches]).to(x.device)

    def _features(self, pictures: Tensor) -> Tensor:
        pixels = augment(pictures / 255) if self.training else pictures / 255
        pixels = ((pixels - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        if not pixels.is_cuda or not torch.cuda.is_bf16_supported(including_emulation=False):
            return self.network(pixels)
        with torch.autocast("cuda", torch.bfloat16):  # the heads and the losses stay in float32
            return self.network(pixels).float()
