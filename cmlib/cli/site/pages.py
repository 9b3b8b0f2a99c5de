"""A notebook as a page of Markdown, with its pictures beside it and its explorer alive."""

import base64
import io
import itertools
import json
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd
from nbformat import NotebookNode

from cmlib.course import explorers
from cmlib.course.outputs import write
from cmlib.display.charts import use_style
from cmlib.display.views import STILL, VALUES
from cmlib.storage import digest

FENCE = "`" * 8  # longer than any inside a cell
DOWNLOAD = """\
<a download href="notebooks/{}.ipynb">Download this chapter</a> as a notebook (if it opens as text,
right-click and choose *Save link as*), and [install](../docs/install.md) what it needs."""


def chapter(notebook: NotebookNode, name: str, html: Path) -> str:
    text = "\n\n".join(_cell(cell, html) for cell in notebook.cells if cell.cell_type != "raw")
    title, _, rest = (text if text.startswith("# ") else f"# {name}\n\n{text}").partition("\n")
    return f"{title}\n\n{DOWNLOAD.format(escape(name))}\n{rest}\n"


def _cell(cell: NotebookNode, html: Path) -> str:
    if cell.cell_type == "markdown":
        return cell.source
    tags, code = cell.metadata.get("tags", []), f"{FENCE}python\n{cell.source}\n{FENCE}"
    if {"hide-input", "parameters", "injected-parameters"} & set(tags):
        code = f'<details class="code"><summary>Show the code</summary>\n\n{code}\n\n</details>'
    outputs = [] if "exercise" in tags else cell.outputs  # on a page there is no answer to check
    return "\n\n".join([code, *(_output(output, html) for output in outputs)])


def _raw(html: str) -> str:
    return f"{FENCE}{{raw}} html\n{html}\n{FENCE}"


def _output(output: NotebookNode, html: Path) -> str:
    data = output.get("data", {})
    if VALUES in data:
        return _raw(_live(json.loads(data[VALUES]), html))
    if "image/png" in data:
        about = output.metadata.get("image/png", {})
        is_still = data.get("text/plain") == STILL
        alt = about.get("alt", "A picture of the explorer" if is_still else "A figure")
        shown = picture(_stored(base64.b64decode(data["image/png"]), html), alt, about.get("width"))
        return _raw(shown + "<p>To move its sliders, run the notebook.</p>" * is_still)
    if "text/markdown" in data:
        return data["text/markdown"]
    if "text/html" in data:
        is_hint = "cmlib-asleep" in data["text/html"]  # on how to wake a widget
        return "" if is_hint else _raw(f'<div class="wide">{data["text/html"]}</div>')
    text = output.get("text", "") if output.get("name") == "stdout" else data.get("text/plain", "")
    return _raw(f'<pre class="output">{escape(text)}</pre>') if text else ""


def picture(address: str, alt: str, width: int | None = None) -> str:
    """A figure shrinks to fit the screen, and a click opens it at full size."""
    image = f'<img src="{address}" alt="{escape(alt)}" style="width:{width or 700}px">'
    return f'<div class="wide"><a href="{address}">{image}</a></div>'


def _stored(png: bytes, html: Path) -> str:
    write(html / (address := f"pictures/{digest(png)}.png"), png)
    return address


def _live(values: dict[str, Any], html: Path) -> str:
    """explorer.js finds this element, and builds the sliders from the values inside it."""
    values = _frames(values, html) if "drawing" in values else values
    text = json.dumps(values, separators=(",", ":")).replace("<", "\\u003c")  # no name can end it
    script = f'<script type="application/json">{text}</script>'
    return f'<div class="explorer" id="explorer">{script}<noscript>This needs JavaScript.</noscript></div>'


def _frames(values: dict[str, Any], html: Path) -> dict[str, Any]:
    """A table explorer's picture and sentence, for every position of its sliders."""
    table = pd.read_json(io.StringIO(values["table"]), orient="split", precise_float=True)
    sliders = {name: tuple(slider) for name, slider in values["sliders"].items()}
    use_style()
    explorer = explorers.Explorer(table, getattr(explorers, values["drawing"]), **sliders)
    options = [[value for _, value in slider.options] for slider in explorer.sliders.values()]
    frames = [explorer.frame(*setting) for setting in itertools.product(*options)]
    shown = [
        {"label": s.description, "options": [text for text, _ in s.options], "start": s.index}
        for s in explorer.sliders.values()
    ]
    return {"sliders": shown, "frames": [[_stored(png, html), words] for png, words in frames]}
