import os
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import matplotlib
import numpy as np
import pytest
import torch
from PIL import Image

import cmlib
from cmlib.core.evaluation import encode_all
from cmlib.data.aviary import aviary
from cmlib.devices import seeded
from cmlib.training.jobs import Job
from cmlib.training.recipes import PRESETS

matplotlib.use("Agg")
if "PYTEST_XDIST_WORKER" in os.environ:  # every core has tests of its own to run
    os.environ.update(OMP_NUM_THREADS="1", LOKY_MAX_CPU_COUNT="1")
    torch.set_num_threads(1)


def pytest_collection_modifyitems(items):
    for item in items:
        if {"real_data", "page", "shared_cache"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """Each test has an empty cache, and none can reach a data set's real address."""
    monkeypatch.setenv("CMLIB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("CMLIB_CUB_URL", "no-such-scheme://cub")
    monkeypatch.setenv("CMLIB_CEBAB_URL", "no-such-scheme://cebab")
    monkeypatch.setattr(
        "cmlib.training.sweeps.WORTH_WORKERS", float("inf")
    )  # they are slow to start
    with patch.dict(os.environ):  # `cmlib run` sets variables for its kernels
        yield tmp_path / "cache"


@pytest.fixture
def shared_cache(cache, tmp_path_factory, worker_id, monkeypatch):
    """One cache for the tests that run whole chapters, since those train the same models."""
    own = tmp_path_factory.getbasetemp()
    monkeypatch.setenv("CMLIB_CACHE", str((own if worker_id == "master" else own.parent) / "cache"))


@pytest.fixture(scope="session")
def small():
    return aviary(sizes=(600, 200, 300))


@pytest.fixture(scope="session")
def untrained(small):
    """Every preset's model, with random weights."""
    recipes = {name: replace(recipe, hidden=16) for name, recipe in PRESETS.items()}
    models = {name: Job(small, recipe).untrained() for name, recipe in recipes.items()}
    for model in models.values():
        if hasattr(model, "calibrate"):
            model.calibrate(encode_all(model, small.train.x))
    return models


@pytest.fixture
def fit_watched():
    """Trains a recipe's model, and shows it to a function after each epoch."""

    def run(data, recipe, on_epoch):
        return cmlib.fit(
            Job(data, recipe).untrained(), data, recipe, device="cpu", on_epoch=on_epoch
        )

    return run


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("CMLIB_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("CMLIB_TEST_DATA does not name a folder of real CUB data")
    return Path(folder).resolve()


@pytest.fixture
def folder(tmp_path):
    """A dataset folder: 3 classes of 10 samples, whose first feature is the row number."""
    folder = tmp_path / "birds"
    (folder / "images").mkdir(parents=True)
    splits = ["train"] * 6 + ["val"] * 2 + ["test"] * 2
    rows = ["image,label,split"]
    for row in range(30):
        Image.new("RGB", (12, 9), (8 * row, 0, 0)).save(folder / "images" / f"{row}.png")
        rows.append(f"images/{row}.png,{('wren', 'crow', 'émeu')[row % 3]},{splits[row // 3]}")
    (folder / "samples.csv").write_text("\n".join(rows) + "\n", "utf-8")
    (folder / "class_concepts.csv").write_text(
        "label,size::small,colour::black,size::large,flies\n"
        "wren,1,0,0,1\némeu,0,0,1,0\ncrow,0,1,0,1\n",
        "utf-8",
    )
    np.save(folder / "features-mine.npy", np.arange(30)[:, None] * np.array([1, 2], np.float16))
    return folder


@pytest.fixture
def colour_backbone(monkeypatch):
    """A backbone that returns a photo's mean colour, and lists the batches that it is given."""
    from torch import nn

    from cmlib.data import backbones, features

    batches = []
    network = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    network.register_forward_hook(lambda _, inputs, output: batches.append(len(output)))
    backbone = backbones.Backbone(network, (8, 8), (0, 0, 0), (1, 1, 1))
    monkeypatch.setattr(features, "load_backbone", lambda name: backbone)
    return batches


@pytest.fixture
def pictures(folder, monkeypatch):
    """The folder's photos as a data set, with a tiny backbone to fine-tune."""
    from torch import nn

    from cmlib import load_dataset
    from cmlib.data.backbones import Backbone

    def tiny(name, pretrained=True):
        with seeded(0, torch.device("cpu")):
            layers = nn.Conv2d(3, 6, 3), nn.BatchNorm2d(6), nn.ReLU(), nn.AdaptiveAvgPool2d(1)
        return Backbone(nn.Sequential(*layers, nn.Flatten()))

    for module in ("training.building", "data.features"):
        monkeypatch.setattr(f"cmlib.{module}.load_backbone", tiny)
    return load_dataset(folder, "tiny", images=True, image_size=16)
