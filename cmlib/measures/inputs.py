"""The right side of sufficiency, I(Y; X | C): all that our probes find in the input itself."""

from dataclasses import replace

import torch
from torch import Tensor

from cmlib.core.evaluation import evaluating
from cmlib.data.features import frozen_features
from cmlib.devices import same_draws
from cmlib.measures import probes
from cmlib.measures.caching import cached_tensor
from cmlib.measures.estimates import UNKNOWN
from cmlib.measures.held_out import HeldOut
from cmlib.models.images import ImageEncoder
from cmlib.training.jobs import train
from cmlib.training.recipes import Recipe

# A network that is trained to predict Y from X and C together: the strongest probe on X we have.
WITNESS = Recipe(model="hybrid", lambda_int=5, predictor_hidden=256, predictor_lr=1e-2, epochs=40)
# Dropout keeps the witness from finding a label that hides in a product of features.
SECOND_WITNESS = replace(WITNESS, dropout=0, residual_dropout=0)


class InputProbes:
    """These are the same for every model, so they are cached by the data alone.

    Each `from_` attribute holds the bits that some probes add to C, for each sample.
    `probes_only` does without the witness networks.
    """

    def __init__(self, seen: HeldOut, probes_only: bool) -> None:
        self.seen, self.probes_only = seen, probes_only
        self.data = frozen_features(seen.data)  # pictures are probed through a backbone
        self.x = torch.cat([self.data.split(name).x for name in seen.splits])[seen.rows]
        self.given_c = seen.given_concepts(seen.every)  # log p(y | c)

        key = self.data.fingerprint, seen.data_key, probes_only
        self.scores = list(cached_tensor("on-x", key, self._scores))
        controls = cached_tensor("controls", key, self._controls)
        self.from_x, self.from_noise, self.from_x_as_residual, self.from_every_probe = controls

        # The truth lies between what the best probe finds and H(Y | C).
        most = max(seen.estimate(self.from_x).high, seen.estimate(-seen.bits(self.given_c)).high)
        self.information = replace(seen.found(self.given_c, self.from_x), high=most)
        self.exact = UNKNOWN
        if seen.world:
            given_both = (self.given_c + self._by_bayes_rule()).log_softmax(1)
            self.exact = seen.estimate(seen.bits(given_both) - seen.bits(self.given_c))

    def _by_bayes_rule(self) -> Tensor:
        """In a generated world, this is a perfect probe."""
        assert self.seen.world
        return self.seen.world.log_posterior(self.x) - self.seen.world.prior.log()

    def _witness(self, recipe: Recipe) -> Tensor:
        network = train(self.data, recipe, device="cpu", cache=False)
        return HeldOut(network, self.data, self.seen.splits).corrected

    def _scores(self) -> Tensor:
        # X cannot have been memorised, so the training samples help to fit these probes.
        seen, helpers = self.seen, self.data.train
        z = probes.narrowed(torch.cat([self.x, helpers.x]))
        folds = torch.cat([seen.folds, torch.full_like(helpers.y, -1)])
        scores = probes.class_scores(z, torch.cat([seen.y, helpers.y]), folds, seen.classes)
        if not self.probes_only:
            scores.append(self._witness(WITNESS))
            scores.append(self._by_bayes_rule() if seen.world else self._witness(SECOND_WITNESS))
        return torch.stack(scores) if scores else torch.zeros(0)

    def _controls(self) -> Tensor:
        # The intervals were calibrated before there was a second witness.
        calibrated = self.scores if self.probes_only else self.scores[:-1]
        on_noise = self.seen.scores(torch.randn(len(self.x), 16, generator=same_draws()))
        as_residual = self.seen.residual_scores(probes.narrowed(self.x))
        each = calibrated, on_noise, as_residual, as_residual + self.scores
        return torch.stack([self.seen.saved(self.given_c, scores) for scores in each])


def fine_tuned_scores(seen: HeldOut) -> list[Tensor]:
    """A fine-tuned backbone sees more in X than the frozen one, so its features are probed too."""
    for trunk in seen.model.modules():
        if isinstance(trunk, ImageEncoder):
            with evaluating(trunk):
                batches = [x for name in seen.splits for x in seen.data.split(name).x.split(128)]
                features = torch.cat([trunk(x) for x in batches])
            return seen.scores(probes.narrowed(features[seen.rows]))
    return []
