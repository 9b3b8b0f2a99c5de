"""How an explorer appears: live with a kernel, and otherwise as a picture."""

import json
from typing import Any

import ipywidgets
from IPython.display import display

STILL = "An explorer. Run the cell to use it."
VALUES = "text/x-cmlib-explorer"  # an output that holds what the site needs to bring it to life

# JupyterLab saves a widget's output without the widget, and on reopening shows an error there. So
# the widget, a line of help and a picture are three outputs, and this shows the ones that apply.
ASLEEP = """\
<style>
.jp-OutputArea:has(.cmlib-asleep):not(:has(.cmlib-awake))
  .jp-OutputArea-child:has(+ .jp-OutputArea-child .cmlib-asleep),
.jp-OutputArea:has(.cmlib-awake) .jp-OutputArea-child:has(.cmlib-asleep),
.jp-OutputArea:has(.cmlib-awake) .jp-OutputArea-child:has(.cmlib-asleep) + .jp-OutputArea-child
{ display: none }
</style>
<p class="cmlib-asleep"><b>Below is a picture of the explorer.</b> To wake its sliders, choose
<i>Run</i>, and then <i>Run All Cells</i>.</p>"""


class Shown:
    """A widget, with a picture of it for a reader who has no kernel."""

    widget: ipywidgets.Widget

    def picture(self) -> bytes:
        raise NotImplementedError

    def for_the_site(self) -> dict[str, Any] | None:
        """All that a page needs to answer every move of the sliders. None if that is too much."""
        raise NotImplementedError

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        still: dict[str, Any] = {"image/png": self.picture(), "text/plain": STILL}
        if values := self.for_the_site():
            still[VALUES] = json.dumps(values, separators=(",", ":"))
        return still

    def _ipython_display_(self) -> None:
        self.widget.add_class("cmlib-awake")
        live = self.widget._repr_mimebundle_() | {"text/plain": ""}
        display(live, {"text/html": ASLEEP}, self._repr_mimebundle_(), raw=True)
