"""Leakage in the concept scores. Ĉ_i is a concept's value, with its embeddings if it has any.

A shared residual belongs to no concept, so nothing here can see it.
"""

from itertools import combinations

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cmlib.core.evaluation import column_auc
from cmlib.measures.caching import cached_measure, cached_tensor
from cmlib.measures.estimates import label_bits, mean_of, shuffled
from cmlib.measures.held_out import HeldOut, predicted
from cmlib.measures.probes import FOLDS, concept_probabilities
from cmlib.progress import progress


@cached_measure
def task_leakage(seen: HeldOut) -> pd.DataFrame:
    """I(Ĉ_i; Y) - I(C_i; Y), for each concept."""
    rows = []
    for i, name in enumerate(progress("Leakage", seen.data.concept_names)):
        # Which samples have a label may itself hint at the class. Both sides are told that.
        prior = seen.given_concepts([i], blanked=[i]) if seen.c[:, i].isnan().any() else seen.prior
        scores = seen.scores(torch.cat([seen.slots([i]), seen.embeddings[:, i]], 1))
        learnt = seen.where_labelled(seen.saved(prior, scores), [i])
        true = seen.added_by([i], [i])
        row = seen.found(prior, learnt).columns("learnt")
        row |= seen.estimate(true, seen.bias.counted).columns("true")
        row |= seen.found(prior, learnt, learnt - true).columns("leakage")
        rows.append({"concept": name, **row})
    return _with_gaps(pd.DataFrame(rows), _varies(seen.c))


@cached_measure
def concept_leakage(seen: HeldOut, partners: int | None = None) -> pd.DataFrame:
    """I(Ĉ_i; C_j) - I(C_i; C_j), for each i, and for each j or for this many random `partners`."""
    names = np.array(seen.data.concept_names)
    about = shuffled(len(names))[:partners].sort().values
    c = torch.where(seen.c.isnan(), seen.c, (seen.c >= 0.5).float())[:, about]
    varies = _varies(seen.c)

    def probe(z: Tensor, rows: Tensor) -> tuple[Tensor, np.ndarray]:
        """The bits that z gives about each concept of these samples, and each concept's AUC."""
        labels, folds = c[rows], seen.folds[rows]
        p, base = concept_probabilities(z[rows], labels, folds), labels.nanmean(0)
        # Folds differ in their base rates, so an AUC over all of them at once would be biased.
        aucs = pd.DataFrame(column_auc(p[folds == f], labels[folds == f]) for f in range(FOLDS))
        ratio = labels * p / base + (1 - labels) * (1 - p) / (1 - base)  # NaN for a missing label
        return ratio.log2(), aucs.mean().to_numpy()

    tables = []
    for i in progress("Leakage", seen.every):
        # The two sides are compared where both exist. A constant concept's result is blanked below.
        rows = ~seen.c[:, i].isnan() | ~varies[i]
        learnt, learnt_auc = probe(torch.cat([seen.probs[:, [i]], seen.embeddings[:, i]], 1), rows)
        true, true_auc = probe(seen.c[:, [i]].nan_to_num(), rows)  # soft, as the slot may be
        table = pd.DataFrame({"concept": names[i], "about": names[about.numpy()]})
        table["learnt"], table["true"] = learnt.nanmean(0).tolist(), true.nanmean(0).tolist()
        excess = []
        for bits in (learnt - true).T:
            known = ~bits.isnan()
            clusters = None if seen.clusters is None else seen.clusters[rows][known]
            excess.append(mean_of(bits[known], clusters=clusters).columns("leakage"))
        table = table.join(pd.DataFrame(excess))
        tables.append(table.assign(learnt_auc=learnt_auc, true_auc=true_auc))
    return _with_gaps(
        pd.concat(tables, ignore_index=True), (varies[:, None] & varies[about]).flatten()
    )


