"""A scene's readings as HTML for the widget, and as a picture for where widgets cannot run."""

import io
from collections.abc import Mapping
from html import escape

import torch
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor

from cmlib.course import plots
from cmlib.course.explorers.scene import Reading, Scene

TOP, FEW = 3, 10  # classes in a panel; up to this many concepts keep their order
RIGHT, WRONG, FOR, AGAINST = "#009E73", "#999999", "#D55E00", "#0072B2"
Row = tuple[str, float, str]  # a name, a value from -1 to 1, and a colour


def as_text(text: str) -> str:
    """HTML that shows a user's text as it is. In a span of its own, a $ cannot start a formula."""
    return escape(text).replace("$", "<span>$</span>")


def png(picture: Figure | Image.Image) -> bytes:
    buffer = io.BytesIO()
    if isinstance(picture, Figure):
        picture.savefig(buffer, format="png", dpi=90)
    else:
        picture.save(buffer, "png")
    return buffer.getvalue()


def class_rows(scene: Scene, index: int, reading: Reading) -> list[Row]:
    top = reading.probabilities.topk(min(TOP, len(scene.class_names)))
    return [
        (f"✓ {scene.class_names[y]}", p, RIGHT)
        if y == scene.y[index]
        else (scene.class_names[y], p, WRONG)
        for p, y in zip(top.values.tolist(), top.indices.tolist(), strict=True)
    ]


def share_rows(reading: Reading, names: list[str]) -> list[Row]:
    """An absent concept can speak for a class too, so each row says which way the model has it."""
    *shares, residual = reading.shares.tolist()
    states = ["present" if value > 0.5 else "absent" for value in reading.values.tolist()]
    parts = [
        (f"{plots.short(n)}, {state}", s) for n, state, s in zip(names, states, shares, strict=True)
    ]
    if len(parts) > FEW:
        parts.sort(key=lambda part: -abs(part[1]))
    parts = [("the residual", residual)] * reading.has_residual + parts
    return [(name, share, FOR if share > 0 else AGAINST) for name, share in parts]


def _bars(rows: list[Row], sign: str) -> str:
    return "".join(
        f'<div style="display:flex;gap:6px;padding:0 4px;margin:1px 0;background:linear-gradient('
        f'to right,{colour}66 {abs(value):.1%},transparent 0)"><span title="{escape(name)}" '
        'style="flex:1;overflow:hidden;white-space:nowrap;text-overflow:ellipsis">'
        f"{escape(name)}</span><span>{value:{sign}.1%}</span></div>"
        for name, value, colour in rows
    )


def panel(scene: Scene, index: int, name: str, reading: Reading) -> str:
    shares = _bars(share_rows(reading, scene.concept_names), "+")
    return (
        f'<div style="line-height:1.55;width:0;min-width:100%"><b>{escape(plots.label(name))}</b>'
        f'<div class="classes">{_bars(class_rows(scene, index, reading), "")}</div>'
        '<div style="opacity:.7;margin-top:6px">Share of the top class’s score</div>'
        f'<div style="max-height:175px;overflow-y:auto">{shares}'
        "</div></div>"
    )


def still(
    scene: Scene,
    index: int,
    values: Tensor,
    readings: Mapping[str, Reading],
    drawing: Image.Image | None,
) -> Figure:
    figure = Figure((10, 5.6), layout="constrained")
    figure.subfigures(2, height_ratios=[1, 1.35])
    above, below = figure.subfigs
    left, right = above.subplots(1, 2, width_ratios=[1, 2])
    if drawing:
        left.imshow(drawing)
    left.set_title(
        f"Sample {index}. True class:\n{scene.class_names[scene.y[index]][:34]}", parse_math=False
    )
    left.axis("off")

    rows = range(min(len(values), FEW))
    right.hlines(rows, 0, 1, color="#cccccc", linewidth=4)
    at = torch.where(values.isnan(), scene.start(index), values)
    right.plot(at[:FEW], rows, "o", color=AGAINST, markersize=9, label="Slider")
    right.plot(scene.c[index, :FEW], rows, "|", color="black", ms=16, mew=2, label="Truth")
    right.set_yticks(rows, map(plots.short, scene.concept_names[:FEW]), parse_math=False)
    right.set(ylim=(len(rows) - 0.5, -0.5), xticks=[0, 1], xticklabels=["absent", "present"])
    right.grid(False)
    right.legend(loc="center left", bbox_to_anchor=(1.01, 0.5), labelspacing=1.2)

    axes = below.subplots(2, len(readings), height_ratios=[1, 2], squeeze=False)
    for (top, bottom), (name, reading) in zip(axes.T, readings.items(), strict=True):
        lists = (
            class_rows(scene, index, reading),
            share_rows(reading, scene.concept_names)[: FEW - 2],
        )
        for ax, shown, sign in zip((top, bottom), lists, ("", "+"), strict=True):
            for row, (text, value, colour) in enumerate(shown):
                ax.barh(row, abs(value), color=colour, alpha=0.4)
                ax.text(0.01, row, text[:34], va="center", parse_math=False)
                ax.text(0.99, row, f"{value:{sign}.1%}", va="center", ha="right")
            ax.set(xlim=(0, 1.05), ylim=(len(shown) - 0.5, -0.5))
            ax.axis("off")
        top.set_title(plots.label(name), loc="left", weight="bold", parse_math=False)
        bottom.set_title("Share of the top class’s score", loc="left", color=plots.GREY)
    return figure
