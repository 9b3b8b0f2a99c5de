"""Sliders over a table of results that was computed beforehand, and what the chapters draw with them.

The drawings are here, and not in the notebooks, so that the site can draw them too.
The sliders use neither `interact` nor `Output`, which can hang a headless run.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import ipywidgets as w
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cmlib.course import plots
from cmlib.display.views import BaseExplorer, png
from cmlib.measures.verdicts import ENOUGH


class Explorer(BaseExplorer):
    """A slider for each `column=(label, start)`, over that column's values in `table`.

    `draw(ax, table, **values)` makes the picture for the sliders' values, and may return a
    sentence to go above it.
    """

    def __init__(
        self, table: pd.DataFrame, draw: Callable[..., object], **sliders: tuple[str, object]
    ) -> None:
        self._table = table.copy()
        self._draw = draw
        self.frame = cache(self._frame)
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
        return self.frame(*(slider.value for slider in self.sliders.values()))[0]

    def _frame(self, *values: float) -> tuple[bytes, str]:
        """The picture for these values of the sliders, and what it shows in words."""
        chosen = dict(zip(self.sliders, values, strict=True))
        figure = Figure((7.6, 3.5), layout="constrained")
        said = self._draw(figure.subplots(), self._table.copy(), **chosen)
        setting = "    ".join(f"{self._labels[name]}: {value:g}" for name, value in chosen.items())
        words = said if isinstance(said, str) else ""
        figure.suptitle(f"{setting}\n{words}".strip())
        return png(figure), words

    def for_the_site(self) -> dict[str, Any] | None:
        """The site never runs a notebook's code, so it can repeat only the library's own drawings."""
        if self._draw.__module__ != __name__:
            return None
        return {
            "drawing": self._draw.__name__,
            "table": self._table.to_json(orient="split", index=False, double_precision=6),
            "sliders": {
                name: [self._labels[name], each.value] for name, each in self.sliders.items()
            },
        }


def missing_bits(ax: Axes, table: pd.DataFrame, annotated: int, noise: float) -> str:
    bits = table[table["noise"] == noise].set_index("annotated")["bits"]
    ax.plot(bits.index, 7 - bits.index, "--", color=plots.GREY, label="H(Y|C): with no noise")
    ax.plot(bits, color="#D55E00", label="I(Y;X|C)")
    ax.plot(annotated, bits[annotated], "ko", label="This aviary")
    ax.set(xlabel="Traits annotated", ylabel="Bits that the concepts lack")
    ax.legend()
    return f"The input knows {bits[annotated]:.2f} bits that the concepts lack."


def two_conditions(ax: Axes, table: pd.DataFrame, hidden: int, copied: int) -> str:
    percent = 100 * table.set_index(["hidden", "copied"]).loc[(hidden, copied)].squeeze()
    names = ["Sufficiency", *(f"Localization: {plots.short(name)}" for name in percent.index[1:])]
    passes = percent >= 100 * ENOUGH
    bars = ax.barh(names, percent, color=np.where(passes, "#009E73", "#999999"))
    ax.bar_label(
        bars, percent.map("{:.0f}%, ".format) + np.where(passes, "passes", "fails"), padding=3
    )
    ax.axvline(100 * ENOUGH, color="black", linestyle="--")
    ax.set(xlabel="Percentage of the condition's target", xlim=(0, 125), xticks=range(0, 101, 20))
    ax.invert_yaxis()
    return (
        f"Sufficiency is at {percent.iloc[0]:.0f}%, and {passes.iloc[1:].sum()} of "
        f"{len(passes) - 1} concepts are localized."
    )


def weight_and_expert(ax: Axes, table: pd.DataFrame, lambda_int: float, n_corrected: int) -> str:
    rows = table[table["lambda_int"] == lambda_int]
    now = 100 * rows[rows["n_corrected"] == n_corrected].groupby("model")["accuracy"].mean()
    plots.lines(ax, rows, "n_corrected", "accuracy")
    ax.axvline(n_corrected, color="black", linewidth=1)
    ax.set(xlabel="Concept groups corrected", ylabel="Test accuracy (%)", ylim=(0, 102))
    ax.legend(loc="lower right")
    return ", ".join(f"{plots.label(str(name))}: {value:.1f}%" for name, value in now.items()) + "."


def slots_by_concept(ax: Axes, table: pd.DataFrame, step: int, lambda_int: float) -> str:
    rows = table[(table["step"] == step) & (table["lambda_int"] == lambda_int)]
    auc = 100 * rows.drop(columns=["step", "lambda_int"]).astype(float)
    image = ax.imshow(auc, "RdBu_r", vmin=0, vmax=100, aspect="auto")
    ax.figure.colorbar(image, label="ROC-AUC (%)")
    plots.name_ticks(ax.xaxis, list(auc.columns), rotation=90 if auc.shape[1] > 6 else 0)
    ax.set_ylabel("Slot")
    ax.locator_params(axis="y", integer=True)
    ax.grid(False)
    return f"On the diagonal, the mean AUC is {np.nanmean(np.diagonal(auc)):.1f}%."


def two_troubles(ax: Axes, table: pd.DataFrame, share: float, error: float) -> str:
    rows = table[(table["share"] == share) & (table["error"] == error)].set_index("model")
    rows = 100 * rows[["Unaided", "All corrected"]].rename(index=plots.label)
    rows.plot.barh(color=["#bbbbbb", "#009E73"], width=0.8, ax=ax).invert_yaxis()
    for bars in ax.containers:
        ax.bar_label(bars, fmt="%.1f", padding=3)  # type: ignore[arg-type]
    ax.set(xlabel="Test accuracy (%)", ylabel="", xlim=(0, 108))
    plots.legend(ax)
    best = rows["All corrected"]
    return f"Fully corrected, the best is the {best.idxmax()}, at {best.max():.1f}%."
