"""What happens to accuracy as an expert corrects more and more concepts."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from cmlib.data.dataset import Dataset
from cmlib.errors import InputError, unknown
from cmlib.evaluation import accuracy, encode_all, evaluating
from cmlib.models import Bottleneck, ConceptModel
from cmlib.models.reuse import residual_read_once
from cmlib.progress import Progress
from cmlib.training.cards import check_match

POLICIES = ("random", "uncertain", "oracle")
Policy = Callable[[Bottleneck], Tensor]  # how urgent each concept of each sample is, (n, k)


def intervention_curve(
    model: ConceptModel,
    data: Dataset,
    policy: str | Policy = "random",
    *,
    by: str = "group",
    expert_error: float = 0.0,
    split: str = "test",
    repeats: int = 5,
    seed: int = 0,
    encoded: Bottleneck | None = None,
) -> pd.DataFrame:
    """Accuracy with 0, 1, ... all groups corrected: columns `n_corrected` and `accuracy`.

    Each sample has its own order: `random`, most `uncertain` first, or that of an `oracle` who knows
    the label and always takes the step that helps it most. A function of the bottleneck may score
    each concept (or each group) instead, and the highest sum goes first. With `by="concept"` a step is one
    concept. Each answer is wrong with probability `expert_error`. Whatever is random is drawn
    `repeats` times, alike for every model. The encoder runs once, or never if given `encoded`.
    """
    if not callable(policy) and policy not in POLICIES:
        raise unknown("policy", policy, POLICIES)
    if not 0 <= expert_error <= 1:
        raise InputError(f"expert_error must be a probability, not {expert_error}.")
    if repeats < 1:
        raise InputError(f"repeats must be at least 1, not {repeats}.")
    check_match(model, data)
    samples, parts = data.split(split), list(data.parts(by).values())
    b = encoded or encode_all(model, samples.x)
    y, generator = samples.y.to(b.probs.device), torch.Generator().manual_seed(seed)
    members = torch.stack(
        [torch.isin(torch.arange(b.probs.shape[1]), torch.tensor(p)) for p in parts]
    )
    members = members.to(y.device)  # (parts, k)

    def one_curve(unaided: float) -> list[float]:
        answers = expert_answers(samples.c, parts, expert_error, generator).to(y.device)

        def predict(mask: Tensor) -> Tensor:
            return model.predict(model.intervene(b, answers, mask))

        if policy == "random":
            order = torch.rand(len(y), len(parts), generator=generator).argsort(1).to(y.device)
        elif policy == "oracle":
            order = _greedy_order(predict, members, y)
        else:
            order = _most_urgent_first(policy if callable(policy) else uncertainty, b, members)
        turn = order.argsort(1)[:, members.int().argmax(0)]  # (n, k): when each concept is reached
        return [unaided, *(accuracy(predict(turn < n), y) for n in range(1, len(parts) + 1))]

    with evaluating(model), residual_read_once(model, b):
        unaided = accuracy(model.predict(b), y)
        draws = range(repeats if policy == "random" or expert_error else 1)
        curves = [one_curve(unaided) for _ in Progress("Curves", draws)]
    return pd.DataFrame({"n_corrected": range(len(parts) + 1), "accuracy": np.mean(curves, 0)})


def uncertainty(b: Bottleneck) -> Tensor:
    """The entropy of each predicted concept."""
    return torch.special.entr(b.logits.sigmoid()) + torch.special.entr((-b.logits).sigmoid())


def _most_urgent_first(policy: Policy, b: Bottleneck, members: Tensor) -> Tensor:
    urgency = torch.as_tensor(policy(b), device=members.device).float()
    (n, k), parts = b.probs.shape, len(members)
    if urgency.shape not in ((n, k), (n, parts)) or urgency.isnan().any():
        raise InputError(
            f"A policy must return a number for each sample and concept, ({n}, {k}), or for each "
            f"sample and group, ({n}, {parts}), with no NaN. It returned {tuple(urgency.shape)}."
        )
    urgency = urgency.clamp(-1e30, 1e30)  # infinity times zero would be NaN
    urgency = urgency @ members.T.float() if urgency.shape[1] == k else urgency
    return urgency.argsort(dim=1, descending=True, stable=True)


def _greedy_order(predict: Callable[[Tensor], Tensor], members: Tensor, y: Tensor) -> Tensor:
    """For each sample, the parts in the order that lowers the true label's loss most at each step."""
    done, order = members.new_zeros(len(y), members.shape[1]), []
    for _ in Progress("Oracle: step", members):
        losses = [
            F.cross_entropy(predict(done | part), y, reduction="none").masked_fill(
                (done & part).any(1), torch.inf
            )
            for part in members
        ]
        order.append(torch.stack(losses).argmin(0))
        done = done | members[order[-1]]
    return torch.stack(order, 1)


def expert_answers(
    c: Tensor, parts: list[list[int]], error: float, generator: torch.Generator
) -> Tensor:
    """`c`, with each part of each sample wrong with probability `error`.

    A wrong answer is a plausible one: another of the 0/1 patterns that the part has in the fully
    labelled rows of `c`. A missing label stays missing.
    """
    answers = c.clone()
    if not error:
        return answers
    for part in parts:
        true = c[:, part]
        patterns = true[~true.isnan().any(1)].round().unique(dim=0)
        shift = torch.randint(1, max(len(patterns), 2), (len(c),), generator=generator)
        if len(patterns) > 1:
            own = (true.round()[:, None] - patterns).abs().nansum(2).argmin(1)
            other = patterns[(own + shift) % len(patterns)]
        else:  # a single concept can be reversed, but a group has no other answer to give
            other = 1 - true if len(part) == 1 else true
        wrong = torch.rand(len(c), 1, generator=generator) < error
        answers[:, part] = torch.where(wrong & ~true.isnan(), other, true)
    return answers


def curve_area(curve: pd.DataFrame) -> float:
    """The area under a curve, with both axes running from 0 to 1."""
    return float(np.trapezoid(curve["accuracy"], curve["n_corrected"] / curve["n_corrected"].max()))
