"""What runs on a GPU. Each kind of device is the real one if it is here, and otherwise a pretend one."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import pandas as pd
import pytest
import torch
from by_hand import Layers, validate
from pretend_gpu import pretend
from torch import nn

import cmlib
from cmlib import PRESETS, end_to_end
from cmlib.cli.chapters import find_chapters
from cmlib.core import Trainer
from cmlib.course.study import Study
from cmlib.training.jobs import Job
from cmlib.training.recipes import stages

REAL = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
only_pretend = pytest.mark.skipif(REAL["cuda"], reason="a real CUDA device cannot be replaced")
QUICK = replace(PRESETS["hybrid_lint"], hidden=16, epochs=2)


@pytest.fixture(params=["cuda", "mps"])
def device(request, small, pictures):
    if REAL["cuda"] and request.param == "mps":
        pytest.skip("a real CUDA device would be chosen before the pretend MPS")
    with nullcontext() if REAL[request.param] else pretend(request.param) as gpu:
        yield request.param
    assert gpu is None or gpu.operations, "nothing ran on the device"


def cuda(bf16):
    """A CUDA device. Without `bf16` it trains in float16, as an older GPU would."""
    if not REAL["cuda"]:
        return pretend(bf16=bf16)
    return patch.object(torch.cuda, "is_bf16_supported", lambda **_: bf16)


def fine_tuning(name, epochs=1):
    return replace(end_to_end(PRESETS[name]), epochs=epochs)


@pytest.mark.parametrize("name", PRESETS)
def test_a_step_never_makes_the_host_wait(small, pictures, name):
    with nullcontext() if REAL["cuda"] else pretend() as gpu:
        on_features = replace(PRESETS[name], hidden=8)
        for data, recipe in ((pictures, fine_tuning(name)), (small, on_features)):
            model, batch = Job(data, recipe).untrained().cuda(), data.val[:6].to("cuda")
            for stage in stages(recipe):
                trainer = Trainer(model.train(), batch, batch, recipe, stage)
                trainer.step(batch)  # the first one sets things up
                assert waits_in(trainer, batch, gpu) == []
            assert all(p.isfinite().all() and p.is_cuda for p in model.parameters())


def waits_in(trainer, batch, gpu):
    if gpu is not None:
        gpu.waits.clear()
        trainer.step(batch)
        return gpu.waits
    torch.cuda.set_sync_debug_mode("warn" if trainer.scaler.is_enabled() else "error")
    try:
        trainer.step(batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return []


@pytest.mark.slow
@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_trains_on_the_device_and_comes_back(device, pictures, name):
    model = cmlib.train(pictures, fine_tuning(name), device=device)
    assert all(t.is_cpu and t.isfinite().all() for t in model.state_dict().values())


@pytest.mark.slow
@pytest.mark.parametrize("room", [True, False])
def test_it_learns_with_the_data_kept_there_or_sent_in_batches(device, small, monkeypatch, room):
    if not room:
        monkeypatch.setattr("cmlib.training.fitting._room", lambda _: 0)
    recipe = replace(QUICK, hidden=64, epochs=10, lr=0.02, class_weights="balanced")
    assert validate(cmlib.train(small, recipe, device=device), small.test)["concept_auc"] > 0.9


def test_a_chapters_model_leaves_nothing_there_and_can_be_moved_there(device, pictures):
    study = Study("test", pictures, profile="paper", device=device, n_seeds=1, epochs=2)
    model = cmlib.train(pictures, study.presets["hybrid_lint"], device=device)
    study.compare({"hybrid": [model]})
    assert model(pictures.test.x).is_cpu and model.encoder.mean.is_cpu
    here = cmlib.intervention_curve(model, pictures)
    pd.testing.assert_frame_equal(cmlib.intervention_curve(model.to(device), pictures), here)


def test_compare_and_fit_choose_the_same_device_for_a_large_model(device, monkeypatch):
    x = torch.rand(40, 3, 4, 4)
    data = cmlib.make_dataset(torch.utils.data.TensorDataset(x), x[:, 0, 0, :1], [0, 1] * 20)
    step, places = Trainer.step, set()
    monkeypatch.setattr(Trainer, "step", lambda t, b: places.add(b.x.device.type) or step(t, b))
    large = Layers(nn.Conv2d(3, 1, 4), 1, 2)
    large.unused = nn.Parameter(torch.zeros(2_000_000))  # as many weights as a backbone has
    cmlib.compare(data, {"mine": (lambda: large, QUICK)}, seeds=1)
    cmlib.fit(large, data, replace(QUICK, epochs=1))
    assert places == {device}


@pytest.mark.slow
def test_audit_and_predict_give_what_they_give_on_the_cpu(device):
    data = cmlib.data.aviary.aviary(sizes=(600, 200, 600))
    model, x = cmlib.train(data, QUICK, device="cpu"), data.test.x[:3]
    report, answers = cmlib.audit(model, data), cmlib.predict(model, x, {"crest": 1})
    model.to(device)
    there = cmlib.audit(model, data, original=lambda x: model(x).cpu())
    assert there.verdict == report.verdict
    assert there.metrics["gain"].value == pytest.approx(report.metrics["gain"].value, abs=0.01)
    pd.testing.assert_frame_equal(cmlib.predict(model, x, {"crest": 1}), answers, atol=1e-3)
    for policy in ("oracle", "uncertain"):
        curve = cmlib.intervention_curve(model, data, policy, expert_error=0.1, repeats=1)
        assert len(curve) == 6


@pytest.mark.slow
def test_the_main_chapter_runs_in_the_paper_profile(device, folder, tmp_path):
    """In this process, since a kernel would not see a pretend device."""
    names = {"__name__": "chapter"}
    for cell in find_chapters(["04"])[0].read().cells:
        if cell.cell_type == "code":
            exec(cell.source, names)
        if "parameters" in cell.metadata.get("tags", []):
            names |= {"dataset": str(folder), "backbone": "tiny", "out": str(tmp_path / "out")}
            names |= {"profile": "paper", "device": device, "main_only": True}
            names |= {"image_size": 16, "epochs": 1, "n_seeds": 1}
    assert len(pd.read_csv(tmp_path / "out" / "main_results.csv")) == 4
    assert f'"device": "{device}"' in (tmp_path / "out" / "provenance.json").read_text()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("changes", [{}, {"clip": 2}, {"optimizer": "adamw"}], ids=str)
def test_float16_training_survives_an_overflow_in_its_first_step(pictures, changes):
    recipe = replace(PRESETS["author_hybrid_lint"], epochs=2, schedule="step", **changes)
    model, steps = Job(pictures, recipe).untrained(), []

    def overflowing(gradient):
        steps.append(gradient)
        return gradient * torch.inf if len(steps) == 1 else gradient

    model.scorer.weight.register_hook(overflowing)
    start = model.encoder.network[0].weight.clone()
    torch.use_deterministic_algorithms(True)  # which fills uninitialised memory with NaN
    try:
        with cuda(bf16=False):
            cmlib.fit(model, pictures, recipe, device="cuda")
    finally:
        torch.use_deterministic_algorithms(False)
    assert steps[1].abs().max() > 100, "the loss was not scaled"
    assert not torch.equal(model.encoder.network[0].weight, start)
    assert all(p.isfinite().all() for p in model.parameters())


@pytest.mark.parametrize("bf16", [True, False])
def test_a_checkpoint_resumes_on_a_gpu_with_the_other_half_precision(pictures, tmp_path, bf16):
    recipe, epochs = fine_tuning("hybrid_lint", 3), []
    fit = partial(cmlib.fit, data=pictures, recipe=recipe, device="cuda", checkpoint=tmp_path / "c")
    with cuda(bf16), pytest.raises(ZeroDivisionError):
        fit(Job(pictures, recipe).untrained(), on_epoch=lambda _, s: 1 / (s["epoch"] - 2))
    with cuda(not bf16):
        fit(Job(pictures, recipe).untrained(), on_epoch=lambda _, s: epochs.append(s["epoch"]))
    assert epochs == [2, 3]


@only_pretend
@pytest.mark.parametrize(
    ("kind", "mistake", "message"),
    [
        ("cuda", lambda t: nn.Linear(3, 1)(t[None]), "same device"),
        ("cuda", lambda t: torch.ones(3)[t.long()], "same device"),
        ("cuda", lambda t: t.numpy(), "can't convert"),
        ("mps", lambda t: t.double(), "no float64"),
    ],
)
def test_the_pretend_gpu_catches_a_mistake(kind, mistake, message):
    with pretend(kind), pytest.raises((RuntimeError, TypeError), match=message):
        mistake(torch.ones(3, device=kind))
