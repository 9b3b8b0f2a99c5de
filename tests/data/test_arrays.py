import random
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import Subset, TensorDataset

import cmlib
from cmlib import InputError
from cmlib.data.aviary import aviary

X = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)
C = np.array([[0, 1], [1, 0.25], [np.nan, 1], [1, 0]] * 10, np.float32)
Y, BIRDS = np.arange(40) % 2, np.resize(["wren", "crow", "emu"], 40)


def test_arrays_tensors_and_frames_give_one_data_set():
    expected = cmlib.make_dataset(X, C, Y, concept_names=["a", "b"])
    assert (len(expected.train), len(expected.val), len(expected.test)) == (24, 8, 8)
    frame = pd.DataFrame(C, columns=["a", "b"], index=range(99, 59, -1)).astype({"a": "boolean"})
    tensors = torch.tensor(X).requires_grad_(), torch.tensor(C).bfloat16(), torch.tensor(Y)[:, None]
    for data in (
        cmlib.make_dataset(pd.DataFrame(X), frame, pd.Series(Y, dtype="category")),
        cmlib.make_dataset(*tensors, concept_names=("a", "b")),
        cmlib.make_dataset(X.tolist(), frame, Y.astype(float)),
        cmlib.make_dataset(*(list(torch.tensor(p)) for p in (X, C, Y)), concept_names=["a", "b"]),
        cmlib.make_dataset(X, np.c_[9 * Y, C], Y, concept_names=[*"zab"], concepts="a, b"),
    ):
        assert data.fingerprint == expected.fingerprint


def test_a_given_split_and_class_names_are_kept():
    split = ["Train"] * 30 + ["valid"] * 6 + ["test"] * 4
    for y in (Y, Y == 1, np.array(["sick", "fine"])[Y]):
        data = cmlib.make_dataset(X, C, y, split=split, class_names=["sick", "fine"])
        assert data.class_names == ["sick", "fine"] and data.test.y.tolist() == [0, 1, 0, 1]
        np.testing.assert_array_equal(data.test.c, C[36:])
        np.testing.assert_array_equal(data.val.x, X[30:36])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": X[1:]}, "'x': 39, 'y': 40"),
        ({"x": np.where(np.arange(40)[:, None] == 7, np.inf, X)}, "x, row 7 .*infinity"),
        ({"x": [["red"]] * 40}, "only numbers"),
        ({"x": np.full((40, 2, 2), np.nan)}, "x, row 0 .*NaN"),
        ({"c": 2 * C}, "c, row 1: concept_0 is 2,"),
        ({"y": [None, *Y[1:]]}, "y, row 0: .*missing label"),
        ({"y": np.eye(2)[Y]}, "needs one value"),
        ({"y": 2 * Y, "class_names": ["a", "b"]}, "'2' are not among the 2 class_names"),
        ({"y": Y + 1, "class_names": ["a", "b", "c"]}, "so that the first is 0"),
        ({"c": pd.DataFrame({"Label": Y, "big": Y})}, "column called label"),
        ({"c": pd.DataFrame({"tags": [["red"], ["red", "big"]] * 20})}, "tags holds .*lists"),
        ({"x": torch.utils.data.StackDataset(image=X)}, "is a dict of .image."),
        ({"concept_names": ["a", "a"]}, "'a' twice"),
        ({"class_names": ["a", "a"]}, "'a' twice"),
        ({"concept_names": ["a"]}, "2 columns, but 1 names"),
        ({"split": ["later"] * 40}, "split, row 0: 'later' is not train"),
        # Class tables that could be matched in two ways
        ({"c": np.eye(3), "y": BIRDS}, "nothing says which belongs to which"),
        ({"c": pd.DataFrame({"big": [0, 1, 1]}), "y": BIRDS}, "nothing says"),
        ({"c": np.eye(2), "y": ["class 2", "class 10"] * 20}, "nothing says"),
        ({"c": np.eye(3), "y": Y + 1}, "nothing says"),
        ({"c": pd.DataFrame({"label": [1, 2], "big": [0, 1]})}, "'0' has no row"),
        ({"c": pd.DataFrame({"species": ["Wren", "Crow", "Emu"], "big": 1}), "y": BIRDS}, "no row"),
    ],
)
def test_bad_input_names_its_row_and_value(change, message):
    with pytest.raises(InputError, match=message):
        cmlib.make_dataset(**{"x": X, "c": C, "y": Y} | change)


@pytest.mark.parametrize(
    ("c", "y", "options"),
    [
        (pd.DataFrame({"species": ["wren ", "crow"], "big": [0, 1]}), ["crow", "wren"], {}),
        (pd.DataFrame({"big": [0, 0, 1]}, ["wren", "emu", "crow"]), ["wren", "crow"], {}),
        (pd.DataFrame({"big": ["no", "yes"], "label": ["yes", "no"]}), ["no", "yes"], {}),
        (pd.DataFrame({"class_id": [2, 1, 0], "big": [0, 0, 1]}), [0, 1, 2], {}),
        (pd.DataFrame({"label": [1, 0], "big": [0, 1]}), [0, 1], {"class_names": ["z", "a"]}),
        (pd.DataFrame({"label": ["a", "z"], "big": [0, 1]}), [0, 1], {"class_names": ["z", "a"]}),
        (pd.DataFrame({"Big ": [0, 1], "label": [1, 0], "id": 7}), [0, 1], {"concepts": "big"}),
        ([[1], [0]], [2, 1], {}),
        ([[1], [0]], ["crow", "wren"], {}),
        ([[1], [0]], ["crow", "wren"], {"class_names": ["wren", "crow"]}),
    ],
)
def test_each_class_gets_its_own_row_of_a_class_table(c, y, options):
    data = cmlib.make_dataset(X, c, pd.Categorical(np.resize(y, 40)), **options)
    assert data.concept_table[:2].tolist() == [[1], [0]]


