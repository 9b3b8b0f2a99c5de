import re
import sys
from dataclasses import replace

import ipywidgets
import numpy as np
import pandas as pd
import pytest
import torch

import cmlib
from cmlib.course.cells import literal
from cmlib.course.explorers import Explorer
from cmlib.course.playground import playground
from cmlib.course.stored import CUB_FROZEN, stored_table
from cmlib.training.jobs import Job

NASTY = r"<script>$\bad$&"


@pytest.fixture(autouse=True)
def callback_errors_fail(monkeypatch):
    """ipywidgets only logs an error in a button's callback."""

    def call(self, *arguments):
        for callback in self.callbacks:
            callback(*arguments)

    monkeypatch.setattr(ipywidgets.CallbackDispatcher, "__call__", call)


@pytest.fixture
def explorer(small, untrained):
    return cmlib.InterventionExplorer(untrained, small)


def assert_shows(explorer, models, data, c=None, mask=None):
    """Each panel lists the model's own top classes and probabilities."""
    rows = slice(explorer.sample.value, explorer.sample.value + 1)
    for name, model in models.items():
        b = model.encode(data.test.x[rows])
        p = model.predict(b if c is None else model.intervene(b, c, mask)).softmax(1)[0].detach()
        torch.testing.assert_close(explorer.readings[name].probabilities, p)
        shown = re.findall(r">(?:✓ )?([^<]+)</div><span>([\d.]+)%", explorer.panels[name].value)
        assert [text for text, _ in shown] == [data.class_names[y] for y in p.topk(3).indices]
        assert np.allclose([float(v) for _, v in shown], 100 * p.topk(3).values, atol=0.06)


def test_every_slider_at_both_ends_shows_the_models_output(explorer, untrained, small):
    for slider, mask in zip(explorer.sliders, small.membership, strict=True):
        for end in (0.0, 1.0):
            slider.value = end
            assert_shows(explorer, untrained, small, torch.full((5,), end), mask)
        explorer.buttons["reset"].click()
        assert_shows(explorer, untrained, small)


def test_the_buttons_and_the_choice_of_sample(explorer, untrained, small):
    for index in (explorer.sample.max, explorer.sample.min):
        explorer.sample.value, truth = index, small.test.c[index]
        assert_shows(explorer, untrained, small)
        for done, button in enumerate(explorer.group_buttons.values()):
            button.click()
            assert_shows(explorer, untrained, small, truth, torch.arange(5) <= done)
        explorer.buttons["reset"].click()
        explorer.buttons["all"].click()
        assert_shows(explorer, untrained, small, truth)
        assert [slider.value for slider in explorer.sliders] == truth.tolist()
    wrong = (list(untrained.values())[-1](small.test.x).argmax(1) != small.test.y).nonzero()[:, 0]
    explorer.sample.value = int(wrong[-2])
    for expected in (wrong[-1], wrong[0]):
        explorer.buttons["next"].click()
        assert explorer.sample.value == expected


def test_a_moved_slider_gives_its_value_to_every_model(explorer, untrained, small):
    explorer.sliders[2].value = 0.37
    assert_shows(explorer, untrained, small, torch.full((5,), 0.37), small.membership[2])


def test_a_menu_sets_its_whole_group_and_can_be_taken_back(small):
    c = pd.DataFrame({"size": ["big", "small", "tiny"] * 200})
    data = cmlib.make_dataset(small.train.x, c, small.train.y % 3)
    models = {"mine": Job(data, cmlib.Recipe(hidden=8)).untrained()}
    (menu,) = (explorer := cmlib.InterventionExplorer(models, data)).sliders
    for index, values in ((2, [0, 1, 0]), (0, [np.nan] * 3)):
        menu.index = index
        assert_shows(explorer, models, data, values)
    explorer.buttons["all"].click()
    assert menu.value == data.test.c[explorer.sample.value].tolist()
    explorer.buttons["reset"].click()
    assert menu.index == 0


def test_the_contributions_are_a_linear_predictors_own_terms(explorer, untrained, small):
    model, index = untrained["hybrid_lint"], explorer.sample.value
    b, top = model.encode(small.test.x), explorer.readings["hybrid_lint"].probabilities.argmax()
    w, v = (m.weight[top] - m.weight.mean(0) for m in (model.predictor, model.side_predictor))
    residual = v @ (b.residual[index] - b.residual.mean(0))
    terms = torch.cat([w * (b.probs[index] - b.probs.mean(0)), residual[None]])
    contributions = explorer.readings["hybrid_lint"].contributions
    torch.testing.assert_close(contributions, terms / terms.abs().sum(), atol=1e-3, rtol=0)
    assert explorer.readings["independent"].contributions[-1].abs() < 1e-3


