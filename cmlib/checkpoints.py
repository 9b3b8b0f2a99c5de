"""How far a fit has come, kept in a file so that a killed run goes on to the same result."""

import io
import math
import os
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cmlib.data.dataset import Dataset
from cmlib.errors import InputError
from cmlib.recipes import Recipe
from cmlib.storage import digest, writing


@dataclass
class Progress:
    stage: int = 0
    epoch: int = 0  # finished, in this stage
    best: float = -math.inf  # the best validation score so far
    waited: int = 0  # epochs since then
    kept: dict[str, Tensor] = field(default_factory=dict)  # the weights that the fit would return


class Checkpoint:
    """With no `path`, it only holds the progress."""

    def __init__(
        self,
        path: str | os.PathLike[str] | None,
        module: torch.nn.Module,
        data: Dataset,
        recipe: Recipe,
        device: torch.device,
    ) -> None:
        self.path, self.device = Path(path) if path else None, device
        self.key = digest(module, recipe, data.fingerprint, device.type) if path else ""
        self._stored = self._read()
        self.progress = Progress(**self._stored.get("progress", {}))

    def _read(self) -> dict[str, Any]:
        if not (self.path and self.path.exists()):
            return {}
        try:
            stored = torch.load(self.path, "cpu", weights_only=True)
        except Exception as error:  # zip, pickle and torch each have errors of their own
            warnings.warn(f"Starting again: {self.path} is damaged ({error}).", stacklevel=4)
            return {}
        if not isinstance(stored, dict) or stored.get("key") != self.key:
            raise InputError(
                f"{self.path} is not a checkpoint of this recipe, module, data and device."
            )
        return stored

    def restore(self, *parts: Any) -> Progress:
        """Give the model, optimizer and schedule their stored state, and torch its random state."""
        stored, self._stored = self._stored, {}
        if stored:
            for part, state in zip(parts, stored["parts"], strict=True):
                part.load_state_dict(state)
            for module, state in zip(self._generators(), stored["random"], strict=True):
                module.set_rng_state(state)
        return self.progress

    def write(self, *parts: Any) -> None:
        if self.path:
            state = {
                "key": self.key,
                "progress": vars(self.progress),
                "parts": [part.state_dict() for part in parts],
                "random": [module.get_rng_state() for module in self._generators()],
            }
            torch.save(state, content := io.BytesIO())  # torch would not report a full disk plainly
            with writing(self.path) as scratch:
                scratch.write_bytes(content.getbuffer())

    def discard(self) -> None:
        if self.path:
            self.path.unlink(missing_ok=True)

    def next_stage(self) -> None:
        self.progress = Progress(stage=self.progress.stage + 1)

    def _generators(self) -> list[Any]:
        on_cpu = self.device.type == "cpu"
        return [torch] if on_cpu else [torch, torch.get_device_module(self.device)]
