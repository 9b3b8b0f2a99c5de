"""The one-line check under each exercise. It knows the right answer and the usual wrong ones."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import tensor

from cmlib.errors import unknown

NAN, LN2 = math.nan, math.log(2)
PROBS, C = tensor([[0.9, 0.4, 0.2], [0.3, 0.6, 0.7]]), tensor([[0.0, 1, 0], [1, 1, 0]])
LOGITS, Y = PROBS.logit(), tensor([1, 0])
MASK, DICE = tensor([True, False, True]), tensor([[0.1, 0.8, 0.5], [0.9, 0.2, 0.3]])
TABLE = tensor([[0.0, 0], [0, 0], [0, 1], [1, 1], [1, 1], [1, 1], [1, 0], [0, 0]])
RESIDUAL = tensor([[1.0, -2, 0], [3, 1, 1]])
_CE, _BCE = F.cross_entropy, F.binary_cross_entropy_with_logits

# For each function: its arguments, the right result, and what each usual wrong result means.
EXERCISES: dict[str, tuple[tuple[Any, ...], Any, dict[str, Any]]] = {
    "correct_concepts": (
        (PROBS, C, MASK),
        [[0, 0.4, 0], [1, 0.6, 0]],
        {
            "The mask is the wrong way round: True means corrected.": [
                [0.9, 1, 0.2],
                [0.3, 1, 0.7],
            ],
            "The concepts outside the mask should keep their predictions.": C * MASK,
            "Only the concepts under the mask should change.": C,
        },
    ),
    "independent_loss": (
        (LOGITS, C, Y, lambda c: 2 * c),
        _BCE(LOGITS, C) + _CE(2 * C, Y),
        {
            "That is joint training: here f only ever sees the true concepts.": _BCE(LOGITS, C)
            + _CE(2 * PROBS, Y)
        },
    ),
    "information_of": (
        (tensor([[0.5, 0], [0.25, 0.25]]),),
        0.31128,
        {
            "That is in nats. Use log2 for bits.": 0.31128 * LN2,
            "An impossible outcome adds nothing: leave out the zeros before the logarithm.": NAN,
            "That is the joint entropy. Subtract it from the two separate ones.": 1.5,
        },
    ),
    "best_accuracy": (
        (TABLE,),
        0.5,
        {"Where classes share a row, one of them can still be right every time.": 0.25},
    ),
    "certified_bits": (
        (2.0, 0.5),
        2 - 0.5 / LN2,
        {
            "The loss is in nats and the entropy in bits.": 1.5,
            "A nat is more than a bit, so divide by ln 2.": 2 - 0.5 * LN2,
        },
    ),
    "unique_bits": (
        (TABLE, 0),
        0.81128,
        {
            "That is I(Y;C_i). Take away what the other concepts tell already.": 1.0,
            "That is in nats. Use log2 for bits.": 0.81128 * LN2,
        },
    ),
    "errors_fixed": (
        ([0.6, 0.7, 0.9],),
        0.75,
        {
            "That is the gain. Divide it by the share of errors at the start.": 0.3,
            "Divide by the errors at the start, and not by the accuracy.": 0.5,
        },
    ),
    "masked_guess": (
        (tensor([-3.0, -1, 4, 2, 1, 0, 5, -2]), TABLE, tensor([0.0, 0])),
        1,
        {
            "A logit of 0 still beats a negative one. Rule classes out with -inf.": 2,
            "That class contradicts the expert. All its concepts have to match.": 6,
        },
    ),
    "rand_int": (
        (PROBS, C, DICE, 0.25),
        [[0, 0.4, 0.2], [0.3, 1, 0.7]],
        {"That corrects a concept with probability 1 - p.": [[0.9, 1, 0], [1, 0.6, 0]]},
    ),
    "full_rehearsals": (
        (0.25, 5),
        0.25**5,
        {
            "That is the chance that at least one is corrected.": 1 - 0.75**5,
            "That is the chance for one concept. Each has its own draw.": 0.25,
        },
    ),
    "slot_auc": (
        (tensor([0.1, 0.4, 0.4, 0.3, 0.9]), tensor([0.0, 0, 1, 1, 1])),
        0.75,
        {
            "A tie counts as half a win.": 4 / 6,
            "A tie counts as only half a win.": 5 / 6,
            "That is the accuracy at a threshold of 0.5. Compare pairs of samples.": 0.6,
        },
    ),
    "squared_correlation": (
        (tensor([[4.0, 0], [2, 3], [0, 3], [2, 6]]), tensor([[1.0], [1], [0], [0]])),
        0.5,
        {
            "Square before the mean, or opposite correlations cancel.": 0.0,
            "That is a covariance, which the encoder could shrink by scaling the residual.": 0.40625,
        },
    ),
    "masked_survival": (
        (0.1, 7),
        0.9**7,
        {
            "Chances of independent events multiply. They do not add.": 0.3,
            "That is the chance that the right class is struck out.": 1 - 0.9**7,
        },
    ),
    "gate": (
        (torch.ones(3, 2), tensor([50.0, 150, 400]), torch.arange(101.0)),
        [[1, 1], [0, 0], [0, 0]],
        {
            "The limit has to come from the validation distances.": [[1, 1], [1, 1], [0, 0]],
            "That keeps the unfamiliar samples and drops the familiar one.": [
                [0, 0],
                [1, 1],
                [1, 1],
            ],
        },
    ),
    "known_concept_loss": (
        (LOGITS, tensor([[0, NAN, 0], [1, 1, NAN]])),
        _BCE(LOGITS.flatten()[[0, 2, 3, 4]], tensor([0.0, 0, 1, 1])),
        {
            "NaN times 0 is still NaN. Leave the missing labels out before the loss.": NAN,
            "That treats a missing label as absent.": _BCE(
                LOGITS, tensor([[0.0, 0, 0], [1, 1, 0]])
            ),
        },
    ),
    "loss_with_l_int": (
        (PROBS, RESIDUAL, C, Y, lambda c, r: 2 * c + r),
        _CE(2 * PROBS + RESIDUAL, Y) + 5 * _CE(2 * C + RESIDUAL, Y),
        {
            "An intervention leaves the residual as it is.": _CE(2 * PROBS + RESIDUAL, Y)
            + 5 * _CE(2 * C, Y),
            "L_int comes on top of the task loss, and does not replace it.": 5
            * _CE(2 * C + RESIDUAL, Y),
        },
    ),
}


@dataclass(frozen=True)
class Feedback:
    passed: bool
    text: str

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return f"{'✓' if self.passed else '✗'} {self.text}"


def _same(result: Any, expected: Any) -> bool:
    try:
        a, b = (torch.as_tensor(v).detach().double().squeeze() for v in (result, expected))
    except (TypeError, ValueError, RuntimeError):
        return False
    return a.shape == b.shape and torch.allclose(a, b, 1e-3, 1e-6, equal_nan=True)


def check(answer: Callable[..., Any]) -> Feedback:
    """Try an exercise's function on a small example. It never raises for a wrong answer."""
    if answer.__name__ not in EXERCISES:
        raise unknown("exercise", answer.__name__, EXERCISES)
    arguments, right, mistakes = EXERCISES[answer.__name__]
    given = copy.deepcopy(arguments)
    try:
        result = answer(*given)
    except Exception as error:  # the learner's code can raise anything
        return Feedback(False, f"Your function raised {type(error).__name__}: {error}")
    if result is None or result is ...:
        return Feedback(False, "Not answered yet: the function returns nothing.")
    if not all(callable(a) or _same(a, b) for a, b in zip(given, arguments, strict=True)):
        return Feedback(False, "Your function changed its input. Return a new tensor.")
    if _same(result, right):
        return Feedback(True, "Right.")
    for explanation, wrong in mistakes.items():
        if _same(result, wrong):
            return Feedback(False, explanation)
    shown = ", ".join("f" if callable(a) else str(a) for a in arguments)
    return Feedback(False, f"For ({shown}) the answer is {right}, and yours is {result}.")
