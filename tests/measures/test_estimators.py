"""The estimators, on representations whose true values are known."""

import operator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from by_hand import ByHand, HandBuilt, four_cases, slots

import cmlib
from cmlib import Bottleneck, InputError, measures
from cmlib.core.interface import Split
from cmlib.course import calibration
from cmlib.course.stored import stored_table
from cmlib.data.aviary import aviary
from cmlib.data.dataset import Dataset
from cmlib.measures import exact
from cmlib.measures.estimates import Estimate
from cmlib.measures.verdicts import decided, literal_test, overall, relative_test


def reads(g, classes=4):
    """A model with this encoder, whose f knows nothing."""
    return ByHand(g, lambda b: torch.zeros(len(b.probs), classes))


def coins(label=lambda c, hidden: 2 * c[:, 0] + c[:, 1], n=3000):
    """Two fair concepts. The input holds them, a hidden coin, and two columns of uniform noise."""
    x = torch.rand(n, 5, generator=torch.Generator().manual_seed(0))
    x[:, :3] = x[:, :3].round()
    samples = Split(x, x[:, :2].clone(), label(x[:, :2], x[:, 2]).long())
    return Dataset("coins", samples[:10], samples[:0], samples, ["a", "b"], list("wxyz"))


ORACLE = reads(lambda x: slots(x[:, :2]))


@pytest.mark.parametrize(
    ("g", "learnt", "ois"),
    [
        (lambda x: slots(x[:, :2]), 1, 0),
        (lambda x: slots(x[:, 3:]), 0, 0.5**0.5),
        (lambda x: slots(0.1 + 0.7 * x[:, :2] + 0.1 * x[:, [1, 0]]), 2, 0.5**0.5),
        (lambda x: slots(x[:, :2], embeddings=x[:, [[1, 3], [0, 4]]]), 2, 0.5**0.5),
    ],
    ids=["the truth", "noise", "both in a soft score", "both in an embedding"],
)
def test_a_slot_leaks_one_bit_if_it_also_holds_the_other_concept(g, learnt, ois):
    model, leak = reads(lambda x: slots(x[:, :2].flip(1))), max(learnt - 1, 0)
    measures.task_leakage(model, coins())  # the cache must not outlive a change to the model
    model.g = g
    task = measures.task_leakage(model, coins())[["learnt", "true", "leakage"]]
    np.testing.assert_allclose(task, [[learnt, 1, learnt - 1]] * 2, atol=0.02)
    pairs = measures.concept_leakage(model, coins())["leakage"][1:3]
    np.testing.assert_allclose(pairs, leak, atol=0.01 + 0.06 * leak)
    scores = measures.leakage_scores(model, coins())
    assert [scores["CTL"], scores["OIS"]] == pytest.approx([leak / 2, ois], abs=0.07)


def test_icl_sets_one_slot_against_another():
    def icl(g):
        return measures.leakage_scores(reads(lambda x: slots(g(x))), coins())["ICL"]

    assert icl(lambda x: x[:, [0, 0]]) == pytest.approx(1, abs=0.01)  # one concept in both
    assert icl(lambda x: x[:, [1, 0]]) == pytest.approx(0, abs=0.01)  # swapped, but independent
    # Noise that two slots share says nothing about any true concept, and still counts.
    assert icl(lambda x: 0.6 * x[:, :2] + 0.4 * x[:, [3]]) > 0.7


def test_a_shared_residual_slips_past_the_scores_but_not_sufficiency():
    data = coins(lambda c, hidden: 2 * c[:, 0] + hidden)  # so concept b varies within a class
    hybrid = reads(lambda x: slots(x[:, :2], residual=x[:, 2:]))
    assert measures.leakage_scores(hybrid, data)["CTL"] < 0.005
    found = measures.sufficiency(hybrid, data, probes_only=True).iloc[0]
    assert [found["left"], found["right"]] == pytest.approx([1, 1], abs=0.02)
    found = measures.localization(hybrid, data)
    np.testing.assert_allclose(found[["left", "right"]], [[1, 1], [0, 0]], atol=0.02)
    # Where a class mixes concept vectors, the control's interval is too wide to pass.
    assert found["verdict"].tolist() == ["untestable", "undetermined"] and found["gap"][0] < 0.2
    task = measures.task_leakage(hybrid, with_gaps(data, 0.4))  # nor is a gap mistaken for a leak
    np.testing.assert_allclose(task[["true", "leakage"]], [[1, 0], [0, 0]], atol=0.03)


