"""Choosing a device. test_gpu.py has what runs on one."""

from dataclasses import replace

import pytest
import torch

import cmlib
from cmlib import PRESETS, InputError, devices
from cmlib.cli import main
from cmlib.core import Trainer
from cmlib.training.jobs import Job


def test_running_out_of_memory_says_what_to_change_and_keeps_other_fits(small, cache, monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError

    cmlib.train(small, cmlib.Recipe(epochs=1))
    monkeypatch.setattr(Trainer, "step", full)
    with pytest.raises(InputError, match=r"ran out of memory. Lower batch_size \(256\)"):
        cmlib.train(small, cmlib.Recipe(epochs=2))
    assert len(list(cache.glob("fits/*/*.safetensors"))) == 1


@pytest.mark.parametrize("flags", ["--device cuda", "--gpus 0,1"])
def test_asking_for_a_gpu_that_is_not_there(flags, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert main(["run", "04", *flags.split()]) == 2
    assert "no cuda device on this machine. Use cpu or auto" in capsys.readouterr().err


@pytest.fixture
def a_gpu(monkeypatch):
    """One that PyTorch calls available, and that works."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(devices, "_cuda_problem", lambda: "")


@pytest.mark.parametrize(("cuda", "mps", "chosen"), [(1, 1, "cuda"), (0, 1, "mps"), (0, 0, "cpu")])
def test_the_device_is_chosen_automatically(a_gpu, monkeypatch, cuda, mps, chosen):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert devices.choose_device().type == chosen


def test_small_fits_on_features_stay_on_the_cpu_unless_a_gpu_is_named(a_gpu, small, pictures):
    recipe = PRESETS["hybrid_lint"]
    jobs = Job(small, recipe), Job(small, recipe, device="cuda"), Job(pictures, recipe)
    assert [job.where for job in jobs] == ["cpu", "cuda", "cuda"]
    assert Job(small, replace(recipe, hidden=100_000)).where == "cuda"


def test_a_gpu_with_no_kernels_is_named_and_left_alone(monkeypatch):
    def no_kernels(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch, "ones", no_kernels)
    monkeypatch.setattr(devices, "_cuda_problem", devices._cuda_problem.__wrapped__)
    with pytest.warns(UserWarning, match="no kernel image.*driver. Using the CPU"):
        assert devices.choose_device().type == "cpu"
    with pytest.raises(InputError, match="cannot compute on this GPU"):
        devices.choose_device("cuda")


@pytest.mark.parametrize("bf16", [True, False])
def test_a_gpu_always_gets_half_precision_and_a_cpu_only_bf16_if_asked(monkeypatch, bf16):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: bf16)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": bf16})
    found = [devices.half_precision(torch.device(kind)) for kind in ("cuda", "mps", "cpu")]
    assert found == [torch.bfloat16 if bf16 else torch.float16, None, None]
    assert devices.half_precision(devices.CPU, cpu_bf16=True) == (torch.bfloat16 if bf16 else None)
