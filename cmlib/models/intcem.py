"""IntCEM (Espinosa Zarlenga et al., 2023, arXiv:2309.16928).

Ours has our optimiser and trunk. Unlike the author's, its policy has no batch normalisation, and
learns by imitation alone: no gradient passes through its choice. The two task losses are added, and
not averaged.
"""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cmlib.core.interface import Bottleneck
from cmlib.core.models import CEM, Trunk


class IntCEM(CEM):
    """A CEM that trains on sequences of interventions, and learns which group to ask for next."""

    LONGEST = 6  # interventions in one sequence
    GROWTH = 1.005  # the factor by which the limit on a sequence's length grows in each step
    DISCOUNT = 1.1  # the task loss after T interventions is weighted by this to the power T

    def __init__(
        self, encoder: Trunk, k: int, n_classes: int, m: int, dropout: float, groups: Tensor
    ) -> None:
        super().__init__(encoder, k, n_classes, m, dropout)
        self.groups = nn.Buffer(groups.float())  # (groups, k): 1 for each group's concepts
        layers: list[nn.Module] = []
        for inputs, outputs in itertools.pairwise([k * m + k, 128, 128, 64, 64]):
            layers += [nn.Linear(inputs, outputs), nn.LeakyReLU()]
        self.ranker = nn.Sequential(*layers, nn.Linear(64, len(groups)))

    def policy(self, b: Bottleneck) -> Tensor:
        """How much it wants each group corrected next, (n, groups), for `intervention_curve`."""
        return self.ranker(torch.cat([self.mixtures(b), b.intervened.float()], 1))

    def extra_loss(self, b: Bottleneck, c: Tensor, y: Tensor, step: int) -> Tensor:
        """Simulate an expert. The policy learns to imitate an oracle, and f to use the answers."""
        n_groups = len(self.groups)
        limit = int(min(2 * self.GROWTH ** min(step, 10_000), n_groups))
        n_at_start = int(torch.randint(limit, ()))
        length = 1 + int(torch.randint(min(limit, self.LONGEST, n_groups - n_at_start), ()))
        # Each sample starts with that many groups corrected, chosen at random.
        asked = torch.rand(len(y), n_groups, device=y.device).argsort(1) < n_at_start

        policy_loss = b.logits.new_zeros(())
        for _ in range(length):
            wishes = self.policy(self._after(asked, b, c)).masked_fill(asked, -1e4)
            policy_loss = policy_loss + F.cross_entropy(wishes, self._oracle(asked, b, c, y))
            asked = asked | (F.gumbel_softmax(wishes.detach(), hard=True) > 0.5)  # draw one group
        task_loss = F.cross_entropy(self.predict(self._after(asked, b, c)), y)
        return policy_loss / length + self.DISCOUNT**length * task_loss

    def _after(self, asked: Tensor, b: Bottleneck, c: Tensor) -> Bottleneck:
        return self.intervene(b, c, asked.float() @ self.groups > 0)

    @torch.no_grad()
    def _oracle(self, asked: Tensor, b: Bottleneck, c: Tensor, y: Tensor) -> Tensor:
        """For each sample, the group whose correction would lower the task loss most."""
        so_far = self._after(asked, b, c)
        losses = [
            F.cross_entropy(self.predict(self.intervene(so_far, c, group > 0)), y, reduction="none")
            for group in self.groups
        ]
        return torch.stack(losses, 1).masked_fill(asked, torch.inf).argmin(1)
