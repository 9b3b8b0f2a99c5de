import re
import shlex
from pathlib import Path

import pytest

from cmlib.cli import main
from cmlib.course.stored import CUB_FINE_TUNED, CUB_FROZEN, stored_table

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *ROOT.glob("*/*.md")]
RELEASED = "".join(
    path.read_text("utf-8") for path in sorted(ROOT.glob("tests/release/*/docs.txt"))
)
TEXT = RELEASED + "".join(page.read_text("utf-8") for page in PAGES)
SAMPLES = list(dict.fromkeys(re.findall(r"```python\n(.*?)```", TEXT, re.S)))
COMMANDS = sorted(
    set(re.findall(r"^cmlib (run .*--dataset cub [^>\n]*)", TEXT.replace("\\\n", ""), re.M))
)


@pytest.mark.parametrize("code", SAMPLES, ids=range(len(SAMPLES)))
@pytest.mark.slow
def test_a_code_sample_runs_and_prints(code, capsys, tmp_path, monkeypatch):
    if "torch_concepts" in code:
        pytest.importorskip("torch_concepts")
    monkeypatch.chdir(tmp_path)
    exec(code, {})
    assert capsys.readouterr().out


@pytest.mark.parametrize("command", COMMANDS)
def test_a_released_command_is_accepted_as_far_as_its_download(command, capsys, monkeypatch):
    """The tests point CUB's address nowhere, and flags and parameters are checked before the data."""
    monkeypatch.setattr("cmlib.training.cluster.prepare", lambda: None)  # there is no cluster here
    assert main(shlex.split(command, comments=True)) == 2
    assert "Cannot reach no-such-scheme://cub" in capsys.readouterr().err


def test_relative_links_lead_somewhere():
    links = [
        page.parent / target
        for page in PAGES
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    ]
    assert links and [link for link in links if not link.exists()] == []


def test_the_readmes_findings_follow_from_the_committed_tables():
    playground = stored_table(CUB_FROZEN, "playground").query("groups == 7 and width == 32")
    assert playground["share"].max() < 0.1 and playground["lambda_int"].max() == 100

    rows = stored_table(CUB_FROZEN, "your_cheat").set_index("model")
    cheat, hybrid = rows.loc["Label-first"], rows.loc["Hybrid + L_int"]
    assert cheat.concept_auc > hybrid.concept_auc and cheat.gain > 0.9 * hybrid.gain

    cbm, pattern, hybrid = stored_table(CUB_FROZEN, "your_patterns")["All groups"]
    assert (pattern - cbm) / (hybrid - cbm) == pytest.approx(4 / 5, abs=0.03)


def test_the_readmes_findings_also_hold_for_the_fine_tuned_models():
    means = stored_table(CUB_FINE_TUNED, "evidence").groupby("model").mean(numeric_only=True)
    assert means.loc[["hybrid_lint", "hybrid_heavy", "author_hybrid_lint"], "share"].max() < 0.1

    cheat, hybrid = means.loc["label_first"], means.loc["hybrid_lint"]
    assert cheat.concept_auc > hybrid.concept_auc and cheat.gain > 0.9 * hybrid.gain

    cbm, pattern = means.loc[["independent", "pattern"], "accuracy"]
    assert (pattern - cbm) / (hybrid.accuracy - cbm) == pytest.approx(3 / 4, abs=0.03)


def test_the_readme_repeats_the_fine_tuned_table():
    evidence = stored_table(CUB_FINE_TUNED, "evidence").query("reading == 'trained'")
    results = evidence.query("recipe == 'author' and lambda_concept > 0")
    readme = PAGES[0].read_text("utf-8")
    assert results["model"].value_counts().tolist() == [3, 3, 3]  # seeds of each model
    for row in (100 * results.groupby("model").mean(numeric_only=True)).itertuples():
        assert f"| {row.accuracy:.1f} | {row.full_intervention_accuracy:.1f} |" in readme
    ours = evidence.query("model == 'hybrid_lint'").mean(numeric_only=True)
    assert f"reaches {ours.accuracy:.1%}, and {ours.full_intervention_accuracy:.1%} once" in readme


@pytest.mark.parametrize("page", ["docs/paper.md", "notebooks/04_incomplete_cub.ipynb"])
def test_the_fine_tuned_figures_that_illustrate_the_authors_recipe_are_of_that_recipe(page):
    """Once our own recipe has a figure's rows too, the author's becomes `author_NAME`."""
    linked = r'cub2011-fine-tuned/(\w+)\.png|(\w+)\\", alt, CUB_FINE_TUNED'
    names = ["".join(match) for match in re.findall(linked, (ROOT / page).read_text("utf-8"))]
    assert names
    for name in names:
        assert (
            "author_hybrid_lint" in (ROOT / "figures" / CUB_FINE_TUNED / f"{name}.csv").read_text()
        )
