"""An explorer in a web page, where static/explorer.js computes each answer from a few numbers.

For one sample, the f of a CBM, a Hybrid or a CEM is affine in the concepts' values. So a vector and a
matrix let the page follow any slider exactly. For any other f, it gets a table of answers.
"""

import base64
import itertools
import json
from html import escape
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cmlib.devices import same_draws
from cmlib.display import palette
from cmlib.display.scene import Scene
from cmlib.errors import InputError
from cmlib.storage import AnyPath, refuse_unless_ours, write

STATIC = Path(__file__).with_name("static")
MOST_IN_A_TABLE = 5  # concepts
POSITIONS = (0.0, torch.nan, 1.0)  # in a table: absent, the model's own guess, and present
MARK = '<meta name="generator" content="cmlib explorer">'


def numbers(scene: Scene, samples: int, pictures: bool) -> dict[str, Any]:
    """What a page needs for the most telling samples. A user's photos and texts need `pictures`."""
    rows, shown = scene.telling[:samples], []
    for index in rows:
        truth = scene.c[index].nan_to_num(-1).tolist()
        sample = {"index": index, "label": int(scene.y[index]), "truth": truth}
        shown.append(sample)
        if scene.has_pictures and (pictures or scene.is_public):
            sample["picture"] = base64.b64encode(scene.picture(index)).decode()
        if pictures and scene.texts:
            sample["text"] = scene.texts[index]
    return {
        "models": [_model(scene, name, rows) for name in scene.models],
        "concepts": [palette.readable(name) for name in scene.concept_names],
        "groups": list(scene.groups.values()),
        "classes": scene.class_names,
        "samples": shown,
    }


def _model(scene: Scene, name: str, rows: list[int]) -> dict[str, Any]:
    guesses = scene.encoded[name].probs[rows].float().cpu()
    about = {"name": scene.labels[name], "guesses": guesses.tolist()}
    maps = [_affine(scene, name, index, guess) for index, guess in zip(rows, guesses, strict=True)]
    if all(maps):
        origins, slopes = map(torch.stack, zip(*maps, strict=True))
        if slopes.allclose(slopes[:1], atol=1e-5):  # as they are in a CBM or a Hybrid
            slopes = slopes.mean(0)
        return about | {"origins": _packed(origins), "slopes": _packed(slopes)}

    if (k := guesses.shape[1]) > MOST_IN_A_TABLE:
        raise InputError(
            f"The predictor of {name!r} is not affine in the concepts' values, so a page needs a "
            f"table of its answers. That takes at most {MOST_IN_A_TABLE} concepts, and there are "
            f"{k}. Leave that model out, or explore it in a notebook."
        )
    settings = torch.tensor(list(itertools.product(POSITIONS, repeat=k)))
    p = torch.stack([scene.logits(name, settings, index).softmax(1) for index in rows])
    top = p.topk(min(3, p.shape[2]))
    return about | {"answers": _packed(torch.stack([top.indices, top.values], 3))}


def _affine(scene: Scene, name: str, index: int, guess: Tensor) -> list[Tensor]:
    """The logits with no concept present, and then what each one adds, if that is all there is to f."""
    k = len(guess)
    corners = scene.logits(name, torch.cat([torch.zeros(1, k), torch.eye(k)]), index)
    origin, slopes = corners[:1], corners[1:] - corners[0]
    # Try it at random values, from every slider untouched to every slider moved.
    values, dice = torch.rand(2, 16, k, generator=same_draws(index))
    values[dice >= torch.linspace(0, 1, 16)[:, None]] = torch.nan
    expected = origin + values.where(~values.isnan(), guess) @ slopes
    agrees = scene.logits(name, values, index).allclose(expected, rtol=1e-5, atol=1e-3)
    return [origin, slopes] if agrees else []


def _packed(values: Tensor) -> str:
    return base64.b64encode(values.numpy().astype("<f4").tobytes()).decode()


def element(values: dict[str, Any]) -> str:
    """explorer.js finds this element, and builds the sliders from the values inside it."""
    text = json.dumps(values, separators=(",", ":")).replace("<", "\\u003c")  # no name can end it
    script = f'<script type="application/json">{text}</script>'
    return f'<div class="explorer">{script}<noscript>This needs JavaScript.</noscript></div>'


def write_page(path: AnyPath, title: str, values: dict[str, Any]) -> None:
    path = Path(path).expanduser()
    refuse_unless_ours(path, MARK, "an explorer")
    style, script = ((STATIC / f"explorer.{kind}").read_text("utf-8") for kind in ("css", "js"))
    page = f"""<!doctype html><html lang="en"><meta charset="utf-8">{MARK}
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark"><title>{escape(title)}</title><style>{style}</style>
<body class="alone"><h1>{escape(title)}</h1>{element(values)}<script>{script}</script></body></html>"""
    write(path, page.encode())
