import re
import shutil
import subprocess
import sys
from dataclasses import replace

import pandas as pd
import pytest
import torch
from PIL import Image

import cmlib
from cmlib import PRESETS
from cmlib.course import plots
from cmlib.course.ledger import remarks
from cmlib.course.outputs import read_provenance, read_verdicts
from cmlib.course.profiles import COMMON, STANDARD, get_profile
from cmlib.course.rows import run_columns
from cmlib.course.sizing import sized
from cmlib.course.study import Study
from cmlib.storage import checkout


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def claims_after(out, small, hybrid=lambda recipe: recipe, **parameters):
    """Run the main pair of models, with `hybrid(preset)` as the method called hybrid_lint."""
    study = Study("test", small, profile="smoke", device="cpu", out=out, n_seeds=1, **parameters)
    presets = study.presets
    study.compare(
        {"independent": presets["independent"], "hybrid_lint": hybrid(presets["hybrid_lint"])}
    )
    study.verdicts()
    return pd.read_csv(out / "claims.csv")["claim"].tolist()


def test_only_few_features_with_plenty_of_samples_get_a_compact_recipe(small):
    study = Study("test", cmlib.load_dataset("aviary"), profile="laptop", device="cpu", n_seeds=1)
    compact, recipe = study.presets["hybrid_lint"], PRESETS["hybrid_lint"]
    assert (compact.hidden, compact.epochs, compact.lr) == (256, 20, 3 * recipe.lr)
    assert Study("test", study.data, profile="laptop", epochs=60).presets["hybrid_lint"] == recipe
    for data in (small, cmlib.load_dataset("digits")):
        assert PRESETS.items() <= Study("test", data).presets.items()
    assert all(study.presets[name] == PRESETS[name] for name in ("author_hybrid", "probcbm_lint"))


def test_the_paper_profile_uses_the_authors_recipes_and_scales_a_shortened_one(pictures):
    presets = Study("test", pictures, profile="paper", device="cpu", n_seeds=1, epochs=30).presets
    assert presets["hybrid_plain"] == presets["author_hybrid"]
    recipe = presets["independent"]
    assert (recipe.epochs, recipe.schedule, recipe.converge_predictor) == (30, "step", True)
    assert (recipe.lambda_concept, recipe.predictor_lr) == (1, 0.01)


class Mine(cmlib.models.HybridCBM):
    def extra_loss(self, b, c):
        return b.residual.abs().mean()


@pytest.mark.parametrize(
    "hybrid",
    [
        lambda recipe: replace(recipe, lambda_int=1),
        lambda recipe: replace(recipe, lambda_concept=1),
        lambda recipe: replace(recipe, lambda_decorrelate=1),
        lambda recipe: (Mine, recipe),
    ],
)
def test_a_changed_model_gets_no_verdict_and_takes_none_from_the_real_one(small, out, hybrid):
    assert claims_after(out, small, hybrid) == []
    assert claims_after(out, small) == ["C1", "C2"]
    before = (out / "claims.csv").read_text()
    claims_after(out, small, hybrid)
    assert (out / "claims.csv").read_text() == before


def test_a_chapters_figure_is_of_its_own_run_whichever_chapter_ends_last(small, out):
    def accuracies(chapter, **parameters):
        study = Study(chapter, small, profile="smoke", out=out, n_seeds=1, **parameters)
        found = study.compare(
            {name: study.presets[name] for name in ("independent", "hybrid_lint")}
        )
        study.verdicts()
        return pytest.approx(found.results["l_int_bits"].tolist(), rel=1e-5)

    asked_for = accuracies("04_incomplete_cub", epochs=5)
    assert pd.read_csv(out / "main_results.csv")["l_int_bits"].tolist() != accuracies("09_appendix")
    assert pd.read_csv(out / "main_results.csv")["l_int_bits"].tolist() == asked_for


def test_a_fit_that_another_machine_trains_again_takes_no_measure_away(out):
    shutil.copytree(checkout() / "figures" / "aviary", out)
    before = [row["claim"] for row in read_verdicts(out)]
    study = Study("06_simplicity_bias", cmlib.load_dataset("aviary"), out=out, n_seeds=1)
    study.compare({"hybrid_lint": study.presets["hybrid_lint"]})  # with no measure of its weights
    study.verdicts()
    assert [row["claim"] for row in read_verdicts(out)] == before


def test_a_model_that_is_always_right_is_judged(out):
    y = torch.arange(600) % 4
    easy = cmlib.make_dataset(torch.eye(4)[y] + 0.01 * torch.randn(600, 4), torch.eye(4)[y], y)
    assert claims_after(out, easy, epochs=30) == ["C1", "C2"]
    assert set(pd.read_csv(out / "evidence.csv")["accuracy"]) == {1}


def test_another_weight_gets_its_figure_but_no_verdict_and_loses_no_row(small, out):
    claims_after(out, small)
    assert claims_after(out, small, lambda_int=0.5) == []
    assert read_provenance(out)["test"]["changed"] == {"hybrid_lint": {"lambda_int": 0.5}}
    assert len(pd.read_csv(out / "main_results.csv")) == 2
    assert len(pd.read_csv(out / "evidence.csv")) == 4
    mixed, unjudged = remarks(out)
    assert "leaves out 2 older" in mixed and "hybrid_lint has" in unjudged


