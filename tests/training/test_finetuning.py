import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import cmlib
from cmlib import PRESETS, end_to_end
from cmlib.core.recipe import make_optimizer
from cmlib.course.study import Study
from cmlib.data.backbones import PAPER_BACKBONE, load_backbone
from cmlib.data.features import frozen_features
from cmlib.models.images import augment
from cmlib.storage import PACKAGE
from cmlib.training.jobs import Job


def quick(name, epochs=2):
    recipe = PRESETS[name] if name.startswith("author") else end_to_end(PRESETS[name])
    return replace(recipe, epochs=epochs, warmup_epochs=0, frozen_fraction=0)


def test_photos_are_decoded_once_in_the_order_of_the_table(folder, pictures, cache, monkeypatch):
    assert (pictures.test.x.dtype, pictures.test.x.shape) == (torch.uint8, (6, 3, 16, 16))
    assert pictures.test.x[:, :, 0, 0].tolist() == [[8 * row, 0, 0] for row in range(24, 30)]
    entry = next(cache.glob("images/*.u8"))
    entry.unlink()
    entry.write_text("cut short")
    with pytest.warns(UserWarning, match="damaged cache entry"):
        cmlib.load_dataset(folder, images=True, image_size=16)
    monkeypatch.setattr("cmlib.data.photos.Photo.open", None)
    again = cmlib.load_dataset(folder, images=True, image_size=16)
    assert torch.equal(again.train.x, pictures.train.x) and again.backbone == PAPER_BACKBONE
    assert again.fingerprint != pictures.fingerprint  # another backbone makes another fit


def test_each_picture_gets_its_own_crop_flip_and_colour():
    torch.manual_seed(0)
    ramp = torch.linspace(0.2, 0.8, 32).expand(400, 3, 32, 32)
    rows = augment(ramp, 0.3)[:, 0, 16]
    slope = rows[:, -1] - rows[:, 0]
    assert (slope > 0).float().mean() == pytest.approx(0.5, abs=0.08)
    assert 0.2 < slope.abs().min() < 0.35 and slope.abs().max() > 0.6
    assert len(slope.unique()) == 400
    reddish = torch.tensor([0.6, 0.4, 0.4]).view(1, 3, 1, 1).expand(400, 3, 4, 4)
    red = augment(reddish, 0.3)[:, :, 0, 0]
    assert (red[:, 0] / red[:, 1]).std() > 0.1 and red.mean(1).std() > 0.02


@pytest.mark.parametrize("name", {recipe.model: name for name, recipe in PRESETS.items()}.values())
def test_every_model_fine_tunes_its_backbone(pictures, name):
    job = Job(pictures, quick(name, 1), device="cpu")
    before, after = job.untrained(), job.result(cache=False)
    assert not torch.equal(before.encoder.network[0].weight, after.encoder.network[0].weight)
    assert torch.equal(after(pictures.test.x), after(pictures.test.x))  # no augmentation now


@pytest.mark.slow
def test_the_papers_backbone_has_torchvisions_weights_and_sees():
    network = load_backbone(PAPER_BACKBONE).network
    published = [-0.0104, -0.0061, -0.0018, 0.0748, 0.0566, 0.0171, -0.0127]  # its first filter
    assert network.conv1.weight[0, 0, 0].tolist() == pytest.approx(published, abs=1e-4)
    assert network.eval()(torch.ones(1, 3, 32, 32)).shape == (1, 512)


@pytest.mark.parametrize("name", ["sequential", "probcbm_plain"])
def test_a_frozen_encoder_keeps_its_batch_statistics(pictures, name, fit_watched):
    means = []
    fit_watched(
        pictures, quick(name, 1), lambda m, _: means.append(m.encoder.network[1].running_mean + 0)
    )
    assert means[0].any() and torch.equal(*means)


