"""The stubs and solutions are read from the notebooks, as a learner sees them."""

import re

import nbformat
import pytest

from cmlib.cli.chapters import find_chapters
from cmlib.course.exercises import EXERCISES, check

# A typical mistake: what to replace in the solution, and a word of the explanation that it earns.
MISTAKES = {
    "correct_concepts": ("c, probs)", "probs, c)", "wrong way round"),
    "independent_loss": ("f(c)", "f(logits.sigmoid())", "joint training"),
    "information_of": ("p[p > 0]", "p", "leave out the zeros"),
    "best_accuracy": (
        "len(table.unique(dim=0))",
        "(table.unique(dim=0, return_counts=True)[1] == 1).sum()",
        "share a row",
    ),
    "certified_bits": (" / np.log(2)", "", "in nats"),
    "unique_bits": ("log2", "log", "in nats"),
    "errors_fixed": (" / (1 - curve[0])", "", "the gain"),
    "masked_guess": ("-torch.inf", "0", "logit of 0"),
    "rand_int": ("dice < p", "dice > p", "1 - p"),
    "full_rehearsals": ("p**k", "1 - (1 - p) ** k", "at least one"),
    "slot_auc": ("(gaps.sign().mean() + 1) / 2", "(gaps > 0).float().mean()", "tie"),
    "squared_correlation": (".square()", "", "cancel"),
    "masked_survival": ("(1 - error) ** groups", "1 - error * groups", "multiply"),
    "gate": ("val_distance.quantile", "distance.quantile", "validation"),
    "known_concept_loss": ("logits[known], c[known]", "logits, c.nan_to_num()", "as absent"),
    "loss_with_l_int": ("f(c, residual)", "f(c, 0 * residual)", "leaves the residual"),
}


def exercises(chapter):
    cells = nbformat.read(chapter.path, as_version=4).cells
    code = "\n".join(cell.source for cell in cells if cell.cell_type == "code")
    imports = "\n".join(re.findall(r"^import (?:torch|numpy).*", code, re.M))
    for task, stub, folded in zip(cells, cells[1:], cells[2:], strict=False):
        if "exercise" in stub.metadata.get("tags", []):
            assert re.search(r"\((easy|medium|hard), \d+ minutes\)", task.source)
            solution = re.search(r"<details>.*```python\n(.*)```", folded.source, re.S)[1]
            yield re.match(r"def (\w+)", stub.source)[1], imports, stub.source, solution


FOUND = {chapter.name: list(exercises(chapter)) for chapter in find_chapters()}
ALL = [exercise for found in FOUND.values() for exercise in found]


def test_every_chapter_has_two_to_four_and_every_check_is_used():
    assert all(2 <= len(found) <= 4 for found in FOUND.values())
    assert [name for name, *_ in ALL] == list(EXERCISES)


@pytest.mark.parametrize(("name", "imports", "stub", "solution"), ALL, ids=list(EXERCISES))
def test_the_solution_passes_and_the_stub_and_a_mistake_fail(name, imports, stub, solution):
    def feedback(source):
        exec(f"{imports}\n{source}", namespace := {"check": check})
        return check(namespace[name])

    old, new, word = MISTAKES[name]
    assert feedback(solution)
    assert not feedback(stub) and "Not answered" in feedback(stub).text
    mistaken = feedback(solution.replace(old, new))
    assert not mistaken and word in mistaken.text


def test_other_wrong_answers_are_explained_too():
    for body, word in [
        ("probs[:, mask] = c[:, mask]; return probs", "changed its input"),
        ("return probs[9]", "IndexError"),
        ("return 'no'", "yours is no"),
    ]:
        exec(f"def correct_concepts(probs, c, mask): {body}", namespace := {})
        assert word in check(namespace["correct_concepts"]).text
