"""Post-hoc CBMs (Yuksekgonul et al., 2023, arXiv:2205.15480).

Ours have our optimiser and trunk. The author trains the black box on the task. We do so only if the
trunk has weights, and otherwise use the pretrained backbone. Our SVMs have C = 0.001 on
standardised features, where his have 1. In the Hybrid, the features get dropout of 0.5.
"""

import torch
from torch import Tensor, nn

from cmlib.core.evaluation import evaluating
from cmlib.core.interface import Bottleneck, Split
from cmlib.core.loop import train_model
from cmlib.core.models import Trunk
from cmlib.core.recipe import Recipe, Stage, parameters_of
from cmlib.models.label_first import LabelFirst
from cmlib.models.logit import LogitCBM


def with_frozen_encoder(recipe: Recipe) -> list[Stage]:
    return [Stage(lambda_y=1, lambda_c=0, lambda_int=recipe.lambda_int, frozen_encoder=True)]


class PostHocCBM(LogitCBM):
    """A black box, turned into a CBM afterwards.

    On its frozen features, a linear SVM for each concept gives a margin. A sparse f reads those.
    """

    SVM_C = 0.001  # the smaller, the more the SVMs are regularised
    ELASTIC_NET, L1_RATIO = 1e-3, 0.99
    EXPERTS_MARGIN = 5.0  # with L_int, an expert's 0 and 1 become minus and plus this

    def __init__(self, encoder: Trunk, k: int, n_classes: int, recipe: Recipe) -> None:
        super().__init__(encoder, k, n_classes)
        self.recipe = recipe

    def before_training(self, train: Split, val: Split) -> None:
        if parameters_of(self, "encoder."):  # or else the input is a black box's features already
            n_classes, k = self.predictor.weight.shape
            black_box = LabelFirst(self.encoder, k, n_classes, epsilon=0.5)  # it ignores an expert
            black_box.to(self.low.device)
            train_model(black_box, train, val, self.recipe, lambda _: [Stage(1, 0, 0)])
        with evaluating(self):
            rows = [
                self.encoder(x.to(self.low.device, copy=True)).cpu() for x in train.x.split(1024)
            ]
            self._fit_svms(torch.cat(rows), train.c.cpu())

    def _fit_svms(self, features: Tensor, c: Tensor) -> None:
        from sklearn.svm import LinearSVC  # slow to import

        for i, labels in enumerate(c.T):
            known = ~labels.isnan()
            present = labels[known] >= 0.5
            if present.all() or not present.any():  # there is nothing to separate
                self.scorer.weight[i] = 0
                self.scorer.bias[i] = 1 if present.any() else -1
                continue
            svm = LinearSVC(C=self.SVM_C, dual=False).fit(features[known].numpy(), present.numpy())
            normal = torch.tensor(svm.coef_[0]).float()
            length = normal.norm().clamp(min=1e-9).item()  # a margin is a distance to the boundary
            self.scorer.weight[i] = (normal / length).to(self.low.device)
            self.scorer.bias[i] = float(svm.intercept_[0]) / length

    def calibrate(self, train: Bottleneck) -> None:
        if self.recipe.lambda_int:
            self.low.fill_(-self.EXPERTS_MARGIN)
            self.high.fill_(self.EXPERTS_MARGIN)
        else:
            super().calibrate(train)

    def extra_loss(self, b: Bottleneck, c: Tensor) -> Tensor:
        """The elastic net on f's weights."""
        weights = self.predictor.weight
        penalty = self.L1_RATIO * weights.abs().sum() + (1 - self.L1_RATIO) * weights.norm()
        return self.ELASTIC_NET * penalty / weights.numel()


class PostHocHybridCBM(PostHocCBM):
    """A trained post-hoc CBM, to which training adds a linear residual from the features."""

    ELASTIC_NET = 0.1

    def __init__(self, encoder: Trunk, k: int, n_classes: int, recipe: Recipe) -> None:
        super().__init__(encoder, k, n_classes, recipe)
        self.side_predictor = nn.Linear(encoder.width, n_classes)
        nn.init.zeros_(self.side_predictor.weight)
        nn.init.zeros_(self.side_predictor.bias)

    def before_training(self, train: Split, val: Split) -> None:
        n_classes, k = self.predictor.weight.shape
        first = PostHocCBM(self.encoder, k, n_classes, self.recipe)
        first.SVM_C, first.ELASTIC_NET = self.SVM_C, self.ELASTIC_NET
        first.EXPERTS_MARGIN = self.EXPERTS_MARGIN
        train_model(first.to(self.low.device), train, val, self.recipe, with_frozen_encoder)
        self.load_state_dict(first.state_dict(), strict=False)
        self.predictor.requires_grad_(False)

    def encode(self, x: Tensor) -> Bottleneck:
        features = self.encoder(x)
        return Bottleneck.from_logits(self.scorer(features), residual=features)

    def predict(self, b: Bottleneck) -> Tensor:
        return super().predict(b) + self.side_predictor(b.residual)
