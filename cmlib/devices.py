"""Where to compute, and how to make it repeat."""

import random
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from importlib import import_module

import numpy as np
import torch
from torch import nn

from cmlib.core.evaluation import device_of
from cmlib.errors import InputError, unknown

DEVICES = ("auto", "cpu", "cuda", "mps")
CPU = torch.device("cpu")
SMALL = 2_000_000  # weights: below this, a step is a few small products, and a core can take a fit


def choose_device(name: str = "auto") -> torch.device:
    """The device with that name. `auto` is the first of CUDA, MPS and CPU that works here."""
    if name not in DEVICES:
        raise unknown("device", name, DEVICES)
    if name in ("auto", "cuda") and torch.cuda.is_available():
        if not (problem := _cuda_problem()):
            return torch.device("cuda")
        if name == "cuda":
            raise InputError(problem)
        warnings.warn(f"{problem} Using the CPU.", stacklevel=1)
    if name in ("auto", "mps") and torch.backends.mps.is_available():
        return torch.device("mps")
    if name not in ("auto", "cpu"):
        raise InputError(f"PyTorch finds no {name} device on this machine. Use cpu or auto.")
    return CPU


@cache
def _cuda_problem() -> str:
    """PyTorch calls a GPU available even if it was built with no kernels for it, so we try one."""
    try:
        (torch.ones(1, device="cuda") + 1).item()
    except RuntimeError as error:
        if "out of memory" in str(error) or "busy" in str(error):
            raise InputError(
                "The GPU is busy, or short of memory. Stop other programs that use it, or use the "
                "cpu device."
            ) from error
        return (
            f"PyTorch {torch.__version__} cannot compute on this GPU "
            f"({str(error).splitlines()[0]}). Install a build that suits the GPU and its driver."
        )
    return ""


def import_optimizers() -> None:
    """Make the slow import that torch's first optimiser would make.

    An interrupt would leave it half done until a restart. It cannot reach another thread.
    """
    ThreadPoolExecutor(1).submit(import_module, "torch._dynamo").result()


def is_large(model: nn.Module) -> bool:
    return sum(p.numel() for p in model.parameters() if not nn.parameter.is_lazy(p)) >= SMALL


def device_for(model: nn.Module, name: str, pictures: bool) -> torch.device:
    """Where a model trains and is scored. `pictures` says that it holds a backbone.

    Under `auto`, a small model that is on the CPU stays there.
    """
    stays = name == "auto" and not pictures and not is_large(model) and device_of(model) == CPU
    return CPU if stays else choose_device(name)


def half_precision(device: torch.device, cpu_bf16: bool = False) -> torch.dtype | None:
    """What a backbone trains in: on CUDA bf16, or float16 without it. None stands for float32."""
    if device.type == "cpu" and cpu_bf16 and torch.cpu.get_capabilities().get("avx512_bf16"):
        return torch.bfloat16
    if device.type != "cuda":
        return None
    has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if has_bf16 else torch.float16


@contextmanager
def one_core() -> Iterator[None]:
    """Sums split over threads round differently, so one thread keeps a result off the core count.

    Small layers gain little from more threads anyway: a sweep runs a fit on each core instead.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def same_draws(seed: int = 0) -> torch.Generator:
    """A fresh generator with a fixed seed, so that whatever draws from it repeats."""
    return torch.Generator().manual_seed(seed)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch, numpy and Python for a block, and then give the caller's random state back."""
    on_cpu = device.type == "cpu"
    of_python, of_numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        with torch.random.fork_rng([] if on_cpu else [device], device_type=device.type):
            (torch.default_generator.manual_seed if on_cpu else torch.manual_seed)(seed)
            random.seed(seed)
            np.random.seed(seed % 2**32)  # noqa: NPY002
            yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)  # noqa: NPY002


@contextmanager
def visiting(model: nn.Module, device: torch.device, advice: str) -> Iterator[None]:
    """The model on `device` for a block, and then back. `advice` is for when memory runs out."""
    home = device_of(model)
    cudnn = torch.backends.cudnn
    was_benchmarking = cudnn.benchmark
    try:
        # Our inputs have fixed sizes, so it pays to time each way to convolve and keep the best.
        cudnn.benchmark = not cudnn.deterministic
        model.to(device)
        yield
    except torch.OutOfMemoryError as error:
        raise InputError(
            f"The GPU ran out of memory. {advice}, stop other programs that use it, or use the cpu "
            "device. Finished fits are kept."
        ) from error
    finally:
        cudnn.benchmark = was_benchmarking
        model.to(home)
