"""Training where the caller, the machine or the cache is not as a first example has it."""

import os
import pickle
import socket
from dataclasses import replace
from functools import partialmethod
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import cmlib
from cmlib import PRESETS, InputError, Recipe, devices, storage
from cmlib.data.backbones import SENTENCE_ENCODER, load_backbone, load_text_encoder
from cmlib.models import Encoder, HybridCBM
from cmlib.training import cluster

QUICK = Recipe(hidden=16, epochs=2)


class Annealed(cmlib.ConceptModel):
    def __init__(self):
        super().__init__()
        self.g, self.predictor, self.t = nn.Linear(32, 5), nn.Linear(5, 128), 9.0

    def encode(self, x):
        return cmlib.Bottleneck.from_logits(self.g(x) / self.t)

    def predict(self, b):
        return self.predictor(b.probs)

    def after_training(self, train, val):
        self.t = 0.1


def test_no_label_reaches_the_independent_cbms_encoder_where_concept_labels_are_missing(small):
    gaps = torch.rand(small.train.c.shape, generator=torch.Generator().manual_seed(0)) < 0.3
    train = replace(small.train, c=small.train.c.masked_fill(gaps, torch.nan))
    recipe = replace(PRESETS["independent"], hidden=16, epochs=3)
    one, other = (
        cmlib.train(replace(small, train=replace(train, y=y)), recipe)
        for y in (train.y, train.y.flip(0))
    )
    assert torch.equal(one.encode(small.test.x).logits, other.encode(small.test.x).logits)
    assert not torch.equal(one.predictor.weight, other.predictor.weight)


def test_an_instance_is_loaded_with_the_numbers_that_training_changed(small, tmp_path):
    cmlib.save(model := cmlib.fit(Annealed(), small, QUICK), tmp_path / "model")
    assert torch.equal(
        cmlib.load(tmp_path / "model", Annealed())(small.test.x), model(small.test.x)
    )


def test_a_checkpoint_does_not_overwrite_a_layer_that_was_frozen_since(small, tmp_path):
    def interrupt(_, scores):
        if scores["epoch"] == 2:
            raise KeyboardInterrupt

    model, path = Annealed(), tmp_path / "checkpoint"
    with pytest.raises(KeyboardInterrupt):
        cmlib.fit(model, small, QUICK, checkpoint=path, on_epoch=interrupt)
    model.g.requires_grad_(False)
    with pytest.raises(InputError, match="frozen"):
        cmlib.fit(model, small, QUICK, checkpoint=path)


@pytest.mark.parametrize("setting", [{"backbone_lr": 1e-4}, {"warmup_epochs": 1}])
def test_a_setting_for_a_trunk_that_the_model_lacks_is_refused(small, setting):
    with pytest.raises(InputError, match="called `encoder`"):
        cmlib.fit(Annealed(), small, replace(QUICK, **setting))


@pytest.mark.parametrize(
    ("owner", "name", "method"),
    [
        (HybridCBM, "extra_loss", lambda self, b, c: 100 * b.residual.square().mean()),
        (HybridCBM, "extra_loss", partialmethod(lambda self, b, c, w: w * b.residual.mean(), w=50)),
        (Encoder, "forward", lambda self, x: self.layer(x).tanh()),
    ],
)
def test_a_method_that_a_notebook_gives_one_of_our_classes_is_trained(
    small, monkeypatch, owner, name, method
):
    before = cmlib.train(small, QUICK).scorer.weight
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, method, raising=False)
        assert not torch.equal(cmlib.train(small, QUICK).scorer.weight, before)
    assert torch.equal(cmlib.train(small, QUICK).scorer.weight, before)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_training_works_where_the_caller_has_turned_gradients_off(small, mode):
    with mode():
        inside = cmlib.train(small, QUICK, cache=False)
    assert torch.equal(inside.scorer.weight, cmlib.train(small, QUICK).scorer.weight)


def test_an_edit_to_the_source_says_to_restart(small, monkeypatch):
    edited = {path: text + b"#" for path, text in storage.read_sources().items()}
    monkeypatch.setattr(storage, "read_sources", lambda: edited)
    with pytest.warns(UserWarning, match="Restart Python or the kernel"):
        cmlib.train(small, QUICK)


def test_a_fit_is_read_from_a_cache_that_cannot_be_written(small, monkeypatch):
    def refuse(*_):
        raise PermissionError(13, "Permission denied")

    weights = cmlib.train(small, QUICK).scorer.weight
    monkeypatch.setattr(storage, "FileLock", refuse)
    assert torch.equal(cmlib.train(small, QUICK).scorer.weight, weights)


