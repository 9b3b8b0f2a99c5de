"""Models whose audit a researcher would quote, and what it has to say of them."""

import runpy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import cmlib
from cmlib import Bottleneck, InputError, Recipe, measures
from cmlib.data.aviary import aviary
from cmlib.measures import budget
from cmlib.measures.handbuilt import ideal_encoder
from cmlib.storage import checkout

pytestmark = pytest.mark.slow

zoo = runpy.run_path(str(checkout() / "benchmarks" / "zoo.py"))
JOINT = Recipe(model="joint", hidden=64, dropout=0, epochs=25, lr=0.01, predictor_lr=0.3)


@pytest.fixture(autouse=True)
def quick_witness(monkeypatch):
    for name in ("WITNESS", "SECOND_WITNESS"):
        monkeypatch.setattr(f"cmlib.measures.sufficient.{name}", Recipe(hidden=16, epochs=1))


def needs_a_hidden_trait(n, noise, rate):
    """The label is the first of twelve concepts AND a trait that is not annotated."""
    rng = np.random.default_rng(0)
    traits = rng.random((n, 13)) < [0.5] * 12 + [rate]
    x = traits + rng.normal(0, noise, traits.shape)
    return cmlib.make_dataset(x, traits[:, :12], traits[:, 0] & traits[:, 12])


@pytest.mark.parametrize(
    ("n", "noise", "rate", "changes"),
    [
        (12_000, 0.15, 0.06, {"lambda_concept": 1}),
        (6000, 0.25, 0.5, {"lambda_concept": 5, "epochs": 40}),
    ],
)
def test_a_cbm_that_smuggles_a_hidden_trait_leaks_and_is_hurt(n, noise, rate, changes):
    data = needs_a_hidden_trait(n, noise, rate)
    report = cmlib.audit(cmlib.train(data, replace(JOINT, **changes)), data)
    assert report.leaks and report.verdict == "unresponsive"
    assert report.findings["harm"].result == report.findings["response"].result == "fail"
    assert "Corrections hurt" in report.summary and "ignores" not in repr(report)
    assert "wipes out" in report.advice[-1] and "dropout" not in " ".join(report.advice)


def test_imbalanced_labels_are_judged_by_a_balanced_measure():
    data = needs_a_hidden_trait(12_000, 0.35, 0.14)
    weighted = replace(
        JOINT, model="hybrid", residual=2, lambda_int=5, class_weights="balanced", epochs=8
    )
    report = cmlib.audit(cmlib.train(data, weighted), data)
    assert report.metrics["balanced_accuracy"].value > 0.85 and not report.trivial
    assert report.findings["response"].result == "pass"

    report = cmlib.audit(cmlib.train(data, replace(JOINT, model="independent", epochs=8)), data)
    assert (
        report.metrics["accuracy"].value > 0.9 and report.metrics["balanced_accuracy"].value == 0.5
    )
    assert "no better than always naming the commonest class" in report.summary


@pytest.mark.parametrize(("number", "kind"), list(enumerate(zoo["MODELS"])))
def test_a_part_of_the_zoo(number, kind):
    found = zoo["judged"](kind, list(zoo["TASKS"])[number % 4], seed=3)
    assert found["wrong"] == "" and found["verdict"] != "inconclusive"


class Reading(cmlib.ConceptModel):
    def __init__(self, data, read):
        super().__init__()
        self.ideal, self.read = ideal_encoder(data), read

    def encode(self, x):
        return replace(self.ideal.encode(x), residual=None)

    def predict(self, b):
        return self.read(b) @ self.ideal.world.concepts.T


def test_a_predictor_that_reads_logits_is_told_how():
    data = aviary(sizes=(1, 1, 1500))
    report = cmlib.audit(Reading(data, lambda b: b.logits), data)
    assert report.unused == data.concept_names and "The predictor reads the logits" in repr(report)
    with pytest.raises(InputError, match="logit of 0 or 1 is infinite.*torch.where"):
        cmlib.audit(Reading(data, lambda b: b.probs.logit()), data)
    example = report.advice[0].split("`")[-2]
    repaired = cmlib.audit(Reading(data, lambda b: eval(example, {"torch": torch, "b": b})), data)
    assert (repaired.verdict, repaired.unused) == ("leak-free", []) and repaired.metrics[
        "gain"
    ].low > 0


