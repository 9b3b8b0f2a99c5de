"""A notebook as a page of Markdown, with its pictures beside it and its explorer alive."""

import base64
import json
from html import escape
from pathlib import Path
from typing import Any

from nbformat import NotebookNode

from cmlib.display.page import element
from cmlib.display.views import VALUES
from cmlib.storage import digest, write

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


def explorer(values: dict[str, Any]) -> str:
    return _raw(element(values))


def _output(output: NotebookNode, html: Path) -> str:
    data = output.get("data", {})
    if VALUES in data:
        return explorer(json.loads(data[VALUES]))
    if "image/png" in data:
        about = {"alt": "A figure", "width": 700} | output.metadata.get("image/png", {})
        png = base64.b64decode(data["image/png"])
        write(html / (address := f"pictures/{digest(png)}.png"), png)
        return _raw(picture(address, about["alt"], about["width"]))
    if "text/markdown" in data:
        return data["text/markdown"]
    if "text/html" in data:
        is_hint = "cmlib-asleep" in data["text/html"]  # on how to wake a widget
        return "" if is_hint else _raw(f'<div class="wide">{data["text/html"]}</div>')
    text = output.get("text", "") if output.get("name") == "stdout" else data.get("text/plain", "")
    return _raw(f'<pre class="output">{escape(text)}</pre>') if text else ""


def picture(address: str, alt: str, width: int = 700) -> str:
    """A figure shrinks to fit the screen, and a click opens it at full size."""
    image = f'<img src="{address}" alt="{escape(alt)}" style="width:{width}px">'
    return f'<div class="wide"><a href="{address}">{image}</a></div>'
