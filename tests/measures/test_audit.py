"""Models whose audit a researcher would quote, and what it has to say of them."""

import json
import re
import runpy
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
import torch
from by_hand import ByHand, HandBuilt, Layers, four_cases, slots
from torch import nn

import cmlib
from cmlib import PRESETS, Bottleneck, InputError, Recipe, measures
from cmlib.data.aviary import aviary
from cmlib.data.dataset import SPLITS
from cmlib.measures.estimates import Estimate
from cmlib.storage import checkout

zoo = runpy.run_path(str(checkout() / "benchmarks" / "zoo.py"))
JOINT = Recipe(model="joint", hidden=64, dropout=0, epochs=25, lr=0.01, predictor_lr=0.3)


@pytest.fixture(autouse=True)
def quick_witness(monkeypatch):
    for name in ("WITNESS", "SECOND_WITNESS"):
        monkeypatch.setattr(f"cmlib.measures.inputs.{name}", Recipe(hidden=16, epochs=1))


def binary(k, log_odds):
    """Its slots are the first k inputs, and its residual the rest."""
    return ByHand(
        lambda x: slots(x[:, :k], residual=x[:, k:] if x.shape[1] > k else None),
        lambda b: torch.stack([torch.zeros(len(b.probs)), log_odds(b)], 1),
    )


def cbm(world, read=lambda b: b.probs.float(), leak=0, dtype=torch.float32):
    """For the aviary. Its f is linear in whatever `read` takes from the bottleneck."""
    g = HandBuilt(world, [], leak).encode
    return ByHand(
        lambda x: Bottleneck.from_logits(g(x).logits.to(dtype)),
        lambda b: read(b) @ world.concepts.T,
    )


@pytest.mark.slow
@pytest.mark.parametrize(("number", "kind"), list(enumerate(zoo["MODELS"])))
def test_a_part_of_the_zoo(number, kind):
    found = zoo["judged"](kind, list(zoo["TASKS"])[number % 4], seed=3)
    assert found["wrong"] == "" and found["verdict"] != "inconclusive"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("carried", "expected"),
    [
        ([5, 6], "benign pass pass pass pass"),
        ([6], "intervenable fail pass pass pass"),
        (list(range(7)), "unresponsive pass fail fail pass"),
    ],
)
def test_hand_built_models_get_their_verdicts(carried, expected):
    data = aviary(noise=0.2, sizes=(200, 100, 3000))
    found = json.loads(cmlib.audit(HandBuilt(data.world, carried), data).to_json())
    assert [
        found["verdict"],
        *(f["result"] for f in found["findings"].values()),
    ] == expected.split()
    assert found["copy"] == (0 in carried)
    assert all(m["low"] <= m["value"] <= m["high"] for m in found["metrics"].values())


def test_a_copy_is_described_by_the_cautious_end_of_its_interval():
    data = aviary(annotated=3, noise=0.45, sizes=(300, 100, 1200))
    report = cmlib.audit(four_cases(data.world)["all traits"], replace(data, world=None))
    reason, table = report.findings["localization"].reason, report.tables["localization"]
    highest = table["left_high"].sum() / table["alone"].sum()
    assert highest > 0.2 and f"at least {1 - highest:.0%}" in reason and "full" not in reason
    assert "relative to our probes" in reason and "repeats" in report.summary


def advised_preset(advice):
    return PRESETS[re.search(r"the preset (\w+)", advice)[1]]


@pytest.mark.slow
def test_the_advice_makes_a_hybrid_intervenable_and_then_removes_its_copy():
    data = aviary(sizes=(3000, 300, 1500))
    plain = cmlib.audit(cmlib.train(data, replace(PRESETS["hybrid_plain"], epochs=20)), data)
    second, third = (
        cmlib.audit(cmlib.train(data, replace(advised_preset(step), epochs=20)), data)
        for step in plain.advice
    )
    assert (plain.verdict, second.verdict) == ("unresponsive", "intervenable")
    before, after = (each.tables["localization"]["share"].mean() for each in (second, third))
    assert before < 0.2 and after > 0.5


def needs_a_hidden_trait(n, noise, rate):
    """The label is the first of twelve concepts AND a trait that is not annotated."""
    rng = np.random.default_rng(0)
    traits = rng.random((n, 13)) < [0.5] * 12 + [rate]
    x = traits + rng.normal(0, noise, traits.shape)
    return cmlib.make_dataset(x, traits[:, :12], traits[:, 0] & traits[:, 12])


