"""`cmlib.compare`: several methods, each trained with several seeds and then scored."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from numbers import Integral
from operator import index
from typing import Any

import pandas as pd
from torch.nn import Module

from cmlib.core.interface import ConceptModel
from cmlib.data.dataset import Dataset
from cmlib.display import palette
from cmlib.errors import MOST_REPEATS, InputError, check_flags, unknown
from cmlib.evaluation import latex
from cmlib.measures.curves import labelled_split
from cmlib.measures.estimates import UNKNOWN
from cmlib.measures.held_out import HELD_OUT, measurable_rows
from cmlib.measures.scorecard import Scorecard
from cmlib.training.checks import card_of
from cmlib.training.jobs import Job
from cmlib.training.recipes import Recipe, as_recipe
from cmlib.training.seen import check_unseen
from cmlib.training.sweeps import Key, train_all

Fits = dict[Key, ConceptModel]  # by name and seed
METRICS = {
    "concept_auc": "Concept ROC-AUC (%)",
    "accuracy": "Accuracy (%)",
    "full_intervention_accuracy": "All corrected (%)",
    "intervention_auc": "Curve area (%)",
    "kept": "Kept (%)",
    "share": "Share (%)",
}
PERCENTAGES = METRICS | {
    "gain": "Gain (points)",
    "repaired": "Gain (% of correctable errors)",
    "concept_auc_thresholded": "Thresholded ROC-AUC (%)",
    "follows_slots": "Follows slots (%)",
}
AXIS_NAMES = {"train": "Training", "val": "Validation", "test": "Test"}
Chosen = Sequence[str] | Mapping[str, str]  # columns of the results, perhaps with their headings


@dataclass(frozen=True, eq=False)
class Comparison:
    models: Fits
    results: pd.DataFrame  # a row for each model
    curves: pd.DataFrame  # their intervention curves
    ceiling: float | None
    split: str = "test"  # the one that they were scored on

    @property
    def _labels(self) -> dict[str, str]:
        return {name: palette.label_of(name, model) for (name, _), model in self.models.items()}

    def summary(self, columns: Chosen | None = None) -> pd.DataFrame:
        """Mean ± standard deviation over the seeds, with rates as percentages."""
        table = {}
        for name in columns or [name for name in METRICS if name in self.results]:
            if name not in self.results:
                raise unknown("column", name, self.results)
            heading = columns[name] if isinstance(columns, Mapping) else PERCENTAGES.get(name, name)
            table[heading] = self.results.groupby("model", sort=False)[name].agg(_cell, name)
        return pd.DataFrame(table).rename(index=self._labels).rename_axis(None)

    def plot(self, title: str = "", ax: Any = None) -> Any:
        """The figure of the curves: a new one in our style, or that of `ax` in your own."""
        import matplotlib.pyplot as plt  # slow to import

        from cmlib.display import charts

        with plt.rc_context():
            if ax is None:
                charts.use_style()
                figure = charts.curves(self.curves, self.ceiling, title, labels=self._labels)
                figure.draw_without_rendering()  # ticks are made late, and would miss the style
                plt.close(figure)  # or a notebook would show it twice
            else:
                figure = charts.curves(
                    self.curves, self.ceiling, title, ax, labels=self._labels, color=None
                )
                ax.autoscale(axis="y")
                ax.legend()
        (ax or figure.axes[0]).set_ylabel(f"{AXIS_NAMES[self.split]} accuracy (%)")
        return figure

    def to_latex(
        self, caption: str = "", escape: bool = True, columns: Chosen | None = None, label: str = ""
    ) -> str:
        """The summary for the booktabs package, inside a `table` if it has a caption or a label.

        Without `escape`, the methods' names and the caption are LaTeX already.
        """
        own = latex.escaped if escape else str
        given = set(self.results["model"])  # a preset is shown by our own name for it
        table = self.summary(columns)
        table.index = [own(name) if name in given else latex.escaped(name) for name in table.index]
        return latex.tabular(table, own(caption), label)

    def __repr__(self) -> str:
        return self.summary().to_string()


def _cell(values: pd.Series, column: str) -> str:
    """One method's values of a column, over its seeds."""
    values = values.dropna()
    if values.empty:
        return "–"
    if column == "kind" or column in vars(Recipe()):
        return ", ".join(values.astype(str).str.removesuffix(".0").unique())
    is_a_rate = column.removesuffix("_low").removesuffix("_high") in PERCENTAGES
    values, style = (100 * values, "z.1f") if is_a_rate else (values, "z.2f")
    spread = f" ± {values.std():{style}}" if len(values) > 1 else ""
    return f"{values.mean():{style}}{spread}"


