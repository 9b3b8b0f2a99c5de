"""Each public function is an exercise: it draws an example, with the right and the wrong answers."""

import math
import random
from typing import Any, NamedTuple

import torch
from torch import Tensor

LN2 = math.log(2)


class Example(NamedTuple):
    arguments: list[Any]
    right: Any
    mistakes: dict[str, Any]  # each usual wrong answer, under the words that explain it


def _coins(*shape: int) -> Tensor:
    return torch.randint(2, shape).float()


def _entropy(counts: Tensor) -> Tensor:
    return torch.special.entr(counts / counts.sum()).sum() / LN2


def _bits(table: Tensor) -> Tensor:
    """What these columns tell about a class, if each class has a row and all are equally common."""
    return _entropy(table.unique(dim=0, return_counts=True)[1])


def correct_concepts() -> Example:
    probs, c = torch.randint(5, 96, (2, 3)) / 100, _coins(2, 3)
    mask = torch.randperm(3) < random.randint(1, 2)  # it has both values
    mistakes = {
        "The mask is the wrong way round: True means corrected.": probs.where(mask, c),
        "The concepts outside the mask should keep their predictions.": c * mask,
        "Only the concepts under the mask should change.": c,
    }
    return Example([probs, c, mask], c.where(mask, probs), mistakes)


def information_of() -> Example:
    counts = torch.randint(1, 9, (2, 3)) * (torch.arange(6).view(2, 3) != random.randrange(6))
    bits = _entropy(counts.sum(0)) + _entropy(counts.sum(1)) - _entropy(counts)
    mistakes = {
        "That is in nats. Use log2 for bits.": bits * LN2,
        "An impossible outcome adds nothing: leave out the zeros before the logarithm.": math.nan,
        "That is the joint entropy. Subtract it from the two separate ones.": _entropy(counts),
    }
    return Example([counts / counts.sum()], bits, mistakes)


def unique_bits() -> Example:
    table, i = _coins(8, 3), random.randrange(3)
    bits = _bits(table) - _bits(table[:, torch.arange(3) != i])
    mistakes = {
        "That is I(Y;C_i). Take away what the other concepts tell already.": _bits(table[:, i]),
        "That is in nats. Use log2 for bits.": bits * LN2,
    }
    return Example([table, i], bits, mistakes)


EXERCISES = {each.__name__: each for each in (correct_concepts, information_of, unique_bits)}
