import numpy as np
import pandas as pd
import pytest
import torch

import cmlib
from cmlib import InputError

X = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)
C = np.array([[0, 1], [1, 0.25], [np.nan, 1], [1, 0]] * 10, np.float32)
Y = np.arange(40) % 2


def test_arrays_tensors_and_frames_give_one_data_set():
    expected = cmlib.make_dataset(X, C, Y, concept_names=["a", "b"])
    assert (len(expected.train), len(expected.val), len(expected.test)) == (24, 8, 8)
    frame = pd.DataFrame(C, columns=["a", "b"], index=range(99, 59, -1)).astype({"a": "boolean"})
    tensors = (
        torch.tensor(X, requires_grad=True),
        torch.tensor(C).bfloat16(),
        torch.tensor(Y)[:, None],
    )
    for data in (
        cmlib.make_dataset(pd.DataFrame(X), frame, pd.Series(Y, dtype="category")),
        cmlib.make_dataset(*tensors, concept_names=("a", "b")),
        cmlib.make_dataset(X.tolist(), frame, Y.astype(float)),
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
        ({"x": X[1:]}, "'x': 39, 'c': 40"),
        ({"x": np.where(np.arange(40)[:, None] == 7, np.inf, X)}, "x, row 7 .*inf"),
        ({"x": [["red"]] * 40}, "only numbers"),
        ({"x": np.full((40, 2, 2), np.nan)}, "x, row 0 .*NaN"),
        ({"c": 2 * C}, "c, row 1: concept_0 is '2.0'"),
        ({"y": 0 * Y}, "single class"),
        ({"y": Y / 2}, "y, row 1: 0.5 is not a class"),
        ({"y": [None, *Y[1:]]}, "y, row 0: the label is missing"),
        ({"y": np.eye(2)[Y]}, "needs one value"),
        ({"y": 2 * Y, "class_names": ["a", "b"]}, "y, row 1: .*2.* is not among"),
        ({"concept_names": ["a", "a"]}, "'a' appears twice"),
        ({"concept_names": ["a"]}, "2 columns, but there are 1 names"),
        ({"split": ["dev"] * 40}, "split, row 0: split is 'dev'"),
    ],
)
def test_bad_input_names_its_row_and_value(change, message):
    with pytest.raises(InputError, match=message):
        cmlib.make_dataset(**{"x": X, "c": C, "y": Y} | change)


def test_a_dataset_of_plain_lists_keeps_them_whole():
    class Rows(torch.utils.data.Dataset):
        def __len__(self):
            return 40

        def __getitem__(self, row):
            return [row, 7, 8]

    data = cmlib.make_dataset(Rows(), [[0], [1]] * 20, [0, 1] * 20)
    assert data.train.x.to("cpu")[0, 1:].tolist() == [7, 8]
