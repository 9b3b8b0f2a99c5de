import io
import os
import shutil
import subprocess
from dataclasses import replace
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch
from by_hand import Layers

import cmlib
from cmlib import InputError, Recipe
from cmlib.models import HybridCBM
from cmlib.training.building import build

QUICK = Recipe(hidden=16, epochs=3, lambda_concept=1)


class Unchanged(HybridCBM):
    pass


class WithAHead(HybridCBM):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.head = torch.nn.Linear(self.side_predictor.in_features, 1)

    def extra_loss(self, b, c):
        return self.head(b.residual).square().mean()


class Contrary(HybridCBM):
    def extra_loss(self, b, c, y):  # it needs the label, to undo L_y
        return -torch.nn.functional.cross_entropy(self.predict(b), y)


def test_every_kind_of_method_is_compared_alike(small):
    mine = [cmlib.train(small, replace(QUICK, seed=seed)) for seed in range(2)]
    methods = {
        "recipe": QUICK,
        "trained": mine,
        "subclass": (Unchanged, QUICK),
        "factory": (lambda data, recipe: build(data, recipe), QUICK),
        "50% & more_": (Contrary, QUICK),
    }
    found = cmlib.compare(small, methods, seeds=2)
    results = found.results.set_index("model")
    assert results.index.tolist() == [name for name in methods for _ in range(2)]
    assert len(found.curves) == 10 * 6 and found.models["trained", 1] is mine[1]
    for same in ("trained", "subclass", "factory"):
        np.testing.assert_array_equal(results.loc[same], results.loc["recipe"])
    losses = [found.models[name, 0].card.history[-1]["training_loss"] for name in methods]
    assert losses[-1] < 1 < losses[0]

    accuracy = 100 * results.loc["recipe", "accuracy"]
    assert rf"& {accuracy.mean():.1f} $\pm$ {accuracy.std():.1f} &" in found.to_latex()
    assert r"50\% \& more\_ &" in found.to_latex() and "caption" not in found.to_latex()
    assert r"\caption{\_$\beta$ $\ge$ 50\%}" in found.to_latex(caption="_β ≥ 50%")
    raw = found.to_latex(caption=r"\emph{Ours}", escape=False)
    assert r"\caption{\emph{Ours}}" in raw and "50% & more_ &" in raw and "±" not in raw


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ((Unchanged, Recipe(model="cem")), {}, "builds a CEM, which Unchanged is not"),
        ((cmlib.ConceptModel(), QUICK), {}, "class and not a model"),
        (lambda width: Own(width), {}, r"must take \(data, recipe\) or nothing"),
        (replace(QUICK, lr=1e30), {"seeds": 1}, "'mine', seed 0: Training diverged"),
        (QUICK, {"split": "valid"}, "Unknown split 'valid'"),
        *((QUICK, {"seeds": s}, "seeds must be a count") for s in ("42", 2.5, [1, "2"], None, 0)),
    ],
)
def test_a_mistake_is_explained(small, method, options, message):
    with pytest.raises(InputError, match=message):
        cmlib.compare(small, {"mine": method}, **options)


def test_class_weights_move_the_answers(small):
    recipe = replace(QUICK, class_weights=np.eye(128)[7] * 1000 + 1, epochs=10)
    assert (cmlib.train(small, recipe)(small.test.x).argmax(1) == 7).float().mean() > 0.3


class Own(Layers):
    def __init__(self, width=5):
        super().__init__(torch.nn.Linear(32, width), width, 128)


@pytest.mark.parametrize("factory", [Own, partial(Own, width=5), lambda k=5: Own(k), WithAHead])
def test_an_ordinary_factory_is_trained_saved_and_loaded(factory, small, tmp_path):
    model = cmlib.compare(small, {"mine": (factory, QUICK)}, seeds=1).models["mine", 0]
    cmlib.save(model, tmp_path / "model")
    again = cmlib.load(tmp_path / "model", module=factory)
    assert type(again) is type(model) and again(small.test.x).equal(model(small.test.x))


def test_seeds_never_share_a_module(small):
    module = Own()
    before = module.g.weight.clone()
    first, second = cmlib.compare(small, {"": (lambda: module, QUICK)}, seeds=2).models.values()
    assert not first.g.weight.equal(second.g.weight) and module.g.weight.equal(before)


@pytest.mark.slow
def test_latex_typesets_the_table_with_every_name(small, tmp_path):
    if not shutil.which("pdflatex") and not os.environ.get("CMLIB_TEST_LATEX"):
        pytest.skip("there is no pdflatex")
    names = ["[first] 50% & more_", "*second", r"λ_c ≥ 1 {\input} ~^#$", "naïve <β> Δ→ω"]
    table = cmlib.compare(small, dict.fromkeys(names, QUICK), seeds=2).to_latex()
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}\tiny "
    (tmp_path / "paper.tex").write_text(start + table + r"\end{document}", "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout
    text = subprocess.check_output(["pdftotext", "-layout", tmp_path / "paper.pdf", "-"]).decode()
    assert text.count("±") == 4 * len(names) and "50% & more" in text and "*second" in text


def test_validation_data_is_scored_without_the_test_split(small):
    poisoned = replace(small, test=replace(small.test, x=small.test.x * torch.nan))
    found = cmlib.compare(poisoned, {"mine": QUICK}, seeds=1, split="val")
    expected = found.models["mine", 0](small.val.x).argmax(1).eq(small.val.y).float().mean().item()
    assert found.results["accuracy"].item() == pytest.approx(expected)
    assert found.plot().axes[0].get_ylabel() == "Validation accuracy (%)"


def test_many_methods_look_different_in_our_style_and_in_the_callers(small, untrained):
    names = ["hybrid_lint", "logit", "cem_plain", "$5_$10%", "_β", *"abcdefg"]
    found = cmlib.compare(small, {name: [untrained["joint"]] for name in names})
    ax = found.plot().axes[0]
    ax.figure.savefig(io.BytesIO(), format="pdf")
    assert len({line.get_color() for line in ax.lines[:12]}) == 12
    assert ax.get_legend().get_texts()[4].get_text().strip() == "_β"

    own = {"axes.prop_cycle": plt.cycler(color=["red", "blue"]), "axes.labelsize": 21}
    with plt.rc_context(own):
        figure, ax = plt.subplots()
        before = dict(plt.rcParams)
        assert found.plot(ax=ax) is figure and dict(plt.rcParams) == before
    assert [line.get_color() for line in ax.lines[:2]] == ["red", "blue"]
    assert ax.xaxis.label.get_size() == 21
    with plt.rc_context({"svg.fonttype": "none"}):
        figure.savefig(picture := io.StringIO(), format="svg")
    assert ">$5_$10%<" in picture.getvalue()
    plt.close(figure)