@pytest.mark.slow
def test_a_cbm_that_smuggles_a_hidden_trait_is_hurt_until_the_advice_is_followed():
    data = needs_a_hidden_trait(6000, 0.25, 0.5)
    report = cmlib.audit(cmlib.train(data, replace(JOINT, lambda_concept=5, epochs=40)), data)
    assert report.leaks and report.verdict == "unresponsive" and "hurt" in report.summary
    report = cmlib.audit(cmlib.train(data, advised_preset(report.advice[0])), data)
    assert report.verdict == "leak-free" and "hurt" not in report.summary


@pytest.mark.slow
def test_imbalanced_labels_are_judged_by_a_balanced_measure():
    data = needs_a_hidden_trait(12_000, 0.35, 0.14)
    hybrid = replace(JOINT, model="hybrid", residual=2, lambda_int=5, epochs=8)
    report = cmlib.audit(cmlib.train(data, replace(hybrid, class_weights="balanced")), data)
    assert report.metrics["balanced_accuracy"].value > 0.85 and not report.trivial
    assert report.findings["response"].result == "pass"

    report = cmlib.audit(cmlib.train(data, replace(JOINT, model="independent", epochs=8)), data)
    assert report.metrics["balanced_accuracy"].value == 0.5 and "commonest" in report.summary


def test_a_predictor_that_reads_logits_is_told_how():
    data = aviary(sizes=(1, 1, 1500))
    with pytest.raises(InputError, match="0 or 1 is infinite.*torch.where"):
        cmlib.audit(cbm(data.world, lambda b: b.probs.logit()), data)
    report = cmlib.audit(cbm(data.world, lambda b: b.logits), data)
    assert report.unused == data.concept_names
    example = report.advice[0].split("`")[-2]
    report = cmlib.audit(cbm(data.world, lambda b: eval(example, {"torch": torch, "b": b})), data)
    assert (report.verdict, report.unused) == ("leak-free", []) and report.metrics["gain"].low > 0


def test_a_model_whose_classes_are_in_another_order_is_told_so():
    c = np.arange(600)[:, None] % 2
    data = cmlib.make_dataset(c, c, np.where(c[:, 0], "a", "b"))
    report = cmlib.audit(binary(1, lambda b: 8 * b.probs[:, 0] - 4), data)
    assert "'a', 'b', in that order" in report.advice[0]
    assert not cmlib.audit(binary(1, lambda b: 4 - 8 * b.probs[:, 0]), data).advice


def test_dropout_that_stays_on_is_named_until_it_is_a_module(small):
    model = cbm(small.world, lambda b: nn.functional.dropout(b.probs))
    assert "use nn.Dropout" in repr(cmlib.audit(model, small))
    model = cbm(small.world, lambda b: model.dropout(b.probs))
    model.dropout = nn.Dropout()
    assert "random" not in repr(cmlib.audit(model, small))


def test_a_leak_in_a_half_precision_slot_is_found_and_names_stay_text():
    data = replace(aviary(1, noise=0.1, sizes=(1, 1, 3000)), concept_names=["<script>$a$&"])
    report = cmlib.audit(cbm(data.world, leak=0.5, dtype=torch.bfloat16), data)
    assert report.leaks and "bits about the label" in report.reasons[0]
    assert "The score for <script>$a$& leaks" in repr(report)


@dataclass(frozen=True, eq=False)
class Secretive(Bottleneck):
    secret: torch.Tensor = None


def test_a_model_that_hides_its_residual_gets_the_behavioural_findings():
    data, model = aviary(sizes=(3000, 300, 1500)), nn.Module()  # not even a ConceptModel
    inner = HandBuilt(data.world, [5, 6])

    def encode(x):
        b = inner.encode(x)
        return Secretive(b.probs, b.logits, b.intervened, secret=b.residual)

    model.encode, model.intervene = encode, inner.intervene
    model.predict = lambda b: inner.predict(replace(b, residual=b.secret))
    report = cmlib.audit(model, data)
    assert (report.verdict, report.leaks) == ("intervenable", True)
    assert report.findings["sufficiency"].reason == "It exposes no residual."


