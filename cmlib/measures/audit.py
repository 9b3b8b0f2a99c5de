"""Is a model's leakage benign? Three findings, and a verdict by a rule of our own.

docs/audit.md gives the rule and its thresholds.
"""

import math
import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from cmlib import measures
from cmlib.data.dataset import Dataset
from cmlib.errors import InputError
from cmlib.evaluation import concept_auc, encode_all, evaluating
from cmlib.interventions import intervention_curve
from cmlib.measures.estimates import TOO_SMALL, Estimate
from cmlib.measures.report import Finding, Interval, Report
from cmlib.models import Bottleneck, ConceptModel
from cmlib.progress import Progress
from cmlib.training.cards import check_match

FIXED = 0.2  # the share of its correctable errors that a responsive model loses when corrected
MIN_CORRECTABLE = 20


def audit(model: ConceptModel, data: Dataset) -> Report:
    """Measure any module that has `encode`, `intervene` and `predict`, on held-out samples."""
    _check(model, data)
    b = encode_all(model, data.test.x)
    c, y = data.test.c.to(b.probs.device), data.test.y.to(b.probs.device)
    with evaluating(model):
        alone, corrected = model.predict(b), model.predict(model.intervene(b, c, None))
    if alone.shape != (len(y), len(data.class_names)):
        raise InputError(
            f"predict returned shape {tuple(alone.shape)}, not a logit for each of the "
            f"{len(data.class_names)} classes. For one binary logit z, return [0, z]."
        )
    if alone.isnan().any() or corrected.isnan().any():
        raise InputError("Cannot audit this model: NaN in its prediction.")
    before, after = ((logits.argmax(1) == y).float() for logits in (alone, corrected))
    metrics = {
        "accuracy": _interval(before, 0, 1),
        "full_intervention_accuracy": _interval(after, 0, 1),
        "gain": _interval(after - before, -1, 1),
        "concept_auc": _auc(b, c),
        "l_int_bits": _interval(F.cross_entropy(corrected, y, reduction="none") / math.log(2), 0),
    }
    curve = intervention_curve(model, data, encoded=b)
    margin = 1.96 * np.sqrt(curve["accuracy"] * (1 - curve["accuracy"]) / len(y))
    curve["low"], curve["high"] = ((curve["accuracy"] + m).clip(0, 1) for m in (-margin, margin))

    replaced = getattr(model, "intervention_replaces_embeddings", False)
    exposed = b.residual is not None or (b.embeddings is not None and not replaced)
    tables, notes = _information(model, data, exposed)
    misread = ((b.probs - c).abs() > 0.5).any(1)
    findings = {
        "sufficiency": _condition(tables.get("sufficiency"), exposed),
        "localization": _condition(tables.get("localization"), exposed),
        "response": _response(before, after, misread),
    }
    leaks, why = _leaks(_has_side_channel(model, b, c), tables)
    verdict = decide(leaks, *(finding.result for finding in findings.values()))
    return Report(verdict, leaks, why, findings, metrics, {"curve": curve, **tables}, notes)


def decide(leaks: bool | None, sufficiency: str, localization: str, response: str) -> str:
    """The first verdict that fits. `leaks` is None where it could not be measured."""
    if leaks is False:
        return "leak-free"
    if response == "fail":
        return "unresponsive"
    if leaks and response == "pass":
        return "benign" if sufficiency == localization == "pass" else "intervenable"
    return "inconclusive"


def _check(model: ConceptModel, data: Dataset) -> None:
    for method in ("encode", "intervene", "predict"):
        if not isinstance(model, torch.nn.Module) or not callable(getattr(model, method, None)):
            raise InputError(
                f"A {type(model).__name__} is not a module with a method `{method}`. Wrap it in a "
                "subclass of cmlib.ConceptModel."
            )
    check_match(model, data)


def _interval(per_sample: Tensor, lowest: float, highest: float = math.inf) -> Interval:
    estimate = Estimate.of(per_sample)
    return Interval(estimate.value, max(estimate.low, lowest), min(estimate.high, highest))


