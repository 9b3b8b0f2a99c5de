"""The audit against models whose truth follows from how they were built.

    python -m benchmarks.zoo

No model here is trained. Each f is Bayes' rule on whatever that model lets it see, so we know what
leaks, and what a correction can do.

The hard, soft and logit CBMs are `leak-free`. The Hybrid with only the hidden traits is `benign`
with 64 classes, and otherwise `intervenable`. The Hybrid that reads half its slots is
`intervenable`, as are the embeddings beside slots that f reads. The other three are `unresponsive`.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import pandas as pd
import torch
from torch import Tensor

import cmlib
from cmlib import Bottleneck
from cmlib.training.workers import on_all_cores

K, HIDDEN = 4, 2  # traits with a concept label, and without
NOISE = torch.tensor([0.3] * K + [0.15] * HIDDEN)
SPECIES = torch.tensor(list(itertools.product([0.0, 1.0], repeat=K + HIDDEN)))


@dataclass(frozen=True)
class Task:
    label: Callable[[Tensor], Tensor]  # from traits
    gaps: float = 0.0  # the share of concept labels that is missing

    def data(self, seed: int, n: int = 6000) -> cmlib.Dataset:
        generator = torch.Generator().manual_seed(seed)
        traits = (torch.rand(n, K + HIDDEN, generator=generator) < 0.5).float()
        x = traits + NOISE * torch.randn(traits.shape, generator=generator)
        c = traits[:, :K].masked_fill(torch.rand(n, K, generator=generator) < self.gaps, torch.nan)
        split = ["train", "val", "test", "test", "test", "test"] * (n // 6)
        return cmlib.make_dataset(x, c, self.label(traits), split=split, concept_names=list("abcd"))


def _species(traits: Tensor) -> Tensor:
    return (traits @ 2.0 ** torch.arange(K + HIDDEN)).long()


TASKS = {
    "binary": Task(lambda t: (t[:, :K].sum(1) + 1.5 * t[:, K:].sum(1) > 3.2).long()),
    "imbalanced": Task(lambda t: ((t[:, :K].sum(1) >= 3) & (t[:, K] == 1)).long()),
    "many-class": Task(_species),
    "partly labelled": Task(_species, gaps=0.25),
}


class Built(cmlib.ConceptModel):
    """A soft CBM. A subclass changes what g hands over, and what f believes of each trait."""

    verdicts, hurts, unused = {"leak-free"}, False, ""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.labels = task.label(SPECIES)

    def encode(self, x: Tensor) -> Bottleneck:
        log_odds = (x - 0.5) / NOISE**2
        return self.hand_over(Bottleneck.from_logits(log_odds[:, :K]), log_odds.sigmoid())

    def hand_over(self, b: Bottleneck, seen: Tensor) -> Bottleneck:
        return b

    def beliefs(self, b: Bottleneck) -> tuple[Tensor, Tensor | None]:
        """How likely the annotated traits are, and the hidden ones if it knows anything of them."""
        return b.probs, None

    def predict(self, b: Bottleneck) -> Tensor:
        annotated, hidden = self.beliefs(b)
        hidden = torch.full((len(annotated), HIDDEN), 0.5) if hidden is None else hidden
        scores = torch.cat([annotated, hidden], 1).logit(1e-4) @ SPECIES.T
        by_label = torch.nn.functional.one_hot(self.labels).float()
        weighted = by_label / by_label.sum(0)  # every class counts alike, however rare
        return (scores.softmax(1) @ weighted + 1e-12).log()


class Hard(Built):
    def hand_over(self, b: Bottleneck, seen: Tensor) -> Bottleneck:
        return replace(b, probs=b.probs.round())


class Logit(Built):
    def beliefs(self, b: Bottleneck) -> tuple[Tensor, Tensor | None]:
        return torch.where(b.intervened, b.probs.logit(0.01), b.logits).sigmoid(), None


class Smuggler(Built):
    """A soft CBM whose slots carry the hidden traits in their decimals. A correction erases them."""

    verdicts, hurts = {"unresponsive"}, True

    def hand_over(self, b: Bottleneck, seen: Tensor) -> Bottleneck:
        return Bottleneck.from_logits(
            (0.1 + 0.6 * b.probs.round() + 0.2 * seen[:, K:].repeat(1, 2)).logit()
        )

    def beliefs(self, b: Bottleneck) -> tuple[Tensor, Tensor | None]:
        annotated = b.probs.round()
        return 0.05 + 0.9 * annotated, ((b.probs - 0.1 - 0.6 * annotated) / 0.2)[:, :HIDDEN].clamp(
            0.01, 0.99
        )


class Hybrid(Built):
    """The residual holds the hidden traits, and nothing else."""

    verdicts = {"benign", "intervenable"}

    def hand_over(self, b: Bottleneck, seen: Tensor) -> Bottleneck:
        return replace(b, residual=seen[:, K:])

    def beliefs(self, b: Bottleneck) -> tuple[Tensor, Tensor | None]:
        return b.probs, b.residual


class HalfDeaf(Built):
    """The residual holds every trait, and f reads two of the concepts from there."""

    verdicts, unused = {"intervenable"}, "cd"

    def hand_over(self, b: Bottleneck, seen: Tensor) -> Bottleneck:
        return replace(b, residual=seen)

    def beliefs(self, b: Bottleneck) -> tuple[Tensor, Tensor | None]:
        assert b.residual is not None
        return torch.cat([b.probs[:, :2], b.residual[:, 2:K]], 1), b.residual[:, K:]


class Bypass(HalfDeaf):
    """f reads the slots, but gives their copies a hundred times the weight."""

    verdicts, unused = {"unresponsive"}, "?"

    def beliefs(self, b: Bottleneck) -> tuple[Tensor, Tensor | None]:
        assert b.residual is not None
        return 0.01 * b.probs + 0.99 * b.residual[:, :K], b.residual[:, K:]


class Embedding(Built):
    """Each concept's embedding holds that concept and the hidden traits. f reads the slots."""

    verdicts = {"intervenable"}

    def hand_over(self, b: Bottleneck, seen: Tensor) -> Bottleneck:
        hidden = seen[:, None, K:].expand(-1, K, -1)
        return replace(b, embeddings=torch.cat([b.probs[..., None], hidden], 2))

    def beliefs(self, b: Bottleneck) -> tuple[Tensor, Tensor | None]:
        assert b.embeddings is not None
        return b.probs, b.embeddings[:, 0, 1:]


