"""The rules, tried on our committed evidence on the aviary after some of its numbers are changed."""

import re
import shutil

import pandas as pd
import pytest
from PIL import Image

from cmlib import InputError
from cmlib.cli.index import anchor, index_page, write_index
from cmlib.course import ledger
from cmlib.course.claims import CLAIMS
from cmlib.course.evidence import read_evidence
from cmlib.course.figures import drawings
from cmlib.course.outputs import read_provenance, read_verdicts, write_provenance
from cmlib.course.stored import CEBAB, CUB_FINE_TUNED, CUB_FROZEN
from cmlib.storage import checkout

FIGURES = checkout() / "figures"
FOLDERS = [CUB_FINE_TUNED, CUB_FROZEN, "aviary", CEBAB]
NO = "not reproduced"
LINT = "model == 'hybrid_lint'"


def repaired(part):
    return {"repaired": part, "repaired_low": part - 0.02, "repaired_high": part + 0.02}


def judged(claim, *changes, folder="aviary", recipe="ours"):
    """The claim's record, after each (query, values) has been written into those fits' rows."""
    evidence = read_evidence(FIGURES / folder)
    for query, values in changes:
        fits = evidence["fits"].query(query)["fit"]
        assert len(fits)
        for table in evidence.values():
            for column in table.columns.intersection(list(values)):
                table.loc[table["fit"].isin(fits), column] = values[column]
    records = ledger.verdicts(evidence, list(drawings(evidence, CLAIMS[claim].figure)))
    return next((r for r in records if (r["claim"], r["recipe"]) == (claim, recipe)), None)


PASSES = {"localization": "pass", "verdict": "pass", "reason": "the sides agree"}
NO_TEST = {"verdict": "untestable", "relative_verdict": "untestable", "relative_reason": "noise"}
CASES = [
    ("C1", LINT, {"accuracy": 0.5}, "reproduced"),
    ("C1", LINT, {"accuracy": 0.22}, "partly"),
    ("C1", LINT, {"accuracy": 0.17}, NO),
    ("C1", "model == 'independent'", {"trivial": True}, "untestable"),
    ("C2", LINT, {"concept_auc": 0.99}, "reproduced"),
    ("C2", LINT, {"concept_auc": 0.96}, "partly"),
    ("C2", LINT, {"concept_auc": 0.9}, NO),
    ("C3", LINT, repaired(0.7), "reproduced"),
    ("C3", LINT, {"intervention_auc": 0.1}, "partly"),
    ("C3", LINT, repaired(0.1), NO),
    ("C3", LINT, repaired(0.21), "untestable"),  # its interval holds the bar
    ("C4", LINT, {"with_data": 1.0}, "reproduced"),
    ("C4", LINT, {"with_data": 0.6}, NO),
    ("C5", "randint > 0", repaired(0.9), "reproduced"),
    ("C5", "randint > 0", repaired(0.1), NO),
    ("C5", "model == 'independent'", repaired(0.1), "untestable"),  # the CBM misses the bar too
    ("C6", "model == 'cem_plain'", {"gain": -0.02}, "reproduced"),
    ("C6", "model == 'cem_plain'", {"gain": 0.15}, NO),
    (
        "C6",
        "model == 'cem_plain'",
        {"trivial": True},
        "untestable",
    ),  # flat, since it learnt nothing
    ("C7", "model == 'cem_lint'", repaired(0.5), "reproduced"),
    ("C7", "model == 'cem_lint'", repaired(0.1), NO),
    ("C7", "model == 'cem_plain'", repaired(0.5), "untestable"),
    ("C8", "model == 'cem_randint'", {"l_int_bits": 0.1}, "reproduced"),
    ("C8", "model == 'cem_randint'", {"l_int_bits": 9.0}, NO),
    ("C9", "model == 'dnn_lint'", {"concept_auc": 0.9}, "reproduced"),
    ("C9", "model == 'dnn_lint'", {"concept_auc": 0.6}, "partly"),
    ("C9", "model == 'dnn_control'", {"concept_auc": 0.9} | repaired(0.7), NO),
    ("C10", "model == 'narrow_lint'", {"gap": 0.9}, "reproduced"),  # a certified pass has any gap
    ("C10", "model == 'narrow_lint'", {"sufficiency": "undetermined"}, "partly"),
    ("C10", "model == 'narrow_lint'", {"sufficiency": "fail", "kept": 0.5}, NO),
    ("C10", "reading == 'untrained'", {"kept_high": 0.9}, "untestable"),
    ("C10", "model == 'narrow_lint'", NO_TEST, "untestable"),
    ("C11", "model == 'hybrid_plain'", repaired(0.05), "partly"),
    ("C11", "model == 'hybrid_plain'", repaired(0.7), "untestable"),
    ("C11", "model == 'hybrid_plain'", {"sufficiency": "fail"}, "untestable"),
    ("N", LINT, PASSES, "reproduced"),
    ("N", LINT, {"localization": "undetermined"}, "partly"),
    ("N", LINT, {"localization": "fail"}, NO),
    ("N", LINT, repaired(0.1), "untestable"),
    ("N", LINT, {"accuracy": 0.2}, "untestable"),  # as the CBM is: intervenable, and not accurate
    ("L", LINT, PASSES, "supported"),
    ("L", f"{LINT} and seed > 0", PASSES, "partly"),
    ("L", "reading == 'erased'", PASSES, "not supported"),
    ("L", LINT, NO_TEST, "untestable"),
]


