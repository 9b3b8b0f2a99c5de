"""`cmlib.predict`: new inputs, turned into what a model was trained on, and its answers for them."""

import glob
import os
from collections.abc import Iterable, Mapping
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor

from cmlib.core.evaluation import encode_all, evaluating
from cmlib.core.interface import class_logits
from cmlib.data.arrays import Stream, read_inputs
from cmlib.data.backbones import is_for_photos, load_backbone
from cmlib.data.concepts import TRUTH, column_key, group_of
from cmlib.data.features import embed
from cmlib.data.photos import Photo, middle, reading, resized, upright
from cmlib.errors import InputError, explained, listed, unknown
from cmlib.training.checks import Card, card_of, check_model
from cmlib.training.saving import load

Raw = str | os.PathLike | Image.Image  # a text, a photo or its path
Named = Mapping | pd.Series  # a row of features, or a set of corrections
BATCH = 64  # photos


def predict(model: Any, inputs: Any, corrections: Any = None) -> pd.DataFrame:
    """A row for each input: the `label`, its `probability`, and the value of each concept.

    `model` is a trained model or the path of a saved one. `inputs` is one or several feature rows,
    photos, paths of photos or texts, or a folder of photos. `corrections`, such as {"crest": 1,
    "size": "small"}, holds for every input, unless it is a list or a table with one for each.
    """
    model = load(model) if isinstance(model, str | os.PathLike) else model
    check_model(model, None)
    if not (card := card_of(model)):
        raise InputError("Give the model its names: cmlib.save(model, path, data), then load it.")
    samples, index = _samples(inputs, card)
    x = _as_trained(samples, card)
    c = _read_corrections(corrections, len(x), index, card)
    b = encode_all(model, x)
    with evaluating(model):
        b = model.intervene(b, c.to(b.probs.device), None)
        probability, label = class_logits(model, b).float().softmax(1).cpu().max(1)
    if failed := probability.isnan().nonzero()[:, 0].tolist():
        raise InputError(f"The model gives NaN for input {failed[0]} (from 0). Is it finite?")
    answers = pd.DataFrame(b.probs.float().cpu().numpy(), index, card.concept_names)
    answers.insert(0, "probability", probability.numpy(), allow_duplicates=True)
    answers.insert(0, "label", [card.class_names[y] for y in label], allow_duplicates=True)
    return answers


def _samples(inputs: Any, card: Card) -> tuple[Any, pd.Index | None]:
    """A sequence of inputs, and their names if they have any: a table's index, or files' names."""
    if isinstance(inputs, torch.utils.data.DataLoader):
        raise InputError("Give the loader's .dataset, since a loader may shuffle or drop samples.")
    if isinstance(inputs, torch.utils.data.Dataset):
        return read_inputs(inputs, "inputs"), None
    if isinstance(inputs, pd.DataFrame):
        return _cells(inputs, card), inputs.index
    if isinstance(inputs, Tensor | Stream):
        return inputs, None
    if isinstance(inputs, pd.Series) and not any(map(pd.api.types.is_number, inputs.dropna())):
        return _samples(list(inputs), card)[0], inputs.index  # each cell holds a whole input
    folder = os.path.expanduser(inputs) if isinstance(inputs, str | os.PathLike) else ""
    if os.path.isdir(folder) and _takes_photos(card):
        names = _photos_in(folder, "*") or _photos_in(folder, "**/*")
        return [Path(folder, name) for name in names], pd.Index(names, name="file")

    is_one = isinstance(inputs, Raw | Named) or not isinstance(inputs, Iterable)
    samples = [inputs] if is_one else list(inputs)
    if any(hasattr(each, "_fields") for each in (inputs, *samples)):
        raise InputError("Give a DataFrame or dicts, and not named tuples.")
    if not any(isinstance(each, Named) for each in samples):
        return samples, None
    table = pd.DataFrame(map(pd.Series, samples))  # a row of a DataFrame brings its index along
    return _cells(table, card), table.index if isinstance(samples[0], pd.Series) else None


def _photos_in(folder: str, pattern: str) -> list[str]:
    """Their paths from this folder. Hidden files and folders are left out."""
    paths = map(Path, glob.glob(pattern, root_dir=folder, recursive=True))
    return sorted(p.as_posix() for p in paths if p.suffix.lower() in Image.registered_extensions())


def _cells(table: pd.DataFrame, card: Card) -> list[Any]:
    """Named features come in the order of training. Other columns, such as an id, are left out."""
    numbered = list(table) == list(range(table.shape[1])) and "0" not in card.feature_names
    if card.feature_names and not numbered:
        table = table.rename(columns=str)
        if lacking := [name for name in card.feature_names if name not in table]:
            raise InputError(f"The inputs lack {listed(lacking)}, which the model was trained on.")
        table = table[card.feature_names]
    holds_whole_inputs = table.shape[1] == 1 and card.input_shape != [1]
    return (table.iloc[:, 0] if holds_whole_inputs else table).to_numpy().tolist()


def _as_trained(x: Any, card: Card) -> Any:
    """The model's `x`, from a sequence of inputs."""
    if not len(x):
        raise InputError("There are no inputs to predict for.")
    if isinstance(x, list) and isinstance(x[0], Raw):
        x = _through_the_backbone(x, card)
    with explained("The inputs must be numbers, photos or texts", TypeError, ValueError):
        x = x if isinstance(x, Tensor | Stream) else torch.tensor(np.array(x))
    if isinstance(x, Tensor) and list(x.shape) == card.input_shape:
        x = x[None]
    if list(x.shape[1:]) != card.input_shape:
        raise InputError(f"The model takes inputs of shape {card.input_shape}, not {[*x.shape]}.")
    if isinstance(x, Stream) or (card.integer_inputs and not x.is_floating_point()):
        return x
    return read_inputs(x, "inputs")  # refuses NaN and infinity, and makes features float32


