"""The code that a student reads, taken from the notebooks and tried on answers that are known."""

import ast
import math
import re
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import cmlib
from cmlib.cli.chapters import find_chapters
from cmlib.course.experiments import without_gaps
from cmlib.data.aviary import aviary
from cmlib.measures import exact
from cmlib.models import LabelFirst
from cmlib.models.blackbox import class_means


def definitions(chapter):
    """The source of each function and class of a chapter."""
    cells = [cell for cell in chapter.read().cells if cell.cell_type == "code"]
    nodes = [node for cell in cells for node in ast.parse(cell.source).body]
    return {n.name: ast.unparse(n) for n in nodes if isinstance(n, ast.FunctionDef | ast.ClassDef)}


def run(number, *names, **given):
    found = definitions(find_chapters([number])[0])
    namespace = {"torch": torch, "nn": nn, "F": F, "cmlib": cmlib, "math": math} | given
    exec("\n".join(found[name] for name in names), namespace)
    return namespace[names[-1]]


def test_a_later_chapter_recalls_the_students_code_as_it_was_written():
    first, recalled = {}, 0
    for chapter in find_chapters():
        for name, source in definitions(chapter).items():
            recalled += name in first
            assert first.setdefault(name, source) == source, (chapter.name, name)
    assert recalled


LESSONS = [chapter for chapter in find_chapters() if chapter.name != "09_appendix"]


@pytest.mark.parametrize("chapter", LESSONS, ids=lambda chapter: chapter.name)
def test_a_lesson_needs_none_of_the_audits_words(chapter):
    prose = "\n".join(cell.source for cell in chapter.read().cells if cell.cell_type == "markdown")
    lesson = prose.split("## For reproducers")[0]
    assert not re.findall(
        r"\bC\d+\b|literal test|relative test|untestable|\btuned\b|preset", lesson
    )


def test_the_students_loss_is_the_librarys(small):
    model = run("01", "CBM", "Hybrid")(small).eval()
    x, c, y = small.test.x, small.test.c, small.test.y
    added = run("01", "paper_loss")(model, x, c, y) - run("01", "joint_loss")(model, x, c, y)
    torch.testing.assert_close(added, 5 * cmlib.intervention_loss(model, model.encode(x), c, y))


@pytest.mark.slow
def test_the_students_probe_finds_the_exact_bits():
    data = aviary(sizes=(1, 1, 40_000), seed=1)
    new, missing = data.test, exact.missing_information(data.world).value
    bits_left = run("02", "bits_left", new=new, steps=600)
    assert bits_left(torch.randn(len(new), 3)) == pytest.approx(7, abs=0.1)
    assert bits_left(new.c) == pytest.approx(2, abs=0.1)
    assert bits_left(new.c, new.x) == pytest.approx(2 - missing, abs=0.15)


@pytest.mark.parametrize(
    ("carried", "scores"),
    [([5, 6], (1, 1)), ([5], (0.5, 1)), ([0, 1, 5, 6], (1, 0.6)), ([0], (0, 0.8))],
)
def test_the_exact_count_knows_what_a_residual_carries(small, carried, scores):
    exact_scores, traits = run("06", "bits_open", "exact_scores"), small.world.traits
    assert exact_scores(traits[:, :5], small.membership, traits[:, carried]) == pytest.approx(
        scores
    )


def test_the_students_label_first_model_is_the_librarys(small):
    theirs = LabelFirst(cmlib.models.Encoder(small.train.x, 0, 0), 5, 128, epsilon=0.1)
    theirs.before_training(small.train, small.val)
    ours = run("07", "LabelFirst")(nn.Sequential(theirs.encoder, theirs.classifier), theirs.table)
    answers = [
        m.predict(m.intervene(m.encode(small.test.x), small.test.c, torch.arange(5) < 3))
        for m in (ours, theirs)
    ]
    torch.testing.assert_close(*answers)


def test_the_students_pattern_models_hand_on_only_patterns_and_species_that_fit(small):
    few = replace(small, train=small.train[small.train.y < 16])  # these species have four patterns
    patterns = few.train.c.unique(dim=0)
    slots = run("10", "CBM", "PatternCBM")(few).eval().g(small.test.x)
    assert len(patterns) == 4 and torch.cdist(slots, patterns).amin(1).eq(0).all()

    data = aviary()
    hybrid = run("10", "CBM", "Hybrid", "PatternHybrid", class_means=class_means)(data).eval()
    _, r = hybrid.g(data.test.x)
    assert data.concept_table[hybrid.f(data.test.c, r).argmax(1)].equal(data.test.c)


def test_the_eraser_removes_the_concepts_and_leaves_the_rest():
    generator = torch.Generator().manual_seed(0)
    c = torch.randint(2, (20_000, 2), generator=generator).float()
    noise = torch.randn(20_000, 4, generator=generator)
    r = noise + F.pad(
        3 * c, (0, 2)
    )  # two units hold the concepts, and two have nothing to do with them
    erased = run("09", "eraser")(r, c)(r)
    assert ((erased - erased.mean(0)).T @ c).abs().max() / len(c) < 1e-4
    torch.testing.assert_close(erased[:, 2:], r[:, 2:], atol=0.15, rtol=0)


def test_a_lessons_data_has_no_gap_in_training_and_keeps_those_of_the_test():
    data = aviary(sizes=(600, 200, 300))
    truth = data.train.c.clone()
    data.train.c[::3, 0] = data.test.c[::3, 0] = torch.nan
    filled = without_gaps(data)
    assert filled.train.c.equal(truth) and filled.test.c[::3, 0].isnan().all()
