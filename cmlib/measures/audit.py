"""`cmlib.audit`: every measure at once, on as many samples as can be afforded."""

from collections.abc import Callable
from dataclasses import replace

import pandas as pd
import torch
from torch import Tensor

from cmlib.core.evaluation import device_of, evaluating
from cmlib.core.interface import ConceptModel, Split
from cmlib.data.dataset import Dataset
from cmlib.devices import seeded
from cmlib.errors import InputError
from cmlib.measures.benignity import localization, sufficiency
from cmlib.measures.estimates import shuffled
from cmlib.measures.held_out import HeldOut, check_classes, measurable_rows
from cmlib.measures.leakage import concept_leakage, joint_leakage, task_leakage
from cmlib.measures.outputs import replayed
from cmlib.measures.report import Report, Tables
from cmlib.measures.response import Response
from cmlib.measures.scorecard import Scorecard
from cmlib.training.checks import check_model

PASSES_OF_F = 1e9  # samples × classes × groups: with more, the curve is drawn from a sample
# A probe's cost grows with samples × classes, and one is fitted for every concept or group.
ONE_PROBE, ALL_PROBES = 6e6, 3e8
PARTNERS = 112  # concepts that each slot is probed for, at most
FEW_CLASSES, FEW_ROWS, FEW_GROUPS, PER_CLASS = 200, 1800, 3, 4


def audit(
    model: ConceptModel, data: Dataset, *, original: Callable[[Tensor], Tensor] | None = None
) -> Report:
    """Is a model's leakage benign? Any module with `encode`, `intervene` and `predict` will do.

    If `model` wraps another, `original` is that one's own way from inputs to class logits. A
    wrapper that disagrees with it is refused.
    """
    check_model(model, data)
    labelled = ~data.test.c.isnan().all(1)
    notes = []
    if 0 < labelled.sum() < len(labelled) / 2:  # the others would water down every correction
        data = replace(data, test=data.test[labelled])
        notes.append(f"It was tested on the {len(data.test):,} samples that have a concept label.")
    with seeded(0, device_of(model)):  # an f may be random even in eval mode
        card = Scorecard(model, data)
        check_classes(card.response.unaided, data)
        if original is not None:
            ours = card.response.unaided[:64].softmax(1)
            with evaluating(model):
                x = data.test.x[:64].to(device_of(model)).clone()
                theirs = torch.as_tensor(original(x)).cpu()
            if ours.shape != theirs.shape or (ours - theirs.softmax(1)).abs().max() > 0.01:
                raise InputError("The wrapper's logits differ from those of the original model.")
        response, repeats = card.response, 5
        affordable = max(1000, int(PASSES_OF_F / len(data.class_names) / len(data.groups)))
        if len(data.test) > affordable:
            rows, repeats = shuffled(len(data.test))[:affordable], 1
            response = Response(model, replace(data, test=data.test[rows]), "test", card.b[rows])
            notes.append(
                f"The curve and each group's response are from {affordable:,} test samples."
            )
        groups, curve = response.by_group(), response.curve(repeats)
        tables = _in_bits(card, groups.sort_values("effect", ascending=False)["group"], notes)
        if not response.unaided.allclose(response.f(response.b), atol=1e-4):
            notes.append(
                "Its f is random in eval mode. If it uses F.dropout, use nn.Dropout instead."
            )
    return Report(card, {"curve": curve, **tables, "response": groups}, notes)


def _in_bits(card: Scorecard, most_read: pd.Series, notes: list[str]) -> Tables:
    """The measures in bits. `notes` gets what was sampled or could not be measured."""
    try:
        measurable_rows(card.data)
    except InputError as too_few:  # the findings on corrections need no probe, and still stand
        notes.append(str(too_few))
        return {}
    seen, data = card.held_out, card.data
    n, k = seen.c.shape
    if lone := len(data.val) + len(data.test) - n:
        notes.append(f"The estimates leave out the classes with one held-out sample ({lone}).")

    few = seen
    if n * k * max(min(k, PARTNERS), seen.classes) > ALL_PROBES:
        few = _few_classes(seen)
        classes = f"{few.classes} of the {seen.classes:,} classes"
        notes.append(f"Each concept's leakage was measured on a sample from {classes}.")
    tables = {"task_leakage": task_leakage(few), "concept_leakage": concept_leakage(few, PARTNERS)}
    if k > PARTNERS:
        notes.append(
            f"Leakage about other concepts was measured for a sample of {PARTNERS} of them."
        )

    if large := n * seen.classes > ONE_PROBE:
        per_class = max(PER_CLASS, int(ONE_PROBE / seen.classes**2))
        seen = HeldOut(card.model, _few_of_each_class(data, per_class))
        n = len(seen.y)
        notes.append(f"The other measures in bits used {n:,} samples, a few of every class.")
    if not card.response.has_side_channel:
        tables["joint_leakage"] = joint_leakage(seen)
    if card.response.exposes_residual:
        costly = n * seen.classes * len(most_read) > ALL_PROBES / 3 or k > 2 * PARTNERS
        if costly and len(most_read) > FEW_GROUPS:
            most_read = most_read[:FEW_GROUPS]
            notes.append(f"Localization was tested only for the {FEW_GROUPS} groups most read.")
        groups = {name: part for name, part in data.groups.items() if name in set(most_read)}
        tables["sufficiency"] = sufficiency(seen, large)
        tables["localization"] = localization(seen, groups, "group")
    return tables


def _few_classes(seen: HeldOut) -> HeldOut:
    """All the held-out samples of some random classes, or a random part of them."""
    y, classes = seen.y, seen.y.unique()
    rows = torch.isin(y, classes[shuffled(len(classes))[:FEW_CLASSES]]).nonzero()[:, 0]
    rows = rows[shuffled(len(rows))[:FEW_ROWS]]
    rows = rows[y[rows].bincount()[y[rows]] > 1]
    return replayed(seen.b[rows].to("cpu"), seen.c[rows], y[rows], seen.data.concept_names)


def _few_of_each_class(data: Dataset, per_class: int) -> Dataset:
    """The same fraction of every class, so that the classes stay as common as they were."""

    def thinned(split: Split, out_of: int) -> Split:
        order = shuffled(len(split))
        order = order[split.y[order].argsort(stable=True)]
        y, counts = split.y[order], split.y.bincount()
        place = torch.arange(len(y)) - (counts.cumsum(0) - counts)[y]  # within its class
        wanted = per_class * len(data.class_names) / max(out_of, 1) * counts
        return split[order[place < (wanted - 1e-4).ceil().clamp(min=2)[y]]]

    val, test = (thinned(split, len(data.val) + len(data.test)) for split in (data.val, data.test))
    return replace(data, train=thinned(data.train, len(data.train)), val=val, test=test)
