"""Leakage, one concept at a time. Ĉ_i is a concept's value, with its embeddings if it has any.

A shared residual belongs to no concept, so nothing here can see it.
"""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cmlib.data.dataset import Dataset
from cmlib.evaluation import column_auc
from cmlib.measures.caching import cached_table
from cmlib.measures.estimates import Estimate
from cmlib.measures.evidence import Evidence
from cmlib.measures.probes import FOLDS, concept_probabilities
from cmlib.models import ConceptModel
from cmlib.progress import Progress

CONSTANT = "the concept is constant, or nearly so, in the held-out samples"


def _varies(c: Tensor) -> Tensor:
    """Which concepts take each of their two values often enough to be learnt in every fold."""
    return torch.minimum((c >= 0.5).sum(0), (c < 0.5).sum(0)) >= FOLDS


def task_leakage(model: ConceptModel, data: Dataset) -> pd.DataFrame:
    """For each concept: `learnt` I(Ĉ_i;Y), `true` I(C_i;Y), and their difference, `leakage`.

    `learnt` is a lower bound, so leakage whose interval lies above 0 is real, while a value at or
    below 0 says only that these probes found none.
    """
    seen = Evidence(model, data)

    def measure(i: int) -> dict[str, object]:
        blind = seen.bits(seen.prior)
        learnt = seen.bits_given(torch.cat([seen.slots([i]), seen.embedding(i)], 1)) - blind
        true = seen.bits(seen.given_concepts([i])) - blind
        return {
            **Estimate.of(learnt).columns("learnt"),
            **Estimate.of(true).columns("true"),
            **Estimate.of(learnt - true).columns("leakage"),
        }

    def build() -> pd.DataFrame:
        varies = _varies(seen.c).tolist()
        table = pd.DataFrame(map(measure, Progress("Task leakage: concept", range(len(varies)))))
        return _with_gaps(table, varies, concept=data.concept_names)

    return cached_table("task", seen.key, build)


def concept_leakage(model: ConceptModel, data: Dataset) -> pd.DataFrame:
    """For each pair: `learnt` I(Ĉ_i;C_j), `true` I(C_i;C_j), and their difference, `leakage`.

    `concept` is i and `about` is j. The same probes give `learnt_auc` and `true_auc`.
    """
    seen = Evidence(model, data)
    c, names = (seen.c >= 0.5).float(), data.concept_names

    def probe(z: Tensor) -> tuple[Tensor, np.ndarray]:
        """The bits that z gives about each concept of each sample, and the AUC for each concept."""
        p, base = concept_probabilities(z, c, seen.folds), c.mean(0)
        # Folds differ in their base rates, so an AUC over all of them at once would be biased.
        aucs = pd.DataFrame(
            column_auc(p[seen.folds == f], c[seen.folds == f]) for f in range(FOLDS)
        )
        return torch.where(c == 1, p / base, (1 - p) / (1 - base)).log2(), aucs.mean().to_numpy()

    def build() -> pd.DataFrame:
        rows = []
        for i in Progress("Inter-concept leakage: concept", range(len(names))):
            learnt, learnt_auc = probe(torch.cat([seen.b.probs[:, [i]], seen.embedding(i)], 1))
            true, true_auc = probe(c[:, [i]])
            rows += [
                {
                    "learnt": learnt[:, j].mean().item(),
                    "true": true[:, j].mean().item(),
                    **Estimate.of(learnt[:, j] - true[:, j]).columns("leakage"),
                    "learnt_auc": learnt_auc[j],
                    "true_auc": true_auc[j],
                }
                for j in range(len(names))
            ]
        varies = (_varies(c)[:, None] & _varies(c)).flatten().tolist()
        pairs = {"concept": [i for i in names for _ in names], "about": names * len(names)}
        return _with_gaps(pd.DataFrame(rows), varies, **pairs)

    return cached_table("concept", seen.key, build)


def _with_gaps(table: pd.DataFrame, varies: list[bool], **keys: list[str]) -> pd.DataFrame:
    table.loc[~np.array(varies)] = np.nan
    table["note"] = ["" if ok else CONSTANT for ok in varies]
    return pd.concat([pd.DataFrame(keys), table], axis=1)


def leakage_scores(model: ConceptModel, data: Dataset) -> dict[str, float]:
    """The published scores CTL, ICL and OIS. Each is 0 for the true concepts themselves."""
    task, pairs = task_leakage(model, data), concept_leakage(model, data).dropna()
    seen = Evidence(model, data)
    label_entropy = -seen.bits(seen.prior).mean().item()
    p = (seen.c >= 0.5).double().mean(0)
    nats = torch.special.entr(p) + torch.special.entr(1 - p)
    entropy = pd.Series(nats.numpy() / np.log(2), data.concept_names)
    others = pairs[pairs["concept"] != pairs["about"]]
    norm = np.sqrt(others["concept"].map(entropy) * others["about"].map(entropy))
    return {
        # the mean over i of max(0, I(Ĉ_i;Y) - I(C_i;Y)) / H(Y)
        "CTL": float(task["leakage"].clip(lower=0).mean() / label_entropy),
        # the mean over i ≠ j of max(0, I(Ĉ_i;C_j) - I(C_i;C_j)) / √(H(C_i) H(C_j))
        "ICL": float((others["leakage"].clip(lower=0) / norm).mean()),
        # 2 ‖P - O‖_F / k, which is twice the root of the mean square
        "OIS": float(2 * np.sqrt(((pairs["learnt_auc"] - pairs["true_auc"]) ** 2).mean())),
    }