@pytest.mark.parametrize(
    ("case", "sufficient", "localized", "follows"),
    [
        ("hidden traits", "pass", "pass", 1),
        ("all traits", "pass", "fail", 0),
        ("only noise", "fail", "pass", 1),
        ("annotated traits", "fail", "fail", 0),
    ],
)
@pytest.mark.slow
@pytest.mark.parametrize("test", ["literal", "relative"])
def test_the_four_cases(test, case, sufficient, localized, follows):
    """The relative tests decide where the traits are noisy, and the world is not known."""
    data = aviary(noise=0.2, sizes=(1, 1, 5000))
    if test == "relative":
        data = aviary(annotated=3, noise=0.45, sizes=(600, 100, 2400))
    model = four_cases(data.world)[case]
    data = data if test == "literal" else replace(data, world=None)
    found = measures.sufficiency(model, data, probes_only=True), measures.localization(model, data)
    for table, expected in zip(found, (sufficient, localized), strict=True):
        assert set(decided(table)["test"]) == {test} and overall(table)["verdict"] == expected
    if test == "literal":
        conflict = measures.conflict(model, data)
        np.testing.assert_allclose(conflict["follows_slots"], follows, atol=0.02)


@pytest.mark.slow
def test_a_low_held_out_loss_passes_although_no_probe_on_the_input_does():
    """The label is the parity of 14 coins, which no probe learns. This model was told."""
    told = ByHand(
        lambda x: Bottleneck.from_logits(x[:, :1], residual=x[:, 1:].prod(1, keepdim=True)),
        lambda b: 5 * torch.cat([-b.residual, b.residual], 1),
    )
    x = torch.randn(600, 15, generator=torch.Generator().manual_seed(0)).sign()
    found = measures.sufficiency(told, cmlib.make_dataset(x, x[:, :1] > 0, x[:, 1:].prod(1) > 0))
    assert found["must_pass"][0] < 0.2 and found["certified"][0] > 0.9
    assert found["verdict"][0] == "pass" and "no probe" in found["reason"][0]


def test_sufficiency_finds_a_half_and_never_passes_if_nothing_is_missing():
    data = aviary(annotated=3, noise=0.45, sizes=(600, 100, 2400))
    found = measures.sufficiency(HandBuilt(data.world, [3, 4]), data, probes_only=True).iloc[0]
    assert 0.4 < found["kept_low"] < found["kept"] < found["kept_high"] < 0.62
    complete = aviary(annotated=7, sizes=(1, 1, 2000))
    found = measures.sufficiency(HandBuilt(complete.world, []), complete, probes_only=True).iloc[0]
    assert (found["left"], found["right"], found["verdict"]) == (0, 0, "undetermined")


def test_the_probe_on_x_finds_what_only_an_interaction_with_c_reveals():
    data = coins(lambda c, hidden: (c[:, 0] + c[:, 1] + hidden) % 2, n=1200)
    data = replace(data, train=data.test[:600], val=data.test[600:800], test=data.test[800:])
    found = measures.sufficiency(ORACLE, data).iloc[0]
    assert found["right"] > 0.9 and found["left"] == 0 and found["verdict"] == "fail"


def test_the_literal_test_is_two_sided_and_needs_narrow_intervals():
    right, zero = Estimate(1, 1, 1), Estimate(0, 0, 0)
    lefts = (0.9, 0.9, 0.9), (0.7, 0.7, 0.7), (1.3, 1.3, 1.3), (1, 0.6, 1.4), (0.7, 0.7, 0.9)
    found = [literal_test(Estimate(*x), right, ("", right), ("", zero))["verdict"] for x in lefts]
    assert found == ["pass", "fail", "fail", "undetermined", "undetermined"]


@pytest.mark.parametrize(
    ("value", "must_pass", "must_fail", "bits", "verdict"),
    [
        (0.8, 1, 0, 1, "undetermined"),
        (1, 1, 0, 0.05, "undetermined"),
        (1, 1, 0.9, 1, "untestable"),
        (1, 0.5, 0, 1, "pass"),
        (0.45, 0.5, 0, 1, "untestable"),
        (0.1, 0.5, 0, 1, "fail"),
    ],
)
def test_what_a_wrong_control_voids(value, must_pass, must_fail, bits, verdict):
    found, best, worst = (Estimate.around(each, 0.01) for each in (value, must_pass, must_fail))
    assert relative_test(found, bits, ("", best), ("", worst))["relative_verdict"] == verdict


