"""The course's diagrams: its models, and the information in a representation."""

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch, Rectangle

SLOT, RESIDUAL, EXPERT, LOSS, NETWORK = "#bfe0f5", "#f9d3b4", "#007a59", "#882255", "#e6e6e6"


def _box(ax: Axes, x: float, y: float, width: float, height: float, text: str, colour: str) -> None:
    corner = x - width / 2, y - height / 2
    ax.add_patch(FancyBboxPatch(corner, width, height, "round,pad=0.03", fc=colour, ec="#555555"))
    _text(ax, x, y, text)


def _text(ax: Axes, x: float, y: float, text: str, colour: str = "black") -> None:
    ax.text(x, y, text, ha="center", va="center", color=colour, fontsize=10.5, parse_math=True)


def _arrow(
    ax: Axes, start: tuple[float, float], end: tuple[float, float], colour: str = "#333333"
) -> None:
    ax.annotate("", end, start, arrowprops={"arrowstyle": "-|>", "color": colour, "linewidth": 1.3})


def model(title: str, side: bool = False, l_int: bool = False, note: str = "") -> Figure:
    """x → g → slots → f → label. With `side`, g also hands f a residual."""
    bottom = 0 if side else 1.1  # with no side channel, the lower part is empty
    figure, ax = plt.subplots(figsize=(7.2, 3.1 - 0.7 * bottom))
    ax.set(xlim=(0, 10), ylim=(bottom, 4.1), title=title)
    ax.axis("off")
    middle = 1.75 if side else 2.3
    for x, width, text, colour in (
        (0.5, 0.8, "input\n$x$", "white"),
        (2.1, 1.2, "encoder\n$g$", NETWORK),
        (7.3, 1.3, "predictor\n$f$", NETWORK),
        (9.1, 0.9, "label\n$y$", "white"),
    ):
        _box(ax, x, middle, width, 0.9, text, colour)
    _arrow(ax, (0.95, middle), (1.47, middle))
    _arrow(ax, (8, middle), (8.62, middle))

    _box(ax, 4.7, 2.3, 2.3, 0.8, "slots $\\hat{c}$\none for each concept", SLOT)
    if side:
        _box(ax, 4.7, 1.1, 2.3, 0.8, "residual $r$\nunits with no labels", RESIDUAL)
    for y in (2.3, 1.1) if side else (2.3,):
        _arrow(ax, (2.75, middle), (3.5, y))
        _arrow(ax, (5.9, y), (6.6, middle))

    _text(ax, 5.9, 3.7, "an expert overwrites\nthe slots with the truth $c$", EXPERT)
    _arrow(ax, (5.4, 3.35), (5.4, 2.75), EXPERT)
    _text(ax, 3, 3.7, "$\\mathcal{L}_c$: are the\nslots right?", LOSS)
    _arrow(ax, (3.4, 3.35), (3.9, 2.75), LOSS)
    _text(ax, 9, 3.7, "$\\mathcal{L}_y$: is the\nlabel right?", LOSS)
    _arrow(ax, (9.1, 3.35), (9.1, middle + 0.5), LOSS)
    if l_int:
        words = "$\\mathcal{L}_\\mathrm{int}$: is the label right\nafter the expert's step?"
        _text(ax, 8.3, 0.4, words, LOSS)
        _arrow(ax, (9.1, 0.75), (9.1, middle - 0.5), LOSS)
    _text(ax, 4, bottom + 0.3, note, "#555555")
    return figure


def cem(title: str) -> Figure:
    """One concept of a CEM: two embeddings, the probability that is read from them, and their mix."""
    figure, ax = plt.subplots(figsize=(7.6, 3.3))
    ax.set(xlim=(0, 11), ylim=(0, 4.6), title=title)
    ax.axis("off")
    _box(ax, 0.75, 2, 1.3, 0.9, "encoder\n$g(x)$", NETWORK)
    _box(ax, 4.7, 2, 1.7, 0.8, "slot $p$:\nprobability", SLOT)
    _box(ax, 7.6, 2, 2.5, 1, "mixture\n$p\\,e^+ + (1 - p)\\,e^-$", RESIDUAL)
    _box(ax, 10.15, 2, 1.5, 0.9, "predictor\n$f$", NETWORK)
    for y, text in ((3.3, "embedding $e^+$\nfor present"), (0.7, "embedding $e^-$\nfor absent")):
        edge = 0.45 if y > 2 else -0.45
        _box(ax, 3, y, 2.1, 0.85, text, RESIDUAL)
        _arrow(ax, (1.2, 2 + 1.1 * edge), (1.92, y - edge / 2))
        _arrow(ax, (3.3, y - edge), (3.85, 2 + edge / 2))
        _arrow(ax, (4.1, y), (7, 2 + 1.2 * edge))
    _arrow(ax, (5.6, 2), (6.3, 2))
    _arrow(ax, (8.9, 2), (9.37, 2))
    _text(ax, 6.3, 4.2, "an expert overwrites only $p$", EXPERT)
    _arrow(ax, (5.1, 3.95), (5.1, 2.45), EXPERT)
    _text(ax, 8.6, 0.5, "One concept is shown.\n$f$ reads every concept's mixture.", "#555555")
    return figure


def information() -> Figure:
    """What is known about the label, as a bar, and which part of the representation holds what."""
    figure, ax = plt.subplots(figsize=(7.2, 3.9))
    ax.set(xlim=(-2.6, 10.1), ylim=(-5.9, 1.2), title="Who holds what is known about the label?")
    ax.axis("off")

    def bar(row: float, start: float, end: float, colour: str, text: str, hatch: str = "") -> None:
        ax.add_patch(
            Rectangle((start, row), end - start, 0.62, fc=colour, ec="#555555", hatch=hatch)
        )
        _text(ax, (start + end) / 2, row + 0.31, text)

    bar(0, 0, 5, NETWORK, "the concepts tell")
    bar(0, 5, 8.4, NETWORK, "only $x$ tells")
    bar(0, 8.4, 10, "white", "unknown")
    for row, name, start, end in (
        (-1.9, "Benign", 5, 8.4),
        (-3.7, "Not sufficient:\nsome is lost", 5, 6.8),
        (-5.5, "Not localized:\nsome is held twice", 1.5, 8.4),
    ):
        _text(ax, -1.5, row + 0.66, name)
        bar(row + 0.7, 0, 5, SLOT, "slots")
        bar(row, start, end, RESIDUAL, "residual")
    for x in (5, 8.4):
        ax.plot([x, x], [-5.7, 0], ":", color="#555555", zorder=0)
    return figure
