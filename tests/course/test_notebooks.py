"""Every chapter as it is committed, and run headless in the smoke profile."""

import json
import re
import shlex
import shutil
import subprocess
import sys

import nbformat
import pandas as pd
import pytest
from nbconvert import ScriptExporter
from PIL import Image

from cmlib.cli import main
from cmlib.cli.chapters import find_chapters
from cmlib.course.profiles import STANDARD
from cmlib.storage import cache_dir, checkout

CHAPTERS = {chapter.name: chapter for chapter in find_chapters()}
APPENDIX = "09_appendix"  # it has no explorer
ASKED_FOR = {  # what would not run on the aviary otherwise
    APPENDIX: ["-p", "sections", "author,models,concepts,width,expert,readings,intervals"],
    "10_less_leakage": ["-p", "regenerate", "True"],
}
# A last cell: forget every other name, and then drive the chapter's explorer.
DRIVE = """
for name in [name for name in globals() if name[0] != "_" and name not in ("explorer", "torch")]:
    globals()[name] = None
for slider in explorer.sliders[:2]:
    views = set()
    options = getattr(slider, "options", [0, 1])
    for end in (options[0], options[-1]):
        slider.value = end
        views.add(str(explorer.still()))
    assert len(views) == 2
"""


def run(chapter, out, *options, profile="smoke"):
    assert main(["run", chapter, "--profile", profile, "--out", str(out), *options]) == 0
    return json.loads((out / "provenance.json").read_text())["chapters"][chapter]


