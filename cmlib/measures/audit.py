"""Is a model's leakage benign? Four findings, and a verdict by a rule of our own.

docs/audit.md gives the rule and its thresholds.
"""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cmlib.core.evaluation import device_of, evaluating
from cmlib.core.interface import Bottleneck, ConceptModel, class_logits
from cmlib.data.dataset import Dataset
from cmlib.data.doubts import THRESHOLD
from cmlib.devices import seeded
from cmlib.errors import InputError, listed
from cmlib.evaluation import concept_auc, encode_all
from cmlib.interventions import intervention_curve
from cmlib.measures import budget, channels, response
from cmlib.measures.advice import advice
from cmlib.measures.benignity import overall
from cmlib.measures.estimates import Estimate
from cmlib.measures.report import Finding, Report
from cmlib.measures.response import Trial
from cmlib.progress import Progress
from cmlib.training.checks import LOGITS, check_model, is_random, reads_logits

PASSES_OF_F = 1e9  # samples × classes × groups: with more, the curve is drawn from a sample
RANDOM = (
    "f is random even in eval mode, so every number here includes that noise. If the cause is "
    "F.dropout, pass it training=self.training."
)
ORDER = "Check the order of its classes. Its logits must be for {}, in that order."


def audit(
    model: ConceptModel, data: Dataset, *, original: Callable[[Tensor], Tensor] | None = None
) -> Report:
    """Measure any module that has `encode`, `intervene` and `predict`, on held-out samples.

    If `model` wraps another, `original` is that one's own way from inputs to class logits. A
    wrapper that disagrees with it is refused.
    """
    check_model(model, data)
    if original is not None:
        _check_the_wrapper(model, data, original)
    with seeded(0, device_of(model)):  # for a model that is random even in eval mode
        return _audit(model, data)


def _audit(model: ConceptModel, data: Dataset) -> Report:
    b = encode_all(model, data.test.x)
    trial = Trial.of(model, b, data)
    metrics, notes = _metrics(trial), []
    if is_random(model, b[:64]):
        notes.append(RANDOM)
    if trial.balanced:
        notes.append("The classes are imbalanced, so the response is judged by balanced accuracy.")
    if gaps := data.test.c.isnan().float().mean().item():
        notes.append(
            f"{gaps:.1%} of the test split's concept labels are missing. A correction uses those "
            "that exist, and is judged on the samples that have any."
        )

    n, cost = len(data.test), len(data.class_names) * len(data.groups)
    rows = budget.shuffled(n)[: max(1000, int(PASSES_OF_F / cost))].sort().values
    if len(rows) < n:
        notes.append(
            f"The curve and each group's response are from {len(rows):,} random test samples."
        )
    groups = response.by_group(trial, data, rows.to(trial.y.device))
    curve = _curve(model, replace(data, test=data.test[rows]), b[rows], 5 if len(rows) == n else 1)

    replaced = getattr(model, "intervention_replaces_embeddings", False)
    exposed = b.residual is not None or (b.embeddings is not None and not replaced)
    side_channel = channels.has_side_channel(model, b[:2000], trial.c[:2000])
    most_read = groups.sort_values("effect", ascending=False)["group"].tolist()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "A class with one held-out")  # it becomes a note
        tables, more_notes = budget.information(model, data, side_channel, exposed, most_read)

    findings = {
        "sufficiency": _condition(tables.get("sufficiency"), exposed, 1),
        "localization": _condition(tables.get("localization"), exposed, len(groups)),
        "response": response.response(trial, data.train, groups),
    }
    leaks, why = channels.leaks(side_channel, tables, data)
    harm = response.harm(trial)
    if backwards := _far_below_chance(trial):
        findings["response"] = harm = Finding("undetermined", "It is far below chance.")
        notes.append(ORDER.format(listed(data.class_names)))
    if leaks is False and harm.result == "fail":
        leaks, why = None, "No probe found a leak, yet its slots serve it better than the truth."
    verdict = decide(leaks, *(finding.result for finding in findings.values()))
    findings["harm"] = harm
    notes += more_notes
    if backwards:
        next_steps = [ORDER.format(listed(data.class_names))]
    elif data.test.c.gt(0).any() and not data.test.c.ge(0.5).any():
        next_steps = [f"No concept label is positive. {THRESHOLD}"]
    elif not groups["read"].any() and reads_logits(model, b[:256]):
        notes.append(f"f reads the logits. {LOGITS}")
        next_steps = [LOGITS]
    else:
        next_steps = advice(verdict, findings, model, b, side_channel)
    return Report(
        verdict,
        leaks,
        why,
        findings,
        metrics,
        {"curve": curve, **tables, "response": groups},
        notes,
        trivial=_no_better_than_the_commonest_class(trial),
        advice=next_steps,
    )


def decide(leaks: bool | None, sufficiency: str, localization: str, response: str) -> str:
    """The first verdict that fits. `leaks` is None where it could not be measured."""
    if leaks is False:
        return "leak-free"
    if response == "fail":
        return "unresponsive"
    if leaks and response == "pass":
        return "benign" if sufficiency == localization == "pass" else "intervenable"
    return "inconclusive"


