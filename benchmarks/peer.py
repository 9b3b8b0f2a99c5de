"""pytorch-concepts, through its high-level models and a plain loop, as its documentation shows.

The peer is pytorch-concepts 1.0.0a7, with its high-level models and a plain loop, on both cores.
Both sides have the same scaled data, layer sizes, dropout, fused optimiser, batches, loss, schedule
and learning rates, and validate after each epoch. A fit is 10 epochs, or 30 in the sweep. The
peer's CEM has fewer weights, as it derives both of a concept's embeddings from one. A ratio above 1
means that ours is faster.

One fit            Peer     fit, both cores  train, one core  Accuracy: peer, ours
CBM, 22 concepts   1.41 s   1.32×            0.93×            35.8%, 36.8%
CEM, 22 concepts   2.69 s   1.40×            0.98×            53.6%, 56.2%
CBM, 112 concepts  2.43 s   1.68×            1.32×            47.8%, 47.5%
CEM, 112 concepts  10.28 s  1.42×            0.84×            55.7%, 57.3%
Geometric mean              1.45×            1.00×

A sweep of 12 fits, one on each core, is 2.0 times as fast as the peer's. An intervention curve over
28 groups is 7.7 times as fast for a CBM, and 8.6 times for a CEM. Both curves take one order of
corrections, but the peer's encodes again at every point. More than half of our fit is matrix
products near the processor's peak, which the peer does too.

This was measured on two AMD EPYC cores with AVX-512, on cub2010-200 with ResNet-18 features. Each
ratio is the median of three rounds (one for the sweep) of alternating calls in one process.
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
