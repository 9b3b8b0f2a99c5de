"""The trunk of g, which every model's own layers sit on."""

import torch
from torch import Tensor, nn

from cmlib.models.images import ImageEncoder


class Dropout(nn.Dropout):
    """Dropout with its mask from `rand`, which a CPU draws several times faster than Bernoulli."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.p == 0:
            return x
        return x * torch.rand_like(x).ge_(self.p).div_(1 - self.p)


class Encoder(nn.Module):
    """The trunk of g: standardised features through one hidden layer, or none if `width` is 0."""

    mean: Tensor
    std: Tensor

    def __init__(self, x_train: Tensor, width: int, dropout: float) -> None:
        super().__init__()
        std = x_train.std(0, correction=0)
        self.register_buffer("mean", x_train.mean(0))
        self.register_buffer("std", torch.where(std > 1e-6 * self.mean.abs(), std, 1))
        self.dropout = Dropout(dropout)
        self.layer = nn.Linear(x_train.shape[1], width) if width else None
        self.width = width or x_train.shape[1]

    def forward(self, x: Tensor) -> Tensor:
        x = self.dropout((x - self.mean) / self.std)
        return x if self.layer is None else self.layer(x).relu()


Trunk = Encoder | ImageEncoder
