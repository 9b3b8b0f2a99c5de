"""The relative tests, the certified pass, and intervals for samples that come in clusters."""

from dataclasses import replace

import pandas as pd
import pytest
import torch

import cmlib
from cmlib import measures
from cmlib.data.aviary import aviary
from cmlib.data.dataset import SPLITS
from cmlib.measures import probes
from cmlib.measures.benignity import decided
from cmlib.measures.estimates import Control, Estimate, judge_relative
from cmlib.measures.handbuilt import HandBuilt, four_cases


@pytest.fixture(scope="module")
def noisy():
    """A world, and its samples as real data would come: with no ideal encoder or exact answer."""
    data = aviary(annotated=3, noise=0.45, sizes=(600, 100, 2400))
    return data.world, replace(data, world=None)


@pytest.mark.parametrize(
    ("case", "sufficient", "localized"),
    [
        ("hidden traits", "pass", "pass"),
        ("all traits", "pass", "fail"),
        ("only noise", "fail", "pass"),
        ("annotated traits", "fail", "fail"),
    ],
)
def test_the_relative_tests_decide_what_the_literal_ones_cannot(noisy, case, sufficient, localized):
    world, data = noisy
    model = four_cases(world)[case]
    found = measures.sufficiency(model, data, probes_only=True), measures.localization(model, data)
    for table, expected in zip(found, (sufficient, localized), strict=True):
        assert set(table["verdict"]) == {"untestable"}
        assert set(decided(table)["test"]) == {"relative"}
        assert measures.overall(decided(table)) == expected


def test_half_of_the_hidden_traits_keep_half(noisy):
    world, data = noisy
    found = measures.sufficiency(HandBuilt(world, [3, 4]), data, probes_only=True).iloc[0]
    assert 0.4 < found["kept_low"] < found["kept"] < found["kept_high"] < 0.62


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
    controls = (Control("it", Estimate(each, 0.01)) for each in (must_pass, must_fail))
    assert judge_relative(Estimate(value, 0.01), bits, *controls)["relative_verdict"] == verdict


@pytest.mark.slow
def test_a_low_held_out_loss_passes_although_no_probe_on_the_input_does():
    """The label is the parity of 14 coins, which no probe learns. This model was told."""

    class Parity(cmlib.ConceptModel):
        def encode(self, x):
            return cmlib.Bottleneck.from_logits(x[:, :1], residual=x[:, 1:].prod(1, keepdim=True))

        def predict(self, b):
            return 5 * torch.cat([-b.residual, b.residual], 1)

    x = torch.randn(600, 15, generator=torch.Generator().manual_seed(0)).sign()
    data = cmlib.make_dataset(x, x[:, :1] > 0, x[:, 1:].prod(1) > 0)
    found = measures.sufficiency(Parity(), data).iloc[0]
    assert found["must_pass"] < 0.2 and found["certified"] > 0.9
    assert found["verdict"] == "pass" and "no probe" in found["reason"]


def test_arrays_alone_get_no_relative_verdict_on_sufficiency(noisy):
    world, data = noisy
    b = four_cases(world)["hidden traits"].encode(data.test.x)
    found = measures.from_arrays(b.probs, data.test.c, data.test.y, residual=b.residual)
    assert found["sufficiency"]["kept"].isna().all()
    assert found["sufficiency"]["relative_verdict"][0] == "untestable"


@pytest.mark.slow
def test_an_audit_makes_a_copy_a_finding_with_its_interval_and_advice(noisy):
    world, data = noisy
    report = cmlib.audit(four_cases(world)["all traits"], data)
    finding = report.findings["localization"]
    assert finding.result == "fail" and finding.reason.startswith("The residual holds a full copy")
    assert "95% interval" in finding.reason and "relative to our probes" in finding.reason
    assert "copy" in report.summary and any("remove the copy" in step for step in report.advice)
    assert report.findings["sufficiency"].result == "pass" and "5.1" not in repr(report)
    assert not cmlib.audit(four_cases(world)["hidden traits"], data).copy


@pytest.mark.slow
def test_copies_of_a_review_do_not_narrow_any_interval():
    single = aviary(annotated=2, sizes=(300, 100, 900))
    model, single = HandBuilt(single.world, [2, 3]), replace(single, world=None)
    rows = {s: torch.arange(len(single.split(s))).repeat(4) for s in SPLITS}
    about = {
        s: pd.DataFrame({"original_id": [f"{s}{i}" for i in rows[s].tolist()]}) for s in SPLITS
    }
    naive = replace(single, **{s: single.split(s)[rows[s]] for s in SPLITS})
    clustered = replace(naive, about=about)

    def widths(data):
        report = cmlib.audit(model, data)
        found = [metric.high - metric.low for metric in report.metrics.values()]
        for table, column in (
            ("response", "gain"),
            ("sufficiency", "kept"),
            ("sufficiency", "certified"),
            ("concept_leakage", "leakage"),
        ):
            found.append(report.tables[table].eval(f"{column}_high - {column}_low").mean())
        return torch.tensor([*found, report.tables["curve"].eval("high - low").mean()])

    assert (widths(clustered) / widths(naive)).min() > 1.4  # four copies would give 2
    clusters = clustered.clusters("test")
    folds = probes.stratified_folds(clustered.test.y, clusters)
    assert pd.Series(folds).groupby(clusters.numpy()).nunique().max() == 1
