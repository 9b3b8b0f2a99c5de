"""One run of one chapter: its data, size and seeds, and where its figures go."""

import io
import json
import os
import platform
import re
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import partial
from html import escape
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
import PIL.Image
from IPython.display import Image, Markdown, display
from matplotlib.figure import Figure

from cmlib import __version__
from cmlib.core.interface import ConceptModel
from cmlib.course import plots, sizing
from cmlib.course.experiments import with_response
from cmlib.course.fine_tuned import saved_models
from cmlib.course.ledger import EVIDENCE, evidence, ledger, write_claims
from cmlib.course.outputs import Record, as_csv, replace_files, write_provenance
from cmlib.course.profiles import COMMON, OWN, STANDARD, checked, get_profile
from cmlib.course.stored import NAMES, SOURCES, stored_file, stored_table
from cmlib.data.dataset import Dataset
from cmlib.data.features import cache_features
from cmlib.data.loading import load_dataset
from cmlib.errors import InputError
from cmlib.evaluation.comparison import Comparison, Fits
from cmlib.measures.evidence import held_out
from cmlib.storage import digest
from cmlib.training import cluster
from cmlib.training.jobs import Job
from cmlib.training.recipes import PRESETS, Recipe

DPI = 130
SMOKE_WARNING = "Smoke profile: these numbers mean nothing."
DEFINING = ("model", "lambda_concept", "lambda_int", "randint")  # what makes a preset what it is
MAIN_SETTINGS = (*DEFINING, "epochs", "hidden", "lr", "predictor_lr")


def say(text: str) -> None:
    """Show Markdown prose, so that a sentence can quote the numbers of this run."""
    display(Markdown(text))


def literal(name: str) -> str:
    """A name from the data, escaped so that `say` shows it as it is."""
    return re.sub(
        r"[^\w\s,.:;()%=+'-]|(?<![^\W_])_|_(?![^\W_])",
        lambda match: f"<span>&#{ord(match[0])};</span>",
        name,
    )


def draw(figure: Figure, alt: str) -> None:
    """Show a diagram, which has no data behind it. `alt` describes it for those who cannot see it."""
    _display(_png(figure), alt)


def _png(figure: Figure) -> bytes:
    figure.savefig(png := io.BytesIO(), format="png", dpi=DPI, metadata={"Software": None})
    plt.close(figure)
    return png.getvalue()


def show_stored(folder: str, name: str, alt: str) -> None:
    """Show a figure that the project committed. Its caption names its data."""
    _display(stored_file(folder, f"{name}.png").read_bytes(), alt)


def _display(png: bytes, alt: str) -> None:
    inches = PIL.Image.open(io.BytesIO(png)).width / DPI
    display(Image(png, width=round(inches * plt.rcParams["figure.dpi"]), metadata={"alt": alt}))


def data_for(parameters: Mapping[str, Any]) -> Dataset:
    """The data that a chapter's parameters ask for."""
    cluster.prepare()
    images = get_profile(parameters["profile"]).fine_tunes
    if images and "image_size" not in parameters:
        raise InputError("The paper profile is for chapters 04 to 06.")
    source, backbone = parameters["dataset"], parameters["backbone"] or None
    names = "concepts", "label", "image", "crop", "image_size", "device"
    options = {name: parameters[name] for name in names if name in parameters}
    device = cluster.training_device(options["device"])  # workers may have one that we lack
    options["device"] = "auto" if cluster.configured() and device != "cpu" else device
    return load_dataset(source, backbone, images=images, centre_crop="auto", **options)


def _portable(value: Any) -> Any:
    """Results get shared, so a path keeps only its last part."""
    is_path = isinstance(value, str) and Path(value).name != value
    if is_path and os.path.exists(path := os.path.expanduser(value)):
        return f"path/to/{Path(path).resolve().name}"
    return value


def describe(data: Dataset) -> str:
    features = f"frozen {data.backbone} features" if data.backbone else "built in"
    if data.has_images:
        features = f"{data.backbone}, fine-tuned at {data.train.x.shape[-1]} pixels"
    return f"{data.name} ({features}), {len(data.concept_names)} concepts"


def _settings(recipes: Mapping[str, Recipe]) -> str:
    """An HTML table of the main settings, and of all others that are not the defaults."""
    unusual = {
        key for r in recipes.values() for key, v in vars(r).items() if v != getattr(Recipe, key)
    }
    rows = [key for key in vars(Recipe()) if key in {*unusual, *MAIN_SETTINGS} - {"seed"}]
    table = pd.DataFrame({name: vars(recipe) for name, recipe in recipes.items()})
    return table.loc[rows].to_html(border=0, float_format="{:g}".format)