def test_a_model_from_a_study_goes_on_training_its_backbone(pictures):
    study = Study("test", pictures, profile="paper", device="cpu", n_seeds=1, epochs=1)
    (model,) = study.compare({"hybrid": study.presets["hybrid_lint"]}).models.values()
    before, answers = model.encoder.network[0].weight.clone(), model(pictures.test.x).detach()
    cmlib.fit(model, pictures, quick("hybrid_lint"))
    assert not torch.equal(model.encoder.network[0].weight, before)
    assert not torch.equal(model(pictures.test.x), answers)


def test_frozen_features_and_saving_work_on_pictures(pictures, tmp_path):
    features = frozen_features(pictures)
    assert features.train.x.shape == (18, 6) and np.isfinite(features.test.x.numpy()).all()
    model = cmlib.train(pictures, quick("cem_lint"))
    cmlib.save(model, tmp_path / "model")
    assert torch.equal(cmlib.load(tmp_path / "model")(pictures.test.x), model(pictures.test.x))


def aspects(pictures):
    """The width over the height of the white shape in each picture that holds all of it."""
    white = pictures.float().mean(1) > pictures.float().amax((1, 2, 3))[:, None, None] / 2
    wide, high = white.any(1), white.any(2)
    whole = ~(wide[:, [0, -1]].any(1) | high[:, [0, -1]].any(1)) & (pictures.amax((1, 2, 3)) > 0)
    return (wide.sum(1) / high.sum(1))[whole]


