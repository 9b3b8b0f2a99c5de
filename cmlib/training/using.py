"""Using a trained model on new inputs, with corrections by name."""

import os
from collections.abc import Iterator, Mapping, Sequence, Sized
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor

from cmlib.data.arrays import column_names
from cmlib.data.naming import named_values
from cmlib.data.photos.backbones import is_for_photos, load_backbone
from cmlib.data.photos.files import Photo, reading, resized, upright
from cmlib.data.streams import Stream
from cmlib.data.texts import embed
from cmlib.errors import InputError, listed
from cmlib.evaluation import encode_all, evaluating
from cmlib.training.cards import Card
from cmlib.training.saving import load

Corrections = Mapping[str, object]
BATCH = 64  # photos


def predict(
    model: Any, inputs: Any, corrections: Corrections | Sequence[Corrections] | None = None
) -> pd.DataFrame:
    """A row for each input: the `label`, its `probability`, and the value of each concept.

    `model` is a trained model or the path of a saved one. `inputs` is one or several feature rows,
    photos, paths of photos or texts. `corrections`, such as {"crest": 1, "size": "small"}, holds for
    every input, unless it is a list with one for each.
    """
    model = load(model) if isinstance(model, str | os.PathLike) else model
    card = getattr(model, "card", None)
    if not isinstance(card, Card) or not card.class_names:
        raise InputError(
            "This model does not know the names of its concepts and classes. Train it with "
            "cmlib.fit, or save it with cmlib.save(model, path, data) and load it again."
        )
    b = encode_all(model, _as_trained(inputs, card))
    each = _for_each_input(corrections)
    if len(each) not in (1, len(b.probs)):
        raise InputError(f"There are {len(each)} sets of corrections for {len(b.probs)} inputs.")
    values = torch.stack(
        [named_values(card.concept_names, said, card.exclusive_groups) for said in each]
    )
    with evaluating(model):
        b = model.intervene(b, values.to(b.probs.device).expand_as(b.probs), None)
        probability, label = model.predict(b).float().softmax(1).cpu().max(1)
    for row in probability.isnan().nonzero()[:1, 0].tolist():
        raise InputError(f"The model gives NaN for input {row} (from 0). Is that input finite?")
    answers = {
        "label": np.array(card.class_names)[label.numpy()],
        "probability": probability.numpy(),
    }
    concepts = pd.DataFrame(b.probs.float().cpu().numpy(), columns=card.concept_names)
    return pd.concat([pd.DataFrame(answers), concepts], axis=1)


def _for_each_input(corrections: Any) -> list[Corrections]:
    """In a table of corrections, an empty cell corrects nothing."""
    if isinstance(corrections, pd.DataFrame):
        corrections = [row for _, row in corrections.iterrows()]
    each = (corrections or [None]) if isinstance(corrections, list | tuple) else [corrections]
    each = [said.dropna().to_dict() if isinstance(said, pd.Series) else said for said in each]
    each = [{} if said is None else said for said in each]
    if not all(isinstance(said, Mapping) for said in each):
        raise InputError('corrections must be a dict, such as {"crest": 1}, or a list of them.')
    return each


def _as_trained(inputs: Any, card: Card) -> Tensor:
    """The inputs in the form that the model was trained on."""
    if isinstance(inputs, torch.utils.data.DataLoader):
        raise InputError("Give the loader's .dataset, since a loader may shuffle or drop samples.")
    if isinstance(inputs, torch.utils.data.Dataset):
        inputs = Stream(inputs, torch.arange(len(cast(Sized, inputs))))
    if isinstance(inputs, Stream):  # it is read in batches, and keeps its own type
        _numbers(inputs[:1].to("cpu"), card)  # refuses another shape
        return cast(Tensor, inputs)
    raw = str | os.PathLike | Image.Image
    inputs = [inputs] if isinstance(inputs, raw) else inputs
    inputs = _by_name(inputs, card.feature_names)
    inputs = inputs.to_numpy() if isinstance(inputs, pd.DataFrame | pd.Series) else inputs
    if not len(inputs := list(inputs) if isinstance(inputs, Iterator) else inputs):
        raise InputError("There are no inputs to predict for.")
    if not isinstance(inputs[0], raw):
        return _numbers(inputs, card)
    if card.backbone is None:
        raise InputError(
            f"This model has no backbone for photos or texts. Give it numbers of shape {card.input_shape}."
        )
    takes_photos = len(card.input_shape) == 3 or is_for_photos(card.backbone)
    if isinstance(inputs[0], str) and not takes_photos:
        return _numbers(embed([str(text) for text in inputs], card.backbone), card)
    return _photos(list(inputs), card)


def _by_name(inputs: Any, features: list[str]) -> Any:
    """Named features, in the order of training. Other columns, such as an id, are left out."""
    is_a_row = isinstance(inputs, pd.Series) and not set(features).isdisjoint(inputs.index)
    if is_a_row or isinstance(inputs, Mapping):
        inputs = [dict(inputs)]
    if isinstance(inputs, list) and inputs and isinstance(inputs[0], Mapping):
        inputs = pd.DataFrame(inputs)
    if not (features and column_names(inputs)):
        return inputs
    if lacking := [name for name in features if name not in inputs]:
        raise InputError(f"The inputs lack {listed(lacking)}, which the model was trained on.")
    return inputs[features]


def _numbers(inputs: Any, card: Card) -> Tensor:
    shape = card.input_shape
    try:
        if isinstance(inputs, np.ndarray) and inputs.dtype == object:  # from columns of mixed types
            inputs = inputs.astype(np.float32)
        x = inputs.detach() if isinstance(inputs, Tensor) else torch.tensor(np.array(inputs))
    except (TypeError, ValueError) as error:
        raise InputError(f"The inputs must be numbers, photos or texts: {error}") from error
    x = x[None] if list(x.shape) == shape else x
    if list(x.shape[1:]) != shape:
        raise InputError(
            f"The model takes inputs of shape {shape}, but these have {list(x.shape)}."
        )
    for row in (~x.flatten(1).isfinite().all(1)).nonzero()[:1, 0].tolist():
        raise InputError(f"Input {row} (from 0) holds NaN or infinity.")
    are_features = len(shape) == 1 and not card.integer_inputs
    return x.float() if are_features or x.is_floating_point() else x


def _photos(inputs: list[Any], card: Card) -> Tensor:
    """A fine-tuned model holds its own backbone, and takes the pixels. Any other takes features."""
    backbone = None if len(card.input_shape) == 3 else load_backbone(str(card.backbone))
    size = backbone.size if backbone else card.input_shape[1:]
    files = {
        i: Photo(Path(each).expanduser())
        for i, each in enumerate(inputs)
        if not isinstance(each, Image.Image)
    }
    batches = []
    with reading(list(files.values())), torch.no_grad():
        for start in range(0, len(inputs), BATCH):
            rows = range(start, min(start + BATCH, len(inputs)))
            photos = [files[i].open() if i in files else upright(inputs[i]) for i in rows]
            pixels = torch.from_numpy(np.array([resized(p, size) for p in photos]))
            pixels = pixels.permute(0, 3, 1, 2)
            batches.append(backbone.encoder().eval().features(pixels) if backbone else pixels)
    return _numbers(torch.cat(batches), card)
