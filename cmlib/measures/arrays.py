"""Measuring a representation that exists only as saved arrays."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cmlib.core.interface import Bottleneck, ConceptModel, Split
from cmlib.data.arrays import column_names, placed
from cmlib.data.concepts import read_concepts
from cmlib.data.dataset import Dataset
from cmlib.errors import InputError
from cmlib.measures.leakage import concept_leakage, task_leakage
from cmlib.measures.localized import localization
from cmlib.measures.sufficient import sufficiency


class Replay(ConceptModel):
    """Looks up a stored bottleneck by row number, which is an input's first feature. It has no f."""

    def __init__(self, b: Bottleneck, n_classes: int) -> None:
        super().__init__()
        self.b, self.n_classes = b, n_classes

    def encode(self, x: Tensor) -> Bottleneck:
        return self.b[x[:, 0].long()]

    def predict(self, b: Bottleneck) -> Tensor:
        return torch.zeros(len(b.probs), self.n_classes)


def replayed(
    b: Bottleneck, c: Tensor, y: Tensor, concept_names: list[str]
) -> tuple[Replay, Dataset]:
    """A model and a data set in which all these rows are held out."""
    classes, y = y.unique(return_inverse=True)
    rows = Split(torch.arange(len(y)).float()[:, None], c, y)
    data = Dataset(
        "the arrays", rows[:0], rows[:0], rows, concept_names, [str(i) for i in classes.tolist()]
    )
    return Replay(b, len(classes)), data


def from_arrays(
    scores: Any, c: Any, y: Any, *, embeddings: Any = None, residual: Any = None
) -> dict[str, pd.DataFrame]:
    """The measures that need no f, by name. Every row is used, so none may be a training sample.

    `scores` (n, k) are probabilities, or logits if any lies outside 0 to 1. `c` (n, k) holds the
    true concepts, and `y` (n,) the labels. `embeddings` is (n, k, ...), and `residual` (n, r).
    """
    if column_names(c) and set(column_names(scores)) == set(column_names(c)):
        scores = scores.rename(columns=str)[column_names(c)]
    table = pd.DataFrame(c.cpu() if isinstance(c, Tensor) else c).rename(columns=str)
    names, concepts = read_concepts(placed(table, "c"))
    labels = pd.factorize(np.asarray(y.cpu() if isinstance(y, Tensor) else y).ravel(), sort=True)[0]
    if (labels < 0).any():
        raise InputError(f"y, row {labels.argmin()}: the label is missing.")
    n, k = concepts.shape
    given = {"scores": scores, "embeddings": embeddings, "residual": residual}
    parts = {name: _tensor(part) for name, part in given.items() if part is not None}
    starts = {"scores": (n, k), "embeddings": (n, k), "residual": (n,)}
    for name, part in parts.items():
        shape = part.shape if name == "scores" else part.shape[: len(starts[name])]
        if shape != starts[name] or len(labels) != n:
            raise InputError(
                f"c has {n} rows of {k} concepts, but y has {len(labels)} rows, and {name} has "
                f"shape {tuple(part.shape)}."
            )
    # Rows are looked up by number, which must say nothing about the label, so they are shuffled.
    order = torch.randperm(n, generator=torch.Generator().manual_seed(0))
    parts = {name: part[order] for name, part in parts.items()}
    if "residual" in parts:
        parts["residual"] = parts["residual"].reshape(n, -1)
    values = parts.pop("scores")
    b = Bottleneck.from_logits(values, **parts)
    if ((values >= 0) & (values <= 1)).all():
        b = replace(b, probs=values, logits=values.logit(1e-7))

    model, data = replayed(b, torch.tensor(concepts)[order], torch.tensor(labels)[order], names)
    tables = {f.__name__: f(model, data) for f in (task_leakage, concept_leakage)}
    if parts:
        # With no input to probe, the best lower bound on I(Y;X|C) is what the arrays hold.
        known = torch.cat(
            [data.test.x, *(part.reshape(n, -1) for part in (b.logits, *parts.values()))], 1
        )
        rows = replace(data.test, x=known)
        data = replace(data, train=rows[:0], val=rows[:0], test=rows)
        found = sufficiency(model, data, probes_only=True)
        found[["kept", "kept_low", "kept_high"]] = np.nan
        found[["relative_verdict", "relative_reason"]] = "untestable", "there is no input to probe"
        tables["sufficiency"] = found.drop(columns=found.filter(like="certified").columns)
        tables["localization"] = localization(model, data)
    return tables


def _tensor(values: Any) -> Tensor:
    return (
        values.detach().cpu() if isinstance(values, Tensor) else torch.tensor(np.array(values))
    ).float()