@pytest.mark.slow
def test_share_tells_a_copy_from_a_noisy_slot_where_the_definition_cannot():
    data = aviary(noise=0.45, sizes=(1, 1, 5000))
    models = HandBuilt(data.world, [5, 6]), HandBuilt(data.world, list(range(7)))
    ideal, copy = (measures.localization(model, data) for model in models)
    assert ideal["share"].min() >= 0.85 and copy["share"].max() <= 0.15
    assert {*ideal["reason"], *copy["reason"]} == {"even the ideal encoder does not pass this test"}
    found = measures.localization(models[0], replace(data, world=None))
    assert set(found["verdict"]) == {"untestable"} and "no residual" in found["reason"][0]
    assert found["must_pass"].equals(found["alone"]) and found["must_fail"].abs().max() < 0.05


def test_the_missing_information_is_one_range_for_every_model():
    data = aviary(noise=0.45, sizes=(1, 1, 2000))
    models, unknown = four_cases(data.world).values(), replace(data, world=None)
    found = pd.concat(measures.sufficiency(model, unknown, probes_only=True) for model in models)
    ((low, high),) = found[["right_low", "right_high"]].drop_duplicates().to_numpy()
    assert low < exact.missing_information(data.world).value < high == pytest.approx(2, abs=0.05)
    assert set(found["verdict"]) == {"untestable"}  # a residual would need 1.6 of the true 1.1 bits