@pytest.mark.parametrize(
    ("size", "centre_crop", "aspect"),
    [
        ((500, 375), "auto", 1),
        ((375, 500), True, 1),
        ((500, 375), False, 0.75),
        ((200, 100), "auto", 0.5),
    ],
)
def test_a_circle_has_one_shape_in_training_testing_and_predicting(
    folder, pictures, size, centre_crop, aspect
):
    photo = Image.new("RGB", size)
    ImageDraw.Draw(photo).circle((size[0] // 2, size[1] // 2), min(size) // 8, "white")
    for path in folder.glob("images/*"):
        photo.save(path)
    data = cmlib.load_dataset(folder, "tiny", images=True, centre_crop=centre_crop)
    torch.manual_seed(0)
    seen = aspects(augment(data.train.x[:1].expand(100, -1, -1, -1) / 255, 0.5))
    assert seen.median().item() == pytest.approx(aspect, rel=0.06)
    for split in (data.train, data.val, data.test):
        assert aspects(split.x).mean().item() == pytest.approx(aspect, rel=0.03)

    model = Job(data, quick("author_hybrid")).untrained()
    found = cmlib.predict(model, photo).iloc[:, 2:]
    np.testing.assert_allclose(found, model.encode(data.test.x[:1]).probs.detach(), atol=1e-6)


def test_the_manuals_sample_trains_what_the_paper_profile_trains(folder, pictures, monkeypatch):
    for path in folder.glob("images/*"):
        Image.effect_noise((400, 300), 50).save(path)
    page = (PACKAGE.parent / "docs" / "paper.md").read_text("utf-8")
    (sample,) = re.findall(r"```py\n(.*?)```", page, re.S)
    trained = []
    monkeypatch.setattr(cmlib, "train", lambda *arguments: trained.append(arguments), raising=False)
    exec(sample.replace('"cub"', repr(str(folder))), {})
    data = cmlib.load_dataset(folder, images=True, centre_crop="auto")
    study = Study("test", data, profile="paper", device="cpu", n_seeds=1)
    assert [(d.fingerprint, recipe) for d, recipe in trained] == [
        (data.fingerprint, study.presets[name])
        for name in ("author_hybrid_lint", "author_independent")
    ]


def test_end_to_end_changes_only_the_settings_that_have_their_defaults():
    mine = {"epochs": 3, "lr": 2e-3, "batch_size": 8, "residual": 4, "lambda_concept": 20}
    recipe = end_to_end(cmlib.Recipe(**mine))
    assert mine.items() <= vars(recipe).items()
    assert (recipe.backbone_lr, recipe.frozen_fraction) == (3e-4, 0.25)
    assert end_to_end("hybrid_plain").lambda_concept == 1
    assert end_to_end("dnn_lint").lambda_concept == end_to_end("blackbox").lambda_concept == 0
    assert end_to_end("author_hybrid") == PRESETS["author_hybrid"]


@pytest.mark.filterwarnings("error")
def test_a_control_differs_in_the_same_one_setting_when_it_is_fine_tuned():
    tuned = {name: end_to_end(name) for name in PRESETS}
    assert replace(tuned["hybrid_lint"], lambda_int=0) == tuned["hybrid_tuned"]
    assert replace(tuned["cem_lint"], lambda_int=0) == tuned["cem_plain"]
    assert replace(tuned["cem_randint"], randint=0) == tuned["cem_plain"]


def test_the_first_layers_stay_frozen_and_the_pictures_grow_to_their_full_size(folder, pictures):
    data = cmlib.load_dataset(folder, "tiny", images=True, image_size=112)
    recipe = end_to_end(cmlib.Recipe(model="sequential", epochs=4, first_size=16))
    model, sizes = Job(data, recipe).untrained(), {True: [], False: []}
    network, before = model.encoder.network, Job(data, recipe).untrained().encoder.network
    network.register_forward_pre_hook(lambda m, x: sizes[m.training].append(x[0].shape[-1]))
    cmlib.fit(model, data, recipe)
    # Each epoch has 8 batches. In the second stage g is frozen, so f learns from the full size.
    assert sizes[True][::8] == [16, 48, 80, 112] + [112] * 4 and set(sizes[False]) == {112}
    assert torch.equal(network[0].weight, before[0].weight)
    assert not torch.equal(network[1].weight, before[1].weight)


@pytest.mark.slow
def test_a_backbone_that_takes_one_size_only_gets_that_size():
    assert not load_backbone("vit_tiny_patch16_224", pretrained=False).any_size
    assert load_backbone("resnet18", pretrained=False).any_size


@pytest.mark.parametrize(
    ("norm", "spread", "own", "rate"),
    [
        ("BatchNorm1d", 0.03, {}, 3e-4),
        ("BatchNorm1d", 0.24, {}, 8 * 3e-4),
        ("LayerNorm", 0.03, {}, 3e-5),
        ("LayerNorm", 0.03, {"backbone_lr": 1e-4}, 1e-4),
    ],
)
def test_the_backbones_rate_suits_its_kind_unless_the_user_set_it(norm, spread, own, rate):
    trunk = torch.nn.Sequential(torch.nn.Linear(200, 200), getattr(torch.nn, norm)(200))
    torch.nn.init.normal_(trunk[0].weight, std=spread)
    optimizer = make_optimizer(
        torch.nn.ModuleDict({"encoder": trunk}), end_to_end(cmlib.Recipe(**own))
    )
    assert [g["lr"] for g in optimizer.param_groups if g["params"]] == [pytest.approx(rate)]


def test_cudnn_tunes_its_convolutions_during_a_fit_only(pictures, fit_watched):
    seen = []
    fit_watched(pictures, quick("joint", 1), lambda *_: seen.append(torch.backends.cudnn.benchmark))
    assert seen == [True] and not torch.backends.cudnn.benchmark


def test_progress_is_written_as_lines_where_there_is_no_terminal(pictures, capsys, monkeypatch):
    monkeypatch.setattr("cmlib.progress.LOG_SECONDS", 0)
    cmlib.train(pictures, quick("joint", 3))
    lines = [line for line in capsys.readouterr().err.split("\n") if "joint, seed 0" in line]
    assert [re.search(r"(\d)/3", line)[1] for line in lines] == ["0", "1", "2", "3"]


def test_the_manuals_sample_goes_from_a_folder_of_photos_to_an_audited_model(
    folder, pictures, tmp_path, monkeypatch, capsys
):
    page = (PACKAGE.parent / "docs" / "fine-tuning.md").read_text("utf-8")
    (sample,) = re.findall(r"```py\n(.*?)```", page, re.S)
    folder.rename(tmp_path / "my-photos")
    monkeypatch.chdir(tmp_path)
    exec(sample.replace("128)", '32, backbone="tiny")'), {})
    said = capsys.readouterr().out
    assert "Response: " in said and "29.png" in said
