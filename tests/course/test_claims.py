import re

import pandas as pd
import pytest
from PIL import Image

from cmlib import InputError
from cmlib.cli.index import index_page, write_index
from cmlib.course.claims import CLAIMS
from cmlib.course.ledger import EVIDENCE, evidence, ledger, write_claims
from cmlib.course.outputs import as_csv, read_provenance, remarks, replace_files, write_provenance
from cmlib.storage import checkout

FULL, NO, ERASED = "full_intervention_accuracy", "not reproduced", "hybrid_lint_erased"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def repaired(part):
    return {"repaired": part, "repaired_low": part - 0.02, "repaired_high": part + 0.02}


def tables():
    """Invented results on which every claim holds, and holds alike for two seeds."""
    columns = ["model", "concept_auc", "accuracy", FULL, "intervention_auc"]
    flat, intervenable = (0.9, 0.6, 0.61, 0.6), (0.9, 0.6, 0.95, 0.8)
    results = pd.DataFrame(
        [("independent", 0.9, 0.4, 0.85, 0.6), ("dnn_control", 0.5, 0.6, 0.6, 0.6)]
        + [(name, *flat) for name in ("hybrid_plain", "hybrid_tuned", "cem_plain", "author_hybrid")]
        + [(f"{name}_lint", *intervenable) for name in ("hybrid", "cem", "dnn", "author_hybrid")]
        + [(f"{name}_randint", *intervenable) for name in ("cem", "probcbm")],
        columns=columns,
    )
    results = pd.concat([results, results.query("model == 'hybrid_lint'").assign(model=ERASED)])
    results = results.assign(
        **repaired((results[FULL] - results["accuracy"]).clip(upper=0.35) / 0.5)
    )
    ends = results.set_index("model")[["accuracy", FULL]].set_axis([0, 1], axis=1)
    curves = ends.rename_axis(columns="n_corrected").stack().rename("accuracy").reset_index()
    curves = curves.merge(results.filter(regex="model|repaired"))
    passing = ["hybrid_lint", ERASED, "hybrid_plain", "narrow_lint", "narrow_control"]
    sides = pd.DataFrame(
        [(name, 1.0, 0.05, "pass") for name in passing]
        + [(name, 0.1, 0.9, "fail") for name in ("hybrid_tuned", "narrow_untrained")],
        columns=["model", "left", "gap", "verdict"],
    ).assign(right=1.0, must_pass=1.0, reason="the ideal encoder fails")
    sides = sides.assign(relative_verdict=sides["verdict"], relative_reason="noise fails")

    def with_ratio(name):
        return sides.assign(**dict.fromkeys([name, f"{name}_low", f"{name}_high"], sides["left"]))

    conditions = {"sufficiency": "pass", "localization": "pass", "setting": "here"}
    conditions |= {"sufficiency_test": "literal", "localization_test": "relative"}
    others = {
        "intervention_curves": curves,
        "ablation_curves": curves,
        "randint_curves": curves,
        "weight_agreement": {
            "model": ["hybrid_lint", "independent"],
            "with_data": 0.8,
            "concept_share": 0.1,
        },
        "randint_sweep": {"model": "cem_plain", "randint": [0, 0.25], "l_int_bits": [2.0, 1.0]},
        "sufficiency": with_ratio("kept"),
        "localization": with_ratio("relative"),
        "necessity": results.assign(**conditions),
        "readings": {"model": ["hybrid_lint", "no_copy", "full_copy"], "share": [0.95, 1, 0.0]},
    }
    shared = dict.fromkeys(["main_results", "slot_alignment", "keeps_but_ignores"], results)
    return {
        name: pd.concat([pd.DataFrame(t).assign(seed=s) for s in (0, 1)], ignore_index=True)
        for name, t in (shared | others).items()
    }


def judged(claim, *changes):
    """The claim's row of the ledger, after each (rows, values) has been written into its tables."""
    changed = tables()
    for rows, values in changes:
        for table in (changed[name] for name in CLAIMS[claim].evidence.tables):
            if "n_corrected" in rows and "n_corrected" not in table:
                continue
            for column in table.columns.intersection(list(values)):
                table.loc[table.eval(rows), column] = values[column]
    return ledger(changed).set_index("claim").loc[claim]


