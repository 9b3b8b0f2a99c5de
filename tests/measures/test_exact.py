import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import quad
from scipy.stats import norm

from cmlib import InputError, load_dataset
from cmlib.data.aviary import aviary, aviary_world
from cmlib.measures import exact


def test_enumeration_on_exclusive_or():
    joint = pd.DataFrame(itertools.product([0, 1], repeat=2), columns=["a", "b"])
    joint = joint.assign(y=joint["a"] ^ joint["b"], p=0.25)
    assert exact.entropy(joint, ["a", "b", "y"]) == 2
    assert exact.mutual_information(joint, "y", "a") == 0
    assert exact.mutual_information(joint, "y", "a", given="b") == 1
    with pytest.raises(InputError, match="sum to 1"):
        exact.entropy(joint.assign(p=0.3), "y")


def test_the_aviarys_discrete_values():
    world = aviary_world(correlation=0.5)
    joint = pd.DataFrame(world.concepts.numpy()).add_prefix("C")
    joint = joint.assign(Y=range(128), p=world.prior.double().numpy())
    flip = -0.25 * np.log2(0.25) - 0.75 * np.log2(0.75)
    assert exact.mutual_information(joint, "C0", "C1") == pytest.approx(1 - flip)
    assert exact.mutual_information(joint, "C0", "Y") == pytest.approx(1)
    assert exact.mutual_information(joint, "Y", "C0", ["C1", "C2"]) == pytest.approx(flip)


@pytest.mark.parametrize(("annotated", "noise"), [(7, 0.33), (5, 0.33), (2, 0.6)])
def test_monte_carlo_agrees_with_integration(annotated, noise):
    def lost(z):  # bits, for a trait that is 1 and is seen as z
        return norm.pdf(z, 1, noise) * np.logaddexp(0, (0.5 - z) / noise**2) / np.log(2)

    expected = (7 - annotated) * (1 - quad(lost, -5, 7)[0])
    found = exact.missing_information(aviary_world(annotated, noise))
    assert abs(found.value - expected) <= 4 * found.standard_error < 0.04


def test_changed_data_does_not_get_its_worlds_values():
    data = aviary()
    half = {name: (split := data.split(name))[split.y < 64] for name in ("train", "val", "test")}
    assert exact.known_world(data) is data.world
    assert exact.known_world(replace(data, **half)) is None
    data.test.c.uniform_()
    assert exact.known_world(data) is None


def test_real_incomplete_cub_is_nearly_complete(real_data):
    data = load_dataset(real_data / "cub2010-200").incomplete()
    assert data.ceiling() == pytest.approx(0.885, abs=0.02)
