"""How an explorer is shown: as HTML in its widget, and as a picture where there is no kernel."""

import json
import sys
from collections.abc import Callable
from contextlib import suppress
from html import escape
from typing import Any

import ipywidgets
from IPython.core.getipython import get_ipython
from IPython.display import display

from cmlib.display import palette
from cmlib.display.scene import Reading, Scene
from cmlib.errors import InputError

TOP, FEW = 3, 10  # classes in a panel; up to this many concepts keep their order
RIGHT, WRONG, FOR, AGAINST = "#009E73", "#999999", "#D55E00", "#0072B2"

STILL = "An explorer. Run the cell to use it."
VALUES = "text/x-cmlib-explorer"  # an output that holds what the site needs to bring it to life

# JupyterLab saves a widget's output without the widget, and on reopening shows an error there. So
# the widget, a line of help and a picture are three outputs, and this shows the ones that apply.
# JupyterLab marks a widget as disconnected after a restart, and the script does after a shutdown. The
# script waits a moment, because the kernel's status is also unknown while it reconnects.
_AWAKE = ":has(.cmlib-awake:not(.jupyter-widgets-disconnected))"
ASLEEP = f"""\
<style>
.jp-OutputArea:has(.cmlib-asleep):not({_AWAKE})
  .jp-OutputArea-child:has(+ .jp-OutputArea-child .cmlib-asleep),
.jp-OutputArea{_AWAKE} .jp-OutputArea-child:has(.cmlib-asleep),
.jp-OutputArea{_AWAKE} .jp-OutputArea-child:has(.cmlib-asleep) + .jp-OutputArea-child
{{ display: none }}
</style>
<script>new MutationObserver(() => setTimeout(() => document
  .querySelectorAll(".jp-NotebookPanel:has([data-status=unknown]) .cmlib-awake")
  .forEach((widget) => widget.classList.add("jupyter-widgets-disconnected")), 2000)
).observe(document.body, {{ subtree: true, attributeFilter: ["data-status"] }})</script>
<p class="cmlib-asleep"><b>Below is a picture of the explorer.</b> To wake its sliders, if
they are not above it, choose <i>Run</i>, and then <i>Run All Cells</i>.</p>"""


class BaseExplorer:
    """A widget, with a picture of it for a reader who has no kernel."""

    widget: ipywidgets.Widget
    still: Callable[[], dict[str, Any]]  # that picture, under its MIME type
    for_a_page: Callable[[], dict[str, Any]]  # what a page needs to answer every move

    def _ipython_display_(self) -> None:
        still = self.still() | {"text/plain": STILL}
        with suppress(InputError):  # then the site shows the picture
            still[VALUES] = json.dumps(self.for_a_page(), separators=(",", ":"))
        live = self.widget.add_class("cmlib-awake")._repr_mimebundle_() | {"text/plain": ""}
        in_vs_code = "__vsc_ipynb_file__" in getattr(get_ipython(), "user_ns", {})
        if in_vs_code or "google.colab" in sys.modules:  # these show whichever form they can
            display(live | still, raw=True)
        else:
            display(live, {"text/html": ASLEEP}, still, raw=True)


def is_unattended() -> bool:
    """Whether a program runs this notebook. It asks for no input, where a person's Jupyter does."""
    kernel = getattr(get_ipython(), "kernel", None)
    return kernel is not None and not kernel.get_parent()["content"].get("allow_stdin", True)


def as_text(text: str) -> str:
    """HTML that shows a user's text as it is. In a span of its own, a $ cannot start a formula."""
    return escape(text).replace("$", "<span>$</span>")


def clipped(text: str) -> str:
    """HTML for one line of a user's text. If the line is too long, hovering shows all of it."""
    style = "width:0;min-width:100%;overflow:hidden;white-space:nowrap;text-overflow:ellipsis"
    return f'<div title="{escape(text)}" style="{style}">{as_text(text)}</div>'


def button(text: str, action: Callable[[], None]) -> ipywidgets.Button:
    made = ipywidgets.Button(description=text, layout={"width": "auto", "flex": "none"})
    made.on_click(lambda _: action())
    return made


def panel(scene: Scene, name: str, index: int, reading: Reading) -> str:
    """A model's top classes, and then what speaks for the first of them."""
    rows = ""
    for y in reading.probabilities.argsort(descending=True)[:TOP].tolist():
        tick, colour = ("✓ ", RIGHT) if y == scene.y[index] else ("", WRONG)
        rows += _bar(tick + scene.class_names[y], reading.probabilities[y].item(), "", colour)
    rows += "<i>Contributions to the top class:</i>"

    # An absent concept can speak for a class too, so each row says which way the model has it.
    *shares, residual = reading.contributions.tolist()
    parts = [
        (f"{'present' if value > 0.5 else 'absent'}: {palette.readable(concept)}", share)
        for concept, value, share in zip(scene.concept_names, reading.values, shares, strict=True)
    ]
    if len(parts) > FEW:
        parts.sort(key=lambda part: -abs(part[1]))
    if reading.has_residual:
        parts.insert(0, ("the residual", residual))
    for text, share in parts:
        rows += _bar(text, share, "+", FOR if share > 0 else AGAINST)
    return (
        f"<b>{clipped(scene.labels[name])}</b>"
        f'<div class="classes" style="line-height:20px;max-height:211px;overflow-y:auto">{rows}</div>'
    )


def _bar(text: str, fraction: float, sign: str, colour: str) -> str:
    return (
        '<div style="display:grid;grid-template-columns:1fr auto;gap:6px;padding:0 4px;margin:1px 0;'
        f'background:linear-gradient(to right,{colour}66 {abs(fraction):.1%},transparent 0)">'
        f"{clipped(text)}<span>{fraction:{sign}.1%}</span></div>"
    )
