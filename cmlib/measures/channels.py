"""Does a model leak at all? Through a side channel, through one slot, or through all together."""

import math

import pandas as pd
import torch
from torch import Tensor

from cmlib.core.evaluation import evaluating
from cmlib.core.interface import Bottleneck, ConceptModel, class_logits
from cmlib.data.dataset import Dataset
from cmlib.devices import seeded
from cmlib.measures.estimates import TOO_SMALL
from cmlib.measures.evidence import MIN_SAMPLES, Evidence

OF_THE_LABEL = (
    0.05  # a leak counts from this fraction of H(Y), or from TOO_SMALL bits if that is less
)
LEAD = 0.01  # the accuracy by which a model must clearly beat the true concepts
LABELLED = 0.25  # with a smaller fraction of the labels, finding no leak says little


def has_side_channel(model: ConceptModel, b: Bottleneck, c: Tensor) -> bool:
    """Give every sample the same concepts. If f can still tell them apart, something else reaches it."""
    rows = c.nan_to_num().round()[:6]  # several, since one concept may switch the channel off
    others = torch.arange(len(c), device=c.device).roll(1)

    def answers(samples: Bottleneck, same: Tensor) -> Tensor:
        # With the same seed, an f that is random gives each row the same noise both times.
        with evaluating(model), seeded(0, c.device):
            return class_logits(model, samples, same.expand_as(c)).log_softmax(1).clamp(min=-30)

    for same in (*rows, torch.zeros_like(rows[0]), torch.ones_like(rows[0])):
        if (answers(b, same) - answers(b[others], same)).abs().max() > 1e-2:
            return True
    return False


def joint_leakage(model: ConceptModel, data: Dataset) -> pd.DataFrame:
    """One row: `learnt` I(Ĉ;Y) of all the slots together, `true` I(C;Y), and their difference.

    `lead` is the model's accuracy less that of the best rule that we find for the true concepts.
    The model must have no side channel, since its f serves as a probe on both sides.
    """
    seen, every = Evidence(model, data), range(len(data.concept_names))
    with evaluating(model):
        unaided = class_logits(model, seen.b.to(seen.device)).float().cpu()
    blind = seen.bits(seen.prior)
    learnt = seen.bits(seen.blend(seen.prior, [*seen.scores(seen.slots(every)), unaided])) - blind
    # Where a label is missing, the true side gets the slot, or a gap would look like a leak.
    helped = [seen.corrected, *seen.scores(seen.uncorrected())]
    from_concepts = seen.blend(seen.given_concepts(every), helped)
    true = seen.bits(from_concepts) - blind
    lead = (unaided.argmax(1) == seen.y).float() - (from_concepts.argmax(1) == seen.y).float()
    # On a sample with no label at all, the two sides are alike, and would water down a leak.
    excess, lead = (seen.where_labelled(each, every) for each in (learnt - true, lead))
    found = seen.bias.found(learnt, unexplained=-(blind + learnt).mean().item())
    row = {
        "learnt": found.value,
        "true": true.mean().item(),
        **seen.estimate(excess, found.below, found.above).columns("leakage"),
        **seen.estimate(lead).columns("lead"),
    }
    return pd.DataFrame([row])


def leaks(
    side_channel: bool, tables: dict[str, pd.DataFrame], data: Dataset
) -> tuple[bool | None, str]:
    """Whether it leaks, or None if that could not be measured, and the reason."""
    if side_channel:
        return (
            True,
            "It leaks: with every concept fixed, its prediction still depends on the input.",
        )
    if "joint_leakage" not in tables or tables["task_leakage"]["leakage"].isna().all():
        return (
            None,
            "It has no side channel, but leakage in its concept scores could not be measured.",
        )
    c, y = torch.cat([data.val.c, data.test.c]), torch.cat([data.val.y, data.test.y])
    label_bits = torch.special.entr(y.bincount() / len(y)).sum().item() / math.log(2)
    enough, joint = min(TOO_SMALL, OF_THE_LABEL * label_bits), tables["joint_leakage"].iloc[0]
    task, pairs = tables["task_leakage"], tables["concept_leakage"].query("concept != about")
    of_label = f"about the label, which has {label_bits:.2f}"
    for table, about, limit in (
        (task, of_label, enough),
        (pairs, "about another concept", TOO_SMALL),
    ):
        if (table["leakage_low"] > limit).any():
            worst = table.loc[table["leakage_low"].idxmax()]
            return (
                True,
                f"The score for {worst['concept']} leaks {worst['leakage']:.2f} bits {about}.",
            )
    if joint["leakage_low"] > enough:
        return True, f"Its concept scores together leak {joint['leakage']:.2f} bits {of_label}."
    if joint["lead_low"] > LEAD:
        return (
            True,
            f"It is {100 * joint['lead']:.1f} points more accurate than the true concepts allow.",
        )
    known = ~c[~c.isnan().all(1)].isnan()
    if len(known) < MIN_SAMPLES or known.float().mean() < LABELLED:
        return None, "It has no side channel, but too few concept labels exist to rule out a leak."
    return False, (
        f"It has no side channel, and its concept scores were not found to leak over {enough:.2g} "
        "bits about the label, alone or together."
    )
