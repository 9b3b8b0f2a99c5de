"""`cmlib.intervention_curve`: the core's curve, with a choice of order and an expert who can err."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.special import entr

from cmlib.core.evaluation import accuracy_curve, encode_all, evaluating
from cmlib.core.interface import Bottleneck, ConceptModel, Split, class_logits
from cmlib.data.dataset import Dataset
from cmlib.devices import same_draws
from cmlib.errors import MOST_REPEATS, InputError, check_flags, unknown
from cmlib.progress import progress
from cmlib.training.checks import check_model
from cmlib.training.seen import check_unseen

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
    adaptive: bool = False,
) -> pd.DataFrame:
    """Accuracy with 0, 1, ... all groups corrected: columns `n_corrected` and `accuracy`.

    Each sample has its own order: `random`, most `uncertain` first, or that of an `oracle` who knows
    the label and always takes the step that helps it most. A function of the bottleneck may score
    each concept (or each group) instead, and the highest sum goes first. If it is `adaptive`, it is
    asked again after each correction.

    With `by="concept"` a step is one concept. Each answer is wrong with probability `expert_error`.
    Whatever is random is drawn `repeats` times, alike for every model. The encoder runs once, or
    never if it is given `encoded`.
    """
    if not callable(policy) and policy not in POLICIES:
        raise unknown("policy", policy, POLICIES)
    if not 0 <= expert_error <= 1:
        raise InputError(f"expert_error must be a probability, not {expert_error}.")
    if not 1 <= repeats <= MOST_REPEATS:
        raise InputError(f"repeats must be from 1 to {MOST_REPEATS:,}, not {repeats}.")
    check_flags(adaptive=adaptive)
    check_model(model, data)
    samples, parts = labelled_split(data, split), list(data.parts(by).values())
    if not encoded:
        check_unseen(model, data, split)
    b = encoded or encode_all(model, samples.x)
    device, k = b.probs.device, b.probs.shape[1]
    y = samples.y.to(device)
    groups = (data.membership if by == "group" else torch.eye(k, dtype=torch.bool)).to(device)
    generator = same_draws(seed)

    def most_urgent_first(answers: Tensor) -> Tensor:
        """In each step, a sample takes the most urgent of the groups that it has left."""
        corrected, order = groups.new_zeros(len(y), k), y.new_zeros(len(y), 0)
        for step in progress("Corrections", range(len(groups))):
            if policy == "oracle":
                each = (class_logits(model, b, answers, corrected | group) for group in groups)
                urgency = -torch.stack([F.cross_entropy(z, y, reduction="none") for z in each], 1)
            elif adaptive or step == 0:
                urgency = _urgency(policy, model.intervene(b.clone(), answers, corrected), groups)
            chosen = urgency.clamp(min=-1e35).scatter(1, order, -torch.inf).argmax(1)
            order = torch.column_stack([order, chosen])
            corrected = corrected | groups[chosen]
        return order

    curves = []
    with evaluating(model):
        for _ in range(repeats if policy == "random" or expert_error else 1):
            answers = expert_answers(samples.c, parts, expert_error, generator).to(device)
            if policy == "random":
                order = torch.rand(len(y), len(parts), generator=generator).argsort(1).to(device)
            else:
                order = most_urgent_first(answers)
            curves.append(accuracy_curve(model, b, answers, y, groups, order))
    return pd.DataFrame({"n_corrected": range(len(parts) + 1), "accuracy": np.mean(curves, 0)})


def labelled_split(data: Dataset, split: str) -> Split:
    """That split, unless an expert could correct few of its samples. Its curve would look flat."""
    samples = data.split(split)
    if (unlabelled := samples.c.isnan().all(1).sum()) > len(samples) / 2:
        raise InputError(
            f"{unlabelled} of the {len(samples)} {split} samples have no concept label, so an expert "
            "could not correct them. Label more of them, or leave those out of this split."
        )
    return samples


def _urgency(policy: str | Policy, b: Bottleneck, groups: Tensor) -> Tensor:
    """A policy's score for each sample and group, (n, groups)."""
    entropy = entr(b.logits.sigmoid()) + entr((-b.logits).sigmoid())  # the `uncertain` policy
    scores = policy(b) if callable(policy) else entropy
    urgency = torch.as_tensor(scores, device=groups.device).float()
    n, k = b.probs.shape
    if urgency.shape not in ((n, k), (n, len(groups))) or urgency.isnan().any():
        raise InputError(f"A policy must return {(n, k)} or {(n, len(groups))} scores, and no NaN.")
    urgency = urgency.clamp(-1e30, 1e30)  # infinity times zero would be NaN
    return urgency @ groups.T.float() if urgency.shape[1] == k else urgency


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