def _takes_photos(card: Card) -> bool:
    return bool(card.backbone) and (len(card.input_shape) == 3 or is_for_photos(str(card.backbone)))


def _through_the_backbone(inputs: list[Any], card: Card) -> Any:
    """A fine-tuned model holds its own backbone, and takes the pixels. Any other takes features."""
    if not card.backbone:
        raise InputError("This model has no backbone for photos or texts. Give it numbers.")
    kind, allowed = ("photo", Raw) if _takes_photos(card) else ("text", str)
    for row, each in enumerate(inputs):
        if not isinstance(each, allowed):
            raise InputError(f"Input {row} (from 0) is {each!r}, and not a {kind}.")
    if kind == "text":
        return embed(inputs, card.backbone)

    backbone = None if len(card.input_shape) == 3 else load_backbone(card.backbone)
    size = backbone.size if backbone else card.input_shape[1:]
    frame, batches = middle if card.centre_crop else resized, []
    photos = [e if isinstance(e, Image.Image) else Photo(Path(e).expanduser()) for e in inputs]
    with reading([each for each in photos if isinstance(each, Photo)]), torch.no_grad():
        for start in range(0, len(photos), BATCH):
            batch = photos[start : start + BATCH]
            opened = [each.open() if isinstance(each, Photo) else upright(each) for each in batch]
            pixels = torch.tensor(np.array([frame(p, size) for p in opened])).permute(0, 3, 1, 2)
            batches.append(backbone.encoder().eval().features(pixels) if backbone else pixels)
    return torch.cat(batches)


def _read_corrections(corrections: Any, n: int, index: pd.Index | None, card: Card) -> Tensor:
    """A value for each input and concept, (n, k), with NaN for what was not corrected."""
    if isinstance(corrections, pd.DataFrame):
        if index is not None and not corrections.index.equals(index):
            if not (corrections.index.is_unique and corrections.index.isin(index).all()):
                raise InputError("The index of the corrections must say which input each is for.")
            corrections = corrections.reindex(index)  # an input with no row is left alone
        corrections = corrections.to_dict("records")
    vocabulary = _Vocabulary(card)
    if not isinstance(corrections, list | tuple):
        return vocabulary.values(corrections).expand(n, -1)
    if len(corrections) != n:
        raise InputError(f"There are {len(corrections)} sets of corrections for {n} inputs.")
    return torch.stack([vocabulary.values(said) for said in corrections])


class _Vocabulary:
    """The names of concepts, groups and values that a correction may use."""

    def __init__(self, card: Card) -> None:
        self.concepts = dict.fromkeys(name.removeprefix("concept::") for name in card.concept_names)
        self.exclusive = set(card.exclusive_groups)
        self.groups: dict[str, dict[str, str]] = {}  # each one's concepts, by their values
        for name in self.concepts:
            self.groups.setdefault(group_of(name), {})[name.partition("::")[2]] = name

    def values(self, said: Any) -> Tensor:
        if not isinstance(said, Named | None):
            raise InputError('corrections must be a dict, such as {"crest": 1}, or a list of them.')
        found: dict[str, float] = {}
        for given, value in () if said is None else said.items():
            name = str(given).removeprefix("concept::")
            if name not in self.concepts and name not in self.groups:
                raise unknown("concept", given, self.concepts | self.groups)
            value = value.tolist() if hasattr(value, "tolist") else value  # a tensor or an array
            if pd.api.types.is_scalar(value) and pd.isna(value):
                continue  # an empty cell corrects nothing
            for concept, degree in self._settings(name, value).items():
                if found.setdefault(concept, degree) != degree:
                    raise InputError(f"These corrections contradict each other about {concept!r}.")
        return torch.tensor([found.get(name, torch.nan) for name in self.concepts])

    def _settings(self, name: str, value: Any) -> dict[str, float]:
        """{"crest": 1} sets one concept. {"size": "small"} names a value, and so sets its group.

        So does a list of values, and so does {"size::small": 1} if only one size can hold.
        """
        if name in self.concepts:
            degree = TRUTH.get(_spelling(value), value)
            if not isinstance(degree, Real) or not 0 <= float(degree) <= 1:
                raise InputError(
                    f"{name} must be a number from 0 to 1, or yes or no, not {value!r}."
                )
            if degree != 1 or group_of(name) not in self.exclusive:
                return {name: float(degree)}
            name, _, value = name.partition("::")
        members = self.groups[name]
        several = value if isinstance(value, list | tuple | set) else [value]
        chosen = {str(each) if str(each) in members else _spelling(each) for each in several}
        if strangers := chosen - set(members):
            raise unknown(f"value of {name}", strangers.pop(), members)
        if len(chosen) > 1 and name in self.exclusive:
            raise InputError(f"{name} can have only one value, not {listed(sorted(chosen))}.")
        return {concept: float(word in chosen) for word, concept in members.items()}


def _spelling(word: object) -> str:
    """As a data set spells the words in its cells. A rating of 3 is 3.0 in a table that has gaps."""
    return column_key(str(int(word) if isinstance(word, float) and word.is_integer() else word))
