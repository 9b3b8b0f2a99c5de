"""Probes: small classifiers whose held-out loss says how much some numbers know about a label.

Every probe is cross-fitted, so a sample is scored only by a probe that never saw it. Most have closed
forms, which is what makes hundreds of them affordable.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import minimize
from torch import Tensor, nn

from cmlib.devices import CPU, same_draws, seeded
from cmlib.measures.estimates import shuffled

FOLDS = 5
NETWORK_STEPS = 400  # of training, for the one probe that is a network
MAX_WIDTH = 512  # wider inputs are cut to their leading principal components
RULED_OUT = -1e4  # a log-probability of zero that is safe to do arithmetic on


def stratified_folds(y: Tensor, clusters: Tensor | None = None) -> Tensor:
    """A fold for each sample, with each class dealt out evenly. A cluster stays in one fold."""
    order = shuffled(len(y))
    if clusters is not None:
        return order[clusters.unique(return_inverse=True)[1]] % FOLDS
    return order[y[order].argsort(stable=True)].argsort() % FOLDS


def standardised(z: Tensor) -> Tensor:
    """Centred and scaled, without the columns that never change."""
    z = z.float() - z[:1].float()  # a column that barely changes keeps its precision this way
    z = z - z.mean(0)
    spread = (z.square().sum(0) / max(len(z) - 1, 1)).sqrt()
    return z / spread if spread.all() else (z / spread)[:, spread > 0]


def narrowed(z: Tensor) -> Tensor:
    if z.shape[1] <= MAX_WIDTH:
        return z
    z = standardised(z)
    return z @ torch.linalg.eigh(z.T @ z).eigenvectors[:, -MAX_WIDTH:]


def as_features(c: Tensor) -> Tensor:
    """Concept labels as a probe reads them: 0.5 for a missing one, and a column that marks it."""
    gaps = c.isnan()
    return torch.cat([c.nan_to_num(0.5), gaps[:, gaps.any(0)].float()], 1)


def _gaussian_scores(z: Tensor, y: Tensor, folds: Tensor, classes: int) -> Tensor:
    """Out-of-fold log p(z | class), up to a constant, for Gaussian classes with one covariance."""

    def totals(z: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Each class's number of samples (classes, 1), and their sum (classes, d)."""
        counts = y.bincount(minlength=classes).float()[:, None]
        return counts, torch.zeros(classes, z.shape[1]).index_add_(0, y, z)

    all_counts, all_sums = totals(z, y)
    middles = all_sums / all_counts.clamp(min=1)
    offsets = z - middles[y]
    members = [(folds == fold).nonzero()[:, 0] for fold in range(-1, FOLDS)]
    parts = [offsets.index_select(0, rows) for rows in members]
    squares = torch.stack([part.T @ part for part in parts])
    all_squares = squares.sum(0)
    scores = torch.zeros(len(y), classes)
    for held, part, own_squares in zip(members[1:], parts[1:], squares[1:], strict=True):
        # What the other folds hold is what all hold, less this one. That saves most of the work.
        own_counts, own_sums = totals(part, y[held])
        counts = all_counts - own_counts
        shifts = -own_sums / counts.clamp(min=1)  # how far each class's mean moves without it
        scatter = all_squares - own_squares - (counts * shifts).T @ shifts
        weights, bias = _discriminant(middles + shifts, scatter, counts)
        scores.index_copy_(0, held, F.linear(z.index_select(0, held), weights, bias))
    return scores


def _discriminant(means: Tensor, scatter: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """Weights (classes, d) and biases, from the class means and the scatter (d, d) around them."""
    n, width = counts.sum(), means.shape[1]
    centre = (counts * means).sum(0) / n
    covariance = scatter.double() / (n - counts.count_nonzero()).clamp(min=1)
    # The fewer samples for each column, the more the covariance is pulled towards a sphere.
    ridge = width / n * covariance.diagonal().mean() + 1e-4
    root = torch.linalg.cholesky(covariance + ridge * torch.eye(width)).float()
    whitened = torch.linalg.solve_triangular(root.T, means - centre, upper=True, left=False)
    whitened = _denoised(whitened * counts.sqrt()) / counts.clamp(min=1).sqrt()
    weights = torch.linalg.solve_triangular(root, whitened, upper=False, left=False)
    return weights, -whitened.square().sum(1) / 2 - weights @ centre


def _denoised(matrix: Tensor) -> Tensor:
    """A matrix that has noise of variance 1 on every entry, with only what stands out from that.

    With a dozen samples a class, the class means are mostly noise. The formula is from Gavish and
    Donoho (2017), "Optimal Shrinkage of Singular Values".
    """
    short, long = matrix.shape
    if short > long:
        return _denoised(matrix.T).T
    squares, directions = torch.linalg.eigh(matrix.double() @ matrix.double().T)
    ratio, size = short / long, squares / long
    kept = ((size - ratio - 1).square() - 4 * ratio).clamp(min=0).sqrt() / size.clamp(min=1e-9)
    kept = kept * (size > (1 + math.sqrt(ratio)) ** 2)
    return (directions * kept @ directions.T).float() @ matrix


def _bent(z: Tensor) -> Tensor:
    """Random ReLU features, on which a linear probe can follow curves and interactions."""
    width, generator = min(24 * z.shape[1], 256), same_draws()
    directions = torch.randn(z.shape[1], width, generator=generator)
    mixed = standardised(z @ directions)
    return standardised((mixed + torch.randn(mixed.shape[1], generator=generator)).relu())


def class_scores(z: Tensor, y: Tensor, folds: Tensor, classes: int) -> list[Tensor]:
    """Out-of-fold evidence (n, classes) from a linear probe on `z` and from a bent one.

    Samples whose fold is -1 come last. They help to fit every probe, and are left out of the result.
    """
    z = standardised(z)
    scored = int((folds >= 0).sum())
    if not z.shape[1]:
        return []
    return [_gaussian_scores(each, y, folds, classes)[:scored] for each in (z, _bent(z))]


def counted_scores(c: Tensor, y: Tensor, folds: Tensor, prior: Tensor) -> Tensor:
    """Out-of-fold evidence (n, classes) from the labels of the samples with the same row of `c`."""
    row, counted = c.unique(dim=0, return_inverse=True)[1], torch.zeros_like(prior)
    for fold in range(FOLDS):
        seen, held = folds != fold, folds[folds >= 0] == fold
        counts = torch.zeros(int(row.max()) + 1, prior.shape[1])
        counts.index_put_((row[seen], y[seen]), torch.ones(()), accumulate=True)
        counted[held] = (counts[row[~seen]] + prior[held].exp()).log()
    return (counted - prior).nan_to_num(neginf=0) * (prior > RULED_OUT)


def network_scores(z: Tensor, y: Tensor, folds: Tensor, classes: int) -> Tensor:
    """Out-of-fold logits (n, classes) from a small network. It is slower, but it can learn to add."""
    z, scores = standardised(z), torch.zeros(len(y), classes)
    for held in (folds % 2 == 0, folds % 2 == 1):
        inputs, labels = z[~held], y[~held]
        with seeded(0, CPU), torch.enable_grad():
            network = nn.Sequential(nn.Linear(z.shape[1], 64), nn.ReLU(), nn.Linear(64, classes))
            optimizer = torch.optim.AdamW(network.parameters(), 0.02, weight_decay=0.3, fused=True)
            schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, NETWORK_STEPS)
            for rows in torch.randint(len(labels), (NETWORK_STEPS, 256)):
                optimizer.zero_grad()
                F.cross_entropy(network(inputs[rows]), labels[rows]).backward()
                optimizer.step()
                schedule.step()
        scores[held] = network(z[held]).detach()
    return scores


