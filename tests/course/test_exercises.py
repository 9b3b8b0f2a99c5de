"""The stubs and solutions are read from the notebooks, as a learner sees them."""

import re

import nbformat
import pytest

from cmlib.cli.chapters import find_chapters
from cmlib.course.exercises import EXERCISES, check, first_fault

ENTROPY = "h = lambda p: torch.special.entr(p).sum() / np.log(2); "
COUNTS = "n = lambda t: t.unique(dim=0, return_counts=True)[1] / len(t); "

# Besides its solution, each has a second right answer. Then come wrong ones, each with a word of the
# explanation that it earns. "yours is" belongs to the explanation that shows an example.
ANSWERS = {
    "correct_concepts": (
        "return slots + mask * (c - slots)",
        ("return torch.where(mask, slots, c)", "wrong way round"),
        ("return c * mask", "keep their predictions"),
        ("return c", "Only the concepts under"),
    ),
    "information_of": (
        "return torch.nansum(joint * torch.log2(joint / joint.sum(0) / joint.sum(1)[:, None]))",
        (
            "return torch.sum(joint * torch.log2(joint / joint.sum(0) / joint.sum(1)[:, None]))",
            "zeros",
        ),
        (
            "return torch.nansum(joint * torch.log(joint / joint.sum(0) / joint.sum(1)[:, None]))",
            "nats",
        ),
        (ENTROPY + "return h(joint)", "joint entropy"),
    ),
    "unique_bits": (
        ENTROPY
        + COUNTS
        + "return h(n(table)) - h(n(torch.cat([table[:, :i], table[:, i + 1 :]], 1)))",
        (ENTROPY + COUNTS + "return h(n(table[:, [i]]))", "Take away"),
        (ENTROPY + COUNTS + "return h(n(table))", "yours is"),
        (ENTROPY + COUNTS + "return h(n(table)) - h(n(table[:, 1:]))", "yours is"),
    ),
}


def exercises(chapter):
    cells = nbformat.read(chapter.path, as_version=4).cells
    code = "\n".join(cell.source for cell in cells if cell.cell_type == "code")
    imports = "\n".join(["import numpy as np", *re.findall(r"^import torch.*", code, re.M)])
    for task, stub, folded in zip(cells, cells[1:], cells[2:], strict=False):
        if "exercise" in stub.metadata.get("tags", []):
            assert re.search(r"\((easy|medium|hard), \d+ minutes\)", task.source)
            assert folded.metadata["tags"] == ["solution"]
            solution = re.search(r"<details>.*```python\n(.*)```", folded.source, re.S)[1]
            if name := re.match(r"def (\w+)", stub.source):  # test_notebooks.py runs the others
                yield name[1], imports, stub.source, solution


ALL = [exercise for chapter in find_chapters() for exercise in exercises(chapter)]


def test_every_check_is_used():
    assert sorted(name for name, *_ in ALL) == sorted(EXERCISES)


@pytest.mark.parametrize(
    ("name", "imports", "stub", "solution"), ALL, ids=[each[0] for each in ALL]
)
def test_two_right_answers_pass_and_the_stub_and_three_mistakes_fail(name, imports, stub, solution):
    def fault(source):
        exec(f"{imports}\n{source}", namespace := {"check": check})
        return first_fault(namespace[name])

    def written(body):
        return fault(f"{stub.splitlines()[0]}\n    {body}")

    other, *mistakes = ANSWERS[name]
    assert fault(solution) == written(other) == ""
    assert solution.endswith(f"check({name})\n"), "pasted over the cell, it must still be checked"
    assert "Not answered" in fault(stub)
    assert len(mistakes) >= 3
    for body, word in mistakes:
        assert word in written(body), body


def test_other_wrong_answers_are_explained_too(capsys):
    for body, word in [
        ("probs[:, mask] = c[:, mask]; return probs", "changed one of its inputs"),
        ("return probs[9]", "IndexError"),
        ("return 'no'", "yours is no"),
    ]:
        exec(f"def correct_concepts(probs, c, mask): {body}", namespace := {})
        check(namespace["correct_concepts"])
        assert re.match(f"✗ .*{word}", capsys.readouterr().out, re.S)