def _check_the_wrapper(
    model: ConceptModel, data: Dataset, original: Callable[[Tensor], Tensor]
) -> None:
    x = data.test.x[:64].to(device_of(model))
    with evaluating(model):
        ours = class_logits(model, encode_all(model, x)).cpu()
        theirs = torch.as_tensor(original(x.clone())).cpu()
    if ours.shape != theirs.shape or (ours.softmax(1) - theirs.softmax(1)).abs().max() > 0.01:
        raise InputError(
            "The wrapper does not compute what the original model does: on the first test samples, "
            "predict(encode(x)) differs from original(x). Does `encode` pass on everything that f "
            "needs, such as a CEM's embeddings? Does `original` return logits, in eval mode?"
        )


def _metrics(trial: Trial) -> dict[str, Estimate]:
    metrics = {
        "accuracy": _interval(trial.before, 0, 1),
        "full_intervention_accuracy": _interval(trial.after, 0, 1),
        "gain": _interval(trial.after - trial.before, -1, 1),
        "concept_auc": _auc(trial.b, trial.c),
        "l_int_bits": _interval(trial.l_int / math.log(2), 0),
    }
    if trial.balanced:
        metrics["balanced_accuracy"] = _balanced_accuracy(trial)
        metrics["balanced_gain"] = _interval(trial.gain, -1, 1)
    return metrics


def _interval(per_sample: Tensor, lowest: float, highest: float = math.inf) -> Estimate:
    return replace(Estimate.of(per_sample), limits=(lowest, highest))


def _balanced_accuracy(trial: Trial) -> Estimate:
    """The mean of the classes' recalls. Only the spread within a class is noise."""
    counts = trial.y.bincount()
    recall = (trial.y.bincount(trial.before) / counts.clamp(min=1))[trial.y]
    weights = len(trial.y) / counts.count_nonzero() / counts[trial.y]
    return _interval((weights * recall).mean() + weights * (trial.before - recall), 0, 1)


def _no_better_than_the_commonest_class(trial: Trial) -> bool:
    """Always naming one class is right for that class alone."""
    counts = trial.y.bincount()
    commonest = counts.max().item() / len(trial.y)
    plain, balanced = Estimate.of(trial.before), _balanced_accuracy(trial)
    chance = 1 / counts.count_nonzero().item()
    near_chance = balanced.low <= 1.05 * chance and balanced.value <= chance + 0.05
    return plain.low <= commonest and near_chance


def _far_below_chance(trial: Trial) -> bool:
    """Ten points or a half below what guessing would get, and by four standard errors."""
    counts = trial.y.bincount()
    counts = counts[counts > 0].cpu()
    chance = 1 / len(counts)
    error = math.sqrt(chance * (1 - chance) * (1 / counts).sum()) / len(counts)
    return _balanced_accuracy(trial).value < chance - max(min(0.1, chance / 2), 4 * error)


def _auc(b: Bottleneck, c: Tensor) -> Estimate:
    """With an interval from the spread of a bootstrap. Its draws may be smaller than the test set."""
    size = min(len(c), 2000)
    draws = torch.randint(len(c), (20, size), generator=torch.Generator().manual_seed(0))
    scores = Bottleneck.from_logits(b.logits)
    each = [concept_auc(scores[rows], c[rows]) for rows in Progress("Audit: resample", draws)]
    error = float(np.std(each, ddof=1)) * math.sqrt(size / len(c))
    return Estimate(concept_auc(b, c), error, limits=(0, 1))


def _curve(model: ConceptModel, data: Dataset, b: Bottleneck, repeats: int) -> pd.DataFrame:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The model was trained")  # said already
        curve = intervention_curve(model, data, encoded=b, repeats=repeats)
    margin = 1.96 * np.sqrt(curve["accuracy"] * (1 - curve["accuracy"]) / len(data.test))
    curve["low"], curve["high"] = ((curve["accuracy"] + m).clip(0, 1) for m in (-margin, margin))
    return curve


def _condition(table: pd.DataFrame | None, exposed: bool, tests: int) -> Finding:
    if table is None:
        reason = "It could not be measured." if exposed else "The model exposes no residual."
        return Finding("undetermined", reason)
    result = overall(table)
    rows = table[table["verdict"] == result]
    where = f" in {len(rows)} of {tests} groups" if tests > 1 else ""
    sides = f"{rows['left'].mean():.2f} against {rows['right'].mean():.2f} bits{where}"
    reason = f"{sides}: {rows['reason'].mode()[0]}."
    if result == "untestable":
        reason = f"It is untestable on this data{where}: {rows['reason'].mode()[0]}."
    if "share" in table and table["share"].notna().any():
        share = table["left"].sum() / table["alone"].sum()
        reason += f" The slots' share is {share:z.2f}, where 0 is a full copy in R, and 1 is none."
    undecided = result == "untestable" or (result == "pass" and len(table) < tests)
    return Finding("undetermined" if undecided else result, reason)
