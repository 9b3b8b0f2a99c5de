"""A summary as a LaTeX table that fits the page of an article."""

import unicodedata

import pandas as pd

SIGNS = {"\\": r"\textbackslash{}", "^": r"\^{}", "~": r"\~{}", "±": r"$\pm$", "–": "--"}
SIGNS |= {"λ": r"$\lambda$", "<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}", "*": "{*}"}
SIGNS |= {sign: f"\\{sign}" for sign in "&%$#_{}"}
SIGNS |= {"≤": r"$\le$", "≥": r"$\ge$", "×": r"$\times$", "−": "$-$", "≈": r"$\approx$"}
SIGNS |= {c: rf"$\{unicodedata.name(c).split()[-1].lower()}$" for c in "αβγδεζηθικμνξπρστυφχψω"}
SIGNS |= {c: rf"$\{unicodedata.name(c).split()[-1].title()}$" for c in "ΓΔΘΞΠΣΦΨΩ"}

LINE = 330  # points: an article's line, less a paragraph's indent
FONTS = {"": 5.0, r"\footnotesize": 4.25, r"\scriptsize": 4.0, r"\tiny": 3.4}  # a digit's width
GAP = 6  # points between two columns
NAME = 12  # letters that a line of the first column must have room for


def escaped(text: str) -> str:
    return "".join(SIGNS.get(letter, letter) for letter in text)


def tabular(table: pd.DataFrame, caption: str, label: str) -> str:
    """The index and the caption are LaTeX already. Long names wrap, and many columns get small type."""
    letters = sum(max(map(len, [*name.split(), *cells])) for name, cells in table.items())
    for font, width in FONTS.items():  # noqa: B007
        room = LINE - width * letters - GAP * table.shape[1]
        if room >= width * NAME:
            break
    wraps = 1.2 * width * max(map(len, table.index)) > room  # a letter is wider than a digit
    first = rf"p{{{max(room, width * NAME):.0f}pt}}" if wraps else "l"

    shown = table.map(escaped).rename(columns=_stacked).rename_axis("Method").reset_index()
    text = shown.style.hide().to_latex(
        column_format="@{}" + first + rf"@{{\hspace{{{GAP}pt}}}}r" * table.shape[1] + "@{}",
        hrules=True,
        caption=caption or None,
        label=label or None,
    )
    if font:
        text = text.replace(r"\begin{tabular}", "{" + font + r"\begin{tabular}")
        text = text.replace(r"\end{tabular}", r"\end{tabular}}")
    return text


def _stacked(heading: str) -> str:
    """A word to a line."""
    return r"\shortstack[r]{" + r"\\".join(map(escaped, heading.split())) + "}"
