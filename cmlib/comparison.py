"""`cmlib.compare`: several methods over several seeds, as the table and the plot of a paper."""

import numbers
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd
from torch.nn import Module

from cmlib.core.evaluation import concept_auc, device_of
from cmlib.core.interface import Bottleneck, ConceptModel
from cmlib.data.dataset import Dataset
from cmlib.devices import device_for, visiting
from cmlib.errors import InputError
from cmlib.evaluation import accuracy_ceiling, caching_features, encode_all
from cmlib.fits.jobs import Job
from cmlib.fits.sweeps import for_each_seed, train_all
from cmlib.interventions import curve_area, intervention_curve
from cmlib.palette import METRICS, label
from cmlib.progress import Progress
from cmlib.training.checks import check_model
from cmlib.training.presets import as_recipe
from cmlib.training.recipes import Recipe

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Fits = dict[tuple[str, int], ConceptModel]  # by name and seed
SPLIT_NAMES = {"train": "Training", "val": "Validation", "test": "Test"}

LATEX = {"\\": r"\textbackslash{}", "^": r"\^{}", "~": r"\~{}", "±": r"$\pm$", "–": "--"}
LATEX |= {"λ": r"$\lambda$", "<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}", "*": "{*}"}
LATEX |= {sign: f"\\{sign}" for sign in "&%$#_{}"}
LATEX |= {"≤": r"$\le$", "≥": r"$\ge$", "×": r"$\times$", "−": "$-$", "≈": r"$\approx$"}
LATEX |= {c: rf"$\{unicodedata.name(c).split()[-1].lower()}$" for c in "αβγδεζηθικμνξπρστυφχψω"}
LATEX |= {c: rf"$\{unicodedata.name(c).split()[-1].title()}$" for c in "ΓΔΘΞΠΣΦΨΩ"}


@dataclass(frozen=True, eq=False)
class Comparison:
    models: Fits
    results: pd.DataFrame  # a row for each model
    curves: pd.DataFrame  # their intervention curves
    ceiling: float | None
    split: str = "test"  # the one that they were scored on

    @classmethod
    def of(
        cls, models: Fits, data: Dataset, split: str = "test", device: str | None = None
    ) -> "Comparison":
        return cls(models, *evaluate(models, data, split, device), ceiling(data, split), split)

    def summary(self) -> pd.DataFrame:
        """Percentages, as mean ± standard deviation over the seeds."""
        return summarise(self.results, METRICS).rename(index=label).rename_axis(None)

    def plot(self, title: str = "", ax: "Axes | None" = None) -> Any:
        """The figure of the curves: a new one in our style, or that of `ax` in your own."""
        import matplotlib.pyplot as plt  # slow to import

        from cmlib import plotting

        ylabel = f"{SPLIT_NAMES[self.split]} accuracy (%)"
        if ax is not None:
            plotting.draw_curves(ax, self.curves, self.ceiling, our_colours=False)
            ax.set(ylabel=ylabel, title=title or ax.get_title())
            ax.legend()
            return ax.figure
        with plt.rc_context():
            plotting.use_style()
            plotting.use_fonts_for(self.results["model"])
            figure = plotting.curves(self.curves, self.ceiling, title)
            figure.axes[0].set_ylabel(ylabel)
            figure.draw_without_rendering()  # ticks are made late, and would miss the style
        plt.close(figure)  # or a notebook would show it twice
        return figure

    def to_latex(self, caption: str = "", escape: bool = True) -> str:
        """The summary for the booktabs package: a `tabular`, inside a `table` if it has a caption.

        Without `escape`, the methods' names and the caption are LaTeX already.
        """
        names = summarise(self.results, METRICS)
        table = names.map(_latex).rename(columns=_latex)
        own = _latex if escape else str
        table.insert(
            0, "Method", [own(n) if label(n) == n else _latex(label(n)) for n in names.index]
        )
        return table.style.hide().to_latex(
            column_format="l" + "r" * len(METRICS), hrules=True, caption=own(caption) or None
        )

    def __repr__(self) -> str:
        return self.summary().to_string()


def _latex(text: str) -> str:
    return re.sub(".", lambda match: LATEX.get(match[0], match[0]), text)


def compare(
    data: Dataset,
    methods: Mapping[str, Any],
    seeds: int | Iterable[int] = 3,
    *,
    device: str = "auto",
    split: str = "test",
) -> Comparison:
    """Train each method with each seed, on every core and through the cache, and score it on `split`.

    A factory is a class or a function that takes (data, recipe) or nothing, and returns an untrained
    module. A subclass of a built-in model needs no `__init__`. A list of trained models, one for
    each seed, is scored as it is.
    """
    chosen = _seeds(seeds)
    data.split(split)  # refuses an unknown one, before anything is trained
    if not chosen or not isinstance(methods, Mapping) or not methods:
        raise InputError(
            "Give compare a dict with at least one name and method, and at least one seed."
        )
    models: Fits = {}
    jobs = {}
    for name, method in methods.items():
        if trained := _trained_models(method, data):
            own_seeds = chosen if len(chosen) == len(trained) else range(len(trained))
            models |= {(str(name), s): m for s, m in zip(own_seeds, trained, strict=True)}
        else:
            jobs[str(name)] = as_job(method, data)
    each = for_each_seed(jobs, chosen, device)
    models |= dict(zip(each, train_all(list(each.values())), strict=True))

    order = [str(name) for name in methods]
    models = dict(sorted(models.items(), key=lambda item: order.index(item[0][0])))
    # The device that a fit names need not be here, if other machines trained it.
    return Comparison.of(models, data, split, "cpu" if device == "cpu" else "auto")


