import re
from pathlib import Path

import pandas as pd
import pytest

from cmlib.course.results import CEBAB, CUB

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *ROOT.glob("*/*.md")]
SAMPLES = [
    code for p in PAGES for code in re.findall(r"```python\n(.*?)```", p.read_text("utf-8"), re.S)
]


@pytest.mark.parametrize("code", SAMPLES, ids=range(len(SAMPLES)))
@pytest.mark.slow
def test_a_code_sample_runs_and_prints(code, capsys, tmp_path, monkeypatch):
    if "torch_concepts" in code:
        pytest.importorskip("torch_concepts")
    monkeypatch.chdir(tmp_path)
    exec(code, {})
    assert capsys.readouterr().out


def test_relative_links_lead_somewhere():
    links = [
        page.parent / target
        for page in PAGES
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    ]
    assert links and [link for link in links if not link.exists()] == []


def test_the_readme_repeats_the_computed_verdicts():
    row = r"^\| (C\d+|L|S) \|[^|]+\|" + r" ([^|]+) \|" * 4 + "$"
    claims, *columns = zip(*re.findall(row, PAGES[0].read_text("utf-8"), re.M), strict=True)
    for folder, verdicts in zip(("aviary", "digits", CUB, CEBAB), columns, strict=True):
        ledger = pd.read_csv(ROOT / "figures" / folder / "claims.csv")
        marked = ledger["verdict"] + ledger["fragile"].notna().map({True: " †", False: ""})
        assert (claims, verdicts) == (tuple(ledger["claim"]), tuple(marked))


def test_the_readme_repeats_the_result_on_real_edits():
    found = pd.read_csv(ROOT / "figures" / CEBAB / "real_changes.csv", index_col="model")[
        "explained"
    ]
    pattern = f"foresaw {found['independent']:.0%} of .* with L_int {found['hybrid_lint']:.0%}"
    assert re.search(pattern, PAGES[0].read_text("utf-8"))


def test_the_readme_repeats_the_fine_tuned_table():
    results = pd.read_csv(ROOT / "figures" / "cub2011-fine-tuned" / "main_results.csv")
    for _, row in (100 * results.select_dtypes("float")).iterrows():
        aucs = f"{row.concept_auc:.1f} / {row.concept_auc_thresholded:.1f}"
        cells = f"| {aucs} | {row.accuracy:.1f} | {row.full_intervention_accuracy:.1f} |"
        assert cells in PAGES[0].read_text("utf-8")
