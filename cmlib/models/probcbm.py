"""The probabilistic CBM (Kim et al., 2023).

It has their Gaussian embeddings, anchors, KL term and prediction by distance. Ours departs in this:

- A concept's mean and variance come from one linear layer on the shared trunk, with no attention.
- Training draws one sample of each embedding, and evaluation uses the mean, where they average many
  samples.
- It trains g and then f.
- The preset `probcbm_randint` has our optimiser, and the CEM's RandInt of 0.25 for each concept.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cmlib.core.interface import Bottleneck, ConceptModel
from cmlib.core.models import Trunk
from cmlib.models.logit import moved_to_anchors


class ProbCBM(ConceptModel):
    """A concept's embedding is a Gaussian around a unit vector.

    Its probability comes from the distances to two learnt anchors, and an intervention replaces the
    embedding by one of them.
    """

    KL_WEIGHT = 5e-5
    intervention_replaces_embeddings = True  # so they are no residual

    def __init__(self, encoder: Trunk, k: int, n_classes: int, m: int, space: int = 128) -> None:
        super().__init__()
        self.encoder = encoder
        self.embed = nn.Sequential(nn.Linear(encoder.width, k * 2 * m), nn.Unflatten(1, (k, 2, m)))
        self.anchors = nn.Parameter(torch.randn(2, k, m))  # absent, present
        self.log_sharpness = nn.Parameter(torch.tensor(1.5))
        self.predictor = NearestClass(k * m, n_classes, space)

    def encode(self, x: Tensor) -> Bottleneck:
        mean, log_variance = self.embed(self.encoder(x)).unbind(2)
        gaussian = torch.stack([F.normalize(mean, dim=2), (log_variance - 4).clamp(max=10)], 2)
        z = self._draw(gaussian)
        to_absent, to_present = (z - F.normalize(self.anchors, dim=2)[:, None]).norm(dim=3)
        # p_i = σ( a (|z_i - z_i⁻| - |z_i - z_i⁺|) )
        logits = self.log_sharpness.exp() * (to_absent - to_present)
        return Bottleneck.from_logits(logits, embeddings=gaussian)

    def predict(self, b: Bottleneck) -> Tensor:
        assert b.embeddings is not None
        absent, present = F.normalize(self.anchors.detach(), dim=2)
        embeddings = moved_to_anchors(b, self._draw(b.embeddings), absent, present)
        return self.predictor(embeddings.flatten(1))

    def extra_loss(self, b: Bottleneck, c: Tensor) -> Tensor:
        """KL( N(μ, σ²) ‖ N(0, 1) ), which keeps the variances from collapsing."""
        assert b.embeddings is not None
        mean, log_variance = b.embeddings.unbind(2)
        each = (mean.square() + log_variance.exp() - 1 - log_variance) / 2
        return self.KL_WEIGHT * each.sum((1, 2)).mean()

    def _draw(self, gaussian: Tensor) -> Tensor:
        """One sample in training, and the mean in evaluation."""
        mean, log_variance = gaussian.unbind(2)
        return mean + torch.randn_like(mean) * (log_variance / 2).exp() if self.training else mean


class NearestClass(nn.Module):
    """ProbCBM's f: project, and score each class by the distance to its learnt anchor."""

    def __init__(self, width: int, n_classes: int, space: int) -> None:
        super().__init__()
        self.project = nn.Linear(width, space)
        self.anchors = nn.Parameter(torch.randn(n_classes, space) / space**0.5)
        self.log_sharpness = nn.Parameter(torch.tensor(1.5))

    def forward(self, z: Tensor) -> Tensor:
        point = self.project(z)
        if z.device.type == "mps":  # where cdist has no backward pass
            distances = (point[:, None] - self.anchors).norm(dim=2)
        else:
            distances = torch.cdist(point, self.anchors)
        return -self.log_sharpness.exp() * distances