def test_absurd_sizes_are_refused_at_once(small, untrained):
    for call in (
        lambda: cmlib.compare(small, {"m": QUICK}, 10**9),
        lambda: cmlib.compare(small, {"m": QUICK}, range(10**9)),
        lambda: cmlib.intervention_curve(untrained["joint"], small, repeats=10**9),
    ):
        with pytest.raises(InputError, match="1,000"):
            call()
    with pytest.raises(InputError, match="hidden must be .* to 131,072"):
        Recipe(hidden=10**9)


def test_the_next_save_removes_what_a_killed_one_left_but_not_a_live_ones(untrained, tmp_path):
    (folder := tmp_path / "models").mkdir()
    dead, live = (folder / f".partial-{pid:08x}-model[1]" for pid in (2**31, os.getppid()))
    dead.touch(), live.touch()
    cmlib.save(untrained["joint"], folder / "model[1]")
    assert set(folder.iterdir()) == {live, folder / "model[1]"}


def test_a_busy_gpu_is_named_as_such_and_a_small_fit_never_asks_it(small, monkeypatch):
    def full(*_, **__):
        raise RuntimeError("CUDA error: out of memory")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(devices, "_cuda_problem", full)
    assert cmlib.training.jobs.Job(small, QUICK).where == "cpu"
    monkeypatch.undo()
    monkeypatch.setattr(torch, "ones", full)
    with pytest.raises(InputError, match="short of memory"):
        devices._cuda_problem.__wrapped__()


@pytest.mark.parametrize(("options", "memory"), [("", 16), ("slurm_mem_per_gpu=9G", None)])
def test_slurm_jobs_ask_for_resources_inherit_no_allocation_and_are_requeued(
    monkeypatch, options, memory
):
    submitit, seen = pytest.importorskip("submitit"), {}
    executor = SimpleNamespace(
        update_parameters=seen.update,
        map_array=lambda task, files: seen.update(os.environ, task=task) or [],
    )
    monkeypatch.setattr(submitit, "AutoExecutor", lambda *_, **__: executor)
    monkeypatch.setenv("SLURM_CPU_BIND", "mask"), monkeypatch.setenv("SLURM_CONF", "slurm.conf")
    cluster._on_slurm([], options)
    assert (seen["cpus_per_task"], seen.get("mem_gb")) == (4, memory)
    assert seen["SLURM_CONF"] == "slurm.conf" and "SLURM_CPU_BIND" not in seen
    assert os.environ["SLURM_CPU_BIND"] == "mask"
    assert pickle.loads(pickle.dumps(seen["task"])).checkpoint("file").args == ("file",)


@pytest.mark.slow
def test_a_cached_model_loads_with_no_network(monkeypatch):
    trained = load_backbone("dinov2-small").network
    load_text_encoder(SENTENCE_ENCODER)
    attempts = []
    for name in ("connect", "send", "sendall"):
        monkeypatch.setattr(socket.socket, name, lambda *call: attempts.append(call) or 1 / 0)
    assert len(load_text_encoder(SENTENCE_ENCODER)[0]("a good meal")["input_ids"]) == 5
    load_backbone("dinov2-small")
    blank = load_backbone("dinov2-small", pretrained=False).network
    blank.load_state_dict(trained.state_dict())
    x = torch.rand(1, 3, 28, 28)
    assert torch.equal(blank.eval()(x), trained(x)) and not attempts


@pytest.mark.slow
def test_an_interrupt_during_the_first_training_leaves_a_kernel_that_trains():
    from jupyter_client.manager import run_kernel

    # The kernel interrupts itself in the middle of the import that the first optimiser needs.
    start = """
import os, signal, sys, cmlib
class Interrupt:
    def find_spec(self, name, *_):
        if name == "sympy.core.numbers":
            sys.meta_path.remove(self)
            os.kill(os.getpid(), signal.SIGINT)
sys.meta_path.insert(0, Interrupt())
"""
    train = "cmlib.train(cmlib.load_dataset('aviary'), cmlib.Recipe(hidden=8, epochs=1))"
    with run_kernel() as kernel:
        replies = [kernel.execute_interactive(code, timeout=300) for code in (start + train, train)]
    assert [reply["content"].get("ename") for reply in replies] == ["KeyboardInterrupt", None]


def test_an_instance_keeps_its_device_and_is_refused_if_a_tensor_was_not_saved(small, tmp_path):
    trained, fresh = cmlib.fit(Annealed(), small, QUICK), Annealed()
    trained.place, trained.scale = "cuda:1", torch.tensor(0.1)
    fresh.place, fresh.scale = "cpu", torch.tensor(9.0)
    cmlib.save(trained, tmp_path / "model")
    with pytest.raises(InputError, match="another 'scale'"):
        cmlib.load(tmp_path / "model", fresh)
    fresh.scale = torch.tensor(0.1)
    assert cmlib.load(tmp_path / "model", fresh).place == "cpu"
