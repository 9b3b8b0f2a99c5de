"""The estimators against exact answers, in generated worlds.

The allowance for a probe's bias was chosen on the `calibration` worlds. The `check` worlds had no
part in that, and say whether the intervals hold the truth. The appendix shows the result, and
computes it afresh with `recalibrate = True`.
"""

from dataclasses import dataclass, replace
from functools import partial

import pandas as pd
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from torch import Tensor

from cmlib.course import plots
from cmlib.course.representations import Representation, known_representations
from cmlib.data.aviary import aviary_world
from cmlib.data.dataset import Dataset
from cmlib.data.world import World
from cmlib.devices import same_draws
from cmlib.measures import localization, sufficiency, task_leakage
from cmlib.measures.estimates import TOO_SMALL
from cmlib.measures.exact import mutual_information, view_information
from cmlib.training.workers import on_all_cores

SIZES = (1500, 5000)  # held-out samples: a small data set's, and the aviary's
LOCALIZATION = "I(Y;Cbar_i|R,Chat_-i)"


@dataclass(frozen=True)
class Case:
    """A world, and the number of held-out samples to measure on."""

    name: str
    world: World
    n: int
    counting: bool = False  # the label is the number of traits, so a class has no fixed concepts

    @property
    def labels(self) -> Tensor:
        traits = self.world.traits
        return traits.sum(1).long() if self.counting else torch.arange(len(traits))


def cases() -> dict[str, list[Case]]:
    """Each aviary is (traits annotated, noise, correlation). No world is in both sets."""
    return {
        "calibration": [
            *_aviaries([(6, 0.15, 0.3), (5, 0.33, 0), (4, 0.25, 0), (2, 0.5, 0.3)]),
            *_aviaries([(5, 0.3, 0)], counting=True),
            Case("CUB-shaped, noise 0.5", cub_shaped(0.5, seed=1), 2400),
        ],
        "check": [
            *_aviaries([(6, 0.4, 0), (5, 0.2, 0.5), (4, 0.33, 0.3), (3, 0.45, 0)]),
            *_aviaries([(4, 0.4, 0.3)], counting=True),
            Case("CUB-shaped", cub_shaped(0.6, seed=0), 2400),
        ],
    }


def _aviaries(settings: list[tuple[int, float, float]], counting: bool = False) -> list[Case]:
    name = "{} of 7 annotated, noise {}, correlation {}" + (", counting" if counting else "")
    return [Case(name.format(*s), aviary_world(*s), n, counting) for s in settings for n in SIZES]


def cub_shaped(noise: float, seed: int) -> World:
    """512 features and 200 classes, of which 24 pairs share all their 22 concepts."""
    traits = (torch.rand(200, 32, generator=same_draws(seed)) < 0.25).float()
    traits[176:, :22] = traits[:24, :22]
    return World(traits, torch.full((200,), 1 / 200), list(range(22)), noise, n_features=512)


def sample(case: Case, seed: int = 0) -> Dataset:
    """A data set whose concepts form two groups, a small and a large one."""
    world, generator = case.world, same_draws(seed)
    train, held = world.sample(4000, generator), world.sample(case.n, generator)
    train, held = (replace(split, y=case.labels[split.y]) for split in (train, held))
    held = held[held.y.bincount()[held.y] > 1]  # as the estimators would, less a warning
    k, n_val = len(world.annotated), case.n // 5
    concepts = [f"{'small' if i <= k // 7 else 'large'}::{i}" for i in range(k)]
    classes = [str(y) for y in range(int(case.labels.max()) + 1)]
    known = None if case.counting else world
    return Dataset("generated", train, held[:n_val], held[n_val:], concepts, classes, world=known)


def calibrate(case: Case) -> pd.DataFrame:
    """A row for each quantity of each representation, with its exact value and our estimate."""
    data, rows = sample(case), []
    for kind, known in known_representations(case.world, data).items():
        for quantity, exact, found, side in _measurements(case, data, known):
            rows.append(
                (
                    case.name,
                    quantity,
                    case.n,
                    exact,
                    *found[[side, f"{side}_low", f"{side}_high"]],
                    kind,
                )
            )
    columns = ["world", "quantity", "n", "exact", "estimate", "low", "high", "representation"]
    # What belongs to the data is the same for every representation, and counts once.
    return pd.DataFrame(rows, columns=columns).drop_duplicates(columns[:5])


