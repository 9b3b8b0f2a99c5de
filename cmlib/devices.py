"""Choosing where to compute."""

import torch

from cmlib.errors import InputError, unknown

DEVICES = ("auto", "cpu", "cuda", "mps")


def choose_device(name: str = "auto") -> torch.device:
    """The device with that name. `auto` is the first of CUDA, MPS and CPU that works here."""
    if name not in DEVICES:
        raise unknown("device", name, DEVICES)
    works = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    if name == "auto":
        name = next(kind for kind, available in works.items() if available)
    elif not works[name]:
        raise InputError(f"PyTorch finds no {name} device on this machine. Use cpu or auto.")
    return torch.device(name)