def _seeds(seeds: Any) -> list[int]:
    each = list(seeds) if isinstance(seeds, Iterable) else [seeds]
    each = [seed.item() if hasattr(seed, "item") else seed for seed in each]  # from an array
    whole = all(isinstance(seed, numbers.Real) and float(seed).is_integer() for seed in each)
    if not whole or isinstance(seeds, bytes):
        raise InputError(
            f"seeds must be a count, such as 3, or a list, such as [42], not {seeds!r}."
        )
    return [int(seed) for seed in each] if isinstance(seeds, Iterable) else [*range(int(seeds))]


def _trained_models(method: Any, data: Dataset) -> list[ConceptModel]:
    """The models that a method consists of, or none if it has to be trained."""
    if isinstance(method, Module) and getattr(getattr(method, "card", None), "history", None):
        method = [method]
    if not isinstance(method, list | tuple) or not all(isinstance(m, Module) for m in method):
        return []
    for model in method:
        check_model(model, data)
    return list(method)


def as_job(method: Any, data: Dataset) -> Job:
    """A method is a recipe, a preset's name, a factory of modules, or (factory, recipe)."""
    if isinstance(method, Job):
        return method
    is_pair = isinstance(method, tuple) and len(method) == 2 and callable(method[0])
    if isinstance(method[0] if is_pair else method, Module):
        raise InputError(
            "Give a model's class and not a model, so that each seed can build its own. To score "
            "models that are trained already, give a list of them."
        )
    if is_pair:
        return Job(data, as_recipe(method[1]), method[0])
    return Job(data, Recipe(), method) if callable(method) else Job(data, as_recipe(method))


def evaluate(
    fits: Fits, data: Dataset, split: str = "test", device: str | None = None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row of results for each fit, and all their intervention curves. Each is encoded once.

    With `device`, a large model encodes there, and a fine-tuned backbone's features are cached.
    """
    samples, rows, curves = data.split(split), [], []
    for (name, seed), model in Progress("Models", fits.items()):
        check_model(model, data)
        b = _encoded(model, data, split, device)
        curve = intervention_curve(model, data, split=split, seed=seed, encoded=b)
        curves.append(curve.assign(model=name, seed=seed)[["model", "seed", *curve.columns]])
        rows.append(
            {
                "model": name,
                "seed": seed,
                "concept_auc": concept_auc(b, samples.c),
                "accuracy": curve["accuracy"].iloc[0],
                "full_intervention_accuracy": curve["accuracy"].iloc[-1],
                "intervention_auc": curve_area(curve),
                "concept_auc_thresholded": concept_auc(b, samples.c, thresholded=True),
            }
        )
    return pd.DataFrame(rows), pd.concat(curves, ignore_index=True)


def _encoded(model: ConceptModel, data: Dataset, split: str, device: str | None) -> Bottleneck:
    x = data.split(split).x
    if device is None:
        return encode_all(model, x)
    home, where = device_of(model), device_for(model, device, data.has_images)
    with visiting(model, where, "Use smaller inputs"), caching_features(model, device):
        return encode_all(model, x).to(home)


def ceiling(data: Dataset, split: str = "test") -> float | None:
    """The best accuracy that the true concepts alone allow, if they are fixed per class.

    For a generated world it is the expected accuracy, which a finite split can pass by luck.
    """
    if data.world is not None:
        return accuracy_ceiling(data.world.concepts, data.world.prior)
    if data.concept_table is None:
        return None
    counts = data.split(split).y.bincount(minlength=len(data.class_names))
    return accuracy_ceiling(data.concept_table, counts)


def summarise(
    results: pd.DataFrame,
    columns: Sequence[str] | Mapping[str, str],
    by: str | list[str] = "model",
    scale: float = 100,
    digits: int = 1,
) -> pd.DataFrame:
    """Text cells of mean ± standard deviation over seeds. A mapping also renames the columns."""

    def cell(values: pd.Series) -> str:
        values = scale * values.dropna()
        spread = f" ± {values.std():.{digits}f}" if len(values) > 1 else ""
        return f"{values.mean():.{digits}f}{spread}" if len(values) else "–"

    table = results.groupby(by, sort=False)[list(columns)].agg(cell)
    return table.rename(columns=columns) if isinstance(columns, Mapping) else table
