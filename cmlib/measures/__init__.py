"""Leakage and benignity in bits. docs/measures.md says how far each number can be trusted.

Each function here takes one measure of a model. scorecard.py takes several from one encoding.
"""

from collections.abc import Collection

import pandas as pd

from cmlib.core.interface import ConceptModel
from cmlib.data.dataset import Dataset
from cmlib.errors import unknown
from cmlib.measures import benignity, leakage, response
from cmlib.measures import exact as exact
from cmlib.measures.held_out import HeldOut
from cmlib.measures.outputs import from_arrays as from_arrays


def sufficiency(model: ConceptModel, data: Dataset, *, probes_only: bool = False) -> pd.DataFrame:
    """One row: `left` I(Y;R|C), `right` I(Y;X|C), and the `verdict` on left ≈ right.

    `right` is the same for every model. Its interval runs from what the best probe finds up to
    H(Y|C). In a generated world, the verdict uses `right_exact` instead. `certified` is
    H(Y|C) - L_int, a bound on `left` that needs no probe. `kept` is what probes on R save, as a
    fraction of what probes on R and X together save. `probes_only` does without the model's own f
    and the witness networks.
    """
    return benignity.sufficiency(HeldOut(model, data), probes_only)


def localization(
    model: ConceptModel, data: Dataset, by: str = "group", *, only: Collection[str] | None = None
) -> pd.DataFrame:
    """For each group or concept i: `left` I(Y;C̄_i|R,Ĉ_-i), `right` I(Y;C_i|C_-i), and `verdict`.

    `left` falls short if R repeats the slot, and also if the slot is merely noisy. Two measures of
    our own tell these apart: `alone` is what the slot adds with no R beside it, and `share` is
    left / alone. `relative` is `left` as a fraction of that of the control that must pass.
    `only` names the groups or concepts to test, if not all.
    """
    parts = data.parts(by)
    if only is not None:
        names = {only} if isinstance(only, str) else set(only)
        if strangers := names - set(parts):
            raise unknown(by, strangers.pop(), parts)
        parts = {name: part for name, part in parts.items() if name in names}
    return benignity.localization(HeldOut(model, data), parts, by)


def task_leakage(model: ConceptModel, data: Dataset) -> pd.DataFrame:
    """For each concept: `learnt` I(Ĉ_i;Y), `true` I(C_i;Y), and their difference, `leakage`."""
    return leakage.task_leakage(HeldOut(model, data))


def concept_leakage(model: ConceptModel, data: Dataset) -> pd.DataFrame:
    """For each pair: `learnt` I(Ĉ_i;C_j), `true` I(C_i;C_j), and their difference, `leakage`.

    `concept` is i and `about` is j. The same probes give `learnt_auc` and `true_auc`.
    """
    return leakage.concept_leakage(HeldOut(model, data))


def leakage_scores(model: ConceptModel, data: Dataset) -> dict[str, float]:
    """The published scores CTL, ICL and OIS. Each is 0 for the true concepts themselves."""
    return leakage.published_scores(HeldOut(model, data))


def conflict(model: ConceptModel, data: Dataset, by: str = "group") -> pd.DataFrame:
    """When the slots and the residual disagree, which does f follow?

    Each sample keeps its own residual, and gets the true concepts of another. On the concepts where
    the two differ, `follows_slots` is how often the predicted class has the other's value.
    """
    return response.conflict(HeldOut(model, data), by)
