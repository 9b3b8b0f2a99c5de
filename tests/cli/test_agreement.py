"""What `cmlib run` says of a run, beside the results that we committed."""

import shutil
import subprocess
import sys

import pandas as pd
import pytest

from cmlib.cli import main
from cmlib.cli.agreement import REFERENCE, agreement
from cmlib.course.outputs import read_provenance, write_provenance
from cmlib.storage import checkout

MAIN = "04_incomplete_cub"


def copy_of(name, tmp_path, **changes):
    """A committed folder, as if its main chapter had been run with these changes."""
    folder = shutil.copytree(checkout() / "figures" / name, tmp_path / name)
    record = read_provenance(folder)[MAIN]
    changes["parameters"] = record["parameters"] | changes.get("parameters", {})
    write_provenance(folder, {MAIN: record | changes})
    return folder


def test_the_reference_is_that_of_the_committed_tables(tmp_path):
    tool = checkout() / "tools" / "write_reference.py"
    subprocess.run([sys.executable, tool, tmp_path / "now.json"], check=True)
    assert (tmp_path / "now.json").read_text() == REFERENCE.read_text(), "Run `make reference`."


def test_each_run_is_compared_with_ours_and_only_on_the_chapters_that_it_ran(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr("cmlib.cli.run.run_all", lambda *_, **__: None)  # the results are put there
    folder = copy_of("aviary", tmp_path)
    claims = pd.read_csv(folder / "claims.csv", index_col="claim")
    n, ours = (claims[["chapter", "author_chapter"]] == MAIN).sum().sum(), claims["verdict"]["C1"]
    claims.loc[["C1", "C6"], "verdict"] = "untestable"  # C6 is another chapter's
    claims.drop("C4").to_csv(folder / "claims.csv")
    results = pd.read_csv(folder / "main_results.csv")
    seeds = 100 * results.query("model == 'hybrid_lint'")["accuracy"]
    results.loc[seeds.index, "accuracy"] -= 0.025
    results["concept_auc"] -= 0.01
    results.to_csv(folder / "main_results.csv", index=False)

    for _ in range(2):
        assert main(["run", "04", "--out", str(folder)]) == 0
        said = capsys.readouterr().out
        assert f"{n - 2} of {n} verdicts match" in said and "C6" not in said
        assert f"C1 (recipe: ours) is “untestable” here, and “{ours}” in ours" in said
        assert "C4 (recipe: ours) is “not judged” here" in said
        assert "2.50 points, in the accuracy of hybrid_lint" in said
        assert all(str(seed) in said for seed in seeds.round(2))


@pytest.mark.parametrize(
    ("name", "changes", "is_compared"),
    [
        ("aviary", {"fingerprint": "another CPU's", "parameters": {"device": "cuda"}}, True),
        ("aviary", {"concepts": ["a", "user's"], "parameters": {"dataset": "to/aviary"}}, False),
        ("aviary", {"parameters": {"concepts": "crest"}}, False),
        ("aviary", {"parameters": {"n_seeds": 1}}, False),
        ("aviary", {"parameters": {"profile": "smoke"}}, False),
        ("aviary", {"changed": {"hybrid_lint": {"lambda_int": 0}}}, False),
        ("cub2011-fine-tuned", {"parameters": {"saved": ""}}, True),
        ("cub2011-fine-tuned", {"parameters": {"epochs": 100}}, False),
        ("cub2011-resnet18", {"fingerprint": "another CPU's"}, True),
        ("cub2011-resnet18", {"dataset": "cub"}, False),
        ("cebab-all-MiniLM-L6-v2", {"fingerprint": "another CPU's"}, True),
        ("cebab-all-MiniLM-L6-v2", {"parameters": {"dataset": "cebab"}}, True),
        ("cebab-all-MiniLM-L6-v2", {"backbone": "another"}, False),
    ],
)
def test_only_the_same_data_and_settings_are_compared(name, changes, is_compared, tmp_path):
    said = "\n".join(agreement(copy_of(name, tmp_path, **changes), [MAIN]))
    assert ("verdicts match" in said) == ("0.00 points" in said) == is_compared
    assert ("Not compared" in said) != is_compared
