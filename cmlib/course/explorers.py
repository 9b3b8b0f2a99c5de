"""Sliders over results that were computed beforehand. A web page draws them from the same numbers.

The sliders use neither `interact` nor `Output`, which can hang a headless run.
"""

import io
import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

import ipywidgets as w
import pandas as pd
from matplotlib.figure import Figure

from cmlib.display.palette import style
from cmlib.display.views import BaseExplorer, as_text, button

Sliders = Mapping[str, tuple[Sequence[float], float]]  # each one's label: its values, and its start
WIDE = {"style": {"description_width": "210px"}, "layout": {"width": "540px"}}


class Explorer(BaseExplorer):
    """`view(*values)` gives a table and a sentence for each setting of the sliders.

    The table is drawn as `lines` or as `bars`, on a scale from 0 to `top`. The names of its
    index and its columns label the axes. Each of the `stories` is a button, which sets every slider.
    """

    def __init__(
        self,
        view: Callable[..., tuple[pd.DataFrame, str]],
        kind: str,
        sliders: Sliders,
        top: float = 100,
        stories: Mapping[str, Sequence[float]] = {},
    ) -> None:
        self.kind, self.top, self.stories = kind, top, stories
        self._sliders = [(label, [*values], start) for label, (values, start) in sliders.items()]
        self.sliders = [
            w.SelectionSlider(options=values, value=start, description=label, **WIDE)
            for label, values, start in self._sliders
        ]
        settings = product(*(values for values, _ in sliders.values()))
        self.frames = {setting: view(*setting) for setting in settings}
        self._sentence = w.HTML(layout={"max_width": "684px"})
        self.image = w.Image(layout={"width": "684px", "max_width": "100%"})
        buttons = w.HBox([button(name, partial(self.go_to, to)) for name, to in stories.items()])
        self.widget = w.VBox([buttons, *self.sliders, self.image, self._sentence])
        for slider in self.sliders:
            slider.observe(lambda _: self._update(), "value")
        self._update()

    @property
    def setting(self) -> tuple[float, ...]:
        return tuple(slider.value for slider in self.sliders)

    def go_to(self, setting: Sequence[float]) -> None:
        for slider, value in zip(self.sliders, setting, strict=True):
            slider.value = value

    def _update(self) -> None:
        self.image.value = self.picture()
        self._sentence.value = (
            f"<p style='line-height:1.5'>{as_text(self.frames[self.setting][1])}</p>"
        )

    def picture(self) -> bytes:
        table = self.frames[self.setting][0]
        figure = Figure((7.6, 3.1), layout="none")  # type: ignore[arg-type]
        # The axes have a fixed place, since finding one would double the time of a move.
        ax = figure.add_axes((0.09, 0.16, 0.66, 0.74))
        if self.kind == "bars":
            ax.bar_label(ax.bar(table.index, table.iloc[:, 0]), fmt="%.1f")
        else:
            for place, name in enumerate(table):
                ax.plot(table[name], **style(name, place))
            ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
        ax.set(xlabel=table.index.name, ylabel=table.columns.name, ylim=(0, 1.08 * self.top))
        figure.suptitle(
            "   ".join(f"{each.description}: {each.value}" for each in self.sliders), size=9
        )
        figure.savefig(file := io.BytesIO(), format="png", dpi=90)
        return file.getvalue()

    def still(self) -> dict[str, Any]:
        return {"image/png": bytes(self.image.value)}

    def for_a_page(self) -> dict[str, Any]:
        """The last slider counts fastest in `frames`."""
        first = next(iter(self.frames.values()))[0]
        return {
            "kind": self.kind,
            "top": self.top,
            "axes": [first.index.name, first.columns.name],
            "series": [style(name, place) for place, name in enumerate(first)],
            "sliders": self._sliders,
            "stories": self.stories,
            "frames": [
                [
                    table.index.tolist(),
                    json.loads(table.T.round(2).to_json(orient="values")),
                    sentence,
                ]
                for table, sentence in self.frames.values()
            ],
        }
