"""The look of our figures, and the plot of intervention curves."""

import itertools
import re
from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
import seaborn as sns
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cmlib.display.palette import CYCLE, GREY, LOOKS, MORE_COLOURS, style

# matplotlib takes a letter that its own font lacks from the first of these that is installed.
OTHER_FONTS = ("Noto Sans CJK JP", "Arial Unicode MS", "Microsoft YaHei", "Malgun Gothic")


def use_style() -> None:
    installed = font_manager.get_font_names()
    settings = {
        "font.family": ["DejaVu Sans", *(font for font in OTHER_FONTS if font in installed)],
        "figure.constrained_layout.use": True,
        "figure.dpi": 90,
        "figure.titlesize": 10.5,
        "lines.markeredgewidth": 1,
        "grid.color": "#e8e8e8",
        "axes.spines.top": False,
        "axes.spines.right": False,
        "text.parse_math": False,  # a $ in a class name is a dollar sign
    }
    sns.set_theme("paper", "whitegrid", palette=CYCLE, color_codes=False, rc=settings)


def panels(
    n: int = 1, width: float = 3.4, height: float = 3.4, **shared: Any
) -> tuple[Figure, Any]:
    """A row of `n` axes, each `width` inches wide."""
    return plt.subplots(1, n, figsize=(n * width, height), **shared)


def headline(figure: Figure, text: str) -> None:
    """A figure's title. It should give the answer, so it may need more than one line."""
    figure.suptitle(re.sub(r"(?<![\d.])1 points", "1 point", text), wrap=True)


def legend(ax: Axes) -> None:
    """A legend to the right of the axes, where it covers no data."""
    ax.legend(loc="center left", bbox_to_anchor=(1.01, 0.5))


def reference(ax: Axes, value: float, name: str) -> None:
    """A horizontal line, such as a ceiling."""
    ax.axhline(value, color=GREY, linestyle="--", linewidth=1, label=name, zorder=1)


def lines(
    ax: Axes,
    table: pd.DataFrame,
    x: str,
    y: str,
    labels: Mapping[str, str] = {},
    **own: Any,
) -> None:
    """A line of mean percentages for each model, in a band of ± one standard deviation.

    No two get the same colour, as long as colours last. `labels` replaces the usual names, and
    `own` overrides the look of every line.
    """
    reserved = {LOOKS[name][1] for name in table["model"].unique() if name in LOOKS}
    spare = itertools.cycle([colour for colour in CYCLE + MORE_COLOURS if colour not in reserved])
    for position, (name, rows) in enumerate(table.groupby("model", sort=False)):
        look = style(str(name), position)
        if name not in LOOKS or look["color"] not in reserved:
            look["color"] = next(spare)
        reserved.discard(look["color"])
        look["label"] = labels.get(name, look["label"])
        if look["label"].startswith("_"):  # a legend would leave it out
            look["label"] = f" {look['label']}"
        if plt.rcParams["text.parse_math"]:  # as in a user's own style
            look["label"] = look["label"].replace("$", r"\$")
        sns.lineplot(
            x=rows[x].to_numpy(),
            y=100 * rows[y].to_numpy(float),
            errorbar="sd",
            markevery=max(rows[x].nunique() // 15, 1),
            markeredgecolor="auto",
            legend=False,
            ax=ax,
            **look | own,
        )


def curves(
    table: pd.DataFrame, ceiling: float | None, title: str, ax: Axes | None = None, **own: Any
) -> Any:
    """Intervention curves, from a table with `model`, `n_corrected` and `accuracy`."""
    if ax is None:
        figure, ax = panels(width=7.4, height=4)
        headline(figure, title)
    elif title:
        ax.set_title(title, parse_math=False)
    lines(ax, table, "n_corrected", "accuracy", **own)
    if ceiling:
        reference(ax, 100 * ceiling, "Ceiling of the concepts alone")
    ax.set(xlabel="Concept groups corrected", ylabel="Test accuracy (%)", ylim=(0, 102))
    ax.locator_params(axis="x", integer=True)
    legend(ax)
    return ax.figure
