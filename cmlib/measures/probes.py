"""Probes: small classifiers whose held-out loss says how much some numbers know about a label.

Every probe is cross-fitted, so a sample is scored only by a probe that never saw it. All but the
final blend have closed forms, which is what makes hundreds of them affordable.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

FOLDS = 5
MAX_WIDTH = 512  # wider inputs are cut to their leading principal components
RULED_OUT = -1e4  # a log-probability of zero that is safe to do arithmetic on


def stratified_folds(y: Tensor) -> Tensor:
    """A fold for each sample, with each class dealt out evenly."""
    shuffled = torch.randperm(len(y), generator=torch.Generator().manual_seed(0))
    return shuffled[y[shuffled].argsort(stable=True)].argsort() % FOLDS


def standardised(z: Tensor) -> Tensor:
    """Centred and scaled, without the columns that never change."""
    z = z[:, (z != z[:1]).any(0)].double()
    return ((z - z.mean(0)) / z.std(0)).float() if z.shape[1] else z.float()


def narrowed(z: Tensor) -> Tensor:
    if z.shape[1] <= MAX_WIDTH:
        return z
    z = standardised(z)
    return z @ torch.linalg.eigh(z.T @ z).eigenvectors[:, -MAX_WIDTH:]


def _discriminant(z: Tensor, y: Tensor, n_classes: int, new: Tensor) -> Tensor:
    """log p(new | class), up to a constant, if classes are Gaussians with one covariance."""
    counts = y.bincount(minlength=n_classes).clamp(min=1).float()[:, None]
    centre = z.mean(0)
    means = torch.zeros(n_classes, z.shape[1]).index_add_(0, y, z - centre) / counts
    within = z - centre - means[y]
    covariance = (within.T @ within).double() / max(len(z) - len(y.unique()), 1)
    # The fewer samples for each column, the more the covariance is pulled towards a sphere.
    ridge = z.shape[1] / len(z) * covariance.diagonal().mean() + 1e-4
    root = torch.linalg.cholesky(covariance + ridge * torch.eye(z.shape[1])).float()
    means, new = (
        torch.linalg.solve_triangular(root.T, v, upper=True, left=False)
        for v in (means, new - centre)
    )
    # With a dozen samples a class, the means are mostly noise. Keep only the directions that stand
    # out from it, shrunk as in Gavish and Donoho (2017), "Optimal Shrinkage of Singular Values".
    u, s, v = torch.linalg.svd(means * counts.sqrt(), full_matrices=False)
    short, long = sorted(means.shape)
    ratio, size = short / long, s.square() / long
    kept = ((size - ratio - 1).square() - 4 * ratio).clamp(min=0).sqrt() / size.clamp(min=1e-9)
    kept = kept * (size > (1 + math.sqrt(ratio)) ** 2)
    means = (u * s * kept) @ v / counts.sqrt()
    return new @ means.T - means.square().sum(1) / 2


def _bent(z: Tensor) -> Tensor:
    """Random ReLU features, on which a linear probe can follow curves and interactions."""
    width, generator = min(24 * z.shape[1], 256), torch.Generator().manual_seed(0)
    directions = torch.randn(z.shape[1], width, generator=generator)
    mixed = standardised(z @ directions)
    return standardised((mixed + torch.randn(mixed.shape[1], generator=generator)).relu())


def class_scores(z: Tensor, y: Tensor, folds: Tensor, n_classes: int) -> list[Tensor]:
    """Out-of-fold evidence (n, classes) from a linear probe on `z` and from a bent one.

    Samples whose fold is -1 help to fit every probe, and are left out of the result.
    """
    z, scored = standardised(z), folds >= 0
    if not z.shape[1]:
        return []
    results = []
    for features in (z, _bent(z)):
        scores = torch.zeros(len(y), n_classes)
        for fold in range(FOLDS):
            held = folds == fold
            scores[held] = _discriminant(features[~held], y[~held], n_classes, features[held])
        results.append(scores[scored])
    return results


def blend(prior: Tensor, scores: Sequence[Tensor], y: Tensor, folds: Tensor) -> Tensor:
    """log p(y | everything), (n, classes): `prior` plus a weighted sum of the probes' scores.

    The weights are at least 0, and are fitted on other folds too. So a useless probe is ignored,
    an overconfident one is cooled, and the blend is about as good as the best of them or better.
    """
    if not scores:
        return prior.log_softmax(1)
    stacked = torch.stack([s - s.amax(1, keepdim=True) for s in scores]).clamp(min=-200)
    logits = prior.clone()
    for half in (folds % 2 == 0, folds % 2 == 1):
        weights = _blend_weights(prior[~half], stacked[:, ~half], y[~half])
        logits[half] += torch.tensordot(weights, stacked[:, half], 1)
    return logits.log_softmax(1)


def _blend_weights(prior: Tensor, scores: Tensor, y: Tensor) -> Tensor:
    rows = torch.arange(len(y))
    at_label, flat = scores[:, rows, y].mean(1), scores.flatten(1)

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        log_p = (prior + (torch.tensor(weights).float() @ flat).view_as(prior)).log_softmax(1)
        gradient = flat @ log_p.clamp(min=-30).exp().flatten() / len(y) - at_label
        return -log_p[rows, y].double().mean().item(), gradient.double().numpy()

    start = np.full(len(scores), 0.5 / len(scores))
    best = minimize(loss_and_gradient, start, jac=True, bounds=[(0, 3)] * len(scores), tol=1e-5)
    return torch.tensor(best.x).float()


def concept_probabilities(z: Tensor, c: Tensor, folds: Tensor) -> Tensor:
    """Out-of-fold p(c_j = 1 | z) for all k binary concepts at once, (n, k).

    Each is a histogram over one number: `z` itself, or if it is wider, a ridge regression on it.
    """
    z, probabilities = standardised(z), torch.zeros_like(c)
    n_edges = round(len(c) ** (1 / 3) * 1.5)
    for fold in range(FOLDS):
        held = folds == fold
        seen, base = z[~held], c[~held].mean(0)
        score = z if z.shape[1] else c[:, :1] * 0
        if z.shape[1] > 1:
            gram = seen.T @ seen + z.shape[1] * torch.eye(z.shape[1])
            score = z @ torch.linalg.solve(gram, seen.T @ (c[~held] - base))
        score = score.T.contiguous()  # (1 or k, n)
        places = torch.linspace(0, len(seen) - 1, n_edges + 2)[1:-1].long()
        edges = score[:, ~held].sort().values[:, places]
        # A value on an edge gets a bin to itself, so that a hard 0 and 1 never share one.
        bins = sum(torch.searchsorted(edges, score, side=side) for side in ("left", "right"))
        bins, empty = torch.as_tensor(bins).T.expand_as(c), torch.zeros(2 * n_edges + 1, len(base))
        present = empty.scatter_add(0, bins[~held], c[~held])
        total = empty.scatter_add(0, bins[~held], torch.ones_like(c[~held]))
        probabilities[held] = ((present + base) / (total + 1)).gather(0, bins[held])
    return probabilities.clamp(1e-6, 1 - 1e-6)
