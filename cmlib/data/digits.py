"""Real handwriting: the label is the sum of three digits, and the last is not annotated.

The images are scikit-learn's copy of the UCI optical digits (Alpaydin and Kaynak, 1998).

We chose this design among four on validation data. A linear f adds badly, so the Hybrid gains
little from corrections. And even an ideal model fails localization: given the other annotated
digit, one digit tells 0.68 bits about the sum, but given the hidden digit too, it tells 2.32.
"""

from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from cmlib.core.interface import Split
from cmlib.data.assembly import complete_split
from cmlib.data.dataset import SPLITS, Dataset

ANNOTATED, SIZES = ("first", "second"), (4000, 1000, 4000)
BASE = 5  # only the digits 0 to 4: adding up all ten is too much for a linear f
NOISE = 0.3  # on pixels from 0 to 1, so that there are misread digits to correct


def digits(seed: int = 0) -> Dataset:
    """The source images are split first, so that none is in two splits."""
    from sklearn.datasets import load_digits  # slow to import

    pixels, values = load_digits(n_class=BASE, return_X_y=True)
    home = complete_split(np.full(len(values), ""), values, seed)
    rng, splits = np.random.default_rng(seed), {}
    for name, n in zip(SPLITS, SIZES, strict=True):
        chosen = rng.choice(np.flatnonzero(home == name), (n, len(ANNOTATED) + 1))
        x = torch.tensor(rng.normal(pixels[chosen] / 16, NOISE)).float()
        shown = torch.tensor(values[chosen]).long()
        c = F.one_hot(shown[:, :-1], BASE).flatten(1).float()
        splits[name] = Split(x.flatten(1), c, shown.sum(1))
    train, val, test = splits.values()
    concepts = [f"{place}::{value}" for place in ANNOTATED for value in range(BASE)]
    sums = [f"sum {total}" for total in range((BASE - 1) * (len(ANNOTATED) + 1) + 1)]
    pictures = {name: partial(_picture, split.x) for name, split in splits.items()}
    return Dataset("digits", train, val, test, concepts, sums, pictures=pictures, origin="digits")


def _picture(x: Tensor, index: int) -> Image.Image:
    ink = x[index].view(-1, 8, 8).transpose(0, 1).flatten(1).clamp(0, 1)
    image = Image.fromarray((255 * (1 - ink)).byte().numpy())
    return image.resize((image.width * 8, 64), Image.Resampling.BICUBIC).convert("RGB")
