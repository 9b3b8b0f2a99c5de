"""One run of one chapter: its data, size and seeds, and where its evidence and figures go."""

import json
import os
import platform
from collections.abc import Mapping
from datetime import UTC, datetime
from html import escape
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from cmlib import __version__
from cmlib.course import ledger, plots, sizing
from cmlib.course.cells import literal, say, show_png
from cmlib.course.evidence import Evidence, add_evidence, merged
from cmlib.course.experiments import without_gaps
from cmlib.course.figures import RECIPES, drawings
from cmlib.course.outputs import as_csv, read_provenance, replace_files, write_provenance
from cmlib.course.profiles import COMMON, OWN, SMOKE_WARNING, STANDARD, checked, get_profile
from cmlib.course.rows import describe, rows_of, run_columns
from cmlib.data.dataset import Dataset
from cmlib.data.features import cache_features
from cmlib.data.loading import load_dataset
from cmlib.devices import import_optimizers
from cmlib.errors import InputError
from cmlib.evaluation.comparison import (
    Comparison,
    collected,
    differing_settings,
    each_fit,
    scoring_device,
    settings_of,
)
from cmlib.measures.held_out import measurable_rows
from cmlib.measures.scorecard import Scorecard
from cmlib.training import cluster
from cmlib.training.checks import card_of
from cmlib.training.jobs import Job
from cmlib.training.recipes import Recipe


def data_for(parameters: Mapping[str, Any]) -> Dataset:
    """The data that a chapter's parameters ask for."""
    cluster.prepare()
    profile = get_profile(parameters["profile"])
    if profile.image_size and "image_size" not in parameters:
        raise InputError(f"The {profile.name} profile is for chapters 04 to 06.")
    device = cluster.training_device(parameters["device"])  # workers may have one that we lack
    return load_dataset(
        parameters["dataset"],
        parameters["backbone"] or None,
        images=bool(profile.image_size),
        image_size=parameters.get("image_size") or profile.image_size,
        centre_crop=profile.by_the_author and "auto",
        device="auto" if cluster.configured() and device != "cpu" else device,
        **{name: parameters[name] for name in ("concepts", "label", "image", "crop")},
    )


def _portable(value: Any) -> Any:
    """Results get shared, so a path keeps only its last part."""
    is_path = isinstance(value, str) and Path(value).name != value
    if is_path and os.path.exists(path := os.path.expanduser(value)):
        return f"path/to/{Path(path).resolve().name}"
    return value