@pytest.mark.parametrize(("claim", "query", "values", "verdict"), CASES)
def test_a_verdict_follows_the_numbers(claim, query, values, verdict):
    assert judged(claim, (query, values))["verdict"] == verdict


def test_every_rule_was_seen_to_fail_except_that_of_a_may():
    assert {claim for claim, *_, verdict in CASES if verdict[:3] == "not"} == set(CLAIMS) - {"C11"}


@pytest.mark.parametrize(
    ("claim", "query", "values"),
    [
        ("C1", LINT, {"lambda_int": 2}),
        ("C7", "model == 'cem_lint'", {"randint": 0.25}),
        ("C9", "model == 'dnn_lint'", {"lambda_concept": 1}),
        ("L", LINT, {"lambda_int": 1}),
    ],
)
def test_a_model_with_another_loss_is_not_judged_whatever_it_is_called(claim, query, values):
    assert judged(claim) and not judged(claim, (query, values))


def test_a_claim_finds_its_models_under_any_name():
    assert judged("C1", (LINT, {"model": "mine"})) == judged("C1")


def test_the_erased_reading_and_the_heavy_weight_are_lines_under_the_verdict():
    for line, query in {"erased": "reading == 'erased'", "heavy": "lambda_int == 100"}.items():
        assert judged("L")[line].startswith("not supported: ")
        found = judged("L", (query, PASSES))
        assert found[line].startswith("supported: ") and found["verdict"] == "not supported"
    assert "undetermined: " in judged("L", folder=CUB_FROZEN)["ours"]


def test_on_frozen_features_the_authors_weak_cbm_is_the_baseline_only_for_concepts():
    accuracy, concepts = (judged(c, folder=CUB_FROZEN, recipe="author") for c in ("C1", "C2"))
    assert accuracy["ours"].endswith("Independent CBM's 41.8%")  # ours, where his has 23.6%
    assert concepts["verdict"] == "reproduced" and re.search(r"90\.0 .* 90\.3 ", concepts["ours"])
    assert judged("C1", folder=CUB_FINE_TUNED, recipe="author")["ours"].endswith("47.8%")


