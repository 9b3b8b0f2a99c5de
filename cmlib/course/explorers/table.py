"""Sliders over a table of results that was computed beforehand."""

from collections.abc import Callable
from functools import cache
from types import FunctionType

import ipywidgets as w
import pandas as pd
from matplotlib.figure import Figure

from cmlib.course.explorers.views import Shown, png


class Explorer(Shown):
    """A slider for each `column=(label, start)`, over that column's values in `table`.

    `draw(ax, table, **values)` makes the picture for the sliders' values.
    """

    def __init__(
        self, table: pd.DataFrame, draw: Callable[..., None], **sliders: tuple[str, object]
    ) -> None:
        self._table = table.copy()
        # With its own copy of the notebook's names, a later cell that reuses one cannot break it.
        names = dict(draw.__globals__)
        self._draw = FunctionType(draw.__code__, names, None, draw.__defaults__, draw.__closure__)
        self._render = cache(self._rendered)
        self.sliders, self._labels = {}, {}
        for column, (label, start) in sliders.items():
            values = table[column].drop_duplicates().sort_values().tolist()
            slider = w.SelectionSlider(
                options=[(f"{value:g}", value) for value in values],
                value=start if start in values else values[-1],
                description=label,
                style={"description_width": "190px"},
                layout={"width": "520px"},
            )
            slider.observe(lambda _: self._update(), "value")
            self.sliders[column], self._labels[column] = slider, label
        self.image = w.Image(layout={"width": "684px", "max_width": "100%"})
        self.widget = w.VBox([*self.sliders.values(), self.image])
        self._update()

    def _update(self) -> None:
        self.image.value = self.picture()

    def picture(self) -> bytes:
        return self._render(*(slider.value for slider in self.sliders.values()))

    def _rendered(self, *values: float) -> bytes:
        chosen, figure = dict(zip(self.sliders, values, strict=True)), Figure((7.6, 3.3))
        ax = figure.subplots()
        self._draw(ax, self._table.copy(), **chosen)
        figure.suptitle("    ".join(f"{self._labels[name]}: {v:g}" for name, v in chosen.items()))
        return png(figure)
