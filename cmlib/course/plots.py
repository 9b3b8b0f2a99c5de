"""The chapters' figures: tables in, figures out. It also offers palette.py and plotting.py."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cmlib.palette import GREY, METRICS, MODELS, label, short, style
from cmlib.palette import SPARE as SPARE
from cmlib.plotting import curves, legend, lines, panels
from cmlib.plotting import reference as reference
from cmlib.plotting import use_style as use_style

MORE_METRICS = {"gain": "Gain from correcting (points)", "l_int_bits": "Held-out L_int (bits)"}


def caption(figure: Figure, text: str) -> None:
    wrapped = textwrap.fill(text, int(17 * figure.get_figwidth()))
    figure.supxlabel(wrapped, x=0.005, ha="left", fontsize=7, color=GREY)


def described(figure: Figure) -> str:
    """Alt text: the question that a figure answers, what is on its axes, and what it compares."""
    titles = [figure.get_suptitle(), *(ax.get_title() for ax in figure.axes)]
    axes = [text for ax in figure.axes for text in (ax.get_ylabel(), ax.get_xlabel())]
    series = [text for ax in figure.axes for text in ax.get_legend_handles_labels()[1]]
    rows = [tick.get_text() for ax in figure.axes for tick in ax.get_yticklabels()]
    rows = [text for text in rows if any(map(str.isalpha, text))][:12]  # names, and not numbers
    sentences = []
    for start, texts in (("", titles), ("Axes: ", axes), ("Rows: ", rows), ("Series: ", series)):
        if words := "; ".join(
            dict.fromkeys(" ".join(t.split()) for t in texts if t and "$" not in t)
        ):
            sentences.append(start + words + ("" if words.endswith("?") else "."))
    return " ".join(sentences)


def curve_panels(tables: Mapping[str, pd.DataFrame], ceiling: float | None, title: str) -> Figure:
    """Several sets of intervention curves side by side, each with its legend under it."""
    figure, _ = panels(len(tables), width=5.2, height=4.6, sharey=True)
    for ax, (heading, table) in zip(figure.axes, tables.items(), strict=True):
        curves(table, ceiling, heading, ax)
        ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.16), ncols=2)
        ax.label_outer()
    figure.suptitle(title)
    return figure


def before_and_after(table: pd.DataFrame, by: str, x: str, xlabel: str) -> Figure:
    """A panel for each value of `by`: accuracy with all corrected, and dotted, with none."""
    groups = table.groupby(by, sort=False)
    figure, _ = panels(len(groups), width=2.9, height=3.1, sharey=True)
    for ax, (name, rows) in zip(figure.axes, groups, strict=True):
        lines(ax, rows, x, "full_intervention_accuracy")
        for position, (model, own) in enumerate(rows.groupby("model", sort=False)):
            unaided = 100 * own.groupby(x)["accuracy"].mean()
            colour = style(model, position)["color"]
            ax.plot(unaided, ":", color=colour, label=f"{label(model)}, unaided")
        ax.set(xlabel=xlabel, xticks=rows[x].unique(), title=name, ylim=(0, 103))
    figure.axes[0].set_ylabel(METRICS["full_intervention_accuracy"])
    legend(figure.axes[-1])
    return figure


def sweep(table: pd.DataFrame, x: str, xlabel: str, columns: Sequence[str], title: str) -> Figure:
    """A panel for each column against a setting `x`. Settings that span decades get a log scale."""
    figure, axes = panels(len(columns), width=2.9 + 1.8 / len(columns), height=3.1)
    values = sorted(table[x].unique())
    for ax, column in zip(axes, columns, strict=True):
        if values[-1] >= 20:
            ax.set_xscale("symlog", linthresh=1, linscale=0.5)
            ax.set_xticks(values, [f"{value:g}" for value in values])
        lines(ax, table, x, column, scale=1 if column.endswith("_bits") else 100)
        ax.set(xlabel=xlabel, ylabel=(METRICS | MORE_METRICS)[column])
        low, high = ax.get_ylim()
        if not column.endswith("_bits") and high - low < 10:  # do not magnify noise
            top = min((low + high) / 2 + 5, 100.5)
            ax.set_ylim(top - 10, top)
    legend(axes[-1])
    figure.suptitle(title)
    return figure


def bars(
    table: pd.DataFrame,
    columns: Mapping[str, str],
    title: str,
    by: str = "model",
    scale: float = 100,
    digits: int = 1,
) -> tuple[Figure, Any]:
    """A panel for each column, with a bar at each mean and a dot for each seed."""
    names = list(table[by].unique())
    size = (1.9 + 2.4 * max(len(columns), 2), 1.3 + 0.36 * len(names))
    figure, axes = plt.subplots(1, len(columns), figsize=size, sharey=True, squeeze=False)
    for ax, (column, heading) in zip(axes[0], columns.items(), strict=True):
        for row, name in enumerate(names):
            colour = MODELS[name][1] if name in MODELS else "#8899aa"
            values = scale * table.loc[table[by] == name, column].dropna()
            if len(values):
                ax.barh(row, values.mean(), 0.66, color=colour, alpha=0.75)
                ax.plot(values, [row] * len(values), ".", color="black", markersize=3)
            text = f"{values.mean():.{digits}f}" if len(values) else "–"
            ax.annotate(text, (1, row), (2, 0), ax.get_yaxis_transform(), "offset points",
                        va="center", fontsize=8)  # fmt: skip
        ax.set_xlabel(heading)
        ax.grid(False, axis="y")
    axes[0, 0].set_yticks(range(len(names)), map(label, names))
    axes[0, 0].set_ylim(len(names) - 0.5, -0.5)
    figure.suptitle(title)
    return figure, axes[0]


def heatmaps(
    matrices: Mapping[str, Any],
    rows: Sequence[str],
    columns: Sequence[str],
    unit: str,
    title: str,
    centre: float = 0,
    limit: float | None = None,
) -> Figure:
    """Matrices side by side on one scale, red above `centre` and blue below. Grey is a gap."""
    arrays = {name: np.asarray(matrix, float) for name, matrix in matrices.items()}
    limit = limit or max(np.nanmax(abs(a - centre), initial=1e-3) for a in arrays.values())
    margin = [0.6 + 0.065 * max(len(short(name)) for name in names) for names in (rows, columns)]
    width, height = (np.clip(0.17 * len(names), 1.9, 4) for names in (columns, rows))
    across = 2 if len(arrays) == 4 and width > 2.5 else len(arrays)  # four wide ones go two by two
    down = len(arrays) // across
    size = (margin[0] + 1 + width * across, margin[1] + 0.3 + (height + 0.3) * down)
    figure, axes = plt.subplots(down, across, figsize=size, sharex=True, sharey=True, squeeze=False)
    colours = plt.get_cmap("RdBu_r").with_extremes(bad="#bbbbbb")
    for ax, (name, array) in zip(axes.flat, arrays.items(), strict=True):
        image = ax.imshow(array, colours, vmin=centre - limit, vmax=centre + limit, aspect="auto")
        for axis, names, turn in ((ax.xaxis, columns, 90), (ax.yaxis, rows, 0)):
            shown = range(0, len(names), -(-len(names) // 28))  # at most 28 labels
            axis.set_ticks(shown, [short(names[i]) for i in shown], fontsize=8, rotation=turn)
        ax.set_title(label(name))
        ax.grid(False)
    figure.colorbar(image, ax=axes, label=unit, fraction=0.03, pad=0.015)
    figure.suptitle(title)
    return figure


def sides(
    ax: Axes, table: pd.DataFrame, by: str, tolerance: float, xlabel: str, colour: str = ""
) -> None:
    """A condition of Definition 5.1: each row's left side, its right side and its two controls.

    Rows that share a value of `by`, such as seeds, are drawn together, with their verdicts.
    """
    groups = table.groupby(by, sort=False)
    for at, (name, rows) in enumerate(groups):
        mean, ink = rows.mean(numeric_only=True), colour or style(str(name))["color"]
        right, highest = [mean["right"]], (1 + tolerance) * mean["right"]
        if "right_exact" in mean:  # sufficiency: the right side is known exactly, or as a range
            known = pd.notna(mean["right_exact"])
            right = [mean["right_exact"]] if known else [mean["right"], mean["right_high"]]
            highest = right[-1]
        least = (1 - tolerance) * right[-1]
        ax.barh(at, highest - least, 0.8, least, color="#dddddd", linewidth=0, label="Passes")
        side = "Right side" if len(right) == 1 else "Ends of the right side's range"
        ax.vlines(right, at - 0.4, at + 0.4, color="black", linewidth=1, label=side)
        places = at + 0.18 * (np.arange(len(rows)) - (len(rows) - 1) / 2)
        ax.hlines(places, rows["left_low"], rows["left_high"], color=ink, linewidth=1)
        ax.plot(rows["left"], places, "o", color=ink, markersize=3.5, label="Left side")
        for control, marker in (("must_pass", "^"), ("must_fail", "v")):
            if control in mean:
                what = f"Control that {control.replace('_', ' ')}"
                ax.plot(mean[control], at + 0.36, marker, mfc="white", mec="black", label=what)
        verdicts = ", ".join(rows["verdict"].unique()).replace("undetermined", "unclear")
        ax.annotate(verdicts, (1, at), (3, 0), ax.get_yaxis_transform(), "offset points",
                    va="center", fontsize=8)  # fmt: skip
    ax.set_yticks(range(len(groups)), map(short, table[by].unique()))
    ax.set_xlabel(xlabel, parse_math=True)
    ax.set_ylim(len(groups) - 0.4, -0.5)
    ax.use_sticky_edges = False
    ax.axvline(0, color=GREY, linewidth=0.6)
    ax.grid(False, axis="y")


def shared_legend(figure: Figure) -> None:
    """One legend to the right of all the panels, with each label once."""
    pairs = (zip(*ax.get_legend_handles_labels(), strict=True) for ax in figure.axes)
    handles = {text: handle for pair in pairs for handle, text in pair}
    figure.legend(handles.values(), handles, loc="outside right center")


def grid(
    table: pd.DataFrame, x: str, xlabel: str, rows: Mapping[str, str], columns: str, title: str
) -> Figure:
    """Percentages against a size `x`. Each of `rows` gets a row of panels, one for each `columns`."""
    groups, sizes = table.groupby(columns, sort=False), sorted(table[x].unique())
    size = 2.2 + 2.7 * len(groups), 0.9 + 2 * len(rows)
    figure, axes = plt.subplots(len(rows), len(groups), sharex=True, figsize=size, squeeze=False)
    for panels_down, (heading, own) in zip(axes.T, groups, strict=True):
        for ax, (column, ylabel) in zip(panels_down, rows.items(), strict=True):
            lines(ax, own, x, column)
            if own[column].isna().all():
                ax.text(0.5, 0.5, "Cannot be measured here", ha="center", transform=ax.transAxes)
            ax.set(xscale="log", xlabel=xlabel, ylim=(-3, max(105, 105 * own[column].max())))
            ax.set_ylabel(ylabel if ax in axes[:, 0] else "")
            ax.set_xticks(sizes, map(str, sizes))
            ax.minorticks_off()
        panels_down[0].set_title(str(heading))
    for ax in axes[:-1].flat:
        ax.set_xlabel("")
    shared_legend(figure)
    figure.suptitle(title)
    return figure


def intervals(table: pd.DataFrame, columns: Mapping[str, str], title: str) -> Figure:
    """A panel for each column: each model's percentage, on a line from its `_low` to its `_high`."""
    figure, _ = panels(len(columns), width=4.4, height=1.3 + 0.4 * len(table), sharey=True)
    for ax, (column, heading) in zip(figure.axes, columns.items(), strict=True):
        for at, (_, row) in enumerate(table.iterrows()):
            look = style(row["model"], at)
            ax.hlines(at, *100 * row[[f"{column}_low", f"{column}_high"]], color=look["color"])
            ax.plot(100 * row[column], at, **look)
        ax.axvline(0, color=GREY, linewidth=0.8)
        ax.set(xlabel=heading, ylim=(len(table) - 0.5, -0.5))
        ax.set_yticks(range(len(table)), map(label, table["model"]))
    figure.suptitle(title)
    return figure


