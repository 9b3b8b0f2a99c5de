import re
import subprocess
import sys
from dataclasses import replace

import pandas as pd
import pytest

import cmlib
from cmlib import PRESETS
from cmlib.course import plots
from cmlib.course.outputs import read_provenance
from cmlib.course.profiles import COMMON, get_profile
from cmlib.course.sizing import sized
from cmlib.course.study import Study


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def results_of(study, **changes):
    recipes = {name: study.presets[name] for name in ("independent", "hybrid_lint")}
    recipes["hybrid_lint"] = replace(recipes["hybrid_lint"], **changes)
    return study.results(cmlib.compare(study.data, recipes, study.seeds))


def test_only_few_features_with_plenty_of_samples_get_a_compact_recipe(small):
    study = Study("test", cmlib.load_dataset("aviary"), "laptop", "cpu", "", n_seeds=1)
    compact, recipe = study.presets["hybrid_lint"], PRESETS["hybrid_lint"]
    assert (compact.hidden, compact.epochs, compact.lr) == (256, 20, 3 * recipe.lr)
    assert Study("test", study.data, "laptop", "cpu", "", 1, 60).presets["hybrid_lint"] == recipe
    assert study.presets_for(small) == study.presets_for(cmlib.load_dataset("digits")) == PRESETS
    assert all(study.presets[name] == PRESETS[name] for name in ("author_hybrid", "probcbm_lint"))


def test_the_paper_profile_uses_the_authors_recipes_and_scales_a_shortened_one(pictures):
    presets = Study("test", pictures, "paper", "cpu", "", n_seeds=1, epochs=30).presets
    assert presets["hybrid_plain"] == presets["author_hybrid"]
    recipe = presets["independent"]
    assert (recipe.epochs, recipe.schedule, recipe.converge_predictor) == (30, "step", True)
    assert (recipe.lambda_concept, recipe.predictor_lr) == (1, 0.01)


def test_a_verdict_comes_with_its_evidence_and_goes_when_its_model_is_changed(small, out):
    study = Study("test", small, "smoke", "cpu", str(out), n_seeds=1)
    for weight, claims in ((5, ["C1", "C2"]), (0, []), (5, ["C1", "C2"])):
        study.show("main_results", plots.panels()[0], results_of(study, lambda_int=weight))
        study.verdicts()
        assert pd.read_csv(out / "claims.csv")["claim"].tolist() == claims
        changed = {} if weight else {"hybrid_lint": {"lambda_int": 0}}
        assert read_provenance(out)["test"]["changed"] == changed
    assert read_provenance(out)["test"]["fits"] == 3


def test_a_run_that_stops_early_leaves_no_verdict_from_the_run_before(small, out):
    for figure, claims in (("main_results", 2), ("first", 0)):
        study = Study("test", small, "smoke", "cpu", str(out), n_seeds=1)
        study.show(figure, plots.panels()[0], results_of(study))
        assert len(pd.read_csv(out / "claims.csv")) == claims


def test_the_settings_that_are_shown_are_those_that_were_trained(small, monkeypatch):
    monkeypatch.setattr("cmlib.course.study.say", (said := []).append)
    results_of(Study("test", small, "smoke", "cpu", "", n_seeds=1), residual=7)
    words = " ".join(re.sub("<.*?>", " ", said[0]).split())
    assert "epochs 2 2" in words and "lambda_int 0 5" in words and "residual 128 7" in words


@pytest.mark.slow
def test_the_set_up_has_made_the_slow_import_that_an_interrupt_would_break():
    start = "from cmlib.course import profiles, study; study.Study.start('a', profiles.COMMON)"
    check = "import sys; assert 'torch._dynamo' in sys.modules"
    subprocess.run([sys.executable, "-c", f"{start}; {check}"], check=True)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("crop", "false", "like False"),
        ("main_only", "no", "like False"),
        ("n_seeds", 2.5, "like 3"),
        ("n_seeds", True, "like 3"),
        ("n_seeds", 0, "from 1"),
        ("lambda_int", float("nan"), "from 0"),
        ("profile", "paper", "for chapters 04 to 06"),
    ],
)
def test_a_chapter_refuses_a_bad_parameter(name, value, message):
    with pytest.raises(cmlib.InputError, match=message):
        Study.start("test", COMMON, **{name: value})


def test_a_parameter_without_effect_is_not_recorded():
    asked = COMMON | {"backbone": "dinov2-small", "profile": "smoke", "n_seeds": 5}
    recorded = Study.start("test", asked, image_size=64, epochs=1).parameters
    assert {"backbone", "image_size", "n_seeds"}.isdisjoint(recorded) and recorded["epochs"] == 1


def test_alt_text_names_the_question_the_axis_and_the_rows():
    table = pd.DataFrame({"model": ["independent", "Mine"], "accuracy": [0.2, 0.6]})
    figure = plots.bars(table, {"accuracy": "Accuracy (%)"}, "Who is right?")
    assert (
        plots.described(figure) == "Who is right? Axes: Accuracy (%). Rows: Independent CBM; Mine."
    )


def test_patience_does_not_keep_a_recipe_from_being_adapted_for_pictures(pictures):
    paper, patient = get_profile("paper"), cmlib.Recipe(patience=3)
    assert sized(patient, pictures, paper) == cmlib.end_to_end(patient)
    assert sized(replace(PRESETS["author_hybrid"], patience=0), pictures, paper).epochs == 100