def test_it_owns_its_state_and_never_encodes_again(small, monkeypatch):
    data = replace(small, test=small.test[torch.arange(9)])
    model = Job(data, cmlib.Recipe(hidden=8)).untrained()
    explorer = cmlib.InterventionExplorer({"mine": model}, data)
    explorer.buttons["all"].click()
    expected = explorer.panels["mine"].value
    model.predictor.weight.data.zero_()
    data.test.c.fill_(0.5)
    monkeypatch.setattr(type(model), "encode", None)
    explorer.buttons["reset"].click()
    explorer.buttons["all"].click()
    assert explorer.panels["mine"].value == expected


def test_names_are_text_and_a_photo_is_never_in_the_still_picture(folder):
    data = cmlib.load_dataset(folder)
    names = [f"{NASTY}::{NASTY}{i}" for i in range(4)]
    data = replace(data, concept_names=names, class_names=[f"{NASTY}{i}" for i in range(3)])
    data.test.c[:, 0] = torch.nan
    explorer = cmlib.InterventionExplorer({NASTY: cmlib.train(data, cmlib.Recipe(epochs=1))}, data)
    explorer.buttons["all"].click()

    def texts(widget):
        own = [widget.value] if isinstance(widget, ipywidgets.HTML) else []
        return own + [text for child in getattr(widget, "children", []) for text in texts(child)]

    html = "".join(texts(explorer.widget))
    assert "<script>" not in html and html.count("&lt;script&gt;") > 10 and "not labelled" in html
    still = explorer.still()["text/html"]
    assert "&lt;script&gt;" in still and "<script>" not in still and "<img" not in still
    assert not re.search(r"<script|\$", literal(NASTY))


@pytest.mark.parametrize("kind", ["lines", "bars"])
def test_an_explorer_of_results_shows_the_chosen_setting(kind):
    def view(a, b):
        return pd.DataFrame({"Sum": [a + b, 50]}), f"{NASTY} {a + b}"

    explorer = Explorer(
        view, kind, {"A": ((1, 2), 2), "B": ((10, 20), 10)}, stories={"Go": (1, 20)}
    )
    buttons, *_, sentence = explorer.widget.children
    before = bytes(explorer.image.value)
    assert sentence.value.endswith(" 12</p>") and "<script>" not in sentence.value
    buttons.children[0].click()
    assert sentence.value.endswith(" 21</p>") and bytes(explorer.image.value) != before
    assert [columns[0][0] for _, columns, _ in explorer.for_a_page()["frames"]] == [11, 21, 12, 22]


def test_the_playground_shows_the_stored_results_and_its_stories_differ():
    explorer, table = playground(), stored_table(CUB_FROZEN, "playground")
    explorer.go_to((20, 8, 3, 10))
    rows = table.query("lambda_int == 20 and width == 8 and groups == 3 and expert_error == 0.1")
    curves, sentence = explorer.frames[explorer.setting]
    assert curves["This Hybrid"].tolist() == pytest.approx((100 * rows["hybrid"]).tolist())
    assert f"Localization score: {rows['share'].iloc[0]:.0%}" in sentence
    assert len({explorer.frames[setting][1] for setting in explorer.stories.values()}) == 4


def test_it_opens_on_a_sample_that_a_correction_mends_and_that_is_drawn_as_it_is(small):
    names = "independent", "hybrid_lint"
    models = {name: cmlib.train(small, replace(cmlib.PRESETS[name], hidden=64)) for name in names}
    explorer = cmlib.InterventionExplorer(models, small)
    sample = small.test[explorer.sample.value]
    assert explorer.readings["hybrid_lint"].probabilities.argmax() != sample.y
    explorer.buttons["all"].click()
    assert explorer.readings["hybrid_lint"].probabilities.argmax() == sample.y
    assert small.world.noisy_traits(sample.x)[:5].gt(0.5).float().equal(sample.c)
    plain, leaky = (panel.value for panel in explorer.panels.values())
    assert f"{'present' if sample.c[0] else 'absent'}: crest" in plain
    assert "the residual" in leaky and "the residual" not in plain


@pytest.mark.parametrize("colab", [True, False])
@pytest.mark.slow
def test_colab_gets_the_widget_and_its_picture_as_one_output(explorer, monkeypatch, colab):
    outputs = []
    monkeypatch.setattr("cmlib.display.views.display", lambda *each, raw: outputs.extend(each))
    if colab:
        monkeypatch.setitem(sys.modules, "google.colab", sys)
    explorer._ipython_display_()
    view = outputs[0]["application/vnd.jupyter.widget-view+json"]
    assert view["model_id"] == explorer.widget.model_id and "<img" in outputs[-1]["text/html"]
    assert len(outputs) == (1 if colab else 3)