def test_a_wrapper_is_checked_against_the_original():
    data = aviary(sizes=(1, 1, 1500))
    with pytest.raises(InputError, match="does not compute what the original"):
        cmlib.audit(Reading(data, lambda b: b.probs), data, original=ideal_encoder(data))


def test_a_report_on_89_groups_is_short():
    rng = np.random.default_rng(0)
    c = rng.random((400, 89)) < 0.5
    data = cmlib.make_dataset(c + rng.normal(0, 0.4, c.shape), c, c[:, 0] & c[:, 1])

    class Two(cmlib.ConceptModel):
        def encode(self, x):
            return Bottleneck.from_logits(6 * x - 3)

        def predict(self, b):
            return torch.stack([torch.full_like(b.probs[:, 0], 6), 4 * b.probs[:, :2].sum(1)], 1)

    report = cmlib.audit(Two(), data)
    assert report.unused == data.concept_names[2:] and len(report.tables["response"]) == 89
    assert "and 79 more" in report.summary and len(repr(report)) < 2000


class Given(cmlib.ConceptModel):
    """Its slots are the input's first columns, and its f is any function of the bottleneck."""

    def __init__(self, k, f, residual=False):
        super().__init__()
        self.k, self.f, self.residual = k, f, residual

    def encode(self, x):
        b = Bottleneck.from_logits(
            10 * x[:, : self.k] - 5, residual=x[:, self.k :] if self.residual else None
        )
        return replace(b, probs=x[:, : self.k])

    def predict(self, b):
        score = self.f(b)
        return torch.stack([torch.zeros_like(score), score], 1)


def test_a_side_channel_that_one_concept_switches_off_is_found():
    t = np.random.default_rng(0).random((1500, 2)) < 0.5
    t[:1000:2, 0] = False
    data = cmlib.make_dataset(t, t[:, :1], t.all(1), split=["test", "train"] * 500 + ["val"] * 500)
    assert cmlib.audit(
        Given(1, lambda b: 12 * b.probs[:, 0] * b.residual[:, 0] - 6, True), data
    ).leaks


def test_groups_that_repeat_each_other_are_all_read():
    y = np.arange(1000) % 2
    c = np.tile(y[:, None], 20)
    data = cmlib.make_dataset(np.where(np.arange(1000)[:, None] % 7 == 0, 1 - c, c), c, y)
    report = cmlib.audit(Given(20, lambda b: 2 * b.probs.sum(1) - 20), data)
    assert report.unused == [] and report.findings["response"].result == "pass"


def test_gaps_that_depend_on_the_class_are_no_leak():
    rng = np.random.default_rng(0)
    c = rng.random((6000, 1)) < 0.5
    y = c[:, 0] ^ (rng.random(6000) < 0.1)
    labels = np.where((~y & (rng.random(6000) < 0.8))[:, None], np.nan, c)
    assert (
        cmlib.audit(
            Given(1, lambda b: 4 * b.probs[:, 0] - 2), cmlib.make_dataset(c, labels, y)
        ).leaks
        is False
    )


def test_two_torch_datasets_do_not_share_a_fingerprint():
    x, c = torch.rand(40, 3, dtype=torch.float64), np.eye(2)[np.arange(40) % 2]
    one, same, other = (
        cmlib.make_dataset(torch.utils.data.TensorDataset(v), c, c[:, 0]) for v in (x, x + 0, 1 - x)
    )
    assert one.fingerprint == same.fingerprint != other.fingerprint
    assert one.test.x.to("cpu").dtype == torch.float32


