"""pytorch-concepts, through its high-level models and a plain loop, as its documentation shows.

It gets our scaling, layer sizes, dropout, fused optimiser, batches, loss, schedule and learning
rates, and every core.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_concepts import Annotations
from torch_concepts.nn import ConceptBottleneckModel, ConceptEmbeddingModel

from cmlib import Dataset, Recipe
from cmlib.core.models import Dropout


class Peer:
    def __init__(self, data: Dataset, recipe: Recipe) -> None:
        torch.manual_seed(recipe.seed)
        self.data, self.recipe = data, recipe
        self.names = [f"c{i}" for i in range(len(data.concept_names))]
        self.mean, self.std = data.train.x.mean(0), data.train.x.std(0) + 1e-6
        k, d = len(self.names), data.train.x.shape[1]
        annotations = Annotations(
            labels=[*self.names, "y"],
            cardinalities=[1] * k + [len(data.class_names)],
            types=["binary"] * k + ["categorical"],
        )
        trunk = nn.Sequential(Dropout(recipe.dropout), nn.Linear(d, recipe.hidden), nn.ReLU())
        options: dict[str, Any] = {"backbone": trunk, "latent_size": recipe.hidden}
        kind = ConceptBottleneckModel
        if recipe.model == "cem":
            kind, options["embedding_size"] = ConceptEmbeddingModel, recipe.embedding
        self.model = kind(input_size=d, annotations=annotations, task_names=["y"], **options)

    def scaled(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.std

    def fit(self) -> "Peer":
        recipe, train, model = self.recipe, self.data.train, self.model
        x, k = self.scaled(train.x), len(self.names)
        n_batches = math.ceil(len(train) / recipe.batch_size)
        f = [p for p in model.parameters() if p.shape[0] == len(self.data.class_names)]
        g = [p for p in model.parameters() if all(p is not other for other in f)]
        optimizer = torch.optim.AdamW([{"params": g}, {"params": f}], fused=True)
        peaks, steps = [recipe.lr, recipe.predictor_lr], recipe.epochs * n_batches
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, peaks, steps)
        for _ in range(recipe.epochs):
            model.train()
            for rows in torch.randperm(len(train)).tensor_split(n_batches):
                optimizer.zero_grad()
                logits = model(query=[*self.names, "y"], input=x[rows]).logits.tensor
                concept_loss = F.binary_cross_entropy_with_logits(logits[:, :k], train.c[rows])
                task_loss = F.cross_entropy(logits[:, k:], train.y[rows])
                (task_loss + recipe.lambda_concept * concept_loss).backward()
                optimizer.step()
                schedule.step()
            self.accuracy("val")
        return self

    @torch.no_grad()
    def accuracy(self, split: str = "test", corrected: tuple[int, ...] = ()) -> float:
        samples = self.data.split(split)
        evidence = {self.names[i]: samples.c[:, [i]] for i in corrected}
        out = self.model.eval()(query=["y"], evidence=evidence, input=self.scaled(samples.x))
        return (out.logits.tensor.argmax(1) == samples.y).float().mean().item()

    def curve(self) -> list[float]:
        groups = list(self.data.groups.values())
        done = [tuple(i for group in groups[:n] for i in group) for n in range(len(groups) + 1)]
        return [self.accuracy("test", corrected) for corrected in done]