def test_what_cannot_be_audited_is_explained(small):
    with pytest.raises(InputError, match="2 logits, but there are 128 classes"):
        cmlib.audit(binary(5, lambda b: b.probs[:, 0]), small)
    with pytest.raises(InputError, match="differ from those of the original"):
        cmlib.audit(cbm(small.world), small, original=HandBuilt(small.world, [5, 6]))
    report = cmlib.audit(cbm(small.world), replace(small, val=small.val[:9], test=small.test[:9]))
    assert report.verdict == "inconclusive" and "Too few samples" in repr(report)


def test_a_side_channel_that_one_concept_switches_off_is_found():
    t = np.random.default_rng(0).random((1500, 2)) < 0.5
    t[:1000:2, 0] = False
    data = cmlib.make_dataset(t, t[:, :1], t.all(1), split=["test", "train"] * 500 + ["val"] * 500)
    assert cmlib.audit(binary(1, lambda b: 12 * b.probs[:, 0] * b.residual[:, 0] - 6), data).leaks


def test_groups_that_repeat_each_other_are_all_read_and_the_others_are_named():
    y = np.arange(1000) % 2
    c = np.tile(y[:, None], 30)
    data = cmlib.make_dataset(np.where(np.arange(1000)[:, None] % 7 == 0, 1 - c, c), c, y)
    report = cmlib.audit(binary(30, lambda b: 2 * b.probs[:, :20].sum(1) - 20), data)
    assert report.unused == data.concept_names[20:] and "10 of the 30" in report.summary
    assert report.findings["response"].result == "pass"


def test_neither_graded_labels_nor_gaps_that_depend_on_the_class_are_a_leak():
    rng = np.random.default_rng(0)
    c = rng.random((6000, 1)) < 0.5
    y = c[:, 0] ^ (rng.random(6000) < 0.1)
    data = cmlib.make_dataset(c, np.where((~y & (rng.random(6000) < 0.8))[:, None], np.nan, c), y)
    assert cmlib.audit(binary(1, lambda b: 4 * b.probs[:, 0] - 2), data).leaks is False

    grade, other = rng.integers(0, [5, 2], (3000, 2)).T
    c, model = np.c_[grade / 4, grade == 4, other], binary(3, lambda b: b.probs[:, 1:].sum(1) - 0.5)
    data = cmlib.make_dataset(c, c, c[:, 1:].any(1))
    assert cmlib.audit(model, data).verdict == "leak-free"
    assert max(measures.leakage_scores(model, data).values()) < 0.02


@pytest.mark.slow
def test_a_large_audit_says_what_it_sampled(monkeypatch):
    for name, limit in {"ONE_PROBE": 1e5, "ALL_PROBES": 1e5, "FEW_CLASSES": 32}.items():
        monkeypatch.setattr(f"cmlib.measures.audit.{name}", limit)
    data = aviary(noise=0.25, sizes=(1000, 1000, 3000))
    report = cmlib.audit(HandBuilt(data.world, [5, 6]), data)
    assert report.verdict == "intervenable" and len(report.tables["localization"]) == 3
    assert report.tables["sufficiency"]["n"][0] == pytest.approx(7 * 128, rel=0.15)
    for words in ("from 32 of the 128 classes", "a few of every class", "only for the 3 groups"):
        assert words in " ".join(report.reasons)


@pytest.mark.slow
@pytest.mark.parametrize("source", [torch.utils.data.TensorDataset, np.asarray])
def test_inputs_of_any_shape_are_trained_on_and_audited(source):
    torch.manual_seed(0)
    traits = (torch.rand(2000, 3) < 0.5).float()
    x = traits[:, None, :, None] + 0.8 * torch.randn(2000, 1, 3, 4)  # a trait lights a row
    data = cmlib.make_dataset(source(x), traits[:, :2], traits @ torch.tensor([1.0, 2, 4]))
    recipe = Recipe(lambda_int=5, lr=0.05, predictor_lr=0.3, epochs=8)
    report = cmlib.audit(cmlib.fit(Layers(nn.Conv2d(1, 3, (3, 4)), 2, 8, r=1), data, recipe), data)
    assert report.verdict in ("intervenable", "benign")
    assert report.tables["sufficiency"]["left"][0] > 0.5


