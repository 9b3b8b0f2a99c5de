"""Each public function is an exercise: it draws an example, with the right and the wrong answers."""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

LN2 = math.log(2)
CE, BCE = F.cross_entropy, F.binary_cross_entropy_with_logits


class Example(NamedTuple):
    arguments: list[Any]
    right: Any
    mistakes: dict[str, Any]  # each usual wrong answer, under the words that explain it


def _fractions(*shape: int) -> Tensor:
    return torch.randint(5, 96, shape) / 100


def _coins(*shape: int) -> Tensor:
    return torch.randint(2, shape).float()


def _numbers(*shape: int) -> Tensor:
    return (2 * torch.randn(shape)).round(decimals=1)


def _whole(low: int, high: int) -> int:
    return int(torch.randint(low, high, ()))


def _some(n: int) -> Tensor:
    """A mask that has both values."""
    return torch.randperm(n) < _whole(1, n - n // 4)


def _entropy(counts: Tensor) -> Tensor:
    return torch.special.entr(counts / counts.sum()).sum() / LN2


def _alike(table: Tensor) -> Tensor:
    """How many classes have each of the table's different rows."""
    return table.unique(dim=0, return_counts=True)[1]


def correct_concepts() -> Example:
    probs, c, mask = _fractions(2, 3), _coins(2, 3), _some(3)
    mistakes = {
        "The mask is the wrong way round: True means corrected.": probs.where(mask, c),
        "The concepts outside the mask should keep their predictions.": c * mask,
        "Only the concepts under the mask should change.": c,
    }
    return Example([probs, c, mask], c.where(mask, probs), mistakes)


def independent_loss() -> Example:
    logits, c, y = _numbers(4, 3), _coins(4, 3), torch.randint(3, (4,))
    joint = BCE(logits, c) + CE(2 * logits.sigmoid(), y)
    mistakes = {
        "That is joint training: here f only ever sees the true concepts.": joint,
        "That trains only f. Add the concept loss, for g.": CE(2 * c, y),
    }
    return Example([logits, c, y, lambda c: 2 * c], BCE(logits, c) + CE(2 * c, y), mistakes)


def hybrid_loss() -> Example:
    logits, r, c, y = _numbers(4, 3), _numbers(4, 3), _coins(4, 3), torch.randint(3, (4,))

    def loss(seen: Tensor, weight: float = 5) -> Tensor:
        return CE(2 * seen + r, y) + BCE(logits, c) + weight * CE(2 * c + r, y)

    probs = logits.sigmoid()
    mistakes = {
        "In the task loss f reads probabilities. Take the logits' sigmoid.": loss(logits),
        "In the task loss f reads the model's own concepts, and not the true ones.": loss(c),
        "The weight of L_int is missing: multiply that term by 5.": loss(probs, 1),
        "L_int is missing: add 5 times the task loss of f(c, residual).": loss(probs, 0),
    }
    return Example([logits, r, c, y, lambda c, r: 2 * c + r], loss(probs), mistakes)


def information_of() -> Example:
    counts = torch.randint(1, 9, (2, 3)) * (torch.arange(6).view(2, 3) != _whole(0, 6))
    bits = _entropy(counts.sum(0)) + _entropy(counts.sum(1)) - _entropy(counts)
    mistakes = {
        "That is in nats. Use log2 for bits.": bits * LN2,
        "An impossible outcome adds nothing: leave out the zeros before the logarithm.": math.nan,
        "That is the joint entropy. Subtract it from the two separate ones.": _entropy(counts),
    }
    return Example([counts / counts.sum()], bits, mistakes)


def best_accuracy() -> Example:
    table = _coins(_whole(6, 10), 3)
    unique = (_alike(table) == 1).sum() / len(table)
    mistakes = {
        "Where classes share a row, one of them can still be right every time.": unique,
        "That is how common the concepts are. Count the different rows.": table.mean(),
    }
    return Example([table], len(_alike(table)) / len(table), mistakes)


def probe_bits() -> Example:
    logits, y = _numbers(7, 3), torch.randint(3, (7,))
    entropy, nats = _entropy(y.bincount()), CE(logits, y)
    mistakes = {
        "The cross-entropy is in nats. Divide it by ln 2.": entropy - nats,
        "That is what the probe leaves open. Subtract it from H(Y).": nats / LN2,
        "The classes are not equally common. Count them for H(Y).": math.log2(3) - nats / LN2,
    }
    return Example([logits, y], entropy - nats / LN2, mistakes)


def certified_bits() -> Example:
    entropy, loss = _whole(205, 245) / 100, _whole(10, 90) / 100
    mistakes = {
        "The loss is in nats and the entropy in bits.": entropy - loss,
        "A nat is more than a bit, so divide by ln 2.": entropy - loss * LN2,
    }
    return Example([entropy, loss], entropy - loss / LN2, mistakes)


def unique_bits() -> Example:
    table, i = _coins(8, 3), _whole(0, 3)
    bits = _entropy(_alike(table)) - _entropy(_alike(table[:, torch.arange(3) != i]))
    by_itself = _entropy(_alike(table[:, i]))
    mistakes = {
        "That is I(Y;C_i). Take away what the other concepts tell already.": by_itself,
        "That is in nats. Use log2 for bits.": bits * LN2,
    }
    return Example([table, i], bits, mistakes)


def first_corrected() -> Example:
    order, n = torch.rand(3, 4).argsort(1), _whole(1, 4)
    mistakes = {
        "A row of order lists the groups in turn. It does not give each group's turn.": order < n,
        "That corrects one group too many.": order.argsort(1) <= n,
    }
    return Example([order, n], order.argsort(1) < n, mistakes)


def masked_guess() -> Example:
    logits, table = _numbers(8) - 1 + torch.arange(8) / 100, _coins(8, 2)
    c = table[_whole(0, 8)].clone()
    fits = (table == c).all(1)
    zeroed, among_them = (logits * fits).argmax(), logits[fits].argmax()
    too_many = logits.where((table >= c).all(1), -math.inf).argmax()
    mistakes = {
        "A logit of 0 still beats a negative one. Rule classes out with -inf.": zeroed,
        "That is a place among the classes that fit. Give its index among all classes.": among_them,
        "A class must also lack each concept that the expert says is absent.": too_many,
        "That class may contradict the expert.": logits.argmax(),
    }
    return Example([logits, table, c], logits.where(fits, -math.inf).argmax(), mistakes)


def rand_int() -> Example:
    probs, c, dice, p = (
        _fractions(2, 3),
        _coins(2, 3),
        _fractions(2, 3) + 0.005,
        _whole(5, 45) / 100,
    )
    mistakes = {"That corrects a concept with probability 1 - p.": c.where(dice > p, probs)}
    return Example([probs, c, dice, p], c.where(dice < p, probs), mistakes)


def cem_input() -> Example:
    probs, present, absent = _fractions(2, 3), _numbers(2, 3, 3), _numbers(2, 3, 3)
    mixed, swapped = absent.lerp(present, probs[..., None]), present.lerp(absent, probs[..., None])
    mistakes = {
        "Nearly. f takes one row for each sample, so flatten the concepts.": mixed,
        "A probability of 1 should pick the embedding for present.": swapped.flatten(1),
    }
    return Example([probs, present, absent], mixed.flatten(1), mistakes)


def slot_auc() -> Example:
    slot, has = torch.randint(1, 6, (8,)) / 5 - 0.1, _some(8)
    gaps, accuracy = slot[has][:, None] - slot[~has], ((slot > 0.5) == has).float().mean()
    mistakes = {
        "A tie counts as half a win.": (gaps > 0).float().mean(),
        "A tie counts as only half a win.": (gaps >= 0).float().mean(),
        "That is the accuracy at a threshold of 0.5. Compare pairs of samples.": accuracy,
    }
    return Example([slot, has.float()], (gaps.sign().mean() + 1) / 2, mistakes)


def without_concepts() -> Example:
    r, c = _numbers(9, 3) + 1, torch.stack([_some(9).float(), _coins(9)], 1)
    predicted, uncentred = (each @ each.pinverse(1e-5) @ r for each in (c - c.mean(0), c))
    mistakes = {
        "Centre c first, or the result is still correlated with it.": r - uncentred,
        "That is the part that the concepts predict. Subtract it from r.": predicted,
    }
    return Example([r, c], r - predicted, mistakes)


def masked_survival() -> Example:
    error, groups = _whole(5, 45) / 100, _whole(2, 9)
    mistakes = {
        "Chances of independent events multiply. They do not add.": 1 - error * groups,
        "That is the chance that the right class is struck out.": 1 - (1 - error) ** groups,
    }
    return Example([error, groups], (1 - error) ** groups, mistakes)


def gate() -> Example:
    """One sample lies on each side of the 99th percentile, and others near other likely limits."""
    r, val = _fractions(6, 2), torch.randperm(101).float() * _whole(1, 5)
    distance = torch.tensor([0.2, 0.6, 0.97, 0.995, 1.2, 2])[torch.randperm(6)] * val.max()
    limits = val.quantile(0.99), distance.quantile(0.99), val.max()
    right, by_the_test, by_the_largest = (r * (distance <= limit)[:, None] for limit in limits)
    mistakes = {
        "The limit has to come from the validation distances.": by_the_test,
        "That keeps the unfamiliar samples and drops the rest.": r - right,
        "One odd validation sample would set that limit. Use the 99th percentile.": by_the_largest,
    }
    return Example([r, distance, val], right, mistakes)


def known_concept_loss() -> Example:
    logits, c, known = _numbers(3, 3), _coins(3, 3), _some(9).view(3, 3)
    mistakes = {
        "NaN times 0 is still NaN. Leave the missing labels out before the loss.": math.nan,
        "That treats a missing label as absent.": BCE(logits, c * known),
    }
    return Example([logits, c.where(known, math.nan)], BCE(logits[known], c[known]), mistakes)


def what_was_said() -> Example:
    probs, intervened = _coins(3, 4), _coins(3, 4).bool()
    mistakes = {
        "“Absent” has to differ from no answer: make it -1.": intervened * probs,
        "Where the expert said nothing, the answer is 0.": 2 * probs - 1,
    }
    return Example([probs, intervened], intervened * (2 * probs - 1), mistakes)
