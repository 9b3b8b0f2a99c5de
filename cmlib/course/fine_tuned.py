"""Fine-tuned models take hours each. These are read from a folder, and measured without training."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cmlib.core.evaluation import encode_all, scores_of
from cmlib.core.interface import Bottleneck, ConceptModel, Split
from cmlib.core.models import HybridCBM
from cmlib.course.experiments import measure, shares, untrained
from cmlib.data.dataset import Dataset
from cmlib.data.features import CHUNK, cache_features, frozen_features
from cmlib.errors import InputError
from cmlib.measures.benignity import sufficiency
from cmlib.measures.response import conflict
from cmlib.training.checks import Card
from cmlib.training.recipes import Recipe
from cmlib.training.saving import load

RESAMPLES = 400


def saved_models(
    folder: str, data: Dataset, recipes: Mapping[str, Recipe], n_seeds: int
) -> dict[str, list[ConceptModel]]:
    """Each recipe's files `NAME-SEED.safetensors`, for as many of the seeds as it has."""
    models, place = {}, Path(folder).expanduser()
    for name, recipe in recipes.items():
        paths = [place / f"{name}-{seed}.safetensors" for seed in range(n_seeds)]
        last = max((seed for seed, path in enumerate(paths) if path.exists()), default=0)
        models[name] = [load(path) for path in paths[: last + 1]]
        for seed, model in enumerate(models[name]):
            if model.card != Card.of(data, replace(recipe, seed=seed), own_module=False):
                raise InputError(
                    f"{paths[seed]} is not seed {seed} of this run's {name}. Use the dataset, "
                    "backbone, image_size, epochs and lambda_int that it was trained with."
                )
            cache_features(model, "auto")
    return models


def over_photos(model: ConceptModel, data: Dataset) -> pd.DataFrame:
    """95% intervals that resample the test photos, for a row that has no spread over seeds."""
    test, b = data.test, encode_all(model, data.test.x)
    draws = torch.tensor(np.random.default_rng(0).integers(len(test), size=(RESAMPLES, len(test))))
    scores = pd.DataFrame([scores_of(model, b[rows], test.c[rows], test.y[rows]) for rows in draws])
    scores = scores[["concept_auc", "accuracy", "full_intervention_accuracy"]]
    low, high = (
        scores.quantile(0.025).add_suffix("_low"),
        scores.quantile(0.975).add_suffix("_high"),
    )
    return pd.DataFrame([{**low, **high}])


class Head(ConceptModel):
    """A Hybrid without its backbone, whose features it reads from the start of each row.

    Its residual comes from the layer of `source`.
    """

    def __init__(self, hybrid: HybridCBM, source: HybridCBM) -> None:
        super().__init__()
        self.scorer, self.side = hybrid.scorer, source.side
        self.from_slots, self.from_residual = hybrid.predictor, hybrid.side_predictor

    def encode(self, x: Tensor) -> Bottleneck:
        own = x[:, : self.scorer.in_features]
        return Bottleneck.from_logits(self.scorer(own), residual=self.side(own))

    def predict(self, b: Bottleneck) -> Tensor:
        return self.from_slots(b.probs) + self.from_residual(b.residual)


@torch.no_grad()
def unseen_features(hybrid: HybridCBM, data: Dataset) -> Dataset:
    """The photos that the Hybrid did not train on, as its own features and the frozen backbone's.

    Its residual is one layer away from its own features, so they alone would be too easy a target.
    The validation photos take the place of the training split, which only helps the probes on X.
    """

    def joined(split: Split, frozen: Split) -> Split:
        own = torch.cat([hybrid.encoder(x) for x in split.x.split(CHUNK)])
        return replace(split, x=torch.cat([own, frozen.x], 1))

    frozen = frozen_features(replace(data, train=data.val))
    val, test = joined(data.val, frozen.val), joined(data.test, frozen.test)
    return Dataset(data.name, val, test[::2], test[1::2], data.concept_names, data.class_names)


def conditions(hybrid: HybridCBM, data: Dataset) -> pd.DataFrame:
    """`kept`, `share` and `follows_slots`, for its residual and for that layer before training.

    The model's own f was fitted to the training photos, so it is not among the probes.
    """
    recipe, unseen = vars(hybrid)["card"].recipe, unseen_features(hybrid, data)
    before = untrained(data, recipe, recipe.seed)
    assert isinstance(before, HybridCBM)
    trained = Head(hybrid, hybrid).eval()
    heads = {("trained", 0): trained, ("untrained", 0): Head(hybrid, before).eval()}
    table = measure(lambda *each: sufficiency(*each, probes_only=True), dict(heads), unseen)
    table["share"] = shares(dict(heads), unseen).to_numpy()
    table["follows_slots"] = np.nan  # f never learnt to read the untrained residual
    if unseen.concept_table is not None:
        table.loc[0, "follows_slots"] = conflict(trained, unseen)["follows_slots"].mean()
    return table.rename(columns={"model": "residual"}).drop(columns="seed")
