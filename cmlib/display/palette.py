"""Each model's name, colour and marker, which are the same in every chapter."""

import csv
from operator import attrgetter
from pathlib import Path
from typing import Any

from cmlib.training.checks import card_of
from cmlib.training.recipes import PRESETS

GREY = "#555555"
CYCLE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", GREY)
MORE_COLOURS = ("#332288", "#882255", "#999933", "#44AA99", "#661100", "#AA4499", "#000000")
MARKERS = "osD^vPX"

# Each model's label, colour and marker, in the order in which figures list them. The colours are
# from Okabe and Ito's palette and Paul Tol's, and markers tell close ones apart.
_, *ROWS = csv.reader(Path(__file__).with_name("looks.csv").read_text("utf-8").splitlines())
LOOKS = {model: look for model, *look in ROWS}
LOOKS |= {f"author_{model}": [f"{name} (author's)", *look] for model, name, *look in ROWS}
LOOKS |= {look[0]: look for look in LOOKS.values()}  # a model that is built by hand looks the same


def label(model: str) -> str:
    return LOOKS[model][0] if model in LOOKS else model


def label_of(name: str, model: object) -> str:
    """A user's name for a model stays as it is, unless the model is the preset of that name."""
    recipe, preset = getattr(card_of(model), "recipe", None), PRESETS.get(name)
    defining = attrgetter("model", "lambda_int", "randint")
    is_ours = recipe and preset and type(model).__module__.startswith("cmlib.")
    return label(name) if is_ours and defining(recipe) == defining(preset) else name


def style(name: str, position: int = 0) -> dict[str, Any]:
    """The label, colour and marker of a model, or spare ones for the series at `position`."""
    spare = name, CYCLE[position % len(CYCLE)], MARKERS[position % len(MARKERS)]
    look = dict(zip(("label", "color", "marker"), LOOKS.get(name, spare), strict=True))
    return look if look["marker"] else look | {"linestyle": "--"}  # a line of reference


def readable(name: str) -> str:
    """The name of a concept or a class, in words."""
    return name.removeprefix("concept::").removeprefix("has_").replace("::", ": ").replace("_", " ")


def short(name: str) -> str:
    """The same, fit for an axis."""
    name = readable(name)
    return name if len(name) <= 30 else name[:29] + "…"
