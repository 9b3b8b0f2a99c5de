"""The relative tests against exact answers, in generated worlds.

    python -m benchmarks.relative

Each world is treated as real data is: the tests are not told how it was made. The truth is the
exact fraction that a test estimates.

It tries six hand-built residuals in each of seven worlds that were not used to design the tests.

Worlds                                       Cases  Right  Undetermined  Untestable  Wrong
Five plain ones, one shaped like CUB         90     89     1             0           0
A trait hides behind another feature's sign  18     16     0             2           0
It hides behind the product of 12 signs      18     16     0             0           2

No probe learns that product, so a residual without the trait seems to keep 100%, where the truth is
50%.
"""

from dataclasses import replace
from functools import partial

import pandas as pd
import torch
from torch import Tensor

from cmlib import Bottleneck, measures
from cmlib.course.calibration import Case, cub_shaped, sample
from cmlib.course.representations import skewed, widened
from cmlib.data.aviary import aviary_world
from cmlib.data.dataset import SPLITS
from cmlib.measures.estimates import TOLERANCE
from cmlib.measures.exact import HandBuilt, view_information
from cmlib.training.workers import on_all_cores

# Each world, and the number of random signs whose product hides its last trait in the input.
# None of these had a part in designing the tests.
WORLDS = [
    (Case("4 annotated, noise 0.36", aviary_world(4, 0.36), 3000), 0),
    (Case("2 annotated, correlated", aviary_world(2, 0.3, 0.25), 3000), 0),
    (Case("5 annotated, few samples", aviary_world(5, 0.24, 0.35), 1000), 0),
    (Case("The label counts traits", aviary_world(3, 0.26, 0.15), 3000, counting=True), 0),
    (Case("CUB-shaped", cub_shaped(0.45, seed=3), 2400), 0),
    (Case("A trait behind 1 sign", aviary_world(5, 0.22, 0.1), 3000), 1),
    (Case("A trait behind 12 signs", aviary_world(5, 0.22), 3000), 12),  # built to fool the tests
]


def hide(x: Tensor, case: Case, signs: int) -> Tensor:
    """Multiply the last trait by the signs of some columns of noise. Doing it twice undoes it."""
    z, last = x @ case.world.rotation.T, case.world.traits.shape[1] - 1
    product = z[:, last + 1 : last + 1 + signs].sign().prod(1)
    z[:, last] = 0.5 + product * (z[:, last] - 0.5)
    return z @ case.world.rotation


class Informed(HandBuilt):
    """A hand-built model that knows how the input hides a trait."""

    case: Case
    signs: int

    def encode(self, x: Tensor) -> Bottleneck:
        return super().encode(hide(x, self.case, self.signs))


def judged(case: Case, signs: int) -> pd.DataFrame:
    world, data = case.world, sample(case, seed=8)
    splits = {s: replace(data.split(s), x=hide(data.split(s).x, case, signs)) for s in SPLITS}
    data = replace(data, **splits, world=None)
    every = range(world.traits.shape[1])
    hidden = world.hidden
    residuals = {
        "the hidden traits": (hidden, torch.clone),
        "the hidden traits, wide": (hidden, widened),
        "all but the last hidden trait": (hidden[:-1], torch.clone),
        "one hidden trait and one copy, skewed": ([0, hidden[0]], skewed),
        "all traits, skewed": (list(every), skewed),
        "the annotated traits, wide": (world.annotated, widened),
    }
    bits = partial(view_information, world, labels=case.labels)
    in_x = bits(torch.eye(len(every)), given_concepts=True).value
    rows = []
    for name, (carried, disguise) in residuals.items():
        model = Informed(world, carried, disguise=disguise)
        model.case, model.signs, model.n_classes = case, signs, len(data.class_names)
        found = measures.sufficiency(model, data).iloc[0]
        truth = bits(model.residual_view, given_concepts=True).value / in_x
        rows.append((name, "sufficiency", truth, found["kept"], found["relative_verdict"]))
        for _, found in measures.localization(model, data).iterrows():
            part = data.groups[found["group"]]
            slots = model.slot_view[part]
            others = model.slot_view[[i for i in range(len(model.slot_view)) if i not in part]]
            left = bits(slots, torch.cat([model.residual_view, others])).value
            truth = left / bits(slots, others).value
            rows.append((name, "localization", truth, found["relative"], found["relative_verdict"]))
    columns = ["residual", "condition", "truth", "estimate", "verdict"]
    return pd.DataFrame(rows, columns=columns).assign(world=case.name)


def main() -> None:
    table = pd.concat(on_all_cores("Worlds", [partial(judged, *world) for world in WORLDS]))
    right = (table["truth"] >= 1 - TOLERANCE).map({True: "pass", False: "fail"})
    confident = table["verdict"].isin(["pass", "fail"])
    outcome = (table["verdict"] == right).map({True: "right", False: "wrong"})
    table["outcome"] = outcome.where(confident, table["verdict"])
    print(table.groupby(["world", "condition"], sort=False)["outcome"].value_counts().unstack())
    print(table[table["outcome"] != "right"].round(2).to_string(index=False))


if __name__ == "__main__":
    main()
