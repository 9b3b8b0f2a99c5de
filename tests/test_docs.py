import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

from cmlib.cli import main
from cmlib.course.stored import CUB_FINE_TUNED, CUB_FROZEN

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


def test_the_readme_repeats_the_results_on_frozen_features():
    def means(name, by):
        table = pd.read_csv(ROOT / "figures" / CUB_FROZEN / f"{name}.csv")
        return 100 * table.groupby(by).mean(numeric_only=True)

    sweep = means("lambda_sweep", ["model", "lambda_int"])
    assert len(sweep) == 6 and sweep.sort_values("l_int_bits")["gain"].is_monotonic_decreasing
    gain = sweep["gain"]["hybrid_tuned"]
    raw, erased = (means("readings", "model").loc[f"hybrid_lint{end}"] for end in ("", "_erased"))
    widths = means("trade_off", ["groups", "residual"]).loc[7]
    lead = widths - widths.loc[0]
    assert lead["full_intervention_accuracy"][2] > lead["full_intervention_accuracy"][128]
    for phrase in (
        f"gains {gain[0]:.0f} points without the loss, and {gain[5]:.0f} with it",
        f"{raw.accuracy - erased.accuracy:.1f} points of accuracy",
        f"{erased.follows_slots:.0f}% of the time, up from {raw.follows_slots:.0f}%",
        f"{erased.share:.0f}% of their information, up from {raw.share:.0f}%",
        f"adds {lead.accuracy[2]:.0f} points, where 128 units add {lead.accuracy[128]:.0f}",
    ):
        assert phrase in PAGES[0].read_text("utf-8")


def test_the_readme_repeats_the_fine_tuned_table():
    evidence = pd.read_csv(ROOT / "figures" / CUB_FINE_TUNED / "evidence.csv")
    results = evidence.query("recipe == 'author' and reading == 'trained'")
    readme = PAGES[0].read_text("utf-8")
    assert len(results) == 4
    for row in (100 * results.select_dtypes("float")).itertuples():
        assert f"| {row.accuracy:.1f} | {row.accuracy_low:.1f}–{row.accuracy_high:.1f} |" in readme
        assert f"| {row.full_intervention_accuracy:.1f} | {row.concept_auc:.1f} " in readme


@pytest.mark.parametrize(
    ("role", "label"), [("hybrid_tuned", "Hybrid"), ("hybrid_lint", "Hybrid + L_int")]
)
def test_the_manual_repeats_the_conditions_of_the_fine_tuned_hybrids(role, label):
    evidence = pd.read_csv(ROOT / "figures" / CUB_FINE_TUNED / "evidence.csv")
    rows = evidence.query("recipe == 'author' and role == @role").set_index("reading")
    after, before = rows.loc["trained"], rows.loc["untrained residual"]
    cells = [f"{after[key]:.0%} ({before[key]:.0%})" for key in ("kept", "share")]
    row = " | ".join([label, *cells, f"{after.follows_slots:.0%}"])
    assert f"| {row} |" in (ROOT / "docs" / "paper.md").read_text("utf-8")
    assert set(rows["sufficiency"]) == {"pass"} and set(rows["sufficiency_test"]) == {"relative"}


@pytest.mark.parametrize(
    "page", ["README.md", "docs/paper.md", "notebooks/04_incomplete_cub.ipynb"]
)
def test_the_fine_tuned_figures_that_illustrate_the_authors_recipe_are_of_that_recipe(page):
    """Once our own recipe has a figure's rows too, the author's becomes `author_NAME`."""
    linked = r'cub2011-fine-tuned/(\w+)\.(?:png|csv)|show_stored\(CUB_FINE_TUNED, \\"(\w+)'
    names = ["".join(match) for match in re.findall(linked, (ROOT / page).read_text("utf-8"))]
    assert names
    for name in names:
        assert (
            "author_hybrid_lint" in (ROOT / "figures" / CUB_FINE_TUNED / f"{name}.csv").read_text()
        )
