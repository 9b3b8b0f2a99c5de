from dataclasses import replace

import pytest
import torch
from torch import nn

import cmlib
from cmlib.core.interface import Split
from cmlib.course.experiments import saved_models, untrained
from cmlib.data.backbones import Backbone
from cmlib.data.dataset import Dataset

RECIPE = replace(cmlib.PRESETS["author_hybrid_lint"], residual=16, epochs=1)


@pytest.fixture
def colours(monkeypatch):
    """Four classes of plain pictures: red is the concept, and green is a trait with no label."""

    def mean_colour(name, pretrained=True):
        layers = nn.Conv2d(3, 3, 1, bias=False), nn.AdaptiveAvgPool2d(1), nn.Flatten()
        nn.init.dirac_(layers[0].weight)
        return Backbone(nn.Sequential(*layers), (8, 8))

    for module in ("training.building", "data.features"):
        monkeypatch.setattr(f"cmlib.{module}.load_backbone", mean_colour)
    generator, y = torch.Generator().manual_seed(0), torch.arange(1600) % 8 // 2
    traits = torch.stack([y // 2, y % 2, 0 * y], 1).float()
    pixels = 80 + 90 * traits + 15 * torch.randn(traits.shape, generator=generator)
    every = Split(pixels.byte()[..., None, None].repeat(1, 1, 8, 8), traits[:, :1], y)
    splits = every[:200], every[200:400], every[400:]
    return Dataset("colours", *splits, ["red"], list("abcd"), "mean colour")


@pytest.mark.parametrize(("sees_green", "verdict"), [(1, "pass"), (0, "fail")])
def test_a_residual_fails_if_fine_tuning_lost_what_the_frozen_backbone_saw(
    colours, sees_green, verdict
):
    hybrid = untrained(colours, RECIPE, 0)
    hybrid.encoder.network[0].weight.data[1, 1] = sees_green
    found = cmlib.measures.sufficiency(hybrid, colours, probes_only=True).iloc[0]
    assert found["relative_verdict"] == verdict
    assert found["kept"] == pytest.approx(sees_green, abs=0.05)


def test_a_residual_fails_if_it_lacks_what_only_the_fine_tuned_backbone_sees(colours, monkeypatch):
    hybrid = untrained(colours, RECIPE, 0)
    hybrid.side[0].weight.data[:, 1] = 0  # the residual is blind to green,
    frozen = untrained(colours, RECIPE, 0).encoder.network
    frozen[0].weight.data[1, 1] = 0  # and so is the frozen backbone
    monkeypatch.setattr("cmlib.data.features.load_backbone", lambda _: Backbone(frozen, (8, 8)))
    found = cmlib.measures.sufficiency(hybrid, colours, probes_only=True).iloc[0]
    assert found["right"] == pytest.approx(0, abs=0.05)
    assert found["kept"] == pytest.approx(0, abs=0.05)


def test_a_saved_model_of_another_recipe_or_a_gap_in_the_seeds_is_refused(colours, tmp_path):
    for seed in (0, 2):
        cmlib.save(untrained(colours, RECIPE, seed), tmp_path / f"mine-{seed}.safetensors")
    assert len(saved_models(tmp_path, colours, {"mine": RECIPE}, [0, 1])["mine"]) == 1
    with pytest.raises(cmlib.InputError, match="mine-1"):
        saved_models(tmp_path, colours, {"mine": RECIPE}, [0, 1, 2])
    with pytest.raises(cmlib.InputError, match="is not seed 0 of this run's mine"):
        saved_models(tmp_path, colours, {"mine": replace(RECIPE, epochs=2)}, [0])