def _varies(c: Tensor) -> Tensor:
    """Which concepts take each of their two values often enough to be learnt in every fold."""
    return torch.minimum((c >= 0.5).sum(0), (c < 0.5).sum(0)) >= FOLDS


def _with_gaps(table: pd.DataFrame, varies: Tensor) -> pd.DataFrame:
    """The table with a marked gap in each row whose concepts do not vary."""
    table.loc[~varies.numpy(), table.select_dtypes("number").columns] = np.nan
    note = "the concept is constant, or nearly so, in the held-out samples"
    return table.assign(note=np.where(varies, "", note))


def joint_leakage(seen: HeldOut) -> pd.DataFrame:
    """One row: `learnt` I(Ĉ;Y) of all the slots together, `true` I(C;Y), and their difference.

    `lead` is the model's accuracy less that of the best rule that we find for the true concepts.
    The model must have no side channel, since its f serves as a probe on both sides.
    """
    unaided = predicted(seen.model, seen.b)
    learnt = seen.saved(seen.prior, [*seen.scores(seen.slots(seen.every)), unaided])
    # Where a label is missing, the true side gets the slot, or a gap would look like a leak.
    helped = [seen.corrected, *seen.scores(seen.uncorrected())]
    from_concepts = seen.blend(seen.given_concepts(seen.every), helped)
    true = seen.bits(from_concepts) - seen.bits(seen.prior)
    lead = (unaided.argmax(1) == seen.y).float() - (from_concepts.argmax(1) == seen.y).float()
    # On a sample with no label at all, the two sides are alike, and would water down a leak.
    excess, lead = (seen.where_labelled(each, seen.every) for each in (learnt - true, lead))
    row = {"learnt": learnt.mean().item(), "true": true.mean().item()}
    row |= seen.found(seen.prior, learnt, excess).columns("leakage")
    return pd.DataFrame([row | seen.estimate(lead).columns("lead")])


def published_scores(seen: HeldOut) -> dict[str, float]:
    task = task_leakage(seen)
    pairs = concept_leakage(seen).dropna()
    return {
        # the mean over i of max(0, I(Ĉ_i;Y) - I(C_i;Y)) / H(Y)
        "CTL": float(task["leakage"].clip(lower=0).mean() / label_bits(seen.y)),
        # the mean over i ≠ j of max(0, Î(Ĉ_i;Ĉ_j) - Î(C_i;C_j)), where Î is normalised information
        "ICL": cached_tensor("icl", (seen.key,), lambda: _icl(seen)).item(),
        # 2 ‖P - O‖_F / k, which is twice the root of the mean square
        "OIS": float(2 * np.sqrt(((pairs["learnt_auc"] - pairs["true_auc"]) ** 2).mean())),
    }


def _icl(seen: HeldOut) -> Tensor:
    """Information is normalised as I(a;b) / √(H(a) H(b)), where H(a) is estimated as I(a;a).

    Yes-or-no values are counted, and others go to Kraskov's estimator with three neighbours.
    """
    from sklearn.feature_selection import mutual_info_regression  # slow to import
    from sklearn.metrics import mutual_info_score

    def shared(columns: Tensor, i: int, j: int) -> float:
        pair = columns[:, [i, j]].double()
        a, b = pair[~pair.isnan().any(1)].numpy().T
        if np.isin([a, b], (0, 1)).all():
            return mutual_info_score(a, b) if len(a) else 0.0
        return mutual_info_regression(a[:, None], b, random_state=0)[0]

    every, sides = _varies(seen.c).nonzero()[:, 0].tolist(), []
    for z in (seen.probs, seen.c):
        roots = {i: max(shared(z, i, i), 1e-12) ** 0.5 for i in every}
        sides.append([shared(z, i, j) / (roots[i] * roots[j]) for i, j in combinations(every, 2)])
    learnt, true = torch.tensor(sides, dtype=torch.float64)
    return (learnt - true).clamp(min=0).mean()