@pytest.mark.parametrize("split", [None, ["test"] * 8 + [""] * 72, ["train"] * 40 + [""] * 40])
@pytest.mark.parametrize("kind", [torch.clone, TensorDataset])
@pytest.mark.parametrize("width", [1, 3])
def test_our_split_keeps_copies_on_one_side(split, kind, width):
    x, c, y = (torch.tensor(np.concatenate([part, part])) for part in (X[:, :width], C, Y))
    data = cmlib.make_dataset(kind(x), c, y, split=split)
    firsts = (set(s.x.to("cpu")[:, 0].tolist()) for s in (data.train, data.val, data.test))
    assert sum(map(len, firsts)) == 40


def test_a_few_binary_features_repeat_by_chance_and_are_in_every_split():
    x = np.random.default_rng(0).integers(0, 2, (1000, 4))
    data = cmlib.make_dataset(x, x, x @ [1, 2, 4, 8])
    assert [len(split.y.unique()) for split in (data.train, data.val, data.test)] == [16] * 3


def test_a_data_set_copies_your_arrays_and_remembers_nothing_across_an_edit():
    x, y = torch.tensor(X), Y.copy()
    data = cmlib.make_dataset(x, c := pd.DataFrame({"size": np.array(["big", "small"])[Y]}), y)
    x[:], y[:] = 0, 0
    assert data.fingerprint == cmlib.make_dataset(X, c, Y).fingerprint
    assert data.exclusive_groups == ["size"] and data.concept_table is not None
    data.train.c[0] = 1
    assert data.exclusive_groups == [] and data.concept_table is None


@pytest.mark.parametrize("part", ["c", "y"])
def test_a_world_gives_its_class_table_only_until_a_label_is_edited(part):
    data = aviary(sizes=(50, 50, 50))  # too few to show every class
    assert data.keep_groups("crest").concept_table.equal(data.world.traits[:, :1])
    values = getattr(data.train, part)
    values[:] = values.flip(0)
    assert data.concept_table is None and data.keep_groups("crest").concept_table is None


def test_a_dataset_of_plain_lists_is_read_whole_and_afresh():
    rows = [[row, 7, 8] for row in range(40)]
    data = cmlib.make_dataset(Subset(rows, range(40)), C, Y)
    before = data.fingerprint
    assert data.train.x.to("cpu")[0, 1:].tolist() == [7, 8] and data.train.x.shape == (24, 3)
    rows[:] = [row[:2] for row in rows]
    assert data.fingerprint != before and data.train.x.shape == (24, 2)


class Augmented(torch.utils.data.Dataset):
    """Each picture holds its row, random numbers of three kinds, and whether a worker read it."""

    def __len__(self):
        return 40

    def __getitem__(self, row):
        in_worker = torch.utils.data.get_worker_info() is not None
        noise = torch.rand(()), np.random.rand(), random.random()  # noqa: NPY002
        return torch.tensor([[row, *noise, in_worker]]), "a label"


class Watching(cmlib.models.CBM):
    def __init__(self):
        torch.manual_seed(0)
        super().__init__(cmlib.models.Encoder(torch.rand(9, 5), 0, 0), 2, 2)
        self.seen = []

    def encode(self, x):
        if self.training:
            self.seen.append(x[:, 0])
        return super().encode(x[:, 0])


def test_workers_read_only_when_asked_and_change_no_input(monkeypatch):
    data, recipe = cmlib.make_dataset(Augmented(), C, Y), cmlib.Recipe(epochs=2)
    monkeypatch.delenv("CMLIB_WORKERS", raising=False)
    here = torch.cat(cmlib.fit(Watching(), data, recipe).seen)
    monkeypatch.setenv("CMLIB_WORKERS", "2")
    there = torch.cat(cmlib.fit(Watching(), data, recipe).seen)
    assert there[:, 4].all() and not here[:, 4].any() and here[:, :4].equal(there[:, :4])
    assert len(here[:, 1:4].unique()) == 2 * 24 * 3  # each epoch transforms each picture afresh


def test_a_dataset_with_random_transforms_resumes_to_the_same_weights(tmp_path):
    interrupt = Mock(side_effect=[None, KeyboardInterrupt])
    data, recipe = cmlib.make_dataset(Augmented(), C, Y), cmlib.Recipe(epochs=4)
    with pytest.raises(KeyboardInterrupt):
        cmlib.fit(Watching(), data, recipe, checkpoint=tmp_path / "fit", on_epoch=interrupt)
    resumed = cmlib.fit(Watching(), data, recipe, checkpoint=tmp_path / "fit")
    whole = cmlib.fit(Watching(), data, recipe)
    assert len(resumed.seen) < len(whole.seen)
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