def test_every_claim_can_be_reproduced():
    found = ledger(tables())
    others = {"C11": "partly", "L": "supported", "LE": "supported", "C12": "yes", "S": "yes"}
    assert (
        found.set_index("claim")["verdict"].to_dict()
        == dict.fromkeys(CLAIMS, "reproduced") | others
    )
    assert set(found["fragile"]) == {""}
    first = found.iloc[0]
    assert (first["ours"], first["control"]) == (
        "accuracy 60.0% against the Independent CBM's 40.0%",
        "reproduced without L_int: accuracy 60.0% against the Independent CBM's 40.0%",
    )
    assert "the concepts carry 10%" in found["ours"][3]
    assert (first["chapter"], first["figure"]) == ("04_incomplete_cub", "main_results")


NO_TEST = {"verdict": "untestable", "relative_verdict": "untestable"}
LAST = "n_corrected == 1"
CASES = [
    ("C1", "model == 'hybrid_lint'", {"accuracy": 0.45}, "partly"),
    ("C1", "model == 'hybrid_lint'", {"accuracy": 0.41}, NO),
    ("C2", "model == 'hybrid_lint'", {"concept_auc": 0.88}, "partly"),
    ("C2", "model == 'hybrid_lint'", {"concept_auc": 0.86}, NO),
    ("C3", "model == 'hybrid_lint'", {"intervention_auc": 0.5}, "partly"),
    ("C3", "model == 'hybrid_lint'", repaired(0.1), NO),
    ("C3", "model == 'hybrid_lint'", repaired(0.21), "untestable"),  # its interval holds the bar
    ("C5", "model == 'cem_randint'", repaired(0.5), "partly"),
    ("C5", "model.str.endswith('randint')", repaired(0.5), NO),
    ("C5", "model != ''", repaired(0.1), "untestable"),  # a bar that the CBM misses too
    ("C7", "model == 'cem_lint'", repaired(0.1), NO),
    ("C7", "model == 'cem_plain'", repaired(0.5), "untestable"),
    ("C11", "model == 'hybrid_plain'", repaired(0.7), "untestable"),
    ("C11", "model == 'hybrid_plain'", {"verdict": "fail", "gap": 0.9}, "untestable"),
    ("C12", "model == 'author_hybrid_lint'", repaired(0.1), "no"),
    ("C12", "model == 'author_hybrid'", repaired(0.5), "no"),
    ("C12", "model == 'author_hybrid'", repaired(0.2), "untestable"),
    ("LE", f"model == '{ERASED}'", {"verdict": "fail", "gap": 0.9}, "not supported"),
    ("LE", "model == 'hybrid_lint'", {"verdict": "fail", "gap": 0.9}, "supported"),
    ("NE", f"model == '{ERASED}'", {"localization": "fail"}, NO),
    ("C4", "model == 'hybrid_lint'", {"with_data": 0.6}, NO),
    ("C6", f"model == 'cem_plain' and {LAST}", {"accuracy": 0.75}, NO),
    ("C8", "randint > 0", {"l_int_bits": 1.9}, "partly"),
    ("C8", "randint > 0", {"l_int_bits": 2.1}, NO),
    ("C9", "model == 'dnn_lint'", {"concept_auc": 0.6}, "partly"),
    ("C9", "model == 'dnn_control'", {"concept_auc": 0.9} | repaired(0.7), NO),
    ("C10", "model == 'narrow_control'", {"verdict": "fail", "gap": 0.9}, "reproduced"),
    ("C10", "model == 'narrow_lint'", {"verdict": "undetermined", "gap": 0.3}, "partly"),
    ("C10", "model == 'narrow_lint'", {"verdict": "fail", "gap": 0.5, "kept": 0.5}, NO),
    ("C10", "model == 'narrow_untrained'", {"kept_high": 0.9}, "untestable"),
    ("C10", "model != ''", {"verdict": "untestable"}, "reproduced"),  # by the relative test
    ("C10", "model == 'narrow_lint'", {"verdict": "untestable", "kept": 0.5, "kept_low": 0.4}, NO),
    ("C10", "model != ''", NO_TEST, "untestable"),
    ("L", "model == 'hybrid_lint'", {"verdict": "fail", "gap": 0.9}, "not supported"),
    ("L", "model != ''", {"verdict": "untestable", "relative_low": 0.1}, "not supported"),
    ("L", "model != ''", NO_TEST, "untestable"),
    ("N", "model == 'hybrid_lint'", {"localization": "fail"}, NO),
    ("N", "model == 'hybrid_lint'", {"localization": "undetermined"}, "partly"),
    ("N", "model == 'hybrid_lint'", {"localization": "fail"} | repaired(0.1), "untestable"),
    ("S", "model == 'hybrid_lint'", {"share": 0.6}, "partly"),
    ("S", "model == 'hybrid_lint'", {"share": 0.1}, "no"),
    ("S", "model == 'full_copy'", {"share": 0.5}, "untestable"),
    ("S", "model == 'no_copy'", {"share": 0.5}, "untestable"),
]


