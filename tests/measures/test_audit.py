import json
from dataclasses import dataclass, replace

import pytest
import torch
from torch import nn

import cmlib
from cmlib import PRESETS, Bottleneck, InputError
from cmlib.data.aviary import aviary
from cmlib.measures.audit import decide
from cmlib.measures.handbuilt import HandBuilt, four_cases


@pytest.fixture(autouse=True)
def quick_witness(monkeypatch):
    for name in ("WITNESS", "SECOND_WITNESS"):
        monkeypatch.setattr(f"cmlib.measures.sufficient.{name}", cmlib.Recipe(hidden=16, epochs=1))


@pytest.fixture(scope="module")
def quiet():
    return aviary(noise=0.2, sizes=(200, 100, 3000))


@pytest.fixture(scope="module")
def few():
    return aviary(sizes=(3000, 300, 1500))


@pytest.mark.parametrize(
    ("case", "verdict", "results"),
    [
        ("hidden traits", "benign", ["pass", "pass", "pass", "pass"]),
        ("only noise", "intervenable", ["fail", "pass", "pass", "pass"]),
        ("all traits", "unresponsive", ["pass", "fail", "fail", "pass"]),
    ],
)
@pytest.mark.slow
def test_hand_built_models_get_their_verdicts(quiet, case, verdict, results):
    if case == "only noise":  # make f read the noise, or it has no side channel

        class Noisy(HandBuilt):
            def predict(self, b):
                return super().predict(b) + b.residual[:, -1:] * (torch.arange(128) % 2)

        quiet, model = (data := aviary(6, 0.22, sizes=(200, 100, 3000))), Noisy(data.world, [])
    else:
        model = four_cases(quiet.world)[case]
    report = cmlib.audit(model, quiet)
    assert report.verdict == verdict and report.advice
    assert [finding.result for finding in report.findings.values()] == results
    stored = json.loads(report.to_json())
    assert stored["verdict"] == verdict and len(stored["tables"]) == 6
    assert all(m["low"] <= m["value"] <= m["high"] for m in stored["metrics"].values())


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("independent_hard", "leak-free"),
        ("blackbox", "unresponsive"),
        ("hybrid_plain", "unresponsive"),
        ("hybrid_lint", "intervenable"),
    ],
)
@pytest.mark.slow
def test_trained_models_get_their_verdicts(few, name, verdict):
    model = cmlib.train(few, replace(PRESETS[name], hidden=64, epochs=20))
    assert cmlib.audit(model, few).verdict == verdict


@pytest.mark.parametrize(
    ("leaks", "findings", "verdict"),
    [
        (True, "pass undetermined pass", "intervenable"),
        (True, "pass pass undetermined", "inconclusive"),
        (None, "undetermined undetermined pass", "inconclusive"),
        (None, "undetermined undetermined fail", "unresponsive"),
    ],
)
def test_what_is_not_shown_is_not_claimed(leaks, findings, verdict):
    assert decide(leaks, *findings.split()) == verdict


def test_a_leak_in_a_slot_is_found_and_names_stay_text():
    class Slots(HandBuilt):
        def encode(self, x):
            return replace(super().encode(x), residual=None)

        def predict(self, b):
            return b.probs @ self.world.concepts.T

    data = aviary(1, noise=0.1, sizes=(1, 1, 3000))
    data = replace(data, concept_names=["<script>$a$&"])
    report = cmlib.audit(Slots(data.world, [], leak=0.5), data)
    assert report.leaks and "bits about the label" in report.leak_reason
    assert "&lt;script&gt;<span>$</span>a<span>$</span>&amp;" in report._repr_html_()


def test_a_model_that_hides_its_residual_gets_the_behavioural_findings(few):
    @dataclass(frozen=True, eq=False)
    class Secretive(Bottleneck):
        secret: torch.Tensor = None

    class Hiding(nn.Module):  # not even a ConceptModel
        inner, intervene = HandBuilt(few.world, [5, 6]), cmlib.ConceptModel.intervene

        def encode(self, x):
            b = self.inner.encode(x)
            return Secretive(b.probs, b.logits, b.intervened, secret=b.residual)

        def predict(self, b):
            return self.inner.predict(replace(b, residual=b.secret))

    report = cmlib.audit(Hiding(), few)
    assert (report.verdict, report.leaks) == ("intervenable", True)
    assert report.findings["sufficiency"].reason == "The model exposes no residual."


def test_too_few_samples_give_a_note_and_no_confident_verdict(folder):
    data = cmlib.load_dataset(folder)
    report = cmlib.audit(cmlib.train(data, cmlib.Recipe(epochs=2)), data)
    assert report.verdict == "inconclusive" and "Too few samples" in repr(report)


def test_the_wrong_thing_to_audit_is_explained(small, untrained):
    with pytest.raises(InputError, match="Linear is not a module with a method `encode`"):
        cmlib.audit(nn.Linear(32, 128), small)
    with pytest.raises(InputError, match="other concepts.*the data lacks 'long_beak'"):
        cmlib.audit(untrained["joint"], small.keep_groups("crest"))


def test_half_precision_is_measured_and_a_single_logit_is_explained(few):
    class Half(HandBuilt):
        def encode(self, x):
            b = super().encode(x)
            return Bottleneck.from_logits(b.logits.bfloat16())

        def predict(self, b):
            return b.probs.float() @ self.world.concepts.T

    model = Half(few.world, [])
    assert cmlib.audit(model, few).verdict == "leak-free"
    model.predict = lambda b: b.probs.sum(1)
    with pytest.raises(InputError, match="For one binary logit"):
        cmlib.audit(model, few)
