"""A model that was trained on a user's table is asked and corrected by that table's names."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import cmlib
from cmlib import InputError, Recipe

X = np.random.default_rng(0).normal(size=(60, 3))
C, Y = (X[:, :2] > 0).astype(float), (X[:, 2] > 0).astype(int)
TABLE = pd.DataFrame(X, columns=["age", 2020, 2021])
QUICK = Recipe(hidden=8, epochs=2)


@pytest.fixture
def model():
    c = pd.DataFrame({"wet": C[:, 0], "size": np.where(C[:, 1], "large", "small")})
    c = c.assign(**{"colour::red": C[:, 0], "colour::blue": C[:, 1]})
    c["stars"] = pd.Series([1, 2, 5, None] * 15, dtype="category")
    return cmlib.train(cmlib.make_dataset(TABLE, c, Y), QUICK)


def test_answers_keep_the_index_and_corrections_are_aligned_by_it(model):
    corrections = pd.DataFrame({"wet": C[:, 0]})
    expected, shuffled = cmlib.predict(model, TABLE, corrections), TABLE.sort_values("age")
    found = cmlib.predict(model, shuffled, corrections)
    pd.testing.assert_frame_equal(found, expected.loc[shuffled.index], atol=1e-5)
    assert cmlib.predict(model, TABLE[[2021, "age", 2020]], corrections).equals(expected)
    some = cmlib.predict(model, shuffled, pd.DataFrame({"wet": [1, 1]}, index=[7, 3]))
    assert sorted(some.index[some["wet"] == 1]) == [3, 7]
    first = cmlib.predict(model, shuffled, pd.DataFrame({"wet": [1]}))
    assert first.index[first["wet"] == 1].tolist() == [0]
    assert cmlib.predict(model, TABLE.iloc[5], corrections.iloc[[5]])["wet"][5] == C[5, 0]
    with pytest.raises(InputError, match="index of the corrections"):
        cmlib.predict(model, shuffled, corrections.set_axis(range(100, 160)))


@pytest.mark.parametrize(
    ("said", "values"),
    [
        ({"size": "Large", "wet": "yes"}, {"size::large": 1, "size::small": 0, "wet": 1}),
        ({"size::small": 1, "wet": torch.tensor(torch.nan)}, {"size::large": 0, "size::small": 1}),
        ({"colour": []}, {"colour::red": 0, "colour::blue": 0}),
        ({"colour": ["red", "blue"]}, {"colour::red": 1, "colour::blue": 1}),
        ({"stars": 5}, {"stars::1": 0, "stars::2": 0, "stars::5": 1}),
    ],
)
def test_naming_a_value_sets_its_whole_group(model, said, values):
    assert dict(cmlib.predict(model, X[0], said).loc[0, list(values)]) == values


@pytest.mark.parametrize(
    ("said", "message"),
    [
        ({"size": "smal"}, "'smal'.*small"),
        ({"wet": 2}, "number from 0 to 1"),
        ({"size::small": 1, "size::large": 1}, "contradict"),
        ({"size": ["small", "large"]}, "only one value"),
    ],
)
def test_impossible_corrections_are_refused(model, said, message):
    with pytest.raises(InputError, match=message):
        cmlib.predict(model, X[0], said)


@pytest.mark.parametrize("kind", [list, pd.Series])
def test_a_gap_among_texts_is_named(model, kind):
    model.card = replace(model.card, backbone="a sentence encoder")
    with pytest.raises(InputError, match=r"Input 1 \(from 0\) is (None|nan)"):
        cmlib.predict(model, kind(["good", None, "bad"]))


def test_a_folder_of_photos_gives_a_row_for_each_file(folder, pictures):
    model = cmlib.train(pictures, QUICK)
    (folder / "images" / "notes.txt").write_text("not a photo")
    found = cmlib.predict(model, folder / "images")
    assert sorted(found.index) == sorted(f"{row}.png" for row in range(30))
    alone = cmlib.predict(model, folder / "images" / "7.png")
    assert found.loc["7.png", "probability"] == pytest.approx(alone["probability"].item())

    (folder / "images" / "crows").mkdir()
    (folder / "images" / "7.png").rename(folder / "images" / "crows" / "7.png")
    assert len(cmlib.predict(model, folder / "images")) == 29
    nested = cmlib.predict(model, folder)  # It has no photos of its own.
    assert len(nested) == 30
    assert nested.loc["images/crows/7.png"].tolist() == pytest.approx(found.loc["7.png"].tolist())