class Study:
    """What every chapter's set-up cell makes. With `out` empty, figures are shown but not saved.

    It trains nothing. `presets` is `cmlib.PRESETS`, fitted to this run, and in the paper profile
    the author's recipes stand in for ours. `epochs`, unless it is 0, replaces that of every preset.
    """

    def __init__(
        self,
        chapter: str,
        data: Dataset,
        profile: str,
        device: str,
        out: str,
        n_seeds: int,
        epochs: int = 0,
        steps: int = STANDARD["steps"],
    ) -> None:
        cluster.prepare()
        self.chapter, self.profile, self.epochs = chapter, get_profile(profile), epochs
        self.loaded = data  # with the concepts that the incomplete set leaves out
        self.data = sizing.samples(data.incomplete(), self.profile)
        self.presets = self.presets_for(self.data)
        if self.profile.fine_tunes:
            self.presets = sizing.by_the_author(self.presets)
        self.steps = min(steps, 20) if self.profile.tiny else steps
        self.device = cluster.training_device(device)
        self.out = Path(out).expanduser() if out else None
        self.seeds = list(range(n_seeds))[: self.profile.max_seeds]
        self._fewer = ""  # words on the models that lack some of the seeds
        self.parameters: dict[str, Any] = {}  # those of the chapter that had an effect
        self._asked: dict[str, Any] = {}
        self._started, self._fingerprint = time.monotonic(), self.data.fingerprint
        self._tables: dict[str, pd.DataFrame] = {}
        self._changed: dict[str, dict[str, object]] = {}  # presets that were trained otherwise
        self._fits: dict[str, str] = {}  # the device of each one, by a hash of its weights
        plots.use_style()
        # The first optimiser would import this, and an interrupt would leave that import half done.
        import_module("torch._dynamo")

    @classmethod
    def start(cls, chapter: str, variables: Mapping[str, Any], **own: Any) -> "Study":
        """From a notebook's variables. `own` are the parameters that not every chapter has."""
        asked = checked({name: variables[name] for name in COMMON} | own)
        names = "profile", "device", "out", "n_seeds", "epochs", "steps"
        data = data_for(asked)
        study = cls(chapter, data, **{key: asked[key] for key in names if key in asked})
        study._asked = asked
        used = {"backbone": data.backbone, "image_size": data.has_images}
        used["n_seeds"] = len(study.seeds) == asked["n_seeds"]
        used["saved"] = bool(asked.get("saved"))
        used["steps"] = study.steps == asked.get("steps")
        asked = json.loads(os.environ.get(OWN, "{}")).get(chapter, {}) | asked
        study.parameters = {key: _portable(v) for key, v in asked.items() if used.get(key, True)}
        if study.out:
            write_provenance(study.out, {})  # refuses someone else's folder before any training
        return study

    def presets_for(self, data: Dataset) -> dict[str, Recipe]:
        """Every preset, at a size that suits this data and this profile."""
        sized = partial(sizing.sized, data=data, profile=self.profile, epochs=self.epochs)
        return {name: sized(recipe) for name, recipe in PRESETS.items()}

    def features(self) -> Dataset:
        """The data as feature vectors. Where it holds pictures, the frozen backbone makes them."""
        if not self.data.has_images:
            return self.data
        frozen = {"profile": "laptop", "backbone": self.data.backbone}
        return data_for(self._asked | frozen).incomplete()

    @property
    def source(self) -> str:
        """The data, backbone and seeds, in a few words."""
        return f"{describe(self.data)}, seeds {', '.join(map(str, self.seeds))}{self._fewer}"

    def saved(self, folder: str, recipes: Mapping[str, Recipe]) -> dict[str, list[ConceptModel]]:
        """These recipes' models from a folder. The run's seeds become those that it has."""
        models = saved_models(folder, self.data, recipes, len(self.seeds))
        self.seeds = self.seeds[: max(map(len, models.values()))]
        for name, own in models.items():
            if len(own) < len(self.seeds):
                self._fewer += f"; {plots.label(name)} has only {len(own)} of them"
        return models

    def _repr_markdown_(self) -> str:
        data, warning = self.data, f" **{SMOKE_WARNING}**" if self.profile.tiny else ""
        return (
            f"**This run:** {literal(self.source)}. It has {len(data.class_names)} classes, "
            f"{len(data.groups)} concept groups, and {len(data.train):,} / {len(data.val):,} / "
            f"{len(data.test):,} samples for training / validation / test.{warning}"
        )

    def record(self, fits: Fits) -> None:
        """Show the settings that these models were trained with, and keep their provenance."""
        recipes = {}
        for (name, _), model in fits.items():
            if (card := vars(model).get("card")) and card.history:  # it has been trained
                recipes[name] = card.recipe
                job = Job(self.data, card.recipe, device=self.device)
                self._fits[digest(*model.state_dict().values())] = job.where
                cache_features(model, "cpu" if self.device == "cpu" else "auto")
        for name in recipes.keys() & self.presets.keys():  # is it what its name says?
            preset, ours = vars(self.presets[name]), vars(recipes[name])
            self._changed[name] = {key: ours[key] for key in DEFINING if ours[key] != preset[key]}
        self._changed = {name: changed for name, changed in self._changed.items() if changed}
        say(f"<details><summary>These models' settings</summary>{_settings(recipes)}</details>")

    def results(self, comparison: Comparison) -> pd.DataFrame:
        """`record` a comparison on this run's data, and add how intervenable each model is."""
        self.record(comparison.models)
        return with_response(comparison, self.data)

    def can_measure(self) -> bool:
        """Whether the data has enough samples to estimate information. If not, it says why."""
        try:
            held_out(self.data)
        except InputError as error:
            say(f"**The sections that estimate information are skipped.** {literal(str(error))}")
            return False
        return True

    def show(
        self, name: str, figure: Figure, table: pd.DataFrame, source: str = "", alt: str = ""
    ) -> None:
        """Display a figure, captioned with its source, and save it with the table behind it.

        `alt` describes it for those who cannot see it. By default its titles and labels do.
        """
        alt = alt or plots.described(figure)
        caption = f"Data: {source or self.source}."
        plots.caption(figure, f"{caption} {SMOKE_WARNING}" if self.profile.tiny else caption)
        self._tables[name], png = table, _png(figure)
        _display(png, alt)
        if self.out:
            write_provenance(self.out, {})
            replace_files(self.out, {f"{name}.png": png, f"{name}.csv": as_csv(table)})
            write_provenance(self.out, {self.chapter: self._provenance()})
            if len(self._tables) == 1:  # the verdicts from this chapter's earlier run must go
                self.save_claims()

    def beside_stored(
        self, name: str, table: pd.DataFrame, *folders: str
    ) -> tuple[pd.DataFrame, str]:
        """A table with a column `data`, and words on the stored rows that a built-in set gets too."""
        folders = folders if self.data.is_built_in else ()
        stored = {f"{NAMES[folder]} (stored)": stored_table(folder, name) for folder in folders}
        both = pd.concat({self.data.name: table} | stored, names=["data"]).reset_index("data")
        return both.reset_index(drop=True), "".join(f"; stored: {SOURCES[f]}" for f in folders)

    def save_claims(self) -> None:
        """Derive claims.csv from the folder's tables."""
        if self.out and self._tables:
            write_provenance(self.out, {self.chapter: self._provenance()})
            write_claims(self.out, self.chapter)

    def verdicts(self) -> None:
        """Display the verdicts on the paper's claims that this chapter's tables allow, and save them."""
        self.save_claims()
        record = self._provenance()
        tables = {name: evidence(t, record) for name, t in self._tables.items() if name in EVIDENCE}
        for name, changed in self._changed.items():
            settings = ", ".join(f"`{field} = {value}`" for field, value in changed.items())
            say(f"No claim is judged on the {plots.label(name)}, since here it has {settings}.")
        for row in ledger(tables).itertuples():
            recipe = "the author's recipe" if row.recipe == "author" else "our recipe"
            notes = {f"With {recipe}": row.ours, "Control": row.control, "Fragile": row.fragile}
            if row.author_verdict:
                notes["With the author's recipe"] = f"{row.author_verdict}: {row.author_ours}"
            lines = [f"{heading}: {literal(str(text))}." for heading, text in notes.items() if text]
            heading = f"**{row.claim}: {row.verdict}.** *{literal(str(row.paper))}*"
            rule = f"<details><summary>The rule</summary>{escape(str(row.rule))}.</details>"
            say("  \n".join([heading, *lines]) + f"\n\n{rule}")

    def _provenance(self) -> Record:
        packages = {name: version(name) for name in ("torch", "numpy", "scikit-learn")}
        trained_on = ", ".join(sorted(set(self._fits.values()))) or "cpu"
        if self.parameters.get("saved"):  # a saved model does not record its device
            trained_on = "unknown"
        return {
            "dataset": self.data.name,
            "fingerprint": self._fingerprint,
            "concepts": self.data.concept_names,
            "backbone": self.data.backbone,
            "profile": self.profile.name,
            "image_size": self.data.train.x.shape[-1] if self.data.has_images else None,
            "epochs": self.epochs or None,
            "seeds": self.seeds,
            "parameters": self.parameters,
            "recipe": "author" if self.profile.fine_tunes else "ours",
            "changed": self._changed,
            "versions": {"cmlib": __version__, "python": platform.python_version(), **packages},
            "device": trained_on,
            "fits": len(self._fits),
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "seconds": round(time.monotonic() - self._started),
            "figures": list(self._tables),
        }