def ablation(table: pd.DataFrame, title: str) -> Figure:
    """For each `family` and `training`, an arrow from unaided to fully corrected accuracy.

    The Independent CBM, which cannot leak, is drawn as two reference lines.
    """
    ends = ["accuracy", "full_intervention_accuracy"]
    colours = {"Neither": GREY, "RandInt": "#0072B2", "L_int": "#D55E00"}
    leaky = table[table["model"] != "independent"]
    figure, ax = panels(width=8.4, height=1.5 + 0.25 * leaky["model"].nunique())
    row, middles = 0.0, {}
    for family, members in leaky.groupby("family", sort=False):
        middles[family] = row + (members["training"].nunique() - 1) / 2
        for training, seeds in members.groupby("training", sort=False):
            start, end = 100 * seeds[ends].mean()
            ax.plot([start, end], [row, row], color=colours[training], lw=2, label=training)
            ax.plot(start, row, "o", color=colours[training], markerfacecolor="white")
            ax.plot(end, row, ">" if end >= start else "<", color=colours[training], markersize=6)
            ax.plot(
                100 * seeds[ends].to_numpy().ravel(), [row] * 2 * len(seeds), "k|", ms=3, mew=0.5
            )
            ax.annotate(f"{end - start:+.1f}", (max(start, end), row), (7, 0), "data",
                        "offset points", va="center", fontsize=8,
                        bbox={"color": "white", "pad": 0.5})  # fmt: skip
            row += 1
        row += 0.8
    start, end = 100 * table.loc[table["model"] == "independent", ends].mean()
    ax.axvline(start, color=GREY, ls=":", lw=1, label="Independent CBM,\nunaided")
    ax.axvline(end, color=GREY, ls="--", lw=1, label="Independent CBM,\nall corrected")
    ax.set_yticks(list(middles.values()), list(middles))
    ax.set(xlabel="Test accuracy (%), from unaided (circle) to all corrected (arrowhead)")
    ax.margins(x=0.1)
    ax.invert_yaxis()
    ax.grid(False, axis="y")
    shared_legend(figure)
    figure.suptitle(title)
    return figure
