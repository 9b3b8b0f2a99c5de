"""Fonts for the names in a user's data, which may be in any script."""

import warnings
from collections.abc import Iterable

import matplotlib.pyplot as plt
from matplotlib import font_manager

from cmlib.errors import listed


def use_fonts_for(names: Iterable[str]) -> None:
    """Add installed fonts until every letter of these names can be drawn, or say which cannot."""
    families = list(plt.rcParams["font.family"])
    lacking = {letter for name in names for letter in name if letter.isprintable()}
    for family in families:
        lacking -= _drawn_by(
            font_manager.findfont(font_manager.FontProperties(family=[family])), lacking
        )
    for font in sorted(font_manager.fontManager.ttflist, key=lambda font: font.name):
        is_placeholder = "Last Resort" in font.name  # it has a box for everything
        if lacking and not is_placeholder and (drawn := _drawn_by(font.fname, lacking)):
            families.append(font.name)
            lacking -= drawn
    plt.rcParams["font.family"] = families
    if lacking:
        warnings.warn(
            f"No installed font has {listed(sorted(lacking), 3)}, so figures show boxes for them. "
            "Install one that does, such as Noto Sans CJK, and then delete matplotlib's font list.",
            stacklevel=3,
        )
        # Or it is said again for every figure, and for every letter.
        warnings.filterwarnings("ignore", "No installed font has|Glyph .* missing from")


def _drawn_by(file: str, letters: set[str]) -> set[str]:
    try:
        font = font_manager.get_font(file)
    except (OSError, RuntimeError):  # it was uninstalled after matplotlib listed it
        return set()
    return {letter for letter in letters if font.get_char_index(ord(letter))}
