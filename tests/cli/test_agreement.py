"""What `cmlib run` says of a run beside our own, and how `cmlib add` joins a seed to a folder."""

import shutil
import subprocess
import sys

import pandas as pd
import pytest

import cmlib
from cmlib.cli import main
from cmlib.cli.agreement import REFERENCE, agreement
from cmlib.course.evidence import add_evidence, read_evidence
from cmlib.course.outputs import read_verdicts, write_provenance
from cmlib.course.stored import CEBAB, CUB_FINE_TUNED, CUB_FROZEN
from cmlib.course.study import Study
from cmlib.storage import checkout

FIGURES = checkout() / "figures"


def as_if_run(name, folder, query="seed >= 0", **changes):
    """A new folder with some of a committed one's fits, as if they had been run with these changes."""
    evidence = read_evidence(FIGURES / name)
    evidence["fits"] = evidence["fits"].query(query).assign(**{"time": "3000"} | changes)
    write_provenance(folder, {})
    add_evidence(folder, evidence)
    return folder


def said_of(*arguments, **changes):
    return "\n".join(agreement(as_if_run(*arguments, **changes), since="2999"))


def test_the_reference_is_that_of_the_committed_evidence(tmp_path):
    subprocess.run(
        [sys.executable, checkout() / "tools" / "write_reference.py", tmp_path], check=True
    )
    for path in REFERENCE.iterdir():
        assert (tmp_path / path.name).read_text() == path.read_text(), "Run `make reference`."


@pytest.mark.parametrize("name", ["aviary", CEBAB, CUB_FROZEN, CUB_FINE_TUNED])
def test_one_seed_is_compared_with_that_seed_of_ours(name, tmp_path):
    said = said_of(name, tmp_path / "out", "seed == 0")
    assert "on seeds 0." in said and "0.00 points" in said
    assert "differ" not in said and "” here" not in said and "0 of 0" not in said


def test_a_verdict_and_a_number_that_differ_are_named(tmp_path):
    def lowered(fits):
        return fits["accuracy"].where(fits["model"] != "hybrid_lint", 0.17)

    said = said_of("aviary", tmp_path / "out", "recipe == 'ours'", accuracy=lowered)
    assert "C1 (recipe: ours) is “not reproduced” here, and “reproduced” in ours" in said
    assert "in the accuracy of hybrid_lint: 17.00% here" in said and "author" not in said


def test_a_run_on_the_official_cub_is_compared_with_our_crops_and_told_what_differs(tmp_path):
    changes = {"dataset": "cub", "image_size": 299, "epochs": 50}
    said = said_of(CUB_FINE_TUNED, tmp_path / "out", "recipe == 'author'", **changes)
    assert "verdicts match" in said and "dataset (cub here, and cub2011 in ours)" in said
    assert "image_size (299 here, and 224 in ours)" in said and "epochs (50 here" in said


@pytest.mark.parametrize("changes", [{"concepts": "others"}, {"dataset": "mine"}, {"seed": 7}])
def test_a_run_with_nothing_in_common_is_not_compared(changes, tmp_path):
    assert said_of("aviary", tmp_path / "out", "seed == 0", **changes).startswith("Not compared")


def test_only_the_fits_that_were_just_run_are_compared(tmp_path):
    assert said_of("aviary", tmp_path / "out", time="2000") == ""


@pytest.mark.slow
def test_a_seed_that_is_trained_elsewhere_joins_a_committed_folder(tmp_path, capsys):
    folder = shutil.copytree(FIGURES / "aviary", tmp_path / "aviary")
    before = {path.name: path.read_bytes() for path in folder.glob("*.*")}
    elsewhere = str(tmp_path / "elsewhere")
    study = Study("04", cmlib.load_dataset("aviary"), out=elsewhere, first_seed=3, n_seeds=1)
    new = study.compare({name: study.presets[name] for name in ("independent", "hybrid_lint")})
    assert main(["add", str(folder), elsewhere]) == 0
    assert "Added 2 fit(s)" in capsys.readouterr().out

    old, table = (pd.read_csv(each / "main_results.csv") for each in (FIGURES / "aviary", folder))
    pd.testing.assert_frame_equal(table.query("seed < 3").reset_index(drop=True), old)
    assert table.query("seed == 3")["accuracy"].tolist() == pytest.approx(new.results["accuracy"])
    accuracy = table.query("model == 'hybrid_lint'")["accuracy"]
    assert (
        len(accuracy) == 4 and f"accuracy {accuracy.mean():.1%}" in read_verdicts(folder)[0]["ours"]
    )
    changed = {name for name in before if (folder / name).read_bytes() != before[name]}
    assert {"main_results.png", "intervention_curves.png"} <= changed
    assert "slot_alignment.png" not in changed

    assert main(["add", str(folder), elsewhere]) == 0 and "Added 0" in capsys.readouterr().out


def test_adding_keeps_the_folders_own_fits_and_refuses_another_run(tmp_path, capsys):
    folder = as_if_run(CUB_FINE_TUNED, tmp_path / "ours", "recipe == 'author'", time="2000")
    before = (folder / "evidence.csv").read_bytes()
    again = as_if_run(
        CUB_FINE_TUNED,
        tmp_path / "again",
        "recipe == 'author'",
        fit=lambda t: "x" + t["fit"],
        gain=0,
    )
    assert main(["add", str(folder), str(again)]) == 0
    other = as_if_run(
        CUB_FINE_TUNED, tmp_path / "other", fit=lambda t: "y" + t["fit"], run="b", image_size=64
    )
    assert main(["add", str(folder), str(other)]) == 2
    assert "image_size (224 here, and 64 in the other)" in capsys.readouterr().err
    (again / "evidence.csv").write_text("my notes")
    assert main(["add", str(folder), str(again)]) == 2 and "was edited" in capsys.readouterr().err
    assert (folder / "evidence.csv").read_bytes() == before
