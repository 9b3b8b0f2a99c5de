"""Measuring a model that we do not have, from the outputs that someone saved."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cmlib.core.interface import Bottleneck, Split
from cmlib.data.arrays import read_labels, refuse_other_orders
from cmlib.data.dataset import Dataset
from cmlib.errors import InputError
from cmlib.measures.benignity import localization, sufficiency
from cmlib.measures.estimates import shuffled
from cmlib.measures.exact import NoPredictor
from cmlib.measures.held_out import HeldOut
from cmlib.measures.leakage import concept_leakage, task_leakage


def replayed(b: Bottleneck, c: Tensor, y: Tensor, concept_names: list[str]) -> HeldOut:
    """For want of the real input, X is all that the bottleneck holds."""
    classes, y = y.unique(return_inverse=True)
    parts = [part for part in (b.logits, b.embeddings, b.residual) if part is not None]
    samples = Split(torch.cat([part.reshape(len(y), -1).float() for part in parts], 1), c, y)
    names = [str(number) for number in classes.tolist()]
    data = Dataset("the arrays", samples[:0], samples[:0], samples, concept_names, names)
    return HeldOut(NoPredictor(len(names)), data, ["test"], [b])


def from_arrays(
    scores: Any, c: Any, y: Any, *, embeddings: Any = None, residual: Any = None
) -> dict[str, pd.DataFrame]:
    """The measures that need no f, by name. Every row is used, so none may be a training sample.

    `scores` (n, k) are probabilities, or logits if any lies outside 0 to 1. `c` (n, k) and `y` (n,)
    are as in `make_dataset`. `embeddings` is (n, k, ...), and `residual` (n, r).
    """
    refuse_other_orders(scores=scores, c=c, y=y, residual=residual)
    c = pd.DataFrame(c.cpu() if isinstance(c, Tensor) else c).rename(columns=str)
    if isinstance(scores, pd.DataFrame) and set(map(str, scores)) == set(c):
        scores = scores.rename(columns=str)[list(c)]
    c, y = read_labels(c, y)

    parts = {}
    for name, given in {"scores": scores, "embeddings": embeddings, "residual": residual}.items():
        if given is not None:
            part = given if isinstance(given, Tensor) else torch.tensor(np.array(given))
            if len(part) != len(c) or (name != "residual" and part.shape[1:2] != c.shape[1:]):
                raise InputError(f"c has shape {[*c.shape]}, but {name} has {[*part.shape]}.")
            parts[name] = part.detach().cpu().float()
    b = Bottleneck.from_logits(parts.pop("scores"), **parts)
    if ((b.logits >= 0) & (b.logits <= 1)).all():
        b = replace(b, probs=b.logits, logits=b.logits.logit(1e-7))

    order = shuffled(len(c))  # saved outputs are often sorted by class
    concepts = torch.tensor(c.to_numpy("float32").copy())
    seen = replayed(b[order], concepts[order], torch.tensor(y.codes).long()[order], list(c))
    tables = {"task_leakage": task_leakage(seen), "concept_leakage": concept_leakage(seen)}
    if parts:
        found = sufficiency(seen, True)
        found[["kept", "kept_low", "kept_high"]] = np.nan
        found[["relative_verdict", "relative_reason"]] = "untestable", "there is no input to probe"
        tables["sufficiency"] = found.drop(columns=found.filter(like="certified").columns)
        tables["localization"] = localization(seen, seen.data.groups, "group")
    return tables