def compare(
    data: Dataset,
    methods: Mapping[str, Any],
    seeds: int | Iterable[int] = 3,
    *,
    device: str = "auto",
    split: str = "test",
    measures: bool = False,
) -> Comparison:
    """Train each method with each seed, and score it on `split`. `measures` adds `kept` and `share`.

    A recipe trains on every core, and through the cache. A factory is a class or a function that
    takes (data, recipe) or nothing, and returns an untrained module. It trains in this process, each
    time. A list of trained models, one for each seed, is scored as it is.
    """
    # Data that cannot be scored is refused before anything is trained.
    check_flags(measures=measures)
    labelled_split(data, split)
    if not all(map(_are_trained, methods.values() if isinstance(methods, Mapping) else [])):
        check_unseen(Module(), data, split)
    if measures:
        measurable_rows(data, HELD_OUT if split == "test" else [split])

    cards, rows = {}, {}
    for key, model in each_fit(data, methods, seeds, device):
        card = cards[key] = Scorecard(model, data, split, key[1], scoring_device(device))
        rows[key] = card.scores()
        if measures:  # which stay unknown for a model with no residual
            rows[key] |= UNKNOWN.columns("kept") | UNKNOWN.columns("share")
            rows[key] |= card.sufficiency() | card.share()
    return collected(cards, rows, methods)


def scoring_device(device: str) -> str:
    """The device that a fit names need not be here, if other machines trained it."""
    return "cpu" if device == "cpu" else "auto"


def collected(
    cards: Mapping[Key, Scorecard], rows: Mapping[Key, Any], names: Iterable[object]
) -> Comparison:
    """These models' rows and curves as tables, with a column for each setting in which they differ."""
    cards = {key: cards[key] for name in names for key in cards if key[0] == str(name)}
    fits = {key: card.model for key, card in cards.items()}
    results = pd.DataFrame({"model": name, "seed": seed} | rows[name, seed] for name, seed in fits)
    results = results.join(differing_settings(fits))
    curves = pd.concat({key: card.tables["curves"] for key, card in cards.items()})
    curves = curves.droplevel(2).reset_index(names=["model", "seed"])
    first = next(iter(cards.values()))
    return Comparison(fits, results, curves, first.data.ceiling(first.split), first.split)


def settings_of(model: ConceptModel) -> dict[str, Any]:
    """The fields of the recipe that trained it, if we know that. Its `model` is called `kind` here."""
    card = card_of(model)
    if not (card and card.recipe):
        return {}
    settings = {"kind": card.recipe.model, **vars(card.recipe)}
    del settings["model"], settings["seed"], settings["for_fine_tuning"]
    return settings


def differing_settings(fits: Fits) -> pd.DataFrame:
    known = {row: settings_of(model) for row, model in enumerate(fits.values())}
    table = pd.DataFrame.from_dict({row: each for row, each in known.items() if each}, "index")
    return table.loc[:, table.nunique(dropna=False) > 1]


def each_fit(
    data: Dataset, methods: Mapping[str, Any], seeds: int | Iterable[int], device: str
) -> Iterator[tuple[Key, ConceptModel]]:
    """Every method's model for every seed, as soon as it is trained."""
    given: Any = range(int(seeds)) if isinstance(seeds, Integral) else seeds
    chosen = []
    with suppress(TypeError):  # it is no list of whole numbers
        chosen = list(dict.fromkeys(map(index, islice(given, MOST_REPEATS + 1))))
    if not 0 < len(chosen) <= MOST_REPEATS:
        raise InputError(
            f"seeds must be a count or a list, such as 3 or [42], of at most {MOST_REPEATS:,} seeds, "
            f"not {seeds!r:.80}."
        )
    if not isinstance(methods, Mapping) or not methods:
        raise InputError("Give compare a dict with at least one name and method.")
    jobs = {}
    for name, method in methods.items():
        if _are_trained(method):
            own_seeds = chosen if len(method) <= len(chosen) else range(len(method))
            for seed, model in zip(own_seeds, method, strict=False):
                yield (str(name), seed), model
        else:
            factory, recipe = _factory_and_recipe(method)
            for seed in chosen:
                jobs[str(name), seed] = Job(data, replace(recipe, seed=seed), factory, device)
    yield from train_all(jobs)


def _are_trained(method: Any) -> bool:
    return isinstance(method, list | tuple) and bool(method) and isinstance(method[-1], Module)


def _factory_and_recipe(method: Any) -> tuple[Any, Recipe]:
    """A method is a recipe, a preset's name, a factory of modules, or (factory, recipe)."""
    is_pair = isinstance(method, tuple) and len(method) == 2 and callable(method[0])
    factory, recipe = method if is_pair else (method, Recipe())
    if isinstance(factory, Module):
        raise InputError("Give a class and not a model, or else a list of trained models.")
    return (factory, as_recipe(recipe)) if callable(factory) else (None, as_recipe(method))