class DeafEmbedding(Embedding):
    verdicts, unused = {"unresponsive"}, "abcd"

    def beliefs(self, b: Bottleneck) -> tuple[Tensor, Tensor | None]:
        assert b.embeddings is not None
        return b.embeddings[..., 0], b.embeddings[:, 0, 1:]


MODELS = [Hard, Built, Logit, Smuggler, Hybrid, HalfDeaf, Bypass, Embedding, DeafEmbedding]


def judged(kind: type[Built], task: str, seed: int) -> dict[str, object]:
    """`wrong` lists whatever the audit asserts that is not so. A "?" leaves the unused groups open."""
    report = cmlib.audit(kind(TASKS[task]), TASKS[task].data(seed))
    harm, leaks = report.findings["harm"].result, kind.verdicts != {"leak-free"}
    mistakes = {
        "verdict": report.verdict not in {*kind.verdicts, "inconclusive"},
        "leaks": report.leaks not in (leaks, None),
        "harm": harm == ("pass" if kind.hurts else "fail"),
        "unused": kind.unused not in ("?", "".join(report.unused)),
    }
    wrong = ", ".join(name for name, made in mistakes.items() if made)
    name = "Soft" if kind is Built else kind.__name__
    return {"model": name, "task": task, "seed": seed, "verdict": report.verdict, "wrong": wrong}


def main() -> None:
    cases = itertools.product(range(3), TASKS, MODELS)
    table = pd.DataFrame(
        on_all_cores("Audits", [partial(judged, kind, task, seed) for seed, task, kind in cases])
    )

    def tally(verdicts: pd.Series) -> str:
        return ", ".join(f"{verdict} {n}" for verdict, n in verdicts.value_counts().items())

    print(table.groupby(["model", "task"], sort=False)["verdict"].agg(tally).unstack().to_string())
    wrong, undecided = table[table["wrong"] != ""], table["verdict"] == "inconclusive"
    print(f"{len(table)} audits: {len(wrong)} wrong, {undecided.mean():.1%} inconclusive")
    if len(wrong):
        print(wrong.to_string())


if __name__ == "__main__":
    main()
