"""The meta device refuses both a tensor from another device and a read by the host."""

from dataclasses import replace

import pytest
import torch

import cmlib
from cmlib import PRESETS, InputError, end_to_end, training
from cmlib.cli import main
from cmlib.fits import Job
from cmlib.course.study import Study
from cmlib.training import make_optimizer, objective, stages

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


def backward(data, recipe, device):
    model, batch = Job(data, recipe).untrained().to(device).train(), data.train.to(device)
    balance = training._balance(batch.c)

    def step():
        for stage in stages(recipe):
            objective(model, batch, stage, recipe, balance).backward()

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
    monkeypatch.setattr(training, "objective", full)
    with pytest.raises(InputError, match=r"ran out of memory. Lower batch_size \(256\)"):
        cmlib.train(small, cmlib.Recipe(epochs=2))
    assert len(list(cache.glob("fits/*.safetensors"))) == 1


@pytest.mark.parametrize("flags", ["--device cuda", "--gpus 0,1"])
def test_asking_for_a_gpu_that_is_not_there(flags, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert main(["run", "04", *flags.split()]) == 2
    assert "no cuda device on this machine. Use cpu or auto" in capsys.readouterr().err


@cuda
@pytest.mark.parametrize("name", PRESETS)
def test_a_cuda_step_never_waits_for_the_host(pictures, name):
    recipe = end_to_end(PRESETS[name])
    model, step = backward(pictures, recipe, torch.device("cuda"))
    optimizer = make_optimizer(model, recipe)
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
    monkeypatch.setattr(training, "has_room", lambda *_: room)
    model = cmlib.train(small, replace(PRESETS["hybrid_lint"], epochs=20), device="cuda")
    assert training.validate(model, small.test)["concept_auc"] > 0.9


@cuda
def test_a_chapter_fine_tunes_on_the_gpu_and_leaves_nothing_there(pictures):
    study = Study("test", pictures, "paper", "cuda", "", n_seeds=1, epochs=2)
    (model,) = study.train({"hybrid": PRESETS["hybrid_lint"]}).values()
    assert model(pictures.test.x).is_cpu and model.encoder.mean.is_cpu
    assert len(cmlib.intervention_curve(model, pictures)) == 4