@pytest.mark.slow
def test_the_intervals_hold_the_truth_in_worlds_that_did_not_set_them():
    """The stored table is of all the worlds. One of them is measured again, to show it is current."""
    stored = calibration.graded(stored_table("aviary", "calibration"))
    check, used = (stored[stored["set"] == name] for name in ("check", "calibration"))
    assert not set(check["world"]) & set(used["world"])
    assert check["covered"].mean() >= 0.9
    assert check.groupby("quantity")["covered"].mean().min() >= 0.85

    case = calibration.cases()["check"][0]
    then = check[(check["world"] == case.name) & (check["n"] == case.n)]
    both = calibration.calibrate(case).merge(then, on=["quantity", "representation"])
    both = both[np.isclose(both["exact_x"], both["exact_y"], atol=0.003)]
    both = both[~both["representation"].str.startswith("trained")]  # processors round differently
    assert len(both) >= 24
    np.testing.assert_allclose(both["low_x"].mean(), both["low_y"].mean(), atol=0.01)
    np.testing.assert_allclose(both["high_x"].mean(), both["high_y"].mean(), atol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("part", ["train.c", "test.c", "test.x", "test.y"])
def test_data_that_is_edited_in_place_is_measured_afresh(part, monkeypatch, tmp_path):
    each = [measures.task_leakage, measures.concept_leakage, measures.localization]
    each.append(partial(measures.sufficiency, probes_only=True))
    data = with_gaps(aviary(annotated=2, sizes=(200, 100, 700)))
    model, values = HandBuilt(data.world, [2, 3]), operator.attrgetter(part)(data)
    assert [f(model, data) for f in each][-1]["right_exact"].notna().all()
    values[:100] = 3 * values[:100] if part == "test.x" else values[:100].flip(0)
    edited = [f(model, data) for f in each]
    monkeypatch.setenv("CMLIB_CACHE", str(tmp_path / "empty"))
    afresh = [f(model, replace(data, world=None)) for f in each]
    assert all(map(pd.DataFrame.equals, edited, afresh))


def test_what_cannot_be_measured_is_refused():
    with pytest.raises(InputError, match="Too few samples.* 60 .* 100 needed"):
        measures.localization(ORACLE, coins(n=60))
    with pytest.raises(InputError, match="NaN or infinity in its residual"):
        measures.sufficiency(reads(lambda x: slots(x[:, :2], residual=(x - 0.5).log())), coins())
    data = replace(coins(lambda c, hidden: c[:, 0], n=120), class_names=list("abcde"))
    data.test.y[-3:] = torch.arange(2, 5)
    with pytest.raises(InputError, match="need two: 'c', 'd', 'e'"):
        measures.task_leakage(reads(ORACLE.g, classes=5), data)
    for measure in (measures.sufficiency, measures.localization, measures.conflict):
        with pytest.raises(InputError, match="sample of coins has a concept label"):
            measure(ORACLE, with_gaps(coins(), 1))


@pytest.mark.parametrize("value", [1, np.nan])
def test_a_constant_or_unlabelled_concept_is_a_marked_gap(value):
    data = coins(lambda c, hidden: c[:, 0])
    data.test.c[:, 1] = value
    task, pairs = measures.task_leakage(ORACLE, data), measures.concept_leakage(ORACLE, data)
    assert task["leakage"].isna().tolist() == [False, True] and "constant" in task["note"][1]
    assert pairs["leakage"].isna().tolist() == [False, True, True, True]
    assert measures.localization(ORACLE, data)["verdict"][1] == "undetermined"


def with_gaps(data, share=0.2):
    generator = torch.Generator().manual_seed(1)
    for split in (data.train, data.val, data.test):
        split.c[torch.rand(split.c.shape, generator=generator) < share] = torch.nan
    return data


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("known", [True, False], ids=["a known world", "a table with gaps"])
@pytest.mark.slow
def test_missing_labels_cost_no_rows(known):
    data = with_gaps(aviary(sizes=(1, 1, 5000)))
    model, world = HandBuilt(data.world, [5, 6]), data.world
    data = data if known else replace(data, world=None)
    trait = exact.missing_information(world).value / 2  # what the input says about one trait

    # Beyond the labels that exist, it knows two hidden traits and on average one unlabelled one.
    found = measures.sufficiency(model, data, probes_only=True).iloc[0]
    assert found["n"] == 5001 and found["left_low"] < 3 * trait < found["left_high"]
    assert [found["right"], found["right_high"]] == pytest.approx([3 * trait, 3], abs=0.1)
    found = measures.localization(model, data)
    np.testing.assert_allclose(found[["left", "right", "n"]], [[trait, 1, 5001]] * 5, atol=0.07)
    task = measures.task_leakage(model, data)
    np.testing.assert_allclose(task[["learnt", "true"]], [[trait, 1]] * 5, atol=0.06)
    pairs = measures.concept_leakage(model, data).query("concept != about")
    assert pairs["leakage"].abs().max() < 0.02
    assert measures.conflict(model, data)["follows_slots"].min() > 0.98


def test_each_choice_of_groups_has_its_own_table():
    for only, groups in (("b", ["b"]), (None, ["a", "b"])):
        assert measures.localization(ORACLE, coins(), only=only)["group"].tolist() == groups
    with pytest.raises(InputError, match="Unknown group 'beak'"):
        measures.localization(ORACLE, coins(), only=["beak"])


def test_saved_arrays_get_the_measures_on_all_their_rows():
    data = aviary(noise=0.2, sizes=(1, 1, 3000))
    test = data.test[data.test.y.argsort()]  # as a folder for each class gives them
    b, c = HandBuilt(data.world, [5, 6]).encode(test.x), pd.DataFrame(test.c, columns=[*"abcde"])
    measured = partial(measures.from_arrays, c=c, y=test.y.numpy())
    for scores in (b.logits.numpy(), pd.DataFrame(b.probs, columns=c.columns)[[*"edcba"]]):
        tables = measured(scores, residual=b.residual.numpy())
        found = tables["sufficiency"].iloc[0]
        assert abs(found["left"] - 1.94) < 0.06 and found["n"] == 3000 and np.isnan(found["kept"])
        assert tables["localization"]["share"].min() > 0.9
        assert np.diag(tables["concept_leakage"]["learnt"].to_numpy().reshape(5, 5)).min() > 0.8
    assert measured(b.probs, residual=b.residual[:, -1])["sufficiency"]["right"][0] < 0.05
    embedded = measured(b.probs, embeddings=b.residual[:, None].expand(-1, 5, -1))
    assert embedded["task_leakage"]["leakage_low"].min() > 1
    with pytest.raises(InputError, match=r"scores has \[3000, 4\]"):
        measured(b.probs[:, :4])


@pytest.mark.parametrize(
    ("ratio", "localized", "sufficient"),
    [
        (1, "pass", "pass"),
        (1.2, "undetermined", "pass"),
        (2, "fail", "pass"),
        (0.5, "fail", "fail"),
    ],
)
def test_a_slot_that_adds_too_much_is_not_localized(ratio, localized, sufficient):
    found, best, worst = (Estimate.around(value, 0.02) for value in (ratio, 1, 0))
    for can_exceed, verdict in ((True, localized), (False, sufficient)):
        test = relative_test(found, 1, ("", best), ("", worst), can_exceed)
        assert test["relative_verdict"] == verdict
