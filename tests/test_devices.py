"""The meta device refuses both a tensor from another device and a read by the host."""

from dataclasses import replace

import pytest
import torch
from cmlib.training.descent import Descent
from cmlib.training.objective import Objective

import cmlib
from cmlib import PRESETS, InputError, devices, end_to_end, training
from cmlib.cli import main
from cmlib.course.study import Study
from cmlib.fits import Job
from cmlib.training import loop
from cmlib.training.recipes import stages

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


def backward(data, recipe, device):
    model, batch = Job(data, recipe).untrained().to(device).train(), data.train.to(device)
    objectives = [Objective(model, recipe, stage, batch.c) for stage in stages(recipe)]

    def step():
        for objective in objectives:
            objective(batch).backward()

    return model, step


@pytest.mark.parametrize("name", PRESETS)
def test_a_step_stays_on_its_device_and_never_reads_from_it(small, pictures, name):
    for data in (small, pictures):
        model, step = backward(data, PRESETS[name], torch.device("meta"))
        step()
        assert {p.grad.device.type for p in model.parameters() if p.grad is not None} == {"meta"}


def test_running_out_of_memory_says_what_to_change_and_keeps_other_fits(small, cache, monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError

    cmlib.train(small, cmlib.Recipe(epochs=1))
    monkeypatch.setattr(Objective, "__call__", full)
    with pytest.raises(InputError, match=r"ran out of memory. Lower batch_size \(256\)"):
        cmlib.train(small, cmlib.Recipe(epochs=2))
    assert len(list(cache.glob("fits/*.safetensors"))) == 1


@pytest.mark.parametrize("flags", ["--device cuda", "--gpus 0,1"])
def test_asking_for_a_gpu_that_is_not_there(flags, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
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


@pytest.mark.parametrize(("bf16", "dtype"), [(True, torch.bfloat16), (False, torch.float16)])
def test_every_cuda_device_gets_mixed_precision(monkeypatch, bf16, dtype):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: bf16)
    assert devices.half_precision(torch.device("cuda")) == dtype
    assert devices.half_precision(torch.device("mps")) is None


@pytest.mark.parametrize(("has_it", "dtype"), [(True, torch.bfloat16), (False, None)])
def test_a_cpu_uses_bf16_only_if_it_has_it_and_the_recipe_asks(monkeypatch, has_it, dtype):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_it})
    assert devices.half_precision(devices.CPU, cpu_bf16=True) == dtype
    assert devices.half_precision(devices.CPU) is None


@cuda
@pytest.mark.parametrize("name", PRESETS)
def test_a_cuda_step_never_waits_for_the_host(pictures, name):
    recipe = end_to_end(PRESETS[name])
    model, step = backward(pictures, recipe, torch.device("cuda"))
    optimizer = Descent(model, recipe, 1).optimizer
    try:
        for mode in ("default", "error"):  # the first step sets things up
            torch.cuda.set_sync_debug_mode(mode)
            step()
            optimizer.step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(p.isfinite().all() for p in model.parameters())


@cuda
@pytest.mark.parametrize("room", [True, False])
def test_cuda_learns_with_the_data_kept_or_streamed(small, monkeypatch, room):
    monkeypatch.setattr(loop, "has_room", lambda *_: room)
    model = cmlib.train(small, replace(PRESETS["hybrid_lint"], epochs=20), device="cuda")
    assert training.validate(model, small.test)["concept_auc"] > 0.9


@cuda
def test_a_chapter_fine_tunes_on_the_gpu_and_leaves_nothing_there(pictures):
    study = Study("test", pictures, "paper", "cuda", "", n_seeds=1, epochs=2)
    (model,) = study.train({"hybrid": PRESETS["hybrid_lint"]}).values()
    assert model(pictures.test.x).is_cpu and model.encoder.mean.is_cpu
    assert len(cmlib.intervention_curve(model, pictures)) == 4
