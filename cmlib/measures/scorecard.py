"""The one place where a model is scored. `compare`, `audit`, the chapters and the claims read it."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch

from cmlib.core.evaluation import concept_auc
from cmlib.core.interface import ConceptModel
from cmlib.data.dataset import Dataset
from cmlib.measures import benignity
from cmlib.measures.curves import intervention_curve
from cmlib.measures.estimates import Estimate
from cmlib.measures.held_out import HELD_OUT, HeldOut, encoded
from cmlib.measures.response import Response, conflict
from cmlib.measures.verdicts import overall
from cmlib.models.blackbox import class_means

Columns = dict[str, Any]  # part of a model's row in a table


class Scorecard:
    """A model's scores on one split. Each sample is encoded once, and a measure runs on request.

    The measures return columns for the model's row, or none if they do not apply to the model.
    Whatever has many rows for one model, they leave in `tables`.
    """

    def __init__(
        self,
        model: ConceptModel,
        data: Dataset,
        split: str = "test",
        seed: int = 0,
        device: str | None = None,
    ) -> None:
        self.model, self.data, self.split = model, data, split
        self.seed = seed  # for the order of corrections
        self.device = device  # where a large model encodes, if not where it is
        self.b = encoded(model, data, split, device)
        self.response = Response(model, data, split, self.b)
        self.tables: dict[str, pd.DataFrame] = {}

    @cached_property
    def held_out(self) -> HeldOut:
        """What the probes read. While settings are chosen on validation data, they see no test."""
        if self.split != "test":
            return HeldOut(self.model, self.data, [self.split], [self.b])
        parts = [encoded(self.model, self.data, "val", self.device), self.b]
        return HeldOut(self.model, self.data, HELD_OUT, parts)

    def scores(self) -> Columns:
        """The proxies of the paper's main table, and how far corrections help."""
        curve = self.tables["curves"] = intervention_curve(
            self.model, self.data, split=self.split, seed=self.seed, encoded=self.b
        )
        metrics = self.response.metrics()
        return {
            "concept_auc": concept_auc(self.b, self.response.c),
            "accuracy": metrics["accuracy"].value,
            "full_intervention_accuracy": metrics["full_intervention_accuracy"].value,
            "intervention_auc": np.trapezoid(curve["accuracy"], curve.index / curve.index[-1]),
            "concept_auc_thresholded": concept_auc(self.b, self.response.c, thresholded=True),
            "gain": metrics["gain"].value,
            **self.response.repaired().columns("repaired"),
            "l_int_bits": metrics["l_int_bits"].value,
        }

    def sufficiency(self) -> Columns:
        if not self.response.exposes_residual:
            return {}
        table = self.tables["sufficiency"] = benignity.sufficiency(self.held_out, False)
        row = overall(table)
        verdict = {"sufficiency": row["verdict"], "sufficiency_test": row["test"]}
        return Estimate.of(row, "kept").columns("kept") | verdict

    def share(self) -> Columns:
        """Over all the groups together."""
        if not self.response.exposes_residual:
            return {}
        table = benignity.left_and_alone(self.held_out, self.data.groups)
        return benignity.share(table).columns("share")

    def localization(self) -> Columns:
        """The share, and a test of each group. Its controls take as long again."""
        if not self.response.exposes_residual:
            return {}
        table = benignity.localization(self.held_out, self.data.groups, "group")
        self.tables["localization"] = table
        row = overall(table)
        return self.share() | {"localization": row["verdict"], "localization_test": row["test"]}

    def conflict(self) -> Columns:
        if self.held_out.table is None:
            return {}
        return {"follows_slots": conflict(self.held_out)["follows_slots"].mean()}

    def readability(self) -> Columns:
        """The paper's third proxy: do a linear predictor's weights resemble the classes? (chapter 4)

        `with_data` is the correlation of the concept weights with the classes' concepts.
        `concept_share` is the fraction of the variation in the class scores that comes through the
        concepts.
        """
        if not (concept_weights := getattr(self.model, "concept_weights", None)):
            return {}
        weights = _centred(concept_weights().cpu())
        truth = _centred(class_means(self.data.train, len(weights)))
        correlation = torch.stack([truth.flatten(), weights.flatten()]).corrcoef()[0, 1]

        by_concepts = self.b.probs.cpu() @ weights.T  # (n, classes)
        by_the_rest = _centred(self.response.unaided.T).T - by_concepts
        fraction = by_concepts.var(0).sum() / (by_concepts.var(0) + by_the_rest.var(0)).sum()
        return {"with_data": correlation.item(), "concept_share": fraction.item()}


def _centred(matrix: torch.Tensor) -> torch.Tensor:
    """Adding the same to every class's score changes no prediction, so we take out the mean."""
    return matrix - matrix.mean(0)
