"""The one-line check under each exercise."""

import copy
from collections.abc import Callable
from typing import Any

import torch

from cmlib.course.answers import EXERCISES
from cmlib.devices import CPU, seeded
from cmlib.errors import unknown

EXAMPLES = 24


def _same(result: Any, expected: Any) -> bool:
    try:
        a, b = (torch.as_tensor(v).detach().double().squeeze() for v in (result, expected))
    except (TypeError, ValueError, RuntimeError):
        return False
    return a.shape == b.shape and torch.allclose(a, b, 1e-3, 1e-6, equal_nan=True)


def check(answer: Callable[..., Any]) -> None:
    """Try an exercise's function on several small examples. It never raises for a wrong answer."""
    fault = first_fault(answer)
    print(f"✗ {fault}" if fault else f"✓ Right, on {EXAMPLES} examples.")


def first_fault(answer: Callable[..., Any]) -> str:
    """What is wrong with the answer, if anything."""
    if answer.__name__ not in EXERCISES:
        raise unknown("exercise", answer.__name__, EXERCISES)
    trials = []
    for seed in range(EXAMPLES):
        with seeded(seed, CPU):
            example = EXERCISES[answer.__name__]()
        given = copy.deepcopy(example.arguments)
        try:
            result = answer(*given)
        except Exception as error:  # the learner's code can raise anything
            return f"Your function raised {error!r}"
        if result is None or result is ...:
            return "Not answered yet: the function returns nothing."
        if not all(map(_same, given, example.arguments)):
            return "Your function changed one of its inputs. Make a new tensor."
        trials.append((result, example))

    for explanation in example.mistakes:
        if all(_same(result, example.mistakes[explanation]) for result, example in trials):
            return explanation
    for result, (arguments, right, _) in trials:
        if not _same(result, right):
            return f"For {arguments}, the answer is {right}, and yours is {result}."
    return ""