@pytest.mark.parametrize("name", CHAPTERS)
def test_a_committed_chapter_was_run_in_order_and_can_be_read(name):
    text = CHAPTERS[name].path.read_text("utf-8")
    cells = [cell for cell in nbformat.reads(text, 4).cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert not [o for cell in cells for o in cell.outputs if o.output_type == "error"]
    assert len(text.encode()) < 600_000 and "vnd.jupyter.widget" not in text
    assert not re.search(r"\d\d:\d\d left", text)
    assert all(o.get("data", True) for cell in cells for o in cell.outputs), "an empty output"
    assert set(re.findall(r"The data set is \*\*(\w+)", text)) <= {"aviary"}
    assert "Smoke profile" not in text
    assert not re.search(r"""["' ]/(home|Users|root|work|tmp)/""", text)
    if name != APPENDIX:
        (still,) = [cell.outputs[-1] for cell in cells if cell.source.endswith("\nexplorer")]
        assert {"image/png", "text/html"} & still.data.keys() and "To wake its sliders" in text
    assert CHAPTERS[name].defaults().items() <= STANDARD.items()
    following = [other for other in CHAPTERS if other > name][:1]
    assert all(f"]({other}.ipynb)" in text for other in following)


@pytest.mark.parametrize("chapter", CHAPTERS)
def test_a_chapter_runs_with_its_solutions_and_writes_each_figure_with_its_table(
    chapter, tmp_path, shared_cache
):
    notebook = nbformat.read(CHAPTERS[chapter].path, 4)
    for stub, folded in zip(notebook.cells, notebook.cells[1:], strict=False):
        if "exercise" in stub.metadata.get("tags", []):
            stub.source = re.search(r"```python\n(.*)```", folded.source, re.S)[1]
        stub.source = stub.source.replace(
            "(0, 1, 5, 20, 100), (0, 2, 8, 32, 128)", "(0, 5), (0, 2)"
        )
    if chapter != APPENDIX:
        notebook.cells.append(nbformat.v4.new_code_cell(DRIVE))
    nbformat.write(notebook, tmp_path / f"{chapter}.ipynb")
    options = ["--notebooks", str(tmp_path), *ASKED_FOR.get(chapter, [])]
    record = run(chapter, out := tmp_path / "out", *options)
    assert (record["dataset"], record["profile"], record["seeds"]) == ("aviary", "smoke", [0, 1])
    assert record["figures"]
    assert record["parameters"].keys() >= CHAPTERS[chapter].defaults().keys()
    assert (record["parameters"]["n_seeds"], record["parameters"]["steps"]) == (2, 20)
    for name in record["figures"]:
        assert len(Image.open(out / f"{name}.png").convert("L").getcolors()) > 20
        assert len(pd.read_csv(out / f"{name}.csv"))
    assert "mean nothing" in (out / "executed" / f"{chapter}.ipynb").read_text()


@pytest.mark.slow
def test_the_chapters_on_a_tiny_folder_with_degrees_and_gaps_in_its_concepts(folder, tmp_path):
    samples = pd.read_csv(folder / "samples.csv")
    samples["concept::$wet <b>"] = [0.25, None, 1, 0, 1] * 6
    samples.to_csv(folder / "samples.csv", index=False)
    out, options = tmp_path / "out", ["--dataset", str(folder)]
    run(APPENDIX, out, *options, "-p", "sections", "concepts,width,expert,readings")
    for chapter in ("07_limits", "08_your_own_data", "10_less_leakage", "04_incomplete_cub"):
        record = run(chapter, out, *options)
    results = pd.read_csv(tmp_path / "out" / "main_results.csv")
    assert record["backbone"] == "mine"
    assert ",".join(results) == (
        "model,seed,concept_auc,accuracy,full_intervention_accuracy,intervention_auc,"
        "concept_auc_thresholded,gain,repaired,repaired_low,repaired_high,l_int_bits"
    )
    assert {"independent", "hybrid_lint"} <= set(results["model"])
    assert results["accuracy"].between(0, 1).all()


@pytest.mark.slow
def test_the_main_table_in_the_paper_profile(folder, tmp_path, capfd):
    options = "-p image_size 32 -p epochs 1 -p n_seeds 1 -p main_only True".split()  # noqa: SIM905
    out = tmp_path / "out"
    record = run("04_incomplete_cub", out, "--dataset", str(folder), *options, profile="paper")
    assert (record["backbone"], record["image_size"]) == ("torchvision-resnet18", 32)
    assert record["fits"] == 4
    (forecast,) = re.findall("Fine-tuning up to.*", "".join(capfd.readouterr()))
    assert re.search(r"4 fit\(s\): roughly .* 0\.\d+ GB in the cache", forecast)
    executed = (out / "executed" / "04_incomplete_cub.ipynb").read_text("utf-8")
    assert "fine-tuned at 32 pixels" in executed
    assert {"C1", "C4"} <= set(pd.read_csv(out / "claims.csv")["claim"])

    # From saved models, with a second seed for two of them, nothing is trained.
    models, again = tmp_path / "models", tmp_path / "again"
    fits = [f"author_{name}-0" for name in ("independent", "hybrid", "hybrid_lint", "dnn_lint")]
    fits += ["author_independent-1", "author_hybrid_lint-1"]
    tool = [sys.executable, checkout() / "tools" / "fine_tune.py", folder, models, "32", "1"]
    subprocess.run([*tool, *fits], check=True)
    shutil.rmtree(cache_dir() / "fits")
    options = ["--dataset", str(folder), *options, "-p", "n_seeds", "3", "-p", "saved", str(models)]
    record = run("04_incomplete_cub", again, *options, profile="paper")
    assert (record["seeds"], record["device"]) == ([0, 1, 2], "unknown")
    assert not list(cache_dir().glob("fits/*/*.safetensors"))
    first, second = (pd.read_csv(each / "main_results.csv") for each in (out, again))
    assert sorted(second["model"] + "-" + second["seed"].astype(str)) == sorted(fits)
    pd.testing.assert_frame_equal(second[second["seed"] == 0].reset_index(drop=True), first)

    # The tool's rows of each fit give the same tables, with no model at all.
    for model in models.glob("*.safetensors"):
        model.unlink()
    assert main(["add", *(str(models / fit) for fit in fits)]) == 0
    for table in ("main_results", "weight_agreement", "intervention_curves"):
        joined, whole = (pd.read_csv(each / f"{table}.csv") for each in (models / fits[0], again))
        pd.testing.assert_frame_equal(joined, whole)

    assert main(["run", "02", "--profile", "paper"]) == 2
    assert "for chapters 04 to 06, not 02_leakage" in capfd.readouterr().err


@pytest.mark.slow
def test_the_finetune_profile_judges_the_ablations_on_our_own_recipe(folder, tmp_path):
    options = (
        f"--dataset {folder} --out {tmp_path / 'out'} -p image_size 32 -p epochs 1 -p n_seeds 1"
    )
    assert (
        main(
            ["run", "04", "05", "06", "--profile", "finetune", *options.split(), "-p", "steps", "2"]
        )
        == 0
    )
    claims = pd.read_csv(tmp_path / "out" / "claims.csv")
    assert {"C1", "C2", "C3", "C4", "C6", "C7", "C9"} <= set(claims["claim"])
    fits = pd.read_csv(tmp_path / "out" / "evidence.csv").dropna(subset="kind")
    assert set(claims["recipe"]) == {"ours"} and set(fits["frozen_fraction"]) == {0.25}


@pytest.mark.slow
def test_the_manuals_nbconvert_commands_execute_a_chapter_and_make_a_handout(
    tmp_path, shared_cache
):
    notebook = CHAPTERS["02_leakage"].read()
    for cell in notebook.cells:
        cell.source = cell.source.replace('profile = "laptop"', 'profile = "smoke"')
    (tmp_path / "notebooks").mkdir()
    nbformat.write(notebook, tmp_path / "notebooks" / "02_leakage.ipynb")
    manual = (checkout() / "docs" / "cli.md").read_text("utf-8")
    for command in re.findall(r"^jupyter (nbconvert .*)", manual, re.M):
        subprocess.run([sys.executable, "-m", *shlex.split(command)], cwd=tmp_path, check=True)

    executed = nbformat.read(tmp_path / "executed" / "02_leakage.ipynb", 4)
    assert "mean nothing" in nbformat.writes(executed) and "widgets" not in executed.metadata
    handout = (tmp_path / "handouts" / "02_leakage.html").read_text("utf-8")
    assert "data:image/png" in handout and "bits_left" in handout and "histplot" not in handout


@pytest.mark.slow
def test_the_student_edition_has_every_exercise_and_no_solution(tmp_path):
    manual, folder = (
        (checkout() / "docs" / "teaching.md").read_text("utf-8"),
        tmp_path / "student-edition",
    )
    for command in re.search(r"```sh\n(.*?)```", manual, re.S)[1].splitlines():
        python = f"{shlex.quote(sys.executable)} -m {command.removeprefix('jupyter ')}"
        subprocess.run(python, shell=True, cwd=tmp_path, check=True)
    for name, chapter in CHAPTERS.items():
        full, edition = (
            chapter.path.read_text("utf-8"),
            (folder / f"{name}.ipynb").read_text("utf-8"),
        )
        assert "<summary>Solution" not in edition
        for kept in ("**Exercise", "# your answer", "# Your code here", "## "):
            assert edition.count(kept) == full.count(kept)


def test_a_chapter_is_exported_as_a_python_script():
    for chapter in CHAPTERS.values():
        assert ScriptExporter().from_notebook_node(chapter.read())[1]["output_extension"] == ".py"


def test_a_link_to_the_appendix_names_one_of_its_sections():
    texts = {
        name: "\n".join(c.source for c in each.read().cells) for name, each in CHAPTERS.items()
    }
    sections = {
        "#" + title.replace(" ", "-") for title in re.findall(r"^## (.*)", texts[APPENDIX], re.M)
    }
    links = re.findall(r"the appendix\]\(09_appendix.ipynb(.*?)\)", "".join(texts.values()), re.I)
    assert set(links) - sections == {""} and links.count("") == 1  # the last chapter's farewell


@pytest.mark.slow
def test_the_manuals_papermill_command_runs_a_chapter(tmp_path, shared_cache):
    manual = (checkout() / "docs" / "cli.md").read_text("utf-8")
    (command,) = re.findall(r"^ +(papermill .*)", manual, re.M)
    assert main(["init", str(tmp_path / "course")]) == 0
    words = shlex.split(command.replace("$chapter", "course/03_benign_leakage.ipynb"))
    subprocess.run([sys.executable, "-m", *words], cwd=tmp_path, check=True)
    assert (tmp_path / "results" / "narrow_residual.png").exists()
