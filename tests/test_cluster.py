import re
import subprocess
from dataclasses import replace

import pytest
import torch

import cmlib
from cmlib import InputError, Recipe, cluster, fits
from cmlib.cli import main
from cmlib.fits import Job, train_all

QUICK = Recipe(hidden=16, epochs=2)


def test_a_job_array_fills_the_cache_and_a_failure_can_be_rerun_alone(small, tmp_path, monkeypatch):
    pytest.importorskip("submitit")

    class Fragile(cmlib.models.CBM):  # like a class in a notebook, a worker cannot import it
        def __init__(self, data, recipe):
            import os

            assert os.environ["WORKER"] == "healthy", "a broken node"
            super().__init__(cmlib.recipes.build_encoder(data, recipe), 5, 128)

    monkeypatch.setenv(cluster.SLURM, "cluster=local timeout_min=5")
    monkeypatch.setenv("WORKER", "broken")
    monkeypatch.setattr(cluster, "LARGE", 1000)
    jobs = [Job(small, QUICK, device="cpu"), Job(small, QUICK, Fragile, device="cpu")]
    with pytest.raises(InputError, match="(?s)1 of 2 fits failed.*a broken node") as error:
        train_all(jobs)

    monkeypatch.setenv("WORKER", "healthy")
    assert main(["fit", re.search(r"cmlib fit (\S+)", str(error.value))[1]]) == 0
    here = jobs[0].run()
    monkeypatch.setattr(fits, "fit", None)  # so that both must come from the cache
    assert torch.equal(train_all(jobs)[0](small.test.x), here(small.test.x))


def test_each_gpu_trains_one_fit_at_a_time(small, monkeypatch):
    import threading

    used, together, alone = [], threading.Barrier(2, timeout=60), threading.Lock()

    def worker(command, env, **_):
        used.append(env["CUDA_VISIBLE_DEVICES"])
        together.wait()
        with alone:
            main(command[3:])
        together.wait()

    monkeypatch.setenv(cluster.GPUS, "2,5")
    monkeypatch.setattr(subprocess, "run", worker)
    train_all([Job(small, replace(QUICK, seed=seed), device="cpu") for seed in range(4)])
    assert sorted(used[:2]) == sorted(used[2:]) == ["2", "5"]


@pytest.mark.parametrize("options", ["partition", "cluster=local colour=red", "cluster=mars"])
def test_bad_slurm_options_are_refused_before_anything_runs(options, capsys):
    pytest.importorskip("submitit")
    assert main(["run", "04", "--slurm", options]) == 2
    assert "Cannot use the Slurm options" in capsys.readouterr().err
