"""Several methods over several seeds: a table, curves, and both in the forms that a paper needs."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure
from torch.nn import Module

from cmlib.course import experiments, plots
from cmlib.course.experiments import Fits
from cmlib.course.fonts import use_fonts_for
from cmlib.data.dataset import Dataset
from cmlib.errors import InputError
from cmlib.fits import Job, train_all
from cmlib.recipes import Recipe, as_recipe

LATEX = {"\\": r"\textbackslash{}", "^": r"\^{}", "~": r"\~{}", "±": r"$\pm$", "–": "--"}
LATEX |= {"λ": r"$\lambda$", "<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}", "*": "{*}"}
LATEX |= {sign: f"\\{sign}" for sign in "&%$#_{}"}
LATEX |= {"≤": r"$\le$", "≥": r"$\ge$", "×": r"$\times$", "−": "$-$", "≈": r"$\approx$"}
LATEX |= {c: rf"$\{unicodedata.name(c).split()[-1].lower()}$" for c in "αβγδεζηθικμνξπρστυφχψω"}
LATEX |= {c: rf"$\{unicodedata.name(c).split()[-1].title()}$" for c in "ΓΔΘΞΠΣΦΨΩ"}


@dataclass(frozen=True, eq=False)
class Comparison:
    models: Fits  # by name and seed
    results: pd.DataFrame  # a row for each of them, on the test split
    curves: pd.DataFrame  # their intervention curves
    ceiling: float | None

    @classmethod
    def of(cls, models: Fits, data: Dataset) -> "Comparison":
        return cls(models, *experiments.evaluate(models, data), experiments.ceiling(data))

    def summary(self) -> pd.DataFrame:
        """Percentages, as mean ± standard deviation over the seeds."""
        table = experiments.summarise(self.results, plots.METRICS)
        return table.rename(index=plots.label).rename_axis(None)

    def plot(self, title: str = "") -> Figure:
        """The curves. `.savefig("curves.pdf")` writes them to a file."""
        with plt.rc_context():
            plots.use_style()
            use_fonts_for(self.results["model"])
            figure = plots.curves(self.curves, self.ceiling, title)
            figure.draw_without_rendering()  # ticks are made late, and would miss the style
        plt.close(figure)  # or a notebook would show it twice
        return figure

    def to_latex(self) -> str:
        """The summary as a `tabular`, for the booktabs package."""
        table = self.summary().reset_index(names="Method")
        head, *rows = (
            " & ".join(map(_latex, row)) + r" \\" for row in [table.columns, *table.to_numpy()]
        )
        start = rf"\begin{{tabular}}{{l{'r' * (table.shape[1] - 1)}}}"
        return "\n".join(
            [start, r"\toprule", head, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", ""]
        )

    def __repr__(self) -> str:
        return self.summary().to_string()


def _latex(text: str) -> str:
    return re.sub(".", lambda match: LATEX.get(match[0], match[0]), text)


def as_job(method: Any, data: Dataset) -> Job:
    """A method is a recipe, a preset's name, a factory of modules, or (factory, recipe)."""
    if isinstance(method, Job):
        return method
    if isinstance(method, tuple) and len(method) == 2 and callable(method[0]):
        return Job(data, as_recipe(method[1]), method[0])
    if isinstance(method, Module):
        raise InputError(
            "Give a model's class and not a model, so that each seed can build its own."
        )
    return Job(data, Recipe(), method) if callable(method) else Job(data, as_recipe(method))


def compare(
    data: Dataset,
    methods: Mapping[str, Any],
    seeds: int | Iterable[int] = 3,
    *,
    device: str = "auto",
) -> Comparison:
    """Train each method with each seed, on every core and through the cache, and evaluate them.

    A factory is a class or a function that takes (data, recipe) or nothing, and returns an untrained
    module. A subclass of a built-in model needs no `__init__`.
    """
    numbers = [int(seed) for seed in (seeds if isinstance(seeds, Iterable) else range(seeds))]
    if not numbers or not isinstance(methods, Mapping) or not methods:
        raise InputError(
            "Give compare a dict with at least one name and method, and at least one seed."
        )
    jobs = {}
    for name, method in methods.items():
        job = as_job(method, data)
        for seed in numbers:
            jobs[str(name), seed] = replace(
                job, recipe=replace(job.recipe, seed=seed), device=device
            )
    return Comparison.of(dict(zip(jobs, train_all(list(jobs.values())), strict=True)), data)