def test_a_large_audit_says_what_it_sampled(monkeypatch):
    for name, limit in {"ONE_PROBE": 1e5, "ALL_PROBES": 1e5, "FEW_CLASSES": 32}.items():
        monkeypatch.setattr(budget, name, limit)
    data = aviary(noise=0.25, sizes=(1000, 1000, 3000))
    report = cmlib.audit(ideal_encoder(data), data)
    assert report.verdict == "intervenable" and len(report.tables["localization"]) == 3
    assert report.tables["sufficiency"]["n"][0] == pytest.approx(7 * 128, rel=0.15)
    for words in ("from 32 of the 128 classes", "a few of every class", "only for the 3 groups"):
        assert words in " ".join(report.notes)


def test_saved_arrays_get_the_measures_on_all_their_rows():
    data = aviary(noise=0.2, sizes=(1, 1, 3000))
    b, test = ideal_encoder(data).encode(data.test.x), data.test
    for scores in (b.probs, b.logits.numpy()):
        tables = measures.from_arrays(scores, test.c, test.y.numpy(), residual=b.residual.numpy())
        assert tables["sufficiency"]["left"][0] == pytest.approx(1.94, abs=0.06)
        assert (
            set(tables["localization"]["n"]) == {3000}
            and tables["localization"]["share"].min() > 0.9
        )
    by_label = test.y.argsort()  # as a folder for each class gives them
    noise = measures.from_arrays(
        b.probs[by_label], test.c[by_label], test.y[by_label], residual=b.residual[by_label, -1]
    )
    assert noise["sufficiency"]["right"][0] < 0.05
    embedded = measures.from_arrays(
        b.probs, test.c, test.y, embeddings=b.residual[:, None].expand(-1, 5, -1)
    )
    assert embedded["task_leakage"]["leakage_low"].min() > 1
    with pytest.raises(InputError, match=r"scores has shape \(3000, 4\)"):
        measures.from_arrays(b.probs[:, :4], test.c, test.y)


class Pictures(torch.utils.data.Dataset):
    """Each trait lights one row of a picture. `reads` counts the samples that were asked for."""

    def __init__(self, traits):
        self.traits, self.reads = traits, 0

    def __len__(self):
        return len(self.traits)

    def __getitem__(self, row):
        self.reads += 1
        return self.traits[row][None, :, None] + 0.8 * torch.randn(1, 3, 4), "ignored"


class Convolutional(cmlib.ConceptModel):
    def __init__(self):
        super().__init__()
        self.encoder, self.predictor = nn.Conv2d(1, 3, (3, 4)), nn.Linear(3, 8)

    def encode(self, x):
        z = self.encoder(x).flatten(1)
        return Bottleneck.from_logits(z[:, :2], residual=z[:, 2:])

    def predict(self, b):
        return self.predictor(torch.cat([b.probs, b.residual], 1))


@pytest.mark.parametrize("lazy", [True, False], ids=["a torch Dataset", "an array"])
def test_inputs_of_any_shape_are_trained_on_and_audited(lazy):
    torch.manual_seed(0)
    source = Pictures(traits := (torch.rand(2000, 3) < 0.5).float())
    x = source if lazy else np.stack([source[row][0] for row in range(2000)])
    data = cmlib.make_dataset(x, traits[:, :2], traits @ torch.tensor([1.0, 2, 4]))
    assert not data.has_images and (source.reads < 10) == lazy
    model = cmlib.fit(
        Convolutional(), data, Recipe(lambda_int=5, lr=0.05, predictor_lr=0.3, epochs=8)
    )
    report = cmlib.audit(model, data)
    assert report.verdict in ("intervenable", "benign")
    assert report.tables["sufficiency"]["left"][0] > 0.5
    with pytest.raises(InputError, match=r"a row of features.*\(1, 3, 4\)"):
        cmlib.train(data, "joint")


class ByHand(cmlib.ConceptModel):
    """Its slots are its inputs, and `log_odds` turns them into those of a binary label."""

    def __init__(self, log_odds):
        super().__init__()
        self.log_odds = log_odds

    def encode(self, x):
        return replace(Bottleneck.from_logits(x.logit(1e-4)), probs=x)

    def predict(self, b):
        z = self.log_odds(b.probs)
        return torch.stack([torch.zeros_like(z), z], 1)