def _measurements(
    case: Case, data: Dataset, known: Representation
) -> list[tuple[str, float, pd.Series, str]]:
    """Each quantity's name and exact value, and the row and column that estimate it."""
    world = case.world
    joint = pd.DataFrame(world.concepts.numpy()).add_prefix("C")
    joint = joint.assign(Y=case.labels.numpy(), p=(world.prior / world.prior.sum()).numpy())
    # A trained network reads the padding too, so its columns become traits that no class has.
    padded = replace(
        world, traits=F.pad(world.traits, (0, world.n_features - world.traits.shape[1]))
    )

    def bits(view: Tensor, given: Tensor | None = None, given_concepts: bool = False) -> float:
        return view_information(padded, view, given, given_concepts, labels=case.labels).value

    model, slots, residual = known.model, known.slot_view, known.residual_view
    found = sufficiency(model, data).iloc[0]
    rows = [
        ("I(Y;X|C)", bits(torch.eye(world.n_features), given_concepts=True), found, "right"),
        ("I(Y;R|C)", bits(residual, given_concepts=True), found, "left"),
    ]
    if slots is not None:
        leak = bits(slots[:1]) - mutual_information(joint, "Y", "C0")
        rows.append(("task leakage", leak, task_leakage(model, data).iloc[0], "leakage"))
    for _, found in localization(model, data).iterrows():
        part = data.groups[found["group"]]
        others = [i for i in range(len(data.concept_names)) if i not in part]
        right = mutual_information(joint, "Y", [f"C{i}" for i in part], [f"C{i}" for i in others])
        left = 0.0 if slots is None else bits(slots[part], torch.cat([residual, slots[others]]))
        rows += [("I(Y;C_i|C_-i)", right, found, "right"), (LOCALIZATION, left, found, "left")]
        if slots is not None:
            rows.append(("alone", bits(slots[part], slots[others]), found, "alone"))
        if found["alone"] >= TOO_SMALL:
            rows.append(("share", left and left / rows[-1][1], found, "share"))
    return rows


def calibration_table(tiny: bool = False) -> pd.DataFrame:
    """Every case, with the `set` that it is in. With `tiny`, just enough to exercise the code."""
    chosen = {"check": [Case("tiny", aviary_world(3), 600)]} if tiny else cases()
    tables = []
    for name, each in chosen.items():
        found = on_all_cores("Worlds", [partial(calibrate, case) for case in each])
        tables.append(pd.concat(found).assign(set=name))
    return pd.concat(tables, ignore_index=True)


def coverage(table: pd.DataFrame) -> Figure:
    """How often the intervals hold the truth in the check worlds, and how wide they are."""
    checked = graded(table).query("set == 'check'")
    names = {LOCALIZATION: "What a slot adds", "I(Y;C_i|C_-i)": "What a true concept adds"}
    names |= {"alone": "What a slot adds with no residual", "share": "A slot's share"}
    groups = checked.replace({"quantity": names}).groupby("quantity", sort=False)
    summary = groups.agg({"covered": "mean", "width": "median"})
    columns = {
        "covered": "Fraction that hold the truth; the aim is 0.95",
        "width": "Median width (bits; for the share, a fraction)",
    }
    title = f"{checked['covered'].mean():.0%} of {len(checked)} intervals hold the truth"
    return plots.bars(summary.reset_index(), columns, title, by="quantity", scale=1, digits=2)


def graded(table: pd.DataFrame) -> pd.DataFrame:
    """Adds each interval's `width`, and whether it has `covered` the exact value."""
    slack = 1e-4  # for rounding around an exact 0
    covered = table["exact"].between(table["low"] - slack, table["high"] + slack)
    return table.assign(width=table["high"] - table["low"], covered=covered)
