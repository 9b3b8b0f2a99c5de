"""One run of one chapter: its data, size and seeds, and where its figures go."""

import platform
import re
import time
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from IPython.display import Markdown, display
from matplotlib.figure import Figure

from cmlib import __version__, plots
from cmlib.data.dataset import Dataset
from cmlib.devices import choose_device
from cmlib.errors import InputError
from cmlib.experiments import Fits
from cmlib.fits import train_all
from cmlib.profiles import get_profile
from cmlib.recipes import Recipe
from cmlib.results import write_figure, write_provenance, write_table

SMOKE_WARNING = "Smoke profile: these numbers mean nothing."


def say(text: str) -> None:
    """Show Markdown prose, so that a sentence can quote the numbers of this run."""
    display(Markdown(text))


def literal(name: str) -> str:
    """A name from the data, escaped so that `say` shows it as it is."""
    return re.sub(r"[^\w\s,.:()-]|_", lambda match: f"<span>&#{ord(match[0])};</span>", name)


class Study:
    """What every chapter's set-up cell makes. With `out` empty, figures are shown but not saved."""

    def __init__(
        self, chapter: str, data: Dataset, profile: str, device: str, out: str, n_seeds: int
    ) -> None:
        if n_seeds < 1:
            raise InputError(f"n_seeds must be at least 1, not {n_seeds}.")
        self.chapter, self.data, self.profile = chapter, data, get_profile(profile)
        self.device = choose_device(device).type
        self.out = Path(out) if out else None
        self.seeds = list(range(n_seeds))[: self.profile.max_seeds]
        self._started = time.monotonic()
        self._saved: dict[str, None] = {}
        plots.use_style()

    @property
    def source(self) -> str:
        """The data, backbone and seeds, in a few words."""
        data = self.data
        features = f"frozen {data.backbone} features" if data.backbone else "built in"
        seeds = ", ".join(map(str, self.seeds))
        return f"{data.name} ({features}), {len(data.concept_names)} concepts, seeds {seeds}"

    def _repr_markdown_(self) -> str:
        data, warning = self.data, f" **{SMOKE_WARNING}**" if self.profile.tiny else ""
        return (
            f"**This run:** {literal(self.source)}. It has {len(data.class_names)} classes, "
            f"{len(data.groups)} concept groups, and {len(data.train):,} / {len(data.val):,} / "
            f"{len(data.test):,} samples for training / validation / test.{warning}"
        )

    def train(self, recipes: Mapping[str, Recipe], data: Dataset | None = None) -> Fits:
        """Every recipe with every seed, at this profile's size. Finished fits are not repeated."""
        jobs = {
            (name, seed): self.profile.scale(replace(recipe, seed=seed))
            for name, recipe in recipes.items()
            for seed in self.seeds
        }
        models = train_all(data or self.data, list(jobs.values()), self.device)
        return dict(zip(jobs, models, strict=True))

    def show(self, name: str, figure: Figure, table: pd.DataFrame, source: str = "") -> None:
        """Display a figure, captioned with its source, and save it with the table behind it."""
        caption = f"Data: {source or self.source}."
        plots.caption(figure, f"{caption} {SMOKE_WARNING}" if self.profile.tiny else caption)
        if self.out:
            write_figure(figure, self.out / f"{name}.png")
            write_table(table, self.out / f"{name}.csv")
            self._saved[name] = None
            write_provenance(self.out, self.chapter, self._provenance())
        display(figure)
        plt.close(figure)

    def _provenance(self) -> dict[str, object]:
        packages = {name: version(name) for name in ("torch", "numpy", "scikit-learn")}
        return {
            "dataset": self.data.name,
            "fingerprint": self.data.fingerprint,
            "backbone": self.data.backbone,
            "profile": self.profile.name,
            "seeds": self.seeds,
            "versions": {"cmlib": __version__, "python": platform.python_version(), **packages},
            "device": self.device,
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "seconds": round(time.monotonic() - self._started),
            "figures": list(self._saved),
        }
