"""Every chapter, headless, in the smoke profile."""

import json

import pandas as pd
import pytest

from cmlib.cli import main
from cmlib.runner import find_chapters


def run(chapter, out, *options):
    assert main(["run", chapter, "--profile", "smoke", "--out", str(out), *options]) == 0
    return json.loads((out / "provenance.json").read_text())["chapters"][chapter]


@pytest.mark.parametrize("chapter", [chapter.name for chapter in find_chapters()])
def test_a_chapter_writes_each_figure_with_its_table(chapter, tmp_path):
    record = run(chapter, tmp_path)
    assert (record["dataset"], record["profile"], record["seeds"]) == ("aviary", "smoke", [0, 1])
    assert record["figures"]
    for name in record["figures"]:
        assert (tmp_path / f"{name}.png").stat().st_size > 5000
        assert len(pd.read_csv(tmp_path / f"{name}.csv"))
    assert "mean nothing" in (tmp_path / "executed" / f"{chapter}.ipynb").read_text()


def test_the_main_chapter_on_a_tiny_folder_with_per_sample_concepts(folder, tmp_path):
    samples = pd.read_csv(folder / "samples.csv")
    samples["concept::$wet <b>"] = [0.25, None, 1, 0, 1] * 6
    samples.to_csv(folder / "samples.csv", index=False)
    record = run("04_incomplete_cub", tmp_path / "out", "--dataset", str(folder))
    results = pd.read_csv(tmp_path / "out" / "main_results.csv")
    assert record["backbone"] == "mine"
    assert ",".join(results) == (
        "model,seed,concept_auc,accuracy,full_intervention_accuracy,intervention_auc"
    )
    assert {"independent", "hybrid_lint"} <= set(results["model"])
    assert results["accuracy"].between(0, 1).all()
