"""A user's own model gives the right result, or a message that says what is wrong with it."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import cmlib
from cmlib import Bottleneck, InputError, Recipe
from cmlib.models import HybridCBM

QUICK = Recipe(hidden=8, epochs=3, lr=0.05, predictor_lr=0.1)


def two_classes(labels=(0, 1)):
    rng = np.random.default_rng(0)
    c = rng.integers(0, 2, (600, 2))
    return cmlib.make_dataset(c + rng.normal(0, 0.3, (600, 2)), c, np.array(labels)[c[:, 0]])


@pytest.fixture
def data():
    return two_classes()


class Mine(cmlib.ConceptModel):
    """It reads the first concept, and is about 95% right before any training."""

    def __init__(self):
        super().__init__()
        self.g, self.predictor = nn.Linear(2, 2), nn.Linear(2, 2)
        self.g.weight.data, self.g.bias.data = 10 * torch.eye(2), torch.full((2,), -5.0)
        self.predictor.weight.data = torch.tensor([[-4.0, 0], [4, 0]])
        self.predictor.bias.data = torch.tensor([2.0, -2])

    def encode(self, x):
        return Bottleneck.from_logits(self.g(x))

    def predict(self, b):
        return self.predictor(b.probs)


def saved_and_used(model, data, folder):
    cmlib.save(model, folder / "model", data)
    return cmlib.predict(cmlib.load(folder / "model", module=model), data.test.x)


USES = {
    "fit": lambda model, data, _: cmlib.fit(model, data, QUICK),
    "curve": lambda model, data, _: cmlib.intervention_curve(model, data),
    "audit": lambda model, data, _: cmlib.audit(model, data),
    "compare": lambda model, data, _: cmlib.compare(data, {"mine": [model]}),
    "explorer": lambda model, data, _: cmlib.InterventionExplorer({"mine": model}, data),
    "measure": lambda model, data, _: cmlib.measures.task_leakage(model, data),
    "localization": lambda model, data, _: cmlib.measures.localization(model, data),
    "loss": lambda m, d, _: cmlib.intervention_loss(m, m.encode(d.test.x), d.test.c, d.test.y),
    "predict": saved_and_used,
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(
    ("output", "message"),
    [
        (lambda z: z[:, 1:], r"one binary logit z, return \[0, z\]"),
        (lambda z: z[:, 1], "one binary logit"),
        (lambda z: z.softmax(1), "Remove its final softmax"),
        (lambda z: {"logits": z}, "not a dict"),
    ],
)
def test_every_function_checks_the_output_of_f(data, tmp_path, use, output, message):
    class Odd(Mine):
        def predict(self, b):
            return output(super().predict(b))

    with pytest.raises(InputError, match=message):
        USES[use](Odd(), data, tmp_path)


def test_l_int_is_refused_if_an_intervention_changes_nothing_and_the_advice_works(data):
    class ReadsLogits(Mine):
        def predict(self, b):
            return self.predictor(eval(expression))

    recipe, expression = replace(QUICK, lambda_int=5), "b.logits"
    with pytest.raises(InputError, match="An intervention changes nothing") as error:
        cmlib.fit(ReadsLogits(), data, recipe)
    expression = str(error.value).split("`")[-2]
    history = cmlib.fit(ReadsLogits(), data, recipe).card.history
    assert history[-1]["full_intervention_accuracy"] == 1


def test_nothing_that_a_model_does_in_place_changes_a_result(data):
    class Careful(Mine):
        def encode(self, x):
            return Bottleneck.from_logits(self.g(x - 0.1))

        def predict(self, b):
            return self.predictor(b.probs - 0.1)

    class Careless(Mine):
        def encode(self, x):
            x -= 0.1
            return Bottleneck.from_logits(self.g(x))

        def predict(self, b):
            return self.predictor(b.probs.sub_(0.1))

    before, recipe = data.fingerprint, replace(QUICK, lambda_int=1)
    careful, careless = (cmlib.fit(kind(), data, recipe) for kind in (Careful, Careless))
    assert cmlib.audit(careful, data).to_json() == cmlib.audit(careless, data).to_json()
    assert data.fingerprint == before


class Scaled(HybridCBM):
    def __init__(self, *arguments, weight=1.0, squash=torch.tanh):
        super().__init__(*arguments)
        self.weight, self.squash, self.gate = weight, squash, 0.0

    def extra_loss(self, b, c, epoch):
        self.gate = epoch / 3
        return 0

    def predict(self, b):
        return self.gate * self.weight * self.squash(super().predict(b))


def test_a_partials_settings_and_a_number_that_training_changes_are_saved(data, tmp_path):
    methods = {w: (partial(Scaled, weight=w), QUICK) for w in (0.1, 2.0)}
    methods["relu"] = partial(Scaled, squash=torch.relu), QUICK
    models = cmlib.compare(data, methods, seeds=1).models
    assert [model.weight for model in models.values()] == [0.1, 2, 1]

    cmlib.save(models["0.1", 0], path := tmp_path / "model")
    assert cmlib.load(path, module=Scaled)(data.test.x).equal(models["0.1", 0](data.test.x))
    cmlib.save(models["relu", 0], path)
    with pytest.raises(InputError, match="another 'squash'"):
        cmlib.load(path, module=Scaled)
    assert cmlib.load(path, module=methods["relu"][0]).squash is torch.relu


@pytest.mark.parametrize(
    "read", [lambda t: t.x[100], lambda t: t.x.mean(0), lambda t: t.x.numpy().mean(0)]
)
def test_a_factory_that_reads_the_data_is_not_loaded_from_zeros(data, tmp_path, read):
    class Centred(Mine):
        def __init__(self, data, recipe):
            super().__init__()
            self.centre = read(data.train)

    cmlib.save(cmlib.fit(Centred(data, QUICK), data, QUICK), path := tmp_path / "model")
    with pytest.raises(InputError, match="Factory.data, recipe|an instance that was built"):
        cmlib.load(path, module=Centred)
    assert np.array_equal(cmlib.load(path, module=Centred(data, QUICK)).centre, read(data.train))


@pytest.mark.parametrize("use", ["fit", "curve", "audit"])
@pytest.mark.parametrize("dtype", [torch.half, torch.double])
def test_another_float_type_is_refused(data, use, dtype):
    with pytest.raises(InputError, match=r"model\.float\(\)"):
        USES[use](Mine().to(dtype), data, None)


@pytest.mark.filterwarnings("ignore:.*weight_norm")
@pytest.mark.parametrize(
    "layer",
    [
        lambda: nn.LazyLinear(2),
        lambda: nn.utils.weight_norm(nn.Linear(2, 2)),
        lambda: nn.utils.parametrizations.weight_norm(nn.Linear(2, 2)),
    ],
)
def test_lazy_and_normalised_layers_work(data, tmp_path, layer):
    class Special(Mine):
        def __init__(self):
            super().__init__()
            self.g = layer()

    found = cmlib.compare(data, {"mine": (Special, replace(QUICK, epochs=15))}, seeds=1)
    model = found.models["mine", 0]
    assert found.results["accuracy"].item() > 0.85
    cmlib.save(model, tmp_path / "model")
    assert cmlib.load(tmp_path / "model", module=Special)(data.test.x).equal(model(data.test.x))
    assert cmlib.InterventionExplorer({"mine": model}, data).readings


def test_an_audit_does_not_blame_a_leak_for_randomness_or_for_swapped_classes(data):
    class Noisy(Mine):
        def predict(self, b):
            return self.predictor(F.dropout(b.probs, 0.1))

    assert "still depends on the input" not in cmlib.audit(Noisy(), data).leak_reason
    findings = cmlib.audit(Mine(), two_classes(labels=(-1, 1))).findings  # "1" comes before "-1"
    assert findings["response"].result == findings["harm"].result == "undetermined"


def test_a_comparison_with_nothing_to_correct_is_refused(data):
    data.test.c.fill_(torch.nan)
    with pytest.raises(InputError, match="have no concept label"):
        cmlib.compare(data, {"mine": [Mine()]})


def test_the_steps_around_training_see_labelled_data_and_a_loss_knows_the_time(data):
    calls = []

    class Hooked(Mine):
        def before_training(self, train, val):
            calls.append(("before", len(train.y), len(val.c)))

        def extra_loss(self, b, c, y, *, step, epoch):
            calls.append((epoch, step))
            return 0 * len(y)

        def after_training(self, train, val):
            calls.append(("after", len(train.y), len(val.c)))

    cmlib.fit(Hooked(), data, replace(QUICK, epochs=2))
    steps = [(1 + step // 8, step) for step in range(16)]
    assert calls == [("before", 360, 120), *steps, ("after", 360, 120)]


@pytest.mark.parametrize("use", sorted(USES.keys() - {"loss"}))
def test_a_model_is_not_used_on_other_names_or_features(tmp_path, use):
    data = replace(two_classes(("benign", "malignant")), backbone="resnet18")
    model, others = cmlib.fit(Mine(), data, QUICK), {}
    others["in another order"] = replace(data, concept_names=data.concept_names[::-1])
    others["only one has 'unsure'"] = replace(data, class_names=[*data.class_names, "unsure"])
    if use != "fit":  # which can teach it those
        others["other classes .* 'benign', 'cancer'"] = two_classes(("ok", "cancer"))
        others["Load the data with backbone='resnet18'"] = replace(data, backbone="resnet34")
    for message, other in others.items():
        with pytest.raises(InputError, match=message):
            USES[use](model, other, tmp_path)


def test_transforms_that_torch_does_not_seed_lose_no_fit(data):
    class Jittered(torch.utils.data.TensorDataset):
        def __getitem__(self, row):
            return self.tensors[0][row] + np.random.default_rng().normal(0, 0.05)

    jittered = cmlib.make_dataset(Jittered(data.train.x), data.train.c, data.train.y)
    assert cmlib.compare(jittered, {"mine": (Mine, QUICK)}, seeds=1).results["accuracy"][0] > 0.8


def test_f_may_need_what_calibrate_gives_it(data):
    class Calibrated(Mine):
        def calibrate(self, b):
            self.centre = b.probs.mean(0)

        def predict(self, b):
            return self.predictor(b.probs - self.centre)

    recipe = replace(QUICK, lambda_int=1, class_weights="balanced")
    assert cmlib.fit(Calibrated(), data, recipe).card.history[-1]["accuracy"] > 0.85
