"""The two conditions of Definition 5.1, and a behavioural check beside them.

C̄_i is a concept's value: the part that an intervention changes. R is everything else that g hands
to f: a Hybrid's shared residual, or every concept's own embeddings in a CEM. A CBM has none.
"""

import pandas as pd
import torch
from torch import Tensor

from cmlib.data.dataset import Dataset
from cmlib.data.photos.features import frozen
from cmlib.devices import CPU, seeded
from cmlib.errors import InputError
from cmlib.evaluation import encode_all, evaluating
from cmlib.measures import probes
from cmlib.measures.caching import cached_table, cached_tensor
from cmlib.measures.estimates import Estimate, compare
from cmlib.measures.evidence import Evidence, held_out
from cmlib.models import ConceptModel
from cmlib.progress import Progress
from cmlib.recipes import Recipe, build_model
from cmlib.training import fit

# A network that is trained to predict Y from X and C together: the strongest probe on X we have.
WITNESS = Recipe(model="hybrid", lambda_int=5, predictor_hidden=256, predictor_lr=1e-2, epochs=40)


def sufficiency(model: ConceptModel, data: Dataset, *, probes_only: bool = False) -> pd.DataFrame:
    """One row: `left` I(Y;R|C), `right` I(Y;X|C), and the `verdict` on left ≈ right.

    Both are lower bounds. A weak probe on X would make any R look sufficient, so X gets every probe
    that R has and more. `probes_only` does without the model's own f and the witness network.
    `certified` is H(Y|C) - L_int, the bound on `left` that needs no probe.
    """
    seen, features = Evidence(model, data), frozen(data)  # pictures are probed through a backbone
    inputs = features.fingerprint

    def probes_and_witness() -> Tensor:
        return torch.stack([*_probes_on_x(seen, features), _witness_on_x(seen, features)])

    def build() -> pd.DataFrame:
        prior = seen.given_concepts(range(len(data.concept_names)))
        on_r = seen.scores(residual := seen.residual())
        if probes_only:
            on_x = _probes_on_x(seen, features)
        else:
            on_r += [seen.corrected] if residual.shape[1] else []
            on_x = list(cached_tensor("on-x", inputs, probes_and_witness))  # alike for all models
        blind = seen.bits(prior)
        left, right = (seen.bits(seen.blend(prior, s)) - blind for s in (on_r, on_r + on_x))
        right = max(left, right, key=torch.Tensor.mean)  # R is made from X, so it cannot know more
        certified = Estimate.of(seen.bits(seen.corrected.log_softmax(1)) - blind)
        return pd.DataFrame([compare(left, right) | certified.columns("certified")])

    return cached_table("sufficiency", (seen.key, inputs, probes_only), build)


def _probes_on_x(seen: Evidence, data: Dataset) -> list[Tensor]:
    """X cannot have been memorised, so the training samples help to fit these probes."""
    held = torch.cat([data.val.x, data.test.x])[seen.rows]
    x, y = probes.narrowed(torch.cat([held, data.train.x])), torch.cat([seen.y, data.train.y])
    folds = torch.cat([seen.folds, torch.full_like(data.train.y, -1)])
    return probes.class_scores(x, y, folds, seen.n_classes)


def _witness_on_x(seen: Evidence, data: Dataset) -> Tensor:
    with seeded(WITNESS.seed, CPU):
        witness = build_model(data, WITNESS)
    return seen.run(fit(witness, data, WITNESS, device="cpu"), data)[1]


def localization(model: ConceptModel, data: Dataset, by: str = "group") -> pd.DataFrame:
    """For each group or concept i: `left` I(Y;C̄_i|R,Ĉ_-i), `right` I(Y;C_i|C_-i), and `verdict`.

    `left` is a difference of two probes' losses: an estimate, and a bound in neither direction.
    """
    seen, parts = Evidence(model, data), data.parts(by)
    every = range(len(data.concept_names))

    def build() -> pd.DataFrame:
        residual = seen.residual()

        def bits(concepts: list[int]) -> tuple[Tensor, Tensor]:
            learnt = seen.bits_given(torch.cat([residual, seen.slots(concepts)], 1))
            return learnt, seen.bits(seen.given_concepts(concepts))

        (learnt, true), rows = bits(list(every)), []
        for name, part in Progress(f"Localization: {by}", parts.items()):
            learnt_without, true_without = bits([i for i in every if i not in part])
            rows.append({by: name, **compare(learnt - learnt_without, true - true_without)})
        return pd.DataFrame(rows)

    return cached_table("localization", (seen.key, by), build)


def overall(table: pd.DataFrame) -> str:
    """One verdict for a table of them: any failure fails, and only all passes pass."""
    verdicts = set(table["verdict"])
    return "fail" if "fail" in verdicts else "pass" if verdicts == {"pass"} else "undetermined"


def conflict(model: ConceptModel, data: Dataset, by: str = "group") -> pd.DataFrame:
    """When the slots and the residual disagree, which does f follow?

    Each sample keeps its own residual, and gets the true concepts of another. On the concepts where
    the two differ, `follows_slots` is how often the predicted class has the other's value.
    """
    table, (held, c, _) = data.concept_table, held_out(data)
    if table is None:
        raise InputError(
            f"This check needs concepts that are fixed per class, unlike {data.name}'s."
        )
    donor = c[torch.randperm(len(c), generator=torch.Generator().manual_seed(0))]
    with evaluating(model):
        b = encode_all(model, data.val.x, data.test.x)[held]
        logits = model.predict(model.intervene(b, donor.to(b.probs.device), None)).cpu()
    if logits.isnan().any():
        raise InputError("Cannot measure this model: NaN in its prediction.")
    differ = donor != c
    followed, rows = differ & (table[logits.argmax(1)] == donor), []
    for name, part in data.parts(by).items():
        shares = followed[:, part].sum(1) / differ[:, part].sum(1)
        shares = shares[~shares.isnan()]
        estimate = Estimate.of(shares) if len(shares) >= 10 else Estimate(torch.nan, torch.nan)
        rows.append({by: name, **estimate.columns("follows_slots"), "n": len(shares)})
    return pd.DataFrame(rows)
