import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import cmlib
from cmlib import InputError, Recipe
from cmlib.cli import main
from cmlib.core.evaluation import encode_all
from cmlib.course.study import Study
from cmlib.models import ImageEncoder
from cmlib.training import cluster, sweeps
from cmlib.training.jobs import Job

QUICK = Recipe(hidden=16, epochs=2)


@pytest.mark.slow
def test_a_job_array_fills_the_cache_and_a_failure_can_be_rerun_alone(small, monkeypatch, capsys):
    pytest.importorskip("submitit")
    monkeypatch.setenv(cluster.SLURM, "cluster=local timeout_min=5")
    with pytest.raises(InputError, match="(?s)1 of 2 fits failed.*Training diverged") as error:
        cmlib.compare(small, {"tame": QUICK, "wild": replace(QUICK, lr=1e30)}, 1, device="cpu")
    assert main(["fit", re.search(r"cmlib fit (\S+)", str(error.value))[1]]) == 2
    assert "Training diverged" in capsys.readouterr().err

    here = cmlib.train(small, QUICK, device="cpu", cache=False)
    monkeypatch.setattr("cmlib.training.jobs.fit", None)  # so that it must come from the cache
    assert cmlib.train(small, QUICK, device="cpu")(small.test.x).equal(here(small.test.x))


def test_each_gpu_trains_one_fit_at_a_time_and_this_process_keeps_to_the_first(small, monkeypatch):
    started, chosen, start = [], [], subprocess.Popen

    def worker(command, env, **_):
        gpu = env["CUDA_VISIBLE_DEVICES"]
        assert all(process.poll() is not None for on, process in started if on == gpu)
        cluster.run_file(Path(command[-1]))
        started.append((gpu, start([sys.executable, "-c", "import time; time.sleep(1)"])))
        return started[-1][1]

    monkeypatch.setenv(cluster.GPUS, "1,2")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3,5")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.cuda, "set_device", chosen.append)
    study = Study("test", small, profile="laptop", device="cpu", n_seeds=4)
    monkeypatch.setattr(subprocess, "Popen", worker)
    assert (
        len(cmlib.compare(small, {"mine": QUICK}, study.seeds, device="cpu").models)
        == len(started)
        == 4
    )
    assert {gpu for gpu, _ in started} == {"3", "5"} and chosen == [1]


@pytest.mark.parametrize("options", ["partition", "cluster=local colour=red", "cluster=mars"])
def test_bad_slurm_options_are_refused_before_anything_runs(options, capsys):
    pytest.importorskip("submitit")
    assert main(["run", "04", "--slurm", options]) == 2
    assert "Cannot use the Slurm options" in capsys.readouterr().err


def test_jobs_that_ask_for_a_gpu_use_it_though_this_machine_has_none(monkeypatch):
    for options, device in (("gpus_per_node=1", "cuda"), ("cpus_per_task=1", "cpu")):
        monkeypatch.setenv(cluster.SLURM, options)
        assert cluster.training_device("auto") == device


def test_after_the_workers_a_chapter_never_runs_a_backbone(pictures, monkeypatch):
    monkeypatch.setenv(cluster.SLURM, "cluster=local")
    monkeypatch.setattr(cluster, "_on_slurm", lambda files, _: list(map(cluster.run_file, files)))
    recipe = replace(cmlib.end_to_end(Recipe()), epochs=1)
    models = dict(sweeps.train_all({("hybrid", 0): Job(pictures, recipe, device="cpu")})).values()
    monkeypatch.setattr(ImageEncoder, "features", None)
    for model in models:
        for split in (pictures.train, pictures.val, pictures.test):
            assert len(encode_all(model, split.x).logits) == len(split)


def test_a_module_of_your_own_trains_here_though_the_workers_have_the_gpus(small, monkeypatch):
    monkeypatch.setenv(cluster.SLURM, "cluster=local gpus_per_node=1")
    own = cmlib.compare(small, {"own": (cmlib.models.HybridCBM, QUICK)}, 1, device="cuda")
    assert own.models["own", 0].card.history