@pytest.mark.parametrize(("n", "annotated"), [(12_000, 1), (12_000, 0.05), (600, 1)])
def test_samples_without_labels_water_down_neither_harm_nor_a_leak(n, annotated):
    """For a quarter of the samples with a hidden trait, slot 1 has it in its decimals."""
    rng = np.random.default_rng(0)
    c, hidden = rng.random((n, 3)) < 0.5, rng.random(n) < 0.5
    x, y = 0.9 * c + 0.02, c[:, 0] & hidden
    x[:, 1] += 0.05 * (hidden & (rng.random(n) < 0.25))

    def f(b):
        return 20.0 * (b.probs[:, 0] > 0.5) * ((b.probs[:, 1] % 0.9 - 0.07).abs() < 0.01) - 10

    c = np.where(np.arange(n)[:, None] < annotated * n, c, np.nan)
    report = cmlib.audit(binary(3, f), cmlib.make_dataset(x, c, y))
    assert report.verdict == "unresponsive" and "balanced accuracy" in report.summary
    assert report.metrics["balanced_gain"].value == pytest.approx(-0.125, abs=0.06)


def test_a_balanced_gain_does_not_hide_a_loss_of_plain_accuracy():
    rng = np.random.default_rng(0)
    c, hidden = rng.random((6000, 2)) < [0.4, 0.5], rng.random(6000) < 0.25
    x = np.c_[c[:, 0] * np.where(hidden & (rng.random(6000) < 0.4), 0.95, 0.6), c[:, 1]]
    model = binary(2, lambda b: 20 * (b.probs[:, 0] - 0.8))
    report = cmlib.audit(model, cmlib.make_dataset(x, c, c[:, 0] & hidden))
    assert report.findings["harm"].result == "pass"
    assert f"at least {-100 * report.metrics['gain'].high:.1f} points of plain" in report.summary


def test_a_wide_interval_does_not_make_a_good_model_trivial():
    y = np.arange(300) % 100 < 3  # three test samples of the rare class, and it finds two
    guess = np.isin(np.arange(300) % 100, [0, 1, *range(80, 100)])
    split = np.array(["train", "val", "test"]).repeat(100)
    data = cmlib.make_dataset(guess[:, None], y[:, None], y, split=split)
    report = cmlib.audit(binary(1, lambda b: 10 * (b.probs[:, 0] - 0.5)), data)
    found = report.metrics["balanced_accuracy"]
    assert found.value > 0.7 and found.low < 0.5 and not report.trivial


@pytest.mark.slow
def test_copies_of_a_review_do_not_narrow_any_interval():
    single = aviary(annotated=2, sizes=(300, 100, 900))
    model, single = HandBuilt(single.world, [2, 3]), replace(single, world=None)
    rows = {s: torch.arange(len(single.split(s))).repeat(4) for s in SPLITS}
    about = {s: pd.DataFrame({"original_id": [f"{s}{i}" for i in rows[s]]}) for s in SPLITS}
    naive = replace(single, **{s: single.split(s)[rows[s]] for s in SPLITS})

    def widths(data):
        report = cmlib.audit(model, data)
        found = {name: metric.high - metric.low for name, metric in report.metrics.items()}
        columns = {"response": "gain", "sufficiency": "kept", "concept_leakage": "leakage"}
        for table, column in columns.items():
            found[table] = report.tables[table].eval(f"{column}_high - {column}_low").mean()
        return pd.Series(found | {"curve": report.tables["curve"].eval("high - low").mean()})

    wider = widths(replace(naive, about=about)) / widths(naive)
    assert wider.pop("share") > 1.1  # Most of its width is the allowance for the probes' bias.
    assert (wider > 1.4).all()  # √4 would be 2


def test_with_many_concepts_the_pairs_are_a_sample_and_the_report_says_so(
    monkeypatch, quick_witness
):
    data = aviary(sizes=(300, 300, 900))
    model = HandBuilt(data.world, [5], leak=0.5)
    every = measures.concept_leakage(model, data)
    monkeypatch.setattr("cmlib.measures.audit.PARTNERS", 2)
    report = cmlib.audit(model, data)
    sample = report.tables["concept_leakage"]
    assert len(sample) == 10 and "a sample of 2" in " ".join(report.reasons)
    pd.testing.assert_frame_equal(sample, sample[["concept", "about"]].merge(every), atol=1e-5)


def test_no_sentence_repairs_more_errors_than_there_are(monkeypatch, quick_witness):
    data = aviary(sizes=(300, 300, 900))
    more = Estimate(1.77, 1.5, 2.04)
    monkeypatch.setattr("cmlib.measures.response.Response.repaired", lambda self: more)
    reason = cmlib.audit(HandBuilt(data.world, [5, 6]), data).findings["response"].reason
    assert max(map(float, re.findall(r"([\d.]+)%", reason))) == 100