def smuggler(n):
    """For a quarter of the samples with a hidden trait, slot 1 has it in its decimals."""
    rng = np.random.default_rng(0)
    c, hidden = rng.random((n, 3)) < 0.5, rng.random(n) < 0.5
    x = 0.9 * c + 0.02
    x[:, 1] += 0.05 * (hidden & (rng.random(n) < 0.25))
    model = ByHand(lambda p: 20.0 * (p[:, 0] > 0.5) * ((p[:, 1] % 0.9 - 0.07).abs() < 0.01) - 10)
    return model, x, c, c[:, 0] & hidden


@pytest.mark.parametrize(("n", "annotated"), [(12_000, 1), (12_000, 0.05), (600, 1)])
def test_samples_without_labels_water_down_neither_harm_nor_a_leak(n, annotated):
    model, x, c, y = smuggler(n)
    c = np.where(np.arange(n)[:, None] < annotated * n, c, np.nan)
    report = cmlib.audit(model, cmlib.make_dataset(x, c, y))
    assert report.verdict == "unresponsive" and "of balanced accuracy" in report.summary
    assert report.metrics["balanced_gain"].value == pytest.approx(-0.125, abs=0.06)
    assert any("labels are missing" in note for note in report.notes) == (annotated < 1)


def test_with_no_test_labels_nothing_is_cleared():
    model, x, c, y = smuggler(3000)
    split = np.array(["train", "val", "test"]).repeat(1000)
    c = np.where(split[:, None] == "train", c, np.nan)
    report = cmlib.audit(model, cmlib.make_dataset(x, c, y, split=split))
    assert (report.verdict, report.findings["harm"].result) == ("inconclusive", "undetermined")


def test_an_exact_copy_of_graded_labels_does_not_leak():
    grade, other = np.random.default_rng(0).integers(0, [5, 2], (3000, 2)).T
    c = np.c_[grade / 4, grade == 4, other]
    model = ByHand(lambda p: 10 * (p[:, 1:].sum(1) - 0.5))
    data = cmlib.make_dataset(c, c, c[:, 1:].any(1))
    assert cmlib.audit(model, data).verdict == "leak-free"
    assert measures.leakage_scores(model, data) == pytest.approx(
        {"CTL": 0, "ICL": 0, "OIS": 0}, abs=0.02
    )


def test_a_balanced_gain_does_not_hide_a_loss_of_plain_accuracy():
    rng = np.random.default_rng(0)
    c, hidden = rng.random((6000, 2)) < [0.4, 0.5], rng.random(6000) < 0.25
    x = np.c_[c[:, 0] * np.where(hidden & (rng.random(6000) < 0.4), 0.95, 0.6), c[:, 1]]
    model = ByHand(lambda p: 20 * (p[:, 0] - 0.8))
    report = cmlib.audit(model, cmlib.make_dataset(x, c, c[:, 0] & hidden))
    assert report.findings["harm"].reason == "A full correction does its balanced accuracy no harm."
    assert f"costs {-100 * report.metrics['gain'].value:.1f} points of unbalanced" in report.summary


def test_a_wide_interval_does_not_make_a_good_model_trivial():
    y = np.arange(300) % 100 < 3  # three test samples of the rare class, and it finds two
    guess = np.isin(np.arange(300) % 100, [0, 1, *range(80, 100)])
    split = np.array(["train", "val", "test"]).repeat(100)
    data = cmlib.make_dataset(guess[:, None], y[:, None], y, split=split)
    report = cmlib.audit(ByHand(lambda p: 10 * (p[:, 0] - 0.5)), data)
    found = report.metrics["balanced_accuracy"]
    assert found.value > 0.7 and found.low < 0.5 and not report.trivial


def test_saved_scores_are_matched_with_concepts_by_name():
    c = pd.DataFrame(np.random.default_rng(0).integers(0, 2, (400, 2)), columns=["a", "b"])
    found = measures.from_arrays(c[["b", "a"]], c, c["a"])["task_leakage"]
    assert found["leakage"].abs().max() < 0.02
    with pytest.raises(InputError, match=r"scores has shape \(400, 2, 2\)"):
        measures.from_arrays(np.zeros((400, 2, 2)), c, c["a"])
