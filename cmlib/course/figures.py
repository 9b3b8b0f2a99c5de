"""The figures that are drawn from the evidence alone. Every verdict names one of them."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from cmlib.course import plots
from cmlib.course.evidence import Evidence, long_table, of_recipe, selected
from cmlib.course.profiles import SMOKE_WARNING
from cmlib.course.stored import PAPER
from cmlib.display.palette import label
from cmlib.measures.response import REPAIRED
from cmlib.measures.verdicts import ENOUGH

RECIPES = {"ours": "our recipe", "author": "the author's recipe"}
# The columns of main_results.csv. Each other table of fits has those that it draws too.
SCORES = (
    "model seed concept_auc accuracy full_intervention_accuracy intervention_auc "
    "concept_auc_thresholded gain repaired repaired_low repaired_high l_int_bits"
)
QUOTED = "accuracy concept_auc gain lead concept_share kept share"  # what a title may quote
NEEDED = "Needed to pass"


class Chart(NamedTuple):
    """The title quotes the means of roles, and of the `control`, which is whatever has no L_int.

    A chart is drawn only if the evidence has every number that its title quotes.
    """

    chapter: str
    title: str
    query: str  # for the fits that it shows
    draw: Callable[..., Figure]  # given the table, `title=` and any `columns=`
    columns: str = ""  # of the fits, with a panel of bars for each
    table: str = ""  # or the long table that it draws


CHARTS = {
    "main_results": Chart(
        "04_incomplete_cub",
        "Unaided, the Hybrid + L_int leads the Independent CBM by {hybrid_lint[lead]:z.1f} points",
        "reading == 'trained' and (role in ('baseline', 'independent', 'hybrid_tuned', 'hybrid_lint', "
        "'hybrid_plain', 'joint', 'pattern', 'pattern_hybrid', 'label_first') or "
        "role == 'dnn_lint' and (recipe == 'author' or image_size > 0))",
        plots.bars,
        columns="accuracy full_intervention_accuracy concept_auc",
    ),
    "intervention_curves": Chart(
        "04_incomplete_cub",
        "The Hybrid gains {hybrid_lint[gain]:z.0f} points with L_int, and {hybrid_tuned[gain]:z.0f} "
        "without",
        "reading == 'trained' and (baseline or role in ('hybrid_tuned', 'hybrid_lint', 'joint'))",
        plots.curves_under_ceiling,
        table="curves",
    ),
    "weight_agreement": Chart(
        "04_incomplete_cub",
        "In the Hybrid + L_int, the slots carry {hybrid_lint[concept_share]:.0f}% of the class scores",
        "with_data.notna() and (baseline or role in ('hybrid_tuned', 'hybrid_lint'))",
        plots.bars,
        columns="with_data concept_share",
    ),
    "conditions": Chart(
        "04_incomplete_cub",
        "With L_int, the residual keeps {hybrid_lint[kept]:z.0f}%, and the slots' share is "
        "{hybrid_lint[share]:z.0f}%",
        "image_size > 0 and share.notna() and reading == 'trained'",
        plots.bars,
        columns="kept share follows_slots",
    ),
    "ablation_curves": Chart(
        "05_ablations",
        "The plain CEM gains {cem_plain[gain]:z.1f} points, and with L_int it gains "
        "{cem_lint[gain]:z.1f}",
        "baseline or role in ('cem_plain', 'cem_randint', 'cem_lint')",
        plots.curves_under_ceiling,
        table="curves",
    ),
    "randint_sweep": Chart(
        "05_ablations",
        "RandInt takes the CEM's held-out L_int from {cem_plain[l_int_bits]:.2f} to "
        "{cem_randint[l_int_bits]:.2f} bits",
        "role in ('cem_plain', 'cem_randint')",
        partial(plots.bars, scale=1, digits=2),
        columns="l_int_bits",
    ),
    "sufficiency": Chart(
        "05_ablations",
        "A narrow residual keeps {narrow_lint[kept]:z.0f}% with L_int, and "
        "{narrow_control[kept]:z.0f}% without",
        "role in ('narrow_lint', 'narrow_control', 'hybrid_plain', 'hybrid_plain_lint')",
        partial(plots.bars, digits=0, marks=[("kept", NEEDED, ENOUGH)]),
        columns="kept relative_must_pass relative_must_fail",
        table="sufficiency",
    ),
    "keeps_but_ignores": Chart(
        "05_ablations",
        "Without L_int, the Hybrid keeps {control[kept]:z.0f}%, and gains {control[gain]:z.1f} points",
        "reading == 'trained' and sufficiency.notna() and lambda_concept == 1 and "
        "role in ('hybrid_plain', 'hybrid_plain_lint', 'hybrid_tuned', 'hybrid_lint')",
        partial(plots.bars, marks=[("kept", NEEDED, ENOUGH), ("repaired", NEEDED, REPAIRED)]),
        columns="kept gain repaired",
    ),
    "slot_alignment": Chart(
        "06_simplicity_bias",
        "With L_int and no concept loss, the slots detect the concepts at {dnn_lint[concept_auc]:.0f}%",
        "role in ('dnn_lint', 'dnn_control')",
        partial(
            plots.bars,
            marks=[
                ("concept_auc", "The paper, on CUB", PAPER["concept_auc"]["dnn_lint"] / 100),
                ("concept_auc", "Chance", 0.5),
            ],
        ),
        columns="concept_auc gain",
    ),
    "localization": Chart(
        "06_simplicity_bias",
        "Beside the residual of the Hybrid + L_int, the slots keep {hybrid_lint[share]:z.0f}% of their "
        "information",
        "role in ('hybrid_lint', 'hybrid_heavy') and localization.notna()",
        plots.localized,
        table="localization",
    ),
    "necessity": Chart(
        "06_simplicity_bias",
        "The Hybrid + L_int leads by {hybrid_lint[lead]:z.0f} points and gains "
        "{hybrid_lint[gain]:z.0f}, while its slots' share is {hybrid_lint[share]:z.0f}%",
        "role == 'hybrid_lint' and localization.notna()",
        partial(
            plots.bars,
            digits=0,
            marks=[
                ("lead", NEEDED, 0.1),
                ("repaired_low", NEEDED, REPAIRED),
                ("kept", NEEDED, ENOUGH),
                ("share", NEEDED, ENOUGH),
            ],
        ),
        columns="lead repaired_low kept share",
    ),
    "randint_curves": Chart(
        "09_appendix",
        "With RandInt, the CEM gains {cem_randint[gain]:z.1f} points, and the ProbCBM "
        "{probcbm_randint[gain]:z.1f}",
        "baseline or role in ('cem_plain', 'cem_randint', 'probcbm_randint')",
        plots.curves_under_ceiling,
        table="curves",
    ),
}


class Drawing(NamedTuple):
    """A chart, filled in with the rows of one recipe."""

    chart: str
    recipe: str
    name: str  # of its files
    title: str
    table: pd.DataFrame
    source: str
    fits: pd.DataFrame  # all the rows of that recipe and run, for the claims

    def figure(self) -> Figure:
        chart = CHARTS[self.chart]
        panels = {"columns": chart.columns.split()} if chart.columns else {}
        return chart.draw(self.table, title=self.title, **panels)


def drawings(evidence: Evidence, *names: str) -> Iterator[Drawing]:
    """These charts, or all, for each recipe that has their rows. Ours gets the plain name."""
    fits = cache(partial(of_recipe, evidence))
    for name in names or CHARTS:
        chart, prefix = CHARTS[name], ""
        for recipe in RECIPES if evidence else ():
            every = fits(recipe, chart.chapter)
            rows = selected(every, chart.query)
            try:
                title = chart.title.format_map(_means(rows))
            except KeyError:
                continue
            table = rows.reindex(columns=dict.fromkeys(f"{SCORES} {chart.columns}".split()))
            if chart.table:
                table = long_table(evidence, chart.table, rows).drop(columns="fit")
            if len(table):
                source = _source(rows, recipe)
                yield Drawing(name, recipe, prefix + name, title, table, source, every)
                prefix = "author_"


def _means(rows: pd.DataFrame) -> dict[str, pd.Series]:
    """In percent, apart from the loss."""
    rows = rows[rows["reading"] == "trained"]
    numbers = 100 * rows.filter(QUOTED.split()).astype(float)
    numbers["l_int_bits"] = rows["l_int_bits"]
    means = numbers.groupby(rows["role"]).mean()
    means.loc["control"] = numbers[rows["lambda_int"] == 0].mean()
    return {name: row.dropna() for name, row in means.iterrows()}


def _source(rows: pd.DataFrame, recipe: str) -> str:
    seeds = rows.groupby("model", sort=False)["seed"].agg(lambda each: ", ".join(map(str, each)))
    usual = max(seeds, key=len)
    words = [f"{rows['source'].mode()[0]}, {RECIPES[recipe]}, seeds {usual}"]
    words += [f"{label(model)}: seeds {own}" for model, own in seeds.items() if own != usual]
    if "erased" in set(rows["reading"]):
        words.append("beside an erased residual, f was trained afresh")
    if "smoke" in set(rows["profile"]):
        words.append(SMOKE_WARNING)
    return "; ".join(words)