def blend(prior: Tensor, scores: Sequence[Tensor], y: Tensor, folds: Tensor) -> Tensor:
    """log p(y | everything), (n, classes): `prior` plus a weighted sum of the probes' scores.

    The weights are at least 0, and are fitted on other folds too. So a useless probe is ignored,
    an overconfident one is cooled, and the blend is about as good as the best of them or better.
    """
    if not scores:
        return prior.log_softmax(1)
    stacked = torch.stack(list(scores))
    stacked = stacked.sub_(stacked.amax(2, keepdim=True)).clamp_(min=-200)
    halves = [(folds % 2 == half).nonzero()[:, 0] for half in (0, 1)]
    parts = [stacked.index_select(1, rows) for rows in halves]
    logits = prior.clone()
    for own, other in ((0, 1), (1, 0)):
        weights = _blend_weights(prior[halves[other]], parts[other], y[halves[other]])
        logits.index_add_(0, halves[own], torch.tensordot(weights, parts[own], 1))
    return logits.log_softmax(1)


def _blend_weights(prior: Tensor, scores: Tensor, y: Tensor) -> Tensor:
    rows = torch.arange(len(y))
    at_label = scores[:, rows, y].mean(1)
    flat = scores.flatten(1)

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        # This is much of a measure's time, so it works in place and passes over the scores few times.
        logits = prior.clone()
        for weight, each in zip(weights, scores, strict=True):
            logits.add_(each, alpha=weight)
        logits -= logits.amax(1, keepdim=True)
        own = logits[rows, y]
        p = logits.clamp_(min=-30).exp_()  # a smaller number would be slow, and changes nothing
        total = p.sum(1)
        gradient = flat @ p.div_(total[:, None]).flatten() / len(y) - at_label
        return (total.log() - own).double().mean().item(), gradient.double().numpy()

    start = np.full(len(scores), 0.5 / len(scores))
    best = minimize(loss_and_gradient, start, jac=True, bounds=[(0, 3)] * len(scores), tol=1e-5)
    return torch.tensor(best.x).float()


def concept_probabilities(z: Tensor, c: Tensor, folds: Tensor) -> Tensor:
    """Out-of-fold p(c_j = 1 | z) for all k binary concepts at once, (n, k).

    Each is a histogram over one number: `z` itself, or if it is wider, a ridge regression on it.
    A missing label (NaN) is not counted.
    """
    z, probabilities, known = standardised(z), torch.zeros_like(c), ~c.isnan()
    n_edges = round(len(c) ** (1 / 3) * 1.5)
    for fold in range(FOLDS):
        held = folds == fold
        seen, base = z[~held], c[~held].nanmean(0).nan_to_num(0.5)
        score = z if z.shape[1] else torch.zeros(len(c), 1)
        if z.shape[1] > 1:
            gram = seen.T @ seen + z.shape[1] * torch.eye(z.shape[1])
            score = z @ torch.linalg.solve(gram, seen.T @ (c[~held] - base).nan_to_num())
        score = score.T.contiguous()  # (1 or k, n)
        places = torch.linspace(0, len(seen) - 1, n_edges + 2)[1:-1].long()
        edges = score[:, ~held].sort().values[:, places]
        # A value on an edge gets a bin to itself, so that a hard 0 and 1 never share one.
        bins = sum(torch.searchsorted(edges, score, side=side) for side in ("left", "right"))
        bins, empty = torch.as_tensor(bins).T.expand_as(c), torch.zeros(2 * n_edges + 1, len(base))
        present = empty.scatter_add(0, bins[~held], c[~held].nan_to_num())
        total = empty.scatter_add(0, bins[~held], known[~held].float())
        probabilities[held] = ((present + base) / (total + 1)).gather(0, bins[held])
    return probabilities.clamp(1e-6, 1 - 1e-6)