@pytest.mark.parametrize(("claim", "rows", "values", "verdict"), CASES)
def test_a_rule_can_say_no(claim, rows, values, verdict):
    assert judged(claim, (rows, values))["verdict"] == verdict


def test_every_rule_can_fail_except_that_of_a_may():
    failing = {claim for claim, *_, verdict in CASES if verdict.startswith("no")}
    assert failing == set(CLAIMS) - {"C11"}


def test_an_older_table_can_show_that_a_model_is_intervenable_but_never_that_it_is_not():
    older = {
        name: evidence(table.drop(columns=list(repaired(0)), errors="ignore"), {})
        for name, table in tables().items()
    }
    found = ledger(older).set_index("claim")["verdict"]
    assert found[["C3", "C7", "C12"]].tolist() == ["reproduced", "untestable", "untestable"]


def test_a_verdict_that_hangs_on_a_threshold_or_a_seed_is_marked():
    close = judged("C1", ("model == 'hybrid_lint'", {"accuracy": 0.51}))
    assert (close["verdict"], close["fragile"]) == ("reproduced", "partly with thresholds × 1.2")
    uneven = judged("C1", ("model == 'hybrid_lint' and seed == 1", {"accuracy": 0.46}))
    assert (uneven["verdict"], uneven["fragile"]) == ("reproduced", "partly on seed 1 alone")


def test_a_verdict_says_which_test_gave_it_or_why_none_could():
    assert judged("L")["ours"].startswith("by the literal test, 1.00 of 1.00 bits")
    relative = judged("L", ("model != ''", {"verdict": "untestable"}))
    assert relative["ours"].startswith("by our relative test, 100%")
    assert judged("L", ("model != ''", NO_TEST))["ours"].endswith("; but noise fails")


def test_a_claim_is_judged_under_both_recipes_where_the_appendix_has_the_authors():
    ours = tables()["main_results"].query("not model.str.startswith('author_')")
    authors = ours.assign(model="author_" + ours["model"].replace("hybrid_tuned", "hybrid"))
    authors = authors[authors["model"] != "author_hybrid_plain"].assign(
        with_data=0.8, concept_share=1
    )
    authors = authors[~authors["model"].str.contains("cem")]
    authors.loc[authors["model"] == "author_independent", "accuracy"] = 0.59
    found = ledger({"main_results": ours, "author_results": authors}).set_index("claim")
    both = ["recipe", "verdict", "author_verdict", "author_figure"]
    assert found.loc["C1", both].tolist() == ["ours", "reproduced", NO, "author_results"]
    assert found.loc["C12", both].tolist() == ["author", "yes", "", ""]


def test_a_table_of_a_condition_without_controls_is_not_judged():
    assert ledger({"localization": tables()["localization"].drop(columns="must_pass")}).empty


def store(folder, chapter, name, **record):
    record = {"fingerprint": "a", "profile": "laptop", "figures": [name], "time": chapter} | record
    write_provenance(folder, {chapter: record})
    replace_files(folder, {f"{name}.csv": as_csv(tables()[name])})


def claims_of(folder, chapter):
    write_claims(folder, chapter)
    return pd.read_csv(folder / "claims.csv")["claim"].tolist()


def test_only_unedited_tables_of_the_same_run_are_evidence(out, capsys):
    store(out, "03", "localization", fingerprint="other data")
    store(out, "04", "main_results")
    store(out, "06", "readings")
    assert claims_of(out, "04") == ["C1", "C2", "C12", "S"]
    (out / "readings.csv").write_text("my notes")
    assert claims_of(out, "04") == ["C1", "C2", "C12"]
    assert "readings.csv was edited" in capsys.readouterr().err


def test_a_claim_is_not_judged_on_a_changed_model_and_a_mixed_folder_says_so(out):
    store(out, "03", "localization")
    store(out, "04", "main_results", fingerprint="b", changed={"hybrid_lint": {"lr": 0}})
    (out / "old.png").touch()
    write_claims(out, "04")
    assert set(pd.read_csv(out / "claims.csv")["recipe"]) == {"author"}
    mixed, unjudged, left = remarks(out)
    assert "older '03'" in mixed and "hybrid_lint has" in unjudged and "old.png" in left


