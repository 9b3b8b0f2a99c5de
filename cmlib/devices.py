"""Choosing where to compute."""

from collections.abc import Iterator
from contextlib import contextmanager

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


def has_room(tensor: torch.Tensor, device: torch.device) -> bool:
    """Whether to keep a whole split on the device, or else send it over one batch at a time."""
    if device.type == "cuda":
        return tensor.nbytes < torch.cuda.mem_get_info(device)[0] / 2
    return device.type == "cpu" or tensor.nbytes < 2**30


@contextmanager
def explained_if_out_of_memory(advice: str = "Lower image_size") -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise InputError(
            f"The GPU ran out of memory. {advice}, stop other programs that use it, or use the cpu "
            "device. Finished fits are kept."
        ) from error