def test_a_verdict_that_hangs_on_a_threshold_or_a_seed_is_marked():
    cbm = "model == 'independent'", {"accuracy": 0.4}
    close = judged("C1", cbm, (LINT, {"accuracy": 0.51}))
    assert (close["verdict"], close["fragile"]) == ("reproduced", "partly with thresholds × 1.2")
    uneven = judged(
        "C1", cbm, (LINT, {"accuracy": 0.6}), (f"{LINT} and seed == 1", {"accuracy": 0.46})
    )
    assert (uneven["verdict"], uneven["fragile"]) == ("reproduced", "partly on seed 1 alone")


@pytest.mark.parametrize("name", FOLDERS)
def test_the_committed_verdicts_and_tables_follow_from_the_committed_evidence(name, tmp_path):
    folder = shutil.copytree(FIGURES / name, tmp_path / name)
    (folder / "claims.csv").unlink()
    ledger.publish(folder)
    for path in folder.glob("*.csv"):
        assert path.read_text("utf-8") == (FIGURES / name / path.name).read_text("utf-8")
    for record in read_provenance(folder).values():
        for figure in record["figures"]:
            with Image.open(folder / f"{figure}.png") as picture:
                picture.verify()


@pytest.mark.parametrize("name", FOLDERS)
def test_each_verdict_has_its_own_anchor_and_a_figure_of_its_own_models(name):
    page = (FIGURES / "README.md").read_text("utf-8")
    sections = dict(re.findall(r"#### (.+)\n\n(.+\n\n.+)", page))
    fits = read_evidence(FIGURES / name)["fits"].assign(baseline=False)
    for row in read_verdicts(FIGURES / name):
        recipe = {"ours": "our recipe", "author": "the author's recipe"}[row["recipe"]]
        heading = f"{row['claim']} on {name}, {recipe}"
        assert f"[{row['verdict']}](#{anchor(heading)})" in page
        assert row["rule"] in sections[heading] and row["ours"] in sections[heading]
        assert f"[figure]({name}/{row['figure']}.png)" in sections[heading]
        drawn = set(pd.read_csv(FIGURES / name / f"{row['figure']}.csv")["model"])
        for query in CLAIMS[row["claim"]].models:
            assert set(fits[fits["recipe"] == row["recipe"]].query(query)["model"]) <= drawn


def test_the_title_of_the_plain_hybrids_figure_quotes_that_model_alone():
    evidence = read_evidence(FIGURES / "cub2011-resnet18")
    plain = evidence["fits"].query("model == 'hybrid_plain' and kept.notna()")
    ours, _ = drawings(evidence, "keeps_but_ignores")
    assert f"keeps {plain.kept.mean():.0%}, and gains {100 * plain.gain.mean():.1f}" in ours.title


def test_the_committed_ledger_is_current_and_leads_with_cub_fine_tuned():
    page = index_page(FIGURES)
    assert (FIGURES / "README.md").read_text("utf-8") == page
    assert re.findall(r"\[Its provenance\]\((.+?)/", page) == FOLDERS


def test_the_index_never_overwrites_someone_elses_readme(tmp_path):
    record = {"dataset": "my birds", "backbone": "b", "profile": "laptop", "seeds": [0]}
    record |= {"parameters": {"lambda_int": 0.0}, "figures": ["f"]}
    write_provenance(tmp_path / "mine", {"04": record})
    (readme := tmp_path / "README.md").write_text("my notes")
    with pytest.raises(InputError, match="left as it is. Rename it"):
        write_index(tmp_path)
    readme.rename(tmp_path / "notes.md")
    write_index(tmp_path)
    command = "cmlib run 04 --dataset 'my birds' -p n_seeds 1 -p lambda_int 0.0 --backbone b"
    page = readme.read_text("utf-8")
    assert f"{command} --out {tmp_path.name}/mine `` makes [f](mine/f.png)" in page

    readme.write_text(page + "my remark", "utf-8")
    write_index(tmp_path)
    (backup,) = tmp_path.glob(".cmlib-backups/*/README.md")
    assert backup.read_text("utf-8") == page + "my remark"
