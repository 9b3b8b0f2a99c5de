"""The chapters' figures: tables in, figures out. It also passes on what they need of display/."""

import io
import textwrap
from collections.abc import Mapping, Sequence

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke

from cmlib.display.charts import curves as curves
from cmlib.display.charts import headline
from cmlib.display.charts import legend as legend
from cmlib.display.charts import lines as lines
from cmlib.display.charts import panels as panels
from cmlib.display.charts import reference as reference
from cmlib.display.charts import use_style as use_style
from cmlib.display.palette import GREY, LOOKS, label, short
from cmlib.evaluation.comparison import PERCENTAGES
from cmlib.measures.estimates import TOLERANCE
from cmlib.measures.verdicts import ENOUGH

DPI = 130
HALO = [withStroke(linewidth=4, foreground="white")]  # a number stays legible on a line
AXES = PERCENTAGES | {
    "kept": "Sufficiency score (%)",
    "share": "Localization score (%)",
    "relative": "What the slots add, in % of what they add with no copy. A pass lies between the lines",
    "relative_must_pass": "The control that must pass (%)",
    "relative_must_fail": "The control that must fail (%)",
    "lead": "Lead over the Independent CBM (points)",
    "repaired_low": "Gain (% of correctable errors), at least",
    "l_int_bits": "Held-out L_int (bits)",
    "with_data": "Correlation of the weights with the data (%)",
    "concept_share": "Class scores that come from the slots (%)",
}


def png(figure: Figure, source: str) -> bytes:
    """The figure as a file, with the source of its data in small print below it. It is closed."""
    caption = textwrap.fill(f"Data: {source}.", int(16 * figure.get_figwidth()))
    figure.text(0.005, -0.01, caption, fontsize=7.5, color=GREY, va="top")
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=DPI, bbox_inches="tight", metadata={"Software": None})
    plt.close(figure)
    return file.getvalue()


def described(figure: Figure) -> str:
    """Alt text: a figure's title, which gives its answer, and what is on its axes."""
    labels = [text for ax in figure.axes for text in (ax.get_ylabel(), ax.get_xlabel()) if text]
    return " ".join(f"{figure.get_suptitle()} (axes: {'; '.join(dict.fromkeys(labels))})".split())


def curves_under_ceiling(table: pd.DataFrame, title: str) -> Figure:
    return curves(table, table["ceiling"].fillna(0).max(), title)


def bars(
    table: pd.DataFrame,
    columns: Mapping[str, str] | Sequence[str],
    title: str,
    by: str = "model",
    scale: float = 100,
    digits: int = 1,
    marks: Sequence[tuple[str, str, float]] = (),
) -> Figure:
    """A panel for each column, with a bar at each mean, and each seed's dot and any interval.

    A mapping gives the columns other headings than those in AXES. Each of `marks` is a line across
    a panel: its column, its name and its value.
    """
    rows, names = pd.factorize(table[by])
    colours = [LOOKS[name][1] if name in LOOKS else "#8899aa" for name in names]
    size = min(2.4 + 2.4 * max(len(columns), 2), 9), 1.8 + 0.36 * len(names)
    figure, axes = plt.subplots(
        1, len(columns), figsize=size, sharex=True, sharey=True, squeeze=False
    )
    places = rows + 0.15 * ((table.groupby(by).cumcount() + 1) % 3 - 1)  # seeds side by side
    for ax, column in zip(axes[0], columns, strict=True):
        values = scale * table.reindex(columns=[column, f"{column}_low", f"{column}_high"])
        value, low, high = values.to_numpy(float).T
        means = values[column].groupby(rows).mean()
        ax.barh(means.index, means, 0.66, color=colours, alpha=0.8)
        ax.hlines(places, low, high, "black", linewidth=0.6)
        ax.plot(value, places, "o", color="black", markersize=3)
        ends = values.groupby(rows).max().assign(zero=0).max(axis=1)  # of each row's dots and lines
        for row, mean in means.items():
            number = f"  {mean:z.{digits}f}".replace("nan", "–")
            ax.text(ends[row], row, number, va="center", path_effects=HALO)
        for panel, name, mark in marks:
            if panel == column:
                ax.axvline(scale * mark, color="black", linestyle="--")
                ax.text(
                    scale * mark, -0.55, textwrap.fill(name, 12), ha="center", va="bottom", size=8
                )
        heading = columns[column] if isinstance(columns, Mapping) else AXES[column]
        ax.set_xlabel(textwrap.fill(heading, 72 // len(columns)))
        ax.grid(False, axis="y")
        ax.margins(x=0.15)  # room for the numbers
    ax.set_yticks(range(len(names)), map(label if by == "model" else str, names))
    ax.set_ylim(len(names) - 0.5, -0.5)
    headline(figure, title)
    return figure


def localized(localization: pd.DataFrame, title: str) -> Figure:
    """What each group's slots add beside the residual, in each kind of Hybrid, and in the controls."""
    erased = localization["reading"].map({"erased": ", erased"}).fillna("")
    heavy = localization["model"].map({"hybrid_heavy": ", at weight 100"}).fillna("")
    table = localization.assign(row=localization["group"].map(short) + erased + heavy)
    marks = [("relative", "", ENOUGH), ("relative", "", 1 + TOLERANCE)]
    columns = ["relative", "relative_must_pass", "relative_must_fail"]
    return bars(table, columns, title, "row", digits=0, marks=marks)
