import torch

from cmlib import load_dataset
from cmlib.data import digits


def test_the_label_is_the_annotated_digits_plus_a_hidden_one():
    data = load_dataset("digits")
    assert data.groups == {"first": [0, 1, 2, 3, 4], "second": [5, 6, 7, 8, 9]}
    assert data.concept_table is None and data.incomplete() is data
    hidden = data.test.y - data.test.c.view(-1, 2, 5).argmax(2).sum(1)
    assert hidden.unique().tolist() == [0, 1, 2, 3, 4]
    assert data.picture(0).size == (192, 64)


def test_no_source_image_is_in_two_splits(monkeypatch):
    monkeypatch.setattr(digits, "NOISE", 0)
    data = digits.digits()
    images = [split.x.view(-1, 64).unique(dim=0) for split in (data.train, data.val, data.test)]
    assert len(torch.cat(images).unique(dim=0)) == sum(map(len, images)) > 850