class Study:
    """What every chapter's set-up cell makes. With `out` empty, figures are shown but not saved.

    `asked` are the chapter's parameters, and the others keep their standard values. `presets` is
    `cmlib.PRESETS`, fitted to this run. In the paper profile the author's recipes stand in for ours.
    """

    def __init__(self, chapter: str, data: Dataset, **asked: Any) -> None:
        cluster.prepare()
        self.chapter, self.asked = chapter, asked
        self.settings = settings = STANDARD | asked
        self.profile = get_profile(settings["profile"])
        self.loaded = data  # with the concepts that the incomplete set leaves out
        self.data = sizing.samples(data.incomplete(), self.profile)
        self.cast = sizing.cast(self.data, self.profile, settings["epochs"], settings["lambda_int"])
        self.presets = sizing.for_profile(self.cast, self.profile)
        papers = sizing.cast(self.data, self.profile, settings["epochs"])
        self._papers = sizing.for_profile(papers, self.profile)  # with the paper's weight of L_int
        self.steps = min(settings["steps"], 20) if self.profile.tiny else settings["steps"]
        self.device = cluster.training_device(settings["device"])
        self.out = Path(settings["out"]).expanduser() if settings["out"] else None
        count = range(settings["n_seeds"])[: self.profile.max_seeds]
        self.seeds = [settings["first_seed"] + i for i in count]
        self.evidence: Evidence = {}  # of this run alone

        self._run = run_columns(self.data, settings) | {"chapter": chapter}
        self._started = datetime.now(UTC)
        self._fingerprint = self.data.fingerprint
        self._figures: list[str] = []
        self._changed: dict[str, dict[str, object]] = {}  # presets that were trained otherwise
        plots.use_style()
        import_optimizers()  # for the chapter's own loop
        if self.out:
            write_provenance(self.out, {})  # refuses someone else's folder before any training

    @classmethod
    def start(cls, chapter: str, variables: Mapping[str, Any], **own: Any) -> "Study":
        """From a notebook's variables. `own` are the parameters that not every chapter has."""
        asked = checked({name: variables[name] for name in COMMON} | own)
        return cls(chapter, data_for(asked), **asked)

    def for_the_lesson(self) -> Dataset:
        """The data as a student's own loop needs it: feature vectors, and no gap in a training label."""
        if not self.data.has_images:
            return without_gaps(self.data)
        frozen = {"profile": "laptop", "backbone": self.data.backbone}
        return without_gaps(data_for(self.settings | frozen).incomplete())

    def suitable(self, *names: str) -> dict[str, Recipe]:
        """These presets, without any that refuses this data. It says why."""
        recipes = {name: self.presets[name] for name in names}
        for name in [name for name in names if recipes[name].model.startswith("pattern")]:
            model: Any = Job(self.data, recipes[name]).untrained(pretrained=False)
            try:
                model.before_training(self.data.train, self.data.val)
            except InputError as error:
                say(f"The {plots.label(name)} is left out. {error}")
                del recipes[name]
        return recipes

    def source(self, data: Dataset | None = None, seeds: list[int] | None = None) -> str:
        """The data, backbone and seeds, in a few words."""
        return f"{describe(data or self.data)}, seeds {', '.join(map(str, seeds or self.seeds))}"

    def _repr_markdown_(self) -> str:
        warning = f" **{SMOKE_WARNING}.**" if self.profile.tiny else ""
        return f"The data set is **{literal(describe(self.data))}**.{warning}"

    def can_measure(self) -> bool:
        """Whether the data has enough samples to estimate information. If not, it says why."""
        try:
            measurable_rows(self.data)
        except InputError as error:
            say(f"**The sections that estimate information are skipped.** {literal(str(error))}")
            return False
        return True

    def compare(
        self,
        methods: Mapping[str, Any],
        *measures: str,
        reading: str = "trained",
    ) -> Comparison:
        """`cmlib.compare`, with these `measures` of the scorecard. Each fit joins the evidence.

        `reading` says what was done to the models after training, if anything.
        """
        cards, rows, unsaved = {}, {}, []
        for key, model in each_fit(self.data, methods, self.seeds, self.device):
            name, seed = key
            cache_features(model, scoring_device(self.device))
            card = cards[key] = Scorecard(
                model, self.data, "test", seed, scoring_device(self.device)
            )
            rows[key] = card.scores()
            for measure in measures:
                rows[key] |= getattr(card, measure)()
            about = self._run | {"model": name, "reading": reading, "device": self._device(model)}
            unsaved.append(rows_of(card, about, rows[key], self.cast))
            self._note_changes(name, model)
            if self.data.has_images:  # this fit took minutes or hours, and the next will too
                self._add_evidence(unsaved)
        self._add_evidence(unsaved)
        comparison = collected(cards, rows, methods)
        if differing := list(differing_settings(comparison.models)):
            html = comparison.summary(differing).T.to_html(border=0)
            say(f"<details><summary>How these models' settings differ</summary>{html}</details>")
        return comparison

    def _add_evidence(self, fits: list[Evidence]) -> None:
        self.evidence = merged(self.evidence, *fits)
        if self.out:
            add_evidence(self.out, self.evidence)

    def _device(self, model: Any) -> str:
        """The one that trained it. A saved model does not record that."""
        card = card_of(model)
        if self.settings["saved"] or not (card and card.recipe):
            return "unknown"
        return Job(self.data, card.recipe, device=self.device).where

    def _note_changes(self, name: str, model: Any) -> None:
        """In which settings a model differs from the paper's of the same name, if there is one."""
        paper = self._papers.get(name)
        if changed := {k: v for k, v in settings_of(model).items() if v != getattr(paper, k, v)}:
            self._changed[name] = changed

    def show(
        self, name: str, figure: Figure, table: pd.DataFrame, source: str = "", alt: str = ""
    ) -> None:
        """Display a figure, captioned with its source, and save it with the table behind it.

        `alt` describes it for those who cannot see it. By default its titles and labels do.
        """
        source = source or self.source()
        if self.profile.tiny:
            source += f"; {SMOKE_WARNING}"
        png = self._display(name, figure, source, alt)
        if self.out:
            self._save_provenance(self.out)
            replace_files(self.out, {f"{name}.png": png, f"{name}.csv": as_csv(table)})

    def show_evidence(self, *charts: str, recipe: str = "") -> None:
        """Display these of figures.CHARTS from this run's rows. `verdicts` saves the folder's."""
        for drawing in drawings(self.evidence, *charts):
            if recipe in ("", drawing.recipe):
                self._display(drawing.name, drawing.figure(), drawing.source)

    def _display(self, name: str, figure: Figure, source: str, alt: str = "") -> bytes:
        alt = alt or plots.described(figure)
        png = plots.png(figure, source)
        show_png(png, alt)
        self._figures.append(name)
        return png

    def verdicts(self, *claims: str) -> None:
        """Display this run's verdicts on these claims, and bring the folder's up to date."""
        if self.out:
            self._save_provenance(self.out)
            ledger.publish(self.out)
        for name, changed in self._changed.items():
            say(f"No claim is judged on the {plots.label(name)}, since here it has `{changed}`.")
        for row in ledger.verdicts(self.evidence, list(drawings(self.evidence))):
            if row["claim"] in claims:
                heading = f"**{row['claim']}, with {RECIPES[row['recipe']]}: {row['verdict']}.**"
                lines = [f"{heading} *{literal(row['paper'])}*", *map(literal, ledger.details(row))]
                rule = f"<details><summary>The rule</summary>{escape(row['rule'])}.</details>"
                say("  \n".join(lines) + f"\n\n{rule}")

    def _save_provenance(self, folder: Path) -> None:
        asked = json.loads(os.environ.get(OWN, "{}")).get(self.chapter, {}) | self.asked
        # The data or the profile may have overruled these.
        asked |= {"n_seeds": len(self.seeds), "steps": self.steps}
        asked |= {name: self._run[name] for name in ("backbone", "image_size")}
        fits = (
            self.evidence["fits"].query("reading == 'trained'")["device"] if self.evidence else []
        )
        packages = {name: version(name) for name in ("torch", "numpy", "scikit-learn")}
        record: dict[str, Any] = {
            "dataset": self.data.name,
            "fingerprint": self._fingerprint,
            "concepts": self.data.concept_names,
            "backbone": self.data.backbone,
            "profile": self.profile.name,
            "image_size": self._run["image_size"] or None,
            "epochs": self.settings["epochs"] or None,
            "seeds": self.seeds,
            "parameters": {name: _portable(value) for name, value in asked.items()},
            "recipe": "author" if self.profile.by_the_author else "ours",
            "changed": self._changed,
            "versions": {"cmlib": __version__, "python": platform.python_version(), **packages},
            "device": ", ".join(sorted(set(fits))) or "cpu",
            "fits": len(fits),
            "time": datetime.now(UTC).isoformat(),
            "seconds": round((datetime.now(UTC) - self._started).total_seconds()),
            "figures": list(dict.fromkeys(self._figures)),
        }
        other = read_provenance(folder).get(self.chapter, record)
        if (
            other.get("time", "") > self._started.isoformat()
            and other["fingerprint"] != self._fingerprint
        ):
            raise InputError(f"A run on other data is writing to {folder}. Choose another folder.")
        write_provenance(folder, {self.chapter: record})