def _auc(b: Bottleneck, c: Tensor) -> Interval:
    """With a bootstrap interval."""
    draws = torch.randint(len(c), (100, len(c)), generator=torch.Generator().manual_seed(0))
    scores = Bottleneck.from_logits(b.logits)
    each = [concept_auc(scores[rows], c[rows]) for rows in Progress("Audit: resample", draws)]
    low, high = np.quantile(each, [0.025, 0.975])
    return Interval(concept_auc(b, c), float(low), float(high))


def _has_side_channel(model: ConceptModel, b: Bottleneck, c: Tensor) -> bool:
    """Give every sample the same concepts. If f can still tell them apart, something else reaches it."""
    same = c[0].nan_to_num().round().expand_as(c)
    with evaluating(model):
        p = model.predict(model.intervene(b, same, None)).log_softmax(1).clamp(min=-30)
    return bool((p - p[0]).abs().max() > 1e-2)


def _information(
    model: ConceptModel, data: Dataset, exposed: bool
) -> tuple[dict[str, pd.DataFrame], list[str]]:
    """The measures in bits, and notes on whatever kept them from being taken in full."""
    tables, problems = {}, []
    wanted: list[Callable[..., pd.DataFrame]] = [measures.task_leakage, measures.concept_leakage]
    if exposed:
        wanted += [measures.sufficiency, measures.localization]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            for measure in Progress("Audit: measure", wanted):
                tables[measure.__name__] = measure(model, data)
        except InputError as error:
            problems.append(str(error))
    return tables, list(dict.fromkeys([*problems, *(str(w.message) for w in caught)]))


def _leaks(side_channel: bool, tables: dict[str, pd.DataFrame]) -> tuple[bool | None, str]:
    if side_channel:
        return True, "With every concept fixed, its prediction still depends on the input."
    if "concept_leakage" not in tables or tables["task_leakage"]["leakage"].isna().all():
        return None, "It has no side channel, but leakage in its slots could not be measured."
    pairs = tables["concept_leakage"].query("concept != about")
    for table, about in ((tables["task_leakage"], "the label"), (pairs, "another concept")):
        if (table["leakage_low"] > TOO_SMALL).any():
            worst = table.loc[table["leakage_low"].idxmax()]
            return (
                True,
                f"The slot of {worst['concept']} leaks {worst['leakage']:.2f} bits about {about}.",
            )
    return False, f"It has no side channel, and no slot was found to leak over {TOO_SMALL} bits."


def _condition(table: pd.DataFrame | None, exposed: bool) -> Finding:
    if table is None:
        reason = "It could not be measured." if exposed else "The model exposes no residual."
        return Finding("undetermined", reason)
    result = measures.overall(table)
    rows = table[table["verdict"] == result]
    where = f" in {len(rows)} of {len(table)} groups" if len(table) > 1 else ""
    sides = f"{rows['left'].mean():.2f} against {rows['right'].mean():.2f} bits{where}"
    if result == "untestable":
        return Finding(
            "undetermined", f"It is untestable on this data, as {rows['reason'].mode()[0]}."
        )
    return Finding(result, f"{sides}: {rows['reason'].mode()[0]}.")


def _response(before: Tensor, after: Tensor, misread: Tensor) -> Finding:
    """An error is correctable if the model also misread one of that sample's concepts."""
    correctable = ((before == 0) & misread).float()
    if (count := int(correctable.sum())) < MIN_CORRECTABLE:
        return Finding("undetermined", f"Only {count} test errors come with a misread concept.")
    margin = Estimate.of(after - before - FIXED * correctable)
    result = "pass" if margin.low > 0 else "fail" if margin.high < 0 else "undetermined"
    net = int((after - before).sum())
    return Finding(
        result,
        f"A full correction changes the number of right answers by {net:+d}. A pass needs clearly "
        f"more than {FIXED * count:.0f}: {FIXED:.0%} of the {count} errors that came with a misread concept.",
    )
