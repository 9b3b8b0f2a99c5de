"""Two concept models from which a test can make any other in a line or two, and their scores."""

from dataclasses import replace

import torch

from cmlib import Bottleneck, ConceptModel
from cmlib.core.evaluation import encode_all, scores_of
from cmlib.measures import exact


class ByHand(ConceptModel):
    """Its g and f are any functions."""

    def __init__(self, g, f):
        super().__init__()
        self.g, self.f = g, f

    def encode(self, x):
        return self.g(x)

    def predict(self, b):
        return self.f(b)


class Layers(ConceptModel):
    """The first k outputs of the layer g score the concepts, any others are a residual, and f is linear."""

    def __init__(self, g, k, classes, r=0):
        super().__init__()
        self.g, self.k, self.predictor = g, k, torch.nn.Linear(k + r, classes)

    def encode(self, x):
        z = self.g(x).flatten(1)
        return Bottleneck.from_logits(z[:, : self.k], residual=z[:, self.k :])

    def predict(self, b):
        return self.predictor(torch.cat([b.probs, b.residual], 1))


def slots(probs, embeddings=None, residual=None):
    """A bottleneck with exactly these values."""
    return replace(Bottleneck.from_logits(probs.logit(1e-6), embeddings, residual), probs=probs)


def validate(model, split):
    b = encode_all(model, split.x)
    return scores_of(model, b, split.c.to(b.probs.device), split.y.to(b.probs.device))


class HandBuilt(exact.HandBuilt):
    """Its f is Bayes' rule, except that a trait in the residual is read there, and not in its slot."""

    def predict(self, b):
        world = self.world
        evidence = torch.zeros(len(b.probs), world.traits.shape[1])  # log-odds of each trait
        evidence[:, world.annotated] = b.probs.logit(1e-6)
        evidence[:, self.carried] = b.residual[:, :-2].atanh() / world.noise**2
        return world.prior.log() + evidence @ world.traits.T


def four_cases(world):
    """Sufficient or not, localized or not: it depends on what the residual carries."""
    return {
        "hidden traits": HandBuilt(world, world.hidden),
        "all traits": HandBuilt(world, world.annotated + world.hidden),
        "only noise": HandBuilt(world, []),
        "annotated traits": HandBuilt(world, world.annotated),
    }
