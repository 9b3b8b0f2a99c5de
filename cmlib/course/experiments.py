"""What the chapters' experiments need besides `compare`: models that nobody trains there."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from torch import Tensor, nn

from cmlib.core.evaluation import encode_all
from cmlib.core.interface import Bottleneck, ConceptModel
from cmlib.data.dataset import Dataset
from cmlib.data.features import cache_features
from cmlib.devices import CPU, seeded
from cmlib.errors import InputError
from cmlib.training.checks import Card
from cmlib.training.jobs import Job
from cmlib.training.recipes import Recipe
from cmlib.training.saving import load


def untrained(data: Dataset, recipe: Recipe, seed: int) -> ConceptModel:
    """The recipe's model, with the random weights that its training would start from."""
    model = Job(data, replace(recipe, seed=seed)).untrained()
    cache_features(model, "auto")
    return model


def saved_models(
    folder: str, data: Dataset, recipes: Mapping[str, Recipe], seeds: list[int]
) -> dict[str, list[ConceptModel]]:
    """Each recipe's files `NAME-SEED.safetensors`, for as many of the seeds as it has."""
    models = {}
    for name, recipe in recipes.items():
        paths = [Path(folder, f"{name}-{seed}.safetensors").expanduser() for seed in seeds]
        last = max((place for place, path in enumerate(paths) if path.exists()), default=0)
        models[name] = [load(path) for path in paths[: last + 1]]
        for seed, path, model in zip(seeds, paths, models[name], strict=False):
            if model.card != Card.of(data, replace(recipe, seed=seed), own_module=False):
                raise InputError(
                    f"{path} is not seed {seed} of this run's {name}. Use the dataset, backbone, "
                    "image_size, epochs and lambda_int that it was trained with."
                )
    return models


class WithResidual(ConceptModel):
    """A model's slots, beside whatever `make(x, b)` returns, and a linear f that is still untrained."""

    def __init__(
        self, model: ConceptModel, make: Callable[[Tensor, Bottleneck], Tensor], data: Dataset
    ) -> None:
        super().__init__()
        self.model, self.make = model, make
        self.card = replace(vars(model)["card"], own_module=True)  # the settings that trained g
        width = encode_all(self, data.train.x[:2]).tensors()["residual"].shape[1]
        with seeded(0, CPU):
            self.from_slots = nn.Linear(len(data.concept_names), len(data.class_names))
            self.from_residual = nn.Linear(width, len(data.class_names), bias=False)

    def encode(self, x: Tensor) -> Bottleneck:
        b = self.model.encode(x)
        return Bottleneck.from_logits(b.logits, residual=self.make(x, b))

    def predict(self, b: Bottleneck) -> Tensor:
        return self.from_slots(b.probs) + self.from_residual(b.residual)


def missing_attributes(data: Dataset, complete: Dataset) -> Tensor | None:
    """Each class's attributes that are not among the concepts of `data`, if any are known."""
    if (world := data.world) is not None:
        table, known = world.traits, world.annotated
    elif (whole := complete.concept_table) is not None:
        table, known = whole, [complete.concept_names.index(name) for name in data.concept_names]
    else:
        return None
    missing = [column for column in range(table.shape[1]) if column not in known]
    return table[:, missing] if missing else None
