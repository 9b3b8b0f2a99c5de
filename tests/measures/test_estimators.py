"""The estimators, on representations whose true values are known."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import cmlib
from cmlib import Bottleneck, InputError, measures
from cmlib.data.aviary import aviary, aviary_world
from cmlib.data.dataset import Dataset, Split
from cmlib.measures import calibration, probes
from cmlib.measures.estimates import compare
from cmlib.measures.handbuilt import HandBuilt, four_cases


@pytest.fixture(scope="module")
def quiet():
    return aviary(noise=0.2, sizes=(1, 1, 5000))


class Reads(cmlib.ConceptModel):
    """Its slots and embeddings are any functions of the input."""

    def __init__(self, slots, embeddings=lambda x: None, residual=lambda x: None, classes=4):
        super().__init__()
        self.parts, self.classes = (slots, embeddings, residual), classes

    def encode(self, x):
        probs, embeddings, residual = (part(x) for part in self.parts)
        return replace(Bottleneck.from_logits(probs.logit(1e-6), embeddings, residual), probs=probs)

    def predict(self, b):
        return torch.zeros(len(b.probs), self.classes)


def coins(label=lambda c, hidden: 2 * c[:, 0] + c[:, 1], n=3000):
    """Two fair concepts. The input holds them, a hidden coin, and two columns of uniform noise."""
    x = torch.rand(n, 5, generator=torch.Generator().manual_seed(0))
    x[:, :3] = x[:, :3].round()
    samples = Split(x, x[:, :2].clone(), label(x[:, :2], x[:, 2]).long())
    return Dataset("coins", samples[:10], samples[:0], samples, ["a", "b"], list("wxyz"))


ORACLE = Reads(lambda x: x[:, :2])


def test_a_hard_oracle_has_no_leakage():
    assert measures.task_leakage(ORACLE, coins())["leakage"].abs().max() < 0.005
    scores = measures.leakage_scores(ORACLE, coins())
    assert scores == pytest.approx({"CTL": 0, "ICL": 0, "OIS": 0}, abs=0.002)


def test_pure_noise_has_no_leakage():
    noise = Reads(lambda x: x[:, 3:])
    assert measures.task_leakage(noise, coins())["learnt"].abs().max() < 0.01
    assert measures.concept_leakage(noise, coins())["leakage"].max() < 0.005
    scores = measures.leakage_scores(noise, coins())
    assert scores == pytest.approx({"CTL": 0, "ICL": 0, "OIS": 0.5**0.5}, abs=0.03)


@pytest.mark.parametrize(
    "model",
    [
        Reads(lambda x: 0.1 + 0.7 * x[:, :2] + 0.1 * x[:, [1, 0]]),
        Reads(lambda x: x[:, :2], embeddings=lambda x: x[:, [[1, 3], [0, 4]]]),
    ],
    ids=["in a soft score", "in an embedding"],
)
def test_a_slot_that_also_holds_the_other_concept_leaks_one_bit(model):
    task = measures.task_leakage(model, coins())
    np.testing.assert_allclose(task[["learnt", "true", "leakage"]], [[2, 1, 1]] * 2, atol=0.02)
    pairs = measures.concept_leakage(model, coins())
    np.testing.assert_allclose(
        pairs["leakage"], [0, 1, 1, 0], atol=0.07
    )  # one bin straddles 0 and 1
    scores = measures.leakage_scores(model, coins())
    assert scores == pytest.approx({"CTL": 0.5, "ICL": 1, "OIS": 0.5**0.5}, abs=0.07)


def test_a_shared_residual_slips_past_the_scores_but_not_sufficiency():
    data = coins(lambda c, hidden: 2 * c[:, 0] + hidden)  # so concept b varies within a class
    hybrid = Reads(lambda x: x[:, :2], residual=lambda x: x[:, 2:])
    assert measures.leakage_scores(hybrid, data)["CTL"] < 0.005
    found = measures.sufficiency(hybrid, data, probes_only=True).iloc[0]
    assert [found["left"], found["right"]] == pytest.approx([1, 1], abs=0.02)
    assert measures.localization(hybrid, data)["verdict"].tolist() == ["pass", "undetermined"]


@pytest.mark.parametrize(
    ("case", "sufficient", "localized", "follows"),
    [
        ("hidden traits", "pass", "pass", 1),
        ("all traits", "pass", "fail", 0),
        ("only noise", "fail", "pass", 1),
        ("annotated traits", "fail", "fail", 0),
    ],
)
def test_the_four_cases(quiet, case, sufficient, localized, follows):
    model = four_cases(quiet.world)[case]
    assert measures.overall(measures.sufficiency(model, quiet, probes_only=True)) == sufficient
    assert measures.overall(measures.localization(model, quiet)) == localized
    np.testing.assert_allclose(measures.conflict(model, quiet)["follows_slots"], follows, atol=0.02)


def test_the_probe_on_x_finds_what_only_an_interaction_with_c_reveals():
    data = coins(lambda c, hidden: (c[:, 0] + c[:, 1] + hidden) % 2, n=1200)
    data = replace(data, train=data.test[:600], val=data.test[600:800], test=data.test[800:])
    found = measures.sufficiency(ORACLE, data).iloc[0]
    assert found["right"] > 0.9 and found["left"] == 0 and found["verdict"] == "fail"


def test_a_right_side_near_zero_never_passes():
    complete = aviary(annotated=7, sizes=(1, 1, 2000))
    found = measures.sufficiency(HandBuilt(complete.world, []), complete, probes_only=True).iloc[0]
    assert (found["left"], found["right"], found["verdict"]) == (0, 0, "undetermined")
    assert "near zero" in found["reason"]


def test_the_comparison_is_two_sided_and_needs_a_narrow_interval():
    right, wobble = torch.ones(100), torch.tensor([2.0, -2.0] * 50)
    lefts = (0.9 * right, 0.7 * right, 1.3 * right, right + wobble)
    assert [compare(left, right)["verdict"] for left in lefts] == [
        "pass",
        "fail",
        "fail",
        "undetermined",
    ]


def test_a_quick_subset_of_the_calibration():
    table = calibration.calibrate("test", aviary_world(4, 0.33, 0.3), (10_000,), seed=1)
    assert len(table) == 8 and calibration.graded(table)["close"].sum() >= 7


def test_measures_are_cached_by_the_representation(monkeypatch):
    first = measures.task_leakage(ORACLE, coins())
    monkeypatch.setattr(probes, "class_scores", None)
    assert measures.task_leakage(Reads(lambda x: x[:, :2] + 0), coins()).equals(first)
    with pytest.raises(TypeError):
        measures.task_leakage(Reads(lambda x: x[:, 1:3]), coins())


def test_too_few_samples_are_refused():
    with pytest.raises(InputError, match="Too few samples.* has 60 .* at least 100"):
        measures.localization(ORACLE, coins(n=60))


def test_a_class_that_is_missing_from_a_fold_is_named():
    data = coins(lambda c, hidden: c[:, 0])
    data.test.y[-1] = 3
    with pytest.warns(UserWarning, match="folds: 'z'. The estimates leave"):
        measures.task_leakage(ORACLE, data)
    data = replace(coins(lambda c, hidden: c[:, 0], n=120), class_names=list("abcdefgh"))
    data.test.y[-5:] = torch.arange(3, 8)
    with pytest.raises(InputError, match="'d', 'e', 'f', 'g', 'h'"):
        measures.task_leakage(ORACLE, data)


def test_a_constant_concept_is_a_marked_gap():
    data = coins(lambda c, hidden: c[:, 0])
    data.test.c[:, 1] = 1
    task, pairs = measures.task_leakage(ORACLE, data), measures.concept_leakage(ORACLE, data)
    assert task["leakage"].isna().tolist() == [False, True] and "constant" in task["note"][1]
    assert pairs["leakage"].isna().tolist() == [False, True, True, True]
    assert measures.localization(ORACLE, data)["verdict"][1] == "undetermined"


def test_nan_is_an_error_in_a_model_and_a_warning_in_labels():
    broken = Reads(lambda x: x[:, :2], residual=lambda x: (x - 0.5).log())
    with pytest.raises(InputError, match="NaN or infinity in its residual"):
        measures.sufficiency(broken, coins())
    data = coins()
    data.test.c[20:50, 0] = torch.nan
    with pytest.warns(UserWarning, match="Leaving out 30 of 3000"):
        assert measures.task_leakage(ORACLE, data)["true"].tolist() == pytest.approx(
            [1, 1], abs=0.01
        )