def test_no_claim_is_judged_against_a_baseline_that_has_learnt_nothing(small, out):
    claims_after(out, small)  # two epochs
    first = read_verdicts(out)[0]
    assert first["verdict"] == "untestable" and "commonest class" in first["ours"]


def test_one_fit_has_one_row_with_all_that_was_measured_on_it(small, out):
    study = Study("test", cmlib.load_dataset("aviary"), profile="smoke", out=out, n_seeds=1)
    study.compare({"With the loss": study.presets["hybrid_lint"]}, "readability")
    study.compare({"Swept": replace(study.presets["hybrid_tuned"], lambda_int=5)}, "conflict")
    (row,) = pd.read_csv(out / "evidence.csv").itertuples()
    assert (row.model, row.role, row.recipe, row.kind) == (
        "hybrid_lint",
        "hybrid_lint",
        "ours",
        "hybrid",
    )
    assert (
        (row.lambda_int, row.epochs) == (5, 2) and abs(row.with_data) <= 1 and row.follows_slots > 0
    )


def test_a_fine_tuned_fits_rows_are_saved_before_the_next_fit_starts(pictures, out):
    study = Study("test", pictures, profile="finetune", out=out, n_seeds=1, epochs=1)
    broken = replace(study.presets["hybrid_lint"], lr=1e30)
    with pytest.raises(cmlib.InputError, match="diverged"):
        study.compare({"independent": study.presets["independent"], "broken": broken})
    assert pd.read_csv(out / "evidence.csv")["model"].tolist() == ["independent"]


def test_edited_evidence_is_kept_and_is_no_evidence(small, out, capsys):
    claims_after(out, small)
    rows = (out / "evidence.csv").read_text()
    (out / "evidence_curves.csv").write_text("my notes")
    assert claims_after(out, small) == ["C1", "C2"]
    assert "evidence_curves.csv was edited" in capsys.readouterr().err
    assert {rows, "my notes"} <= {path.read_text() for path in out.glob(".cmlib-backups/*/*")}


def test_a_run_into_a_folder_of_the_last_release_keeps_its_verdicts(small, out):
    old = checkout() / "tests" / "release" / "298b022" / "results"
    Study("test", small, out=shutil.copytree(old, out)).verdicts()  # a chapter that trains nothing
    assert len(read_verdicts(out)) == 5
    claims_after(out, small)
    (kept,) = out.glob(".cmlib-backups/*/claims.csv")
    assert kept.read_bytes() == (old / "claims.csv").read_bytes()


def test_the_settings_that_are_shown_are_those_that_differ(small, out, monkeypatch):
    monkeypatch.setattr("cmlib.course.study.say", (said := []).append)
    claims_after(out, small, lambda recipe: replace(recipe, residual=7))
    words = " ".join(re.sub("<.*?>", " ", said[0]).split())
    assert "lambda_int 0 5" in words and "residual 128 7" in words and "epochs" not in words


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


def test_an_overruled_parameter_is_recorded_as_it_was_used(out):
    asked = COMMON | {"backbone": "dinov2-small", "profile": "smoke", "n_seeds": 5, "out": out}
    Study.start("test", asked, image_size=64, epochs=1).verdicts()
    recorded = read_provenance(out)["test"]["parameters"]
    assert (
        recorded.items() >= {"backbone": None, "image_size": 0, "n_seeds": 2, "epochs": 1}.items()
    )


def test_alt_text_names_the_title_and_the_axis():
    table = pd.DataFrame({"model": ["independent", "Mine"], "accuracy": [0.2, 0.6]})
    figure = plots.bars(table, {"accuracy": "Accuracy (%)"}, "Who is right?")
    assert plots.described(figure) == "Who is right? (axes: Accuracy (%))"


def test_patience_does_not_keep_a_recipe_from_being_adapted_for_pictures(pictures):
    paper, patient = get_profile("paper"), cmlib.Recipe(patience=3)
    assert sized(patient, pictures, paper) == cmlib.end_to_end(patient)
    assert sized(replace(PRESETS["author_hybrid"], patience=0), pictures, paper).epochs == 100


def test_two_runs_on_different_data_do_not_mix_their_tables(small, out):
    first, second = (Study("test", data, out=out) for data in (small, small.keep_groups("crest")))
    first.show("figure", plots.panels()[0], pd.DataFrame({"run": [1]}))
    with pytest.raises(cmlib.InputError, match="other data is writing"):
        second.show("figure", plots.panels()[0], pd.DataFrame({"run": [2]}))
    assert pd.read_csv(out / "figure.csv")["run"].tolist() == [1]


def test_the_same_photos_at_two_sizes_are_one_data_set_and_two_runs(folder):
    for row in range(30):  # noise, whose spread shrinks with the picture
        Image.effect_noise((64, 64), 60).convert("RGB").save(folder / "images" / f"{row}.png")
    small, large = (
        run_columns(cmlib.load_dataset(folder, images=True, image_size=size), STANDARD)
        for size in (16, 32)
    )
    assert small["data"] == large["data"] and small["run"] != large["run"]
