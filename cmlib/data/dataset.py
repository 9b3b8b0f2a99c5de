"""A data set in memory: three splits of tensors, and the names that go with them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd
import torch
from PIL import Image
from torch import Tensor

from cmlib.core.interface import Split
from cmlib.data.concepts import choose, group_of
from cmlib.data.world import World
from cmlib.errors import InputError, unknown
from cmlib.storage import digest

SPLITS = ("train", "val", "test")
INCOMPLETE_CUB_GROUPS = (
    "has_bill_shape",
    "has_head_pattern",
    "has_breast_color",
    "has_bill_length",
    "has_wing_shape",
    "has_tail_pattern",
    "has_bill_color",
)


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """What `load_dataset` returns.

    A split's `x` holds float32 features (n, d), uint8 pictures (n, 3, h, w) for a backbone, or
    whatever a user's own model takes. It may be a `Stream`, which stands in for a tensor.
    Nothing is remembered about the tensors, so they may be edited in place.
    """

    name: str
    train: Split
    val: Split
    test: Split
    concept_names: list[str]
    class_names: list[str]
    backbone: str | None = None  # what made the features, or is to be fine-tuned on the pictures
    world: World | None = None  # what a generated set was drawn from, before any edit to it
    pictures: Mapping[str, Callable[[int], Image.Image]] = field(default_factory=dict)
    centre_cropped: bool = False  # whether the held-out pictures are the middles of their photos
    about: Mapping[str, pd.DataFrame] = field(default_factory=dict)  # each sample's `text` and more
    feature_names: list[str] = field(default_factory=list)  # if `x` came from a DataFrame
    origin: str = ""  # "aviary", "digits" or "cebab" if our own loader made it, whatever its name
    chosen: bool = False  # whether someone chose its concepts, which `incomplete` then respects

    def __repr__(self) -> str:
        kind = f"pictures for {self.backbone}" if self.has_images else f"{self.backbone} features"
        source = f"{self.name} with {kind}" if self.backbone else self.name
        return (
            f"<{source}: {len(self.class_names)} classes, {len(self.concept_names)} concepts in "
            f"{len(self.groups)} groups, {len(self.train)} train / {len(self.val)} val / "
            f"{len(self.test)} test>"
        )

    @property
    def is_built_in(self) -> bool:
        return self.origin in ("aviary", "digits")

    @property
    def has_images(self) -> bool:
        return self.backbone is not None and self.train.x.dim() == 4

    @property
    def groups(self) -> dict[str, list[int]]:
        """The concept indices of each group. An expert corrects one whole group at a time."""
        groups: dict[str, list[int]] = {}
        for index, name in enumerate(self.concept_names):
            groups.setdefault(group_of(name), []).append(index)
        return groups

    @property
    def exclusive_groups(self) -> list[str]:
        """The groups of which every labelled sample has exactly one value, such as a size."""
        c, _ = self.labels()
        found = []
        for group, members in self.groups.items():
            labelled = c[:, members][~c[:, members].isnan().all(1)]
            if len(members) > 1 and ((labelled.amax(1) == 1) & (labelled.sum(1) == 1)).all():
                found.append(group)
        return found

    def parts(self, by: str) -> dict[str, list[int]]:
        """`groups`, or with `by="concept"`, every concept on its own."""
        if by not in ("group", "concept"):
            raise unknown("unit", by, ("group", "concept"))
        return self.groups if by == "group" else {n: [i] for i, n in enumerate(self.concept_names)}

    @property
    def membership(self) -> Tensor:
        """The groups as a boolean matrix (groups, k): a row is an intervention mask."""
        codes = torch.tensor(pd.Series(map(group_of, self.concept_names)).factorize()[0])
        return codes.unique()[:, None] == codes

    @property
    def fingerprint(self) -> str:
        """A hash of the content, taken afresh, so that an edited tensor never meets a stale fit."""
        parts = [part for s in (self.train, self.val, self.test) for part in (s.x, s.c, s.y)]
        tensors = [getattr(part, "fingerprint", part) for part in parts]  # a Stream has its own
        to_fine_tune = [self.backbone] if self.has_images else []
        return digest(self.concept_names, self.class_names, *tensors, *to_fine_tune)

    @property
    def concept_table(self) -> Tensor | None:
        """Each class's 0/1 concepts (classes, k), or None unless they are fixed per class."""
        c, y = self.labels()
        blank = torch.zeros(len(self.class_names), c.shape[1])
        # A world also knows the classes that no sample has, but the labels may have been edited.
        known = self.world.concepts if self.world else torch.empty(0)
        if known.shape == blank.shape and ((c == known[y]) | c.isnan()).all():
            return known
        present, absent = (blank.index_add(0, y, (c == value).float()) > 0 for value in (1, 0))
        soft = (c > 0) & (c < 1)
        # A missing label is no obstacle, as long as another sample of the class has it.
        if soft.any() or (present == absent)[y.unique()].any():
            return None
        return present.float()

    def ceiling(self, split: str = "test") -> float | None:
        """The best accuracy that the true concepts alone allow, if they are fixed per class.

        For a generated world it is the expected accuracy, which a finite split can pass by luck.
        """
        if (table := self.concept_table) is None:
            return None
        frequency = self.split(split).y.bincount(minlength=len(table))
        if self.world and table.equal(self.world.concepts):
            frequency = self.world.prior
        # Of the classes that have the same concepts, a rule can only name the commonest.
        row = table.unique(dim=0, return_inverse=True)[1]
        commonest = torch.zeros_like(frequency).scatter_reduce(0, row, frequency, "amax")
        return commonest.sum().item() / frequency.sum().item()

    def split(self, name: str) -> Split:
        if name not in SPLITS:
            raise unknown("split", name, SPLITS)
        return getattr(self, name)

    def labels(self, *splits: str) -> tuple[Tensor, Tensor]:
        """The concepts and the classes of these splits, or of all three, one after another."""
        parts = [self.split(name) for name in splits or SPLITS]
        return torch.cat([part.c for part in parts]), torch.cat([part.y for part in parts])

    def clusters(self, *splits: str) -> Tensor | None:
        """For each sample of these splits, a number that it has in common with its relatives.

        CEBaB's edits of one review are relatives. None means that the samples are independent.
        """
        originals = [self.about.get(split, pd.DataFrame()).get("original_id") for split in splits]
        for split, ids in zip(splits, originals, strict=True):
            if ids is None or len(ids) != len(self.split(split)):
                return None
        return torch.tensor(pd.factorize(pd.concat(originals))[0])

    def picture(self, index: int, split: str = "test") -> Image.Image:
        """The photo or drawing of one sample."""
        if split not in self.pictures:
            raise InputError(f"{self.name} has no pictures for the split {split!r}.")
        return self.pictures[split](index)

    def keep_groups(self, names: Iterable[str]) -> "Dataset":
        """The same samples with only these groups annotated, in their original order."""
        keep = choose([names] if isinstance(names, str) else list(names), self.concept_names)
        if not keep:
            raise InputError(f"Keep at least one concept group of: {', '.join(self.groups)}.")
        return self.keep_concepts(sorted(keep))

    def keep_concepts(self, keep: list[int]) -> "Dataset":
        """The same samples with only the concepts at these places."""
        splits: Any = {n: replace(self.split(n), c=self.split(n).c[:, keep]) for n in SPLITS}
        names = [self.concept_names[index] for index in keep]
        world = None
        if self.world and len(self.world.annotated) == len(self.concept_names):
            world = replace(self.world, annotated=[self.world.annotated[index] for index in keep])
        return replace(self, **splits, concept_names=names, world=world, chosen=True)

    def incomplete(self) -> "Dataset":
        """The 7 groups of incomplete CUB, if this set has them all and nobody chose its concepts."""
        found = [group for group in self.groups if group.lower() in INCOMPLETE_CUB_GROUPS]
        if self.chosen or len(found) != len(INCOMPLETE_CUB_GROUPS):
            return self
        return self.keep_groups(found)
