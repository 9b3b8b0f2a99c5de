"""How far a fit has come, kept in a file so that a killed run goes on to the same result."""

import io
import os
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import nn

from cmlib.core.evaluation import Scores
from cmlib.core.loop import Trainer
from cmlib.core.recipe import Recipe, Stage
from cmlib.data.dataset import Dataset
from cmlib.errors import InputError
from cmlib.storage import digest, writing

PARTS = ("model", "optimizer", "schedule", "scaler")  # of a Trainer: each has a state_dict
VARIABLES = ("epoch", "steps", "best_score", "checks_since_best", "best_weights")


class Checkpoint:
    """With no `path`, it writes nothing.

    The file's first line names the fit. One that starts otherwise is not ours to replace or delete.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None,
        seconds: float,
        module: nn.Module,
        data: Dataset,
        recipe: Recipe,
        device: torch.device,
    ) -> None:
        self.path = Path(path).expanduser() if path else None
        self.seconds, self.written_at = seconds, time.monotonic()
        key = digest(module, recipe, data.fingerprint, device.type) if path else ""
        self.heading = f"cmlib checkpoint {key}\n".encode()
        on_cpu = device.type == "cpu"
        self.generators: list[Any] = [torch] if on_cpu else [torch, torch.get_device_module(device)]
        self.stored = self._read()
        self.stage: int = self.stored.get("stage", 0)
        self.history: list[dict[str, float]] = self.stored.get("history", [])  # each epoch's scores

    def _read(self) -> dict[str, Any]:
        if not (self.path and self.path.exists()):
            return {}
        content = self.path.read_bytes() if self.path.is_file() else None
        if content == b"":  # as `tempfile` makes them
            return {}
        if content is None or not content.startswith(self.heading):
            raise InputError(
                f"{self.path} is not a checkpoint of this recipe, module, data and device. It is "
                "left as it is: choose another path."
            )
        try:
            return torch.load(io.BytesIO(content[len(self.heading) :]), "cpu", weights_only=True)
        except Exception as error:  # zip, pickle and torch each have errors of their own
            warnings.warn(f"Starting again: {self.path} is damaged ({error}).", stacklevel=4)
            return {}

    def remaining(self, stages: list[Stage]) -> Iterator[Stage]:
        while self.stage < len(stages):
            yield stages[self.stage]
            self.stage += 1

    def restore(self, trainer: Trainer) -> None:
        """Put the stored state back, if there is one."""
        stored, self.stored = self.stored, {}
        if not stored:
            return
        for name in PARTS:
            getattr(trainer, name).load_state_dict(stored[name])
        for name in VARIABLES:
            setattr(trainer, name, stored[name])
        for generator, state in zip(self.generators, stored["random"], strict=True):
            generator.set_rng_state(state)

    def note_epoch(self, trainer: Trainer, scores: Scores) -> None:
        """Add the epoch to the history, and write the file if it is time to."""
        self.history.append({"stage": self.stage, **scores})
        if not self.path or time.monotonic() - self.written_at < self.seconds:
            return
        state = {
            "stage": self.stage,
            "history": self.history,
            "random": [generator.get_rng_state() for generator in self.generators],
            **{name: getattr(trainer, name).state_dict() for name in PARTS},
            **{name: getattr(trainer, name) for name in VARIABLES},
        }
        content = io.BytesIO()  # Python writes the file, since torch's error hides a full disk.
        torch.save(state, content)
        with writing(self.path) as scratch:
            scratch.write_bytes(self.heading + content.getvalue())
        self.written_at = time.monotonic()

    def discard(self) -> None:
        if self.path:
            self.path.unlink(missing_ok=True)
