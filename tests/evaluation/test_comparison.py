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
from by_hand import HandBuilt, Layers, four_cases

import cmlib
from cmlib import InputError, Recipe
from cmlib.data.aviary import aviary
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


def test_a_comparison_has_the_gain_and_the_settings_in_which_its_recipes_differ(small):
    methods = {"a": QUICK, "b": replace(QUICK, lambda_int=2), "c": replace(QUICK, residual=3)}
    results = cmlib.compare(small, methods, 1).results
    assert results["gain"].tolist() == pytest.approx(
        results["full_intervention_accuracy"] - results["accuracy"]
    )
    assert results["lambda_int"][1] == 2 and results["residual"].tolist() == [128, 128, 3]
    assert {"epochs", "kind", "kept", "share"}.isdisjoint(results)


def test_the_measures_of_a_comparison_are_right_and_are_those_of_an_audit():
    data = aviary(noise=0.2, sizes=(500, 500, 2000))
    models = four_cases(data.world)
    found = cmlib.compare(data, {n: [m] for n, m in models.items()}, 1, measures=True).results
    # The residual has the hidden traits, all traits, only noise, or the annotated traits.
    assert found["kept"].tolist() == pytest.approx([1, 1, 0, 0], abs=0.1)
    assert found["share"].tolist() == pytest.approx([1, 0, 1, 0], abs=0.1)
    metrics = cmlib.audit(models["all traits"], data).metrics
    assert metrics["gain"].value == found["gain"][1]
    for name in ("kept", "share"):
        assert metrics[name].columns(name) == found.filter(regex=f"^{name}").loc[1].to_dict()


def test_a_measured_model_encodes_each_sample_once_and_validation_sees_no_test_sample():
    data = aviary(sizes=(500, 600, 700))
    model, sizes = HandBuilt(data.world, [5]), []
    encode = model.encode
    model.encode = lambda x: sizes.append(len(x)) or encode(x)
    cmlib.compare(data, {"m": [model]}, 1, measures=True)
    assert sorted(sizes) == [600, 700]

    other = replace(data, test=aviary(sizes=(500, 600, 700), seed=0).train)
    one, two = (
        cmlib.compare(d, {"m": [model]}, 1, measures=True, split="val") for d in (data, other)
    )
    assert one.results.equals(two.results)
    with pytest.raises(InputError, match="memorised"):
        cmlib.compare(data, {"m": [model]}, 1, measures=True, split="train")


@pytest.mark.slow
def test_a_table_fits_the_page_of_an_article_and_has_its_label(small, tmp_path):
    if not shutil.which("pdflatex") and not os.environ.get("CMLIB_TEST_LATEX"):
        pytest.skip("there is no pdflatex")
    long = "A Hybrid with a much longer name than anyone would want, λ_int = 5"
    methods = {"hybrid_tuned": QUICK, long: replace(QUICK, lambda_int=2.5)}
    found = cmlib.compare(aviary(sizes=(600, 300, 600)), methods, seeds=2, measures=True)
    chosen = found.to_latex(
        "Chosen", columns={"lambda_int": "λ_int", "gain": "Gain"}, label="t:a_b"
    )
    assert "& 2.5 &" in chosen and "AUC" not in chosen and r"\label{t:a_b}" in chosen
    plain = cmlib.compare(small, {"hybrid_tuned": QUICK, "independent": QUICK}, 2).to_latex()
    body = "\n\n".join([plain, found.to_latex(), found.to_latex("With a caption"), chosen])
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "paper.tex").write_text(start + body + r"\end{document}", "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0 and "Overfull" not in done.stdout, done.stdout
    with pytest.raises(InputError, match="Unknown column 'gian'"):
        found.to_latex(columns=["gian"])


def test_a_split_that_mostly_lacks_concept_labels_gives_no_watered_down_score(small):
    c = small.test.c.clone()
    c[100:] = float("nan")
    data, model = replace(small, test=replace(small.test, c=c)), HandBuilt(small.world, [5, 6])
    with pytest.raises(InputError, match="200 of the 300 test samples have no concept label"):
        cmlib.compare(data, {"m": [model]}, 1)
    labelled = cmlib.compare(replace(small, test=small.test[:100]), {"m": [model]}, 1).results
    corrected = cmlib.audit(model, data).metrics["full_intervention_accuracy"]
    assert corrected.value == labelled["full_intervention_accuracy"][0]


def test_a_name_is_shown_as_ours_only_if_the_method_is_that_preset(small):
    methods = {"joint": QUICK, "independent": replace(QUICK, model="independent", lambda_int=0)}
    found = cmlib.compare(small, methods, 1)
    assert list(found.summary().index) == ["joint", "Independent CBM"]
    assert found.plot().axes[0].get_legend_handles_labels()[1][:2] == ["joint", "Independent CBM"]
    named = replace(small, concept_names=["joint", *small.concept_names[1:]])
    explorer = cmlib.InterventionExplorer({"logit": cmlib.train(named, QUICK)}, named)
    panel = explorer.panels["logit"].value
    assert "ent: joint" in panel and "Joint CBM" not in panel