def test_on_frozen_features_the_authors_weak_cbm_is_never_the_baseline():
    rows = tables()["main_results"].query("model in ['independent', 'author_hybrid_lint']")
    weak = rows.query("model == 'independent'").assign(model="author_independent", accuracy=0.1)
    results = evidence(pd.concat([rows, weak]), {"recipe": "ours"})
    first = ledger({"main_results": results}).iloc[0]
    assert first["recipe"] == "author" and first["ours"].endswith("Independent CBM's 40.0%")
    assert ledger({"author_results": results.query("model != 'independent'")}).empty


def test_in_the_paper_profile_the_authors_models_are_the_ones_judged():
    results = tables()["main_results"]
    results.loc[results["model"] == "author_hybrid_lint", "accuracy"] = 0.41
    results = pd.concat(
        [results, results.query("model == 'independent'").assign(model="author_independent")]
    )
    for recipe, verdict in (("ours", "reproduced"), ("author", NO)):
        found = ledger({"main_results": evidence(results, {"recipe": recipe})})
        assert (found["verdict"][0], found["recipe"][0]) == (verdict, recipe)


def test_the_committed_ledgers_and_index_follow_from_the_committed_tables():
    figures = checkout() / "figures"
    for path in (p for p in figures.glob("*/claims.csv") if "--" not in p.parent.name):
        stored = {table.stem: pd.read_csv(table) for table in path.parent.glob("*.csv")}
        records = read_provenance(path.parent).values()
        names = [(name, record) for record in records for name in record["figures"]]
        tables = {name: evidence(stored[name], r) for name, r in names if name in EVIDENCE}
        claims = pd.read_csv(path, keep_default_na=False)
        assert ledger(tables).to_numpy().tolist() == claims.to_numpy().tolist()
        for name, _ in names:
            with Image.open(path.parent / f"{name}.png") as figure:
                figure.verify()
    assert (figures / "README.md").read_text("utf-8") == index_page(figures)


def test_each_verdict_links_to_its_own_row_and_an_older_ledger_still_opens(tmp_path):
    record = {
        "dataset": "aviary",
        "backbone": None,
        "profile": "laptop",
        "seeds": [0],
        "figures": [],
    }
    write_provenance(tmp_path / "old", {"04": record})
    older = ledger(tables()).loc[:, :"fragile"]
    older.to_csv(tmp_path / "old" / "claims.csv", index=False)
    page = index_page(tmp_path)
    for claim in older["claim"]:
        assert f"(#{claim.lower()}-on-old)" in page and f"#### {claim} on old\n" in page


def indexed(root, folders):
    """The ledger's page for these folders, each with its tables."""
    record = {"dataset": "aviary", "backbone": None, "seeds": [0], "figures": []}
    for name, own in folders.items():
        write_provenance(root / name, {"04": record})
        (root / name / "claims.csv").write_bytes(as_csv(ledger(own)))
    return index_page(root)


def test_the_ledger_leads_with_cub_fine_tuned_and_then_frozen(tmp_path):
    names = ["cub2011-fine-tuned", "cub2011-resnet18", "aviary", "cubes"]
    page = indexed(tmp_path, dict.fromkeys(names, {"main_results": tables()["main_results"]}))
    for pattern in (r"\(#c1-on-(.+?)\)", r"#### C1 on (.+)", r"\[provenance.json\]\((.+?)/"):
        assert list(dict.fromkeys(re.findall(pattern, page))) == names


def test_a_verdict_has_its_rule_beside_it_and_links_a_figure_only_if_that_shows_it(tmp_path):
    ours = tables()
    results = (
        ours["main_results"].query("model != 'cem_plain'").assign(with_data=0.8, concept_share=0.1)
    )
    authors = {
        name: table.assign(model="author_" + table["model"])
        for name, table in (("author_results", results), ("author_curves", ours["ablation_curves"]))
    }
    page = indexed(tmp_path, {"ours": ours, "authors": authors})
    for claim, folder, files in (
        ("C1", "ours", ["main_results.png", "main_results.csv"]),
        ("C2", "ours", ["concept_auc.png", "main_results.csv"]),
        ("C2", "authors", ["author_results.csv"]),  # its bars are of accuracy
        ("C3", "authors", ["author_curves.png", "author_curves.csv"]),
        ("C6", "authors", ["author_results.png", "author_curves.csv"]),  # the curves draw no CEM
        ("C9", "authors", ["author_results.csv"]),
    ):
        section = page.split(f"#### {claim} on {folder}\n")[1].split("\n#")[0]
        assert CLAIMS[claim].rule in section
        assert set(re.findall(rf"\({folder}/(.+?)\)", section)) == set(files)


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
