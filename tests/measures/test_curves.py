from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from by_hand import HandBuilt

import cmlib
from cmlib import Bottleneck, InputError
from cmlib.measures.curves import expert_answers


class Needs(cmlib.ConceptModel):
    """Right exactly when the concepts in `needed` have all been corrected. Its input is the label."""

    def __init__(self, needed):
        super().__init__()
        self.needed, self.encoded = needed, 0

    def encode(self, x):
        self.encoded += len(x)
        logits = torch.tensor([9, -0.1, -9, 2, 5])  # from uncertain to certain: b, c, d, a
        return Bottleneck.from_logits(logits.repeat(len(x), 1), residual=x)

    def predict(self, b):
        label = b.residual[:, 0].long() + ~b.intervened[:, self.needed].all(1)
        return F.one_hot(label % 128, 128).float()


@pytest.fixture
def data(small):
    test = replace(small.test, x=small.test.y[:, None].float())
    return replace(small, test=test, concept_names=["a::1", "b::1", "a::2", "c", "d"])


def fixed(*scores):
    return lambda b: torch.tensor([scores] * len(b.probs))


def d_and_then_c(b):
    return torch.tensor([1, 2, 0, 0, 9]) + b.intervened[:, 4:] * torch.tensor([0, 0, 0, 5, 0])


@pytest.mark.parametrize(
    ("needed", "options", "expected"),
    [
        ([0, 2], {}, [0, 1 / 4, 2 / 4, 3 / 4, 1]),
        ([0, 1], {}, [0, 0, 1 / 6, 3 / 6, 1]),
        ([0, 2], {"by": "concept"}, [0, 0, 0.1, 0.3, 0.6, 1]),
        ([3], {"policy": "oracle"}, [0, 1, 1, 1, 1]),
        ([3], {"policy": "uncertain"}, [0, 0, 1, 1, 1]),
        ([0], {"policy": fixed(2, 3, 2, 0, 0)}, [0, 1, 1, 1, 1]),  # a group's scores add up
        ([1], {"policy": fixed(0, 2, 3, 1)}, [0, 0, 1, 1, 1]),  # a score for each group
        ([3, 4], {"policy": fixed(-np.inf, 1, 2, 3, np.inf)}, [0, 0, 1, 1, 1]),
        ([3], {"policy": d_and_then_c}, [0, 0, 0, 0, 1]),
        ([3], {"policy": d_and_then_c, "adaptive": True}, [0, 0, 1, 1, 1]),
    ],
)
def test_each_policy_corrects_in_its_order(data, needed, options, expected):
    curve = cmlib.intervention_curve(model := Needs(needed), data, repeats=20, **options)
    assert curve["n_corrected"].tolist() == list(range(len(expected)))
    assert curve["accuracy"].tolist() == pytest.approx(expected, abs=0.02)
    assert model.encoded == len(data.test) and model.training


def test_a_comparison_scores_both_ends_and_the_area_and_encodes_once(data):
    found = cmlib.compare(data, {"mine": [model := Needs([0, 1, 3, 4])]}).results
    assert found.iloc[0, 2:6].tolist() == [0.5, 0, 1, 1 / 8] and model.encoded == len(data.test)


def test_a_bad_policy_and_a_split_without_concepts_are_refused(data):
    with pytest.raises(InputError, match="'best'.*random"):
        cmlib.intervention_curve(Needs([0]), data, "best")
    with pytest.raises(InputError, match=r"A policy must return .*\(300, 5\)"):
        cmlib.intervention_curve(Needs([0]), data, lambda b: b.probs[0])
    unlabelled = replace(data, test=replace(data.test, c=data.test.c * torch.nan))
    with pytest.raises(InputError, match="have no concept label"):
        cmlib.intervention_curve(Needs([0]), unlabelled)


def test_a_fallible_expert_gives_other_plausible_answers_at_the_stated_rate():
    c = torch.cat([F.one_hot(torch.arange(6000) % 3), torch.arange(6000)[:, None] % 2], 1).float()
    c[:50], c[50:100, 0] = torch.nan, torch.nan  # whole groups are missing, or one of their values
    answers = expert_answers(c, [[0, 1, 2], [3]], 0.2, torch.Generator().manual_seed(0))
    assert answers.isnan().equal(c.isnan()) and (answers[100:, :3].sum(1) == 1).all()
    wrong = (answers != c)[100:].numpy()
    assert [wrong[:, :3].any(1).mean(), wrong[:, 3].mean()] == pytest.approx([0.2, 0.2], abs=0.02)


def test_an_expert_who_is_always_wrong_misleads_a_model_that_listens(small):
    model = HandBuilt(small.world, carried=[5, 6])
    assert cmlib.intervention_curve(model, small)["accuracy"].iloc[-1] > 0.8
    assert cmlib.intervention_curve(model, small, expert_error=1)["accuracy"].iloc[-1] == 0


def test_the_ceiling_names_the_commonest_of_classes_that_look_alike():
    y = np.tile([0] * 2 + [1] * 3 + [2] * 5, 10)
    split = np.repeat(["train", "val", "test"], [60, 20, 20])
    assert cmlib.make_dataset(np.arange(100), y[:, None] == 1, y, split=split).ceiling() == 0.8
