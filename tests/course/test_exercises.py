"""The stubs and solutions are read from the notebooks, as a learner sees them."""

import re

import nbformat
import pytest

from cmlib.cli.chapters import find_chapters
from cmlib.course.exercises import EXERCISES, check

ENTROPY = "h = lambda p: torch.special.entr(p).sum() / np.log(2); "
COUNTS = "n = lambda t: t.unique(dim=0, return_counts=True)[1] / len(t); "
PAIRS = "d = slot[concept == 1][:, None] - slot[concept == 0]; "
CENTRED = "c = c - c.mean(0); "
CE, BCE = "F.cross_entropy", "F.binary_cross_entropy_with_logits"
HYBRID = f"{BCE}(logits, c) + {CE}(f({{}}, residual), y) + 5 * {CE}(f(c, {{}}), y)"

# Besides its solution, each has a second right answer. Then come wrong ones, each with a word of the
# explanation that it earns. "yours is" belongs to the explanation that shows an example.
ANSWERS = {
    "correct_concepts": (
        "return probs + mask * (c - probs)",
        ("return torch.where(mask, probs, c)", "wrong way round"),
        ("return c * mask", "keep their predictions"),
        ("return c", "Only the concepts under"),
    ),
    "independent_loss": (
        f"return F.binary_cross_entropy(torch.sigmoid(logits), c) + {CE}(f(c), y)",
        (f"return {BCE}(logits, c) + {CE}(f(logits.sigmoid()), y)", "joint training"),
        (f"return {CE}(f(c), y)", "only f"),
        (f"return {BCE}(logits, c)", "yours is"),
    ),
    "hybrid_loss": (
        "return " + HYBRID.format("torch.sigmoid(logits)", "residual"),
        ("return " + HYBRID.format("logits", "residual"), "sigmoid"),
        ("return " + HYBRID.format("c", "residual"), "own concepts"),
        ("return " + HYBRID.format("logits.sigmoid()", "0"), "yours is"),
        ("return " + HYBRID.format("logits.sigmoid()", "residual").replace("5 *", ""), "by 5"),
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
    "best_accuracy": (
        "return len(set(map(tuple, table.tolist()))) / table.shape[0]",
        ("return table.mean()", "Count the different rows"),
        (COUNTS + "return (n(table) == 1 / len(table)).sum() / len(table)", "share a row"),
        ("return 2 ** table.shape[1] / len(table)", "yours is"),
    ),
    "probe_bits": (
        ENTROPY + f"return h(torch.bincount(y) / len(y)) - {CE}(logits, y) / np.log(2)",
        (ENTROPY + f"return h(y.bincount() / len(y)) - {CE}(logits, y)", "nats"),
        (f"return {CE}(logits, y) / np.log(2)", "Subtract"),
        (f"return np.log2(3) - {CE}(logits, y) / np.log(2)", "equally common"),
    ),
    "certified_bits": (
        "return h_y_given_c - l_int * np.log2(np.e)",
        ("return h_y_given_c - l_int", "in nats"),
        ("return h_y_given_c - l_int * np.log(2)", "divide"),
        ("return (h_y_given_c - l_int) / np.log(2)", "yours is"),
    ),
    "unique_bits": (
        ENTROPY
        + COUNTS
        + "return h(n(table)) - h(n(torch.cat([table[:, :i], table[:, i + 1 :]], 1)))",
        (ENTROPY + COUNTS + "return h(n(table[:, [i]]))", "Take away"),
        (ENTROPY + COUNTS + "return h(n(table))", "yours is"),
        (ENTROPY + COUNTS + "return h(n(table)) - h(n(table[:, 1:]))", "yours is"),
    ),
    "first_corrected": (
        "return torch.zeros(order.shape, dtype=bool).scatter(1, order[:, :n], True)",
        ("return order < n", "each group's turn"),
        ("return order.argsort(1) <= n", "too many"),
        ("return order.argsort(1) >= n", "yours is"),
    ),
    "masked_guess": (
        "return max((y for y in range(8) if torch.equal(table[y], c)), key=lambda y: logits[y])",
        ("return logits[(table == c).all(1)].argmax()", "among all classes"),
        ("return (logits * (table == c).all(1)).argmax()", "logit of 0"),
        ("return logits.masked_fill(~(table >= c).all(1), -torch.inf).argmax()", "also lack"),
        ("return logits.masked_fill(~(table <= c).all(1), -torch.inf).argmax()", "yours is"),
        ("return logits.masked_fill(~(table == c).any(1), -torch.inf).argmax()", "yours is"),
    ),
    "rand_int": (
        "return torch.where(dice <= p, c, probs)",
        ("return torch.where(dice > p, c, probs)", "1 - p"),
        ("return p * c + (1 - p) * probs", "yours is"),
        ("return torch.where(dice < 0.25, c, probs)", "yours is"),
    ),
    "cem_input": (
        "return torch.lerp(absent, present, probs.unsqueeze(2)).reshape(len(probs), -1)",
        ("return torch.lerp(absent, present, probs.unsqueeze(2))", "flatten"),
        ("return torch.lerp(present, absent, probs.unsqueeze(2)).flatten(1)", "should pick"),
        ("return torch.lerp(absent, present, probs.unsqueeze(1)).flatten(1)", "yours is"),
    ),
    "slot_auc": (
        PAIRS + "return ((d > 0).sum() + (d == 0).sum() / 2) / d.numel()",
        (PAIRS + "return (d > 0).float().mean()", "half a win"),
        (PAIRS + "return (d >= 0).float().mean()", "only half"),
        ("return ((slot > 0.5) == concept).float().mean()", "threshold"),
    ),
    "without_concepts": (
        CENTRED + "return r.numpy() - c.numpy() @ np.linalg.lstsq(c.numpy(), r.numpy(), 1e-5)[0]",
        ("return r - c @ c.pinverse(1e-5) @ r", "Centre c"),
        (CENTRED + "return c @ c.pinverse(1e-5) @ r", "Subtract"),
        (CENTRED + "return r - c @ c.T @ r", "yours is"),
    ),
    "masked_survival": (
        "return np.prod([1 - error] * groups)",
        ("return 1 - error * groups", "multiply"),
        ("return 1 - (1 - error) ** groups", "struck out"),
        ("return 1 - error**groups", "yours is"),
    ),
    "gate": (
        "return torch.where(distance[:, None] > np.percentile(val_distance, 99), 0, residual)",
        ("return residual * (distance <= val_distance.max())[:, None]", "99th percentile"),
        ("return residual * (distance <= val_distance.mean())[:, None]", "yours is"),
        ("return residual * (distance <= val_distance.median())[:, None]", "yours is"),
        ("return residual * (distance <= distance.quantile(0.99))[:, None]", "validation"),
    ),
    "known_concept_loss": (
        f"return torch.nanmean({BCE}(logits, c, reduction='none'))",
        (f"return {BCE}(logits, c)", "still NaN"),
        (f"return {BCE}(logits, c.nan_to_num())", "as absent"),
        (f"return {BCE}(logits, c, reduction='none').nan_to_num().mean()", "yours is"),
    ),
    "what_was_said": (
        "return torch.where(intervened, torch.where(probs > 0.5, 1.0, -1.0), 0.0)",
        ("return probs * intervened", "make it -1"),
        ("return 2 * probs - 1", "said nothing"),
        ("return 2 * probs * intervened - 1", "yours is"),
    ),
}


def exercises(chapter):
    cells = nbformat.read(chapter.path, as_version=4).cells
    code = "\n".join(cell.source for cell in cells if cell.cell_type == "code")
    imports = "\n".join(re.findall(r"^import (?:torch|numpy|math).*", code, re.M))
    for task, stub, folded in zip(cells, cells[1:], cells[2:], strict=False):
        if "exercise" in stub.metadata.get("tags", []):
            assert re.search(r"\((easy|medium|hard), \d+ minutes\)", task.source)
            assert folded.metadata["tags"] == ["solution"]
            solution = re.search(r"<details>.*```python\n(.*)```", folded.source, re.S)[1]
            yield re.match(r"def (\w+)", stub.source)[1], imports, stub.source, solution


CHAPTERS = find_chapters()[:8]  # the appendix teaches nothing new
ALL = [exercise for chapter in CHAPTERS for exercise in exercises(chapter)]


def test_every_check_is_used():
    assert sorted(name for name, *_ in ALL) == sorted(EXERCISES)


@pytest.mark.parametrize(
    ("name", "imports", "stub", "solution"), ALL, ids=[each[0] for each in ALL]
)
def test_two_right_answers_pass_and_the_stub_and_three_mistakes_fail(name, imports, stub, solution):
    def feedback(source):
        exec(f"{imports}\n{source}", namespace := {"check": check})
        return check(namespace[name])

    def written(body):
        return feedback(f"{stub.splitlines()[0]}\n    {body}")

    other, *mistakes = ANSWERS[name]
    assert feedback(solution) and written(other)
    assert solution.endswith(f"check({name})\n"), "pasted over the cell, it must still be checked"
    assert not feedback(stub) and "Not answered" in feedback(stub).text
    assert len(mistakes) >= 3
    for body, word in mistakes:
        assert not written(body) and word in written(body).text, body


def test_other_wrong_answers_are_explained_too():
    for body, word in [
        ("probs[:, mask] = c[:, mask]; return probs", "changed its input"),
        ("return probs[9]", "IndexError"),
        ("return 'no'", "yours is no, for:\n  probs = "),
    ]:
        exec(f"def correct_concepts(probs, c, mask): {body}", namespace := {})
        assert word in check(namespace["correct_concepts"]).text
