"""An explorer that was saved as a page, in a real browser that has no network."""

import json
import re
from dataclasses import replace
from unittest import mock

import pandas as pd
import pytest
import torch
from PIL import Image

import cmlib
from cmlib.training.jobs import Job

NASTY = "</script><img src=x onerror=\"document.title='ran'\">&amp;"
MOVE = """(values) => document.querySelectorAll(".explorer input").forEach((input, i) => {
    if (values[i] !== null) { input.value = values[i]; input.dispatchEvent(new Event("input")) }
})"""


@pytest.fixture(scope="module")
def like_cub():
    generator, y = torch.Generator().manual_seed(0), torch.arange(2000) % 200
    table = torch.rand(200, 112, generator=generator) < 0.3
    x = table[y] + torch.randn(2000, 112, generator=generator)
    data = cmlib.make_dataset(x, table[y], y)
    names = [f"part {i // 4}::{NASTY}{i}" for i in range(112)]
    return replace(
        data, name=NASTY, concept_names=names, class_names=[f"{NASTY}{y}" for y in range(200)]
    )


def trained(data, *kinds):
    recipes = {kind: cmlib.Recipe(model=kind, hidden=32, epochs=6, lr=0.02) for kind in kinds}
    return {kind: cmlib.train(data, recipe, cache=False) for kind, recipe in recipes.items()}


def assert_agrees(page, models, data, values):
    """The page shows a probability to three decimals. Python's must round to the same."""
    index = int(page.locator(".explorer").get_attribute("data-sample"))
    c = data.test.c[index] if values is None else values
    for panel, model in zip(page.locator(".model").all(), models.values(), strict=True):
        p = model.predict(model.intervene(model.encode(data.test.x[[index]]), c)).softmax(1)[0]
        cells = panel.locator("span").all_text_contents()
        classes = [data.class_names.index(name.removeprefix("✓ ")) for name in cells[::2]]
        shown = [float(text[:-1]) / 100 for text in cells[1::2]]
        assert shown == pytest.approx(p[classes].tolist(), abs=0.00052)
        assert shown == pytest.approx(p.topk(3).values.tolist(), abs=0.00052)


def test_a_page_follows_any_slider_exactly_and_names_stay_text(page, tmp_path, like_cub):
    models = trained(like_cub, "independent", "hybrid", "cem")
    cmlib.InterventionExplorer(models, like_cub).to_html(tmp_path / "page.html", samples=3)
    page.goto((tmp_path / "page.html").as_uri())
    generator = torch.Generator().manual_seed(0)
    for untouched in (1, 0.9, 0.5, 0):
        values, dice = torch.rand(2, 112, generator=generator)
        values[dice < untouched] = torch.nan
        page.evaluate(MOVE, [None if value.isnan() else value.item() for value in values])
        assert_agrees(page, models, like_cub, values)
        page.get_by_role("button", name="Next sample").click()

    truth = like_cub.test.c[int(page.locator(".explorer").get_attribute("data-sample"))]
    page.get_by_role("button", name="Correct this group").nth(1).press("Enter")
    assert_agrees(page, models, like_cub, truth.where(like_cub.membership[1], torch.nan))
    page.get_by_role("button", name="Correct all").click()
    assert_agrees(page, models, like_cub, None)
    assert NASTY in page.title() and page.locator("img").count() == 0
    assert "Scroll the list" in page.locator(".explorer").inner_text()


@pytest.mark.parametrize("size", [(1280, 720), (390, 800)])
def test_what_a_slider_changes_is_in_view_and_its_position_is_its_value(
    page, tmp_path, small, size
):
    models = trained(small, "independent", "hybrid", "cem")
    explorer = cmlib.InterventionExplorer(models, small)
    explorer.to_html(tmp_path / "page.html")
    page.set_viewport_size({"width": size[0], "height": size[1]})
    page.goto((tmp_path / "page.html").as_uri())
    positions = [float(each.input_value()) for each in page.locator("input").all()]
    assert positions == pytest.approx(
        explorer.scene.guesses[explorer.sample.value].tolist(), abs=1e-6
    )
    box = page.locator(".models").bounding_box()
    assert box["y"] + box["height"] <= size[1]
    assert page.evaluate("document.documentElement.scrollWidth") <= size[0]


def test_a_predictor_that_is_not_affine_gets_three_positions(page, tmp_path, small):
    models = trained(small, "hybrid", "label_first", "logit")
    cmlib.InterventionExplorer(models, small).to_html(tmp_path / "page.html")
    page.goto((tmp_path / "page.html").as_uri())
    page.get_by_role("button", name="Next sample").click()
    values, slider = torch.full((5,), torch.nan), page.locator("input").nth(1)
    for key, value in (("ArrowRight", 1), ("ArrowLeft", torch.nan), ("ArrowLeft", 0), ("End", 1)):
        slider.press(key)
        values[1] = value
        assert_agrees(page, models, small, values)


def outputs_of(explorer):
    """What a notebook would store."""
    with mock.patch("cmlib.display.views.display") as display:
        explorer._ipython_display_()
    return display.call_args.args


def test_such_a_predictor_with_many_concepts_is_refused_whatever_its_class(tmp_path, like_cub):
    model = Job(like_cub, cmlib.Recipe(hidden=8)).untrained()
    model.predictor = torch.nn.Sequential(model.predictor, torch.nn.Tanh())
    explorer = cmlib.InterventionExplorer({"Bent": model}, like_cub)
    with pytest.raises(cmlib.InputError, match="'Bent' is not affine .* there are 112"):
        explorer.to_html(tmp_path / "page.html")
    assert not (tmp_path / "page.html").exists()
    assert outputs_of(explorer)[-1].keys() == {"text/html", "text/plain"}


def test_photos_and_texts_go_in_only_when_asked_for(tmp_path, folder):
    data = cmlib.load_dataset(folder)
    data = replace(data, about={"test": pd.DataFrame({"text": ["Cold soup"] * 6})})
    explorer = cmlib.InterventionExplorer(trained(data, "hybrid"), data)
    for pictures in (False, True):
        explorer.to_html(path := tmp_path / "page.html", pictures=pictures)
        values = json.loads(re.search('json">(.*?)</script>', path.read_text("utf-8"))[1])
        assert len(values["samples"]) == 6
        assert all(
            ("picture" in each) == ("text" in each) == pictures for each in values["samples"]
        )
    assert not re.search("Cold soup|picture|<img", str(outputs_of(explorer)[-1]))


def test_it_replaces_no_other_file_and_refuses_bad_arguments(tmp_path, small, untrained):
    explorer = cmlib.InterventionExplorer({"Mine": untrained["joint"]}, small)
    Image.new("RGB", (4, 4)).save(photo := tmp_path / "photo.png")
    for arguments, cause in (
        ([photo], "not an explorer"),
        ([tmp_path], "is a folder"),
        ([tmp_path / "a.html", 0], "from 1"),
        ([tmp_path / "a.html", 5, "false"], "True or False"),
    ):
        with pytest.raises(cmlib.InputError, match=cause):
            explorer.to_html(*arguments)
    assert Image.open(photo).size == (4, 4)
