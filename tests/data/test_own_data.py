"""A user's own data gives the right data set, or a message that says what is doubtful about it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import cmlib
from cmlib import InputError, Recipe
from cmlib.cli import main
from cmlib.course.study import Study
from cmlib.data.photos.files import Photo

X = np.random.default_rng(0).normal(size=(60, 3))
C, Y = (X[:, :2] > 0).astype(float), (X[:, 2] > 0).astype(int)
SPLIT = np.array(["train"] * 40 + ["val"] * 10 + ["test"] * 10)
QUICK = Recipe(hidden=8, epochs=2)


@pytest.fixture
def published(folder):
    """The folder with other names for its columns, and a split of 0, 1 and 2."""
    table = pd.read_csv(folder / "samples.csv")
    table["split"] = table["split"].map({"train": 0, "val": 1, "test": 2})
    clean = cmlib.load_dataset(folder)
    table = table.rename(columns={"label": "diagnosis", "image": "img_filename"})
    table.to_csv(folder / "samples.csv", index=False)
    return clean


@pytest.mark.parametrize("in_the_class_table", ["label", "Diagnosis"])
def test_a_table_loads_as_it_was_published(folder, published, in_the_class_table):
    classes = folder / "class_concepts.csv"
    classes.write_text(classes.read_text("utf-8").replace("label", in_the_class_table), "utf-8")
    data = cmlib.load_dataset(folder, label="diagnosis", image="img_filename")
    assert data.fingerprint == published.fingerprint
    assert data.picture(0).getpixel((0, 0)) == published.picture(0).getpixel((0, 0))


def test_one_message_lists_the_columns_and_all_that_is_wrong(folder, published):
    for name in ("features-mine.npy", "class_concepts.csv"):
        (folder / name).unlink()
    table = pd.read_csv(folder / "samples.csv")
    table.assign(split=table["split"].clip(upper=1)).to_csv(folder / "samples.csv", index=False)
    with pytest.raises(InputError) as raised:
        cmlib.load_dataset(folder)
    for part in (
        "'img_filename', 'diagnosis', 'split'",
        "label=",
        "image=",
        "concepts=",
        "0, 1 and 2",
    ):
        assert part in str(raised.value)


@pytest.mark.slow
def test_the_command_takes_the_columns_names(folder, published, tmp_path):
    options = f"--dataset {folder} --label diagnosis --image img_filename --out {tmp_path}/out"
    assert (
        main(["run", "04", "--profile", "smoke", "-p", "main_only", "True", *options.split()]) == 0
    )
    assert len(pd.read_csv(tmp_path / "out" / "main_results.csv")) == 10


def test_an_array_as_class_table_warns_if_the_order_of_words_is_unclear(recwarn):
    table = np.eye(2)
    cmlib.make_dataset(X, table, ["crow", "wren"] * 30)
    cmlib.make_dataset(X, table, ["wren", "crow"] * 30, class_names=["wren", "crow"])
    assert not recwarn
    with pytest.warns(UserWarning, match="taken for 'crow', 'wren', in that order"):
        cmlib.make_dataset(X, table, ["wren", "crow"] * 30)


def test_deep_greys_keep_their_contrast_or_say_why_not(tmp_path):
    def opened(greys, name):
        Image.fromarray(np.array([greys[0]], greys[1])).save(tmp_path / name)
        return np.asarray(Photo(tmp_path / name).open())[0, :, 0].tolist()

    assert opened(([0, 0.5, 1], np.float32), "unit.tiff") == [0, 128, 255]
    assert opened(([0, 2**15, 2**16 - 1], np.int32), "wide.tiff") == [0, 128, 255]
    with pytest.warns(UserWarning, match="nearly black.*12 bits"):
        opened(([0, 2000, 4095], np.uint16), "twelve.png")
    with pytest.raises(ValueError, match="from -1000 to 3000"):
        opened(([-1000, 0, 3000], np.float32), "scan.tiff")


def test_repeated_rows_get_a_warning_on_splitting_by_patient():
    with pytest.warns(UserWarning, match=r"4\d of the 48 test samples.*split by patient"):
        cmlib.make_dataset(*(np.repeat(part, 4, axis=0) for part in (X, C, Y)))


def test_what_training_lacks_is_named():
    with pytest.warns(UserWarning, match="No training sample has these classes.*'-1'"):
        cmlib.make_dataset(X, C, np.where(SPLIT == "test", -1, Y), split=SPLIT)
    sizes = pd.DataFrame({"size": np.where(SPLIT == "test", "s", "small")})
    with pytest.warns(UserWarning, match="No training sample has these concepts.*'size::s'"):
        cmlib.make_dataset(X, sizes, Y, split=SPLIT)


def test_a_header_in_the_middle_of_a_file_is_no_sample(folder):
    clean, lines = (
        cmlib.load_dataset(folder),
        (folder / "samples.csv").read_bytes().splitlines(True),
    )
    (folder / "samples.csv").write_bytes(b"".join([*lines[:9], lines[0], *lines[9:]]))
    with pytest.warns(UserWarning, match="line 10 repeats the header"):
        assert cmlib.load_dataset(folder).fingerprint == clean.fingerprint


def test_scores_with_no_positive_label_are_explained():
    with pytest.warns(UserWarning, match="No label is positive.*threshold"):
        data = cmlib.make_dataset(X, 0.2 + 0.1 * C, Y)
    (advice,) = cmlib.audit(cmlib.train(data, QUICK), data).advice
    assert "No concept label is positive" in advice and "threshold" in advice


@pytest.mark.parametrize(
    "form",
    [
        lambda part: pd.Series(part.tolist()),
        lambda part: pd.DataFrame({"values": list(part)}),
        lambda part: list(torch.tensor(part)),
        lambda part: pd.Series(list(torch.tensor(part)), dtype=object),
    ],
)
def test_lists_and_tensors_in_cells_are_numbers(form):
    data = cmlib.make_dataset(form(X), form(C), form(Y))
    assert data.fingerprint == cmlib.make_dataset(X, C, Y).fingerprint


def test_other_nested_values_are_explained():
    with pytest.raises(InputError, match="c holds lists in its column 'tags'"):
        cmlib.make_dataset(X, pd.DataFrame({"tags": [["red"], ["red", "big"]] * 30}), Y)
    with pytest.raises(InputError, match="is a dict, with the keys 'image'"):
        cmlib.make_dataset(torch.utils.data.StackDataset(image=X), C, Y)


def test_ratings_as_a_category_are_a_group():
    stars = pd.Series([1, 2, 5, None] * 15, dtype="category")
    data = cmlib.make_dataset(X, pd.DataFrame({"stars": stars}), Y)
    assert data.concept_names == ["stars::1", "stars::2", "stars::5"]
    answers = cmlib.predict(cmlib.train(data, QUICK), X[0], {"stars": 5})
    assert answers[data.concept_names].iloc[0].tolist() == [0, 0, 1]


@pytest.fixture
def table():
    return pd.DataFrame(X, columns=["age", 2020, 2021])


@pytest.fixture
def model(table):
    c = pd.DataFrame({"wet": C[:, 0], "size": np.where(C[:, 1], "large", "small")})
    c = c.assign(**{"colour::red": C[:, 0], "colour::blue": C[:, 1]})
    return cmlib.train(cmlib.make_dataset(table, c, Y), QUICK)


def test_answers_keep_the_index_and_corrections_are_aligned_by_it(model, table):
    corrections = pd.DataFrame({"wet": C[:, 0]})
    expected, shuffled = cmlib.predict(model, table, corrections), table.sort_values("age")
    found = cmlib.predict(model, shuffled, corrections)
    pd.testing.assert_frame_equal(found, expected.loc[shuffled.index], atol=1e-5)
    some = cmlib.predict(model, shuffled, pd.DataFrame({"wet": [1, 1]}, index=[7, 3]))
    assert sorted(some.index[some["wet"] == 1]) == [3, 7]
    first = cmlib.predict(model, shuffled, pd.DataFrame({"wet": [1]}))
    assert first.index[first["wet"] == 1].tolist() == [0]
    assert cmlib.predict(model, table.iloc[5], corrections.iloc[[5]])["wet"][5] == C[5, 0]
    with pytest.raises(InputError, match="index of the corrections"):
        cmlib.predict(model, shuffled, corrections.set_axis(range(100, 160)))


def test_columns_that_are_numbers_are_matched_by_name(model, table):
    assert cmlib.predict(model, table[[2021, "age", 2020]]).equals(cmlib.predict(model, table))


def test_a_group_takes_a_list_of_values(model):
    said = [{"colour": []}, {"colour": ["red", "blue"]}, {"colour": ["red"]}]
    found = cmlib.predict(model, X[:3], said)[["colour::red", "colour::blue"]]
    assert found.to_numpy().tolist() == [[0, 0], [1, 1], [1, 0]]


@pytest.mark.parametrize(
    "said",
    [
        {"size::small": 1, "size::large": 1},
        {"size": "small", "size::large": 1},
        {"size": ["small", "large"]},
    ],
)
def test_corrections_that_contradict_each_other_are_refused(model, said):
    with pytest.raises(InputError, match="contradict|only one value"):
        cmlib.predict(model, X[0], said)


@pytest.mark.parametrize("gap", [np.float32("nan"), torch.tensor(torch.nan), pd.NA, None])
def test_any_kind_of_gap_corrects_nothing(model, gap):
    assert cmlib.predict(model, X[0], {"wet": gap, "size": gap}).equals(cmlib.predict(model, X[0]))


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


@pytest.mark.parametrize("name", ["cebab", "aviary"])
def test_a_folders_name_changes_nothing(folder, name):
    data = cmlib.load_dataset(folder.rename(folder.with_name(name)))
    study = Study("test", data, "laptop", "cpu", "", n_seeds=1)
    assert data.name == name and study.recipe(Recipe()) == Recipe()


class Transformed(torch.utils.data.Dataset):
    """Each picture holds its row, a random number, and whether a worker read it."""

    def __len__(self):
        return 60

    def __getitem__(self, row):
        in_worker = torch.utils.data.get_worker_info() is not None
        return torch.tensor([[row, torch.rand(()), in_worker]]), "a label"


def test_pictures_are_read_by_workers_and_a_seed_decides_their_order_and_transforms(monkeypatch):
    class Watching(cmlib.models.CBM):
        def encode(self, x):
            if self.training:
                seen.append(x[:, 0])
            return super().encode(x[:, 0])

    data, runs = cmlib.make_dataset(Transformed(), C, Y, split=SPLIT), []
    for workers in (2, 0):
        monkeypatch.setenv("CMLIB_WORKERS", str(workers))
        seen = []
        cmlib.fit(Watching(cmlib.models.Encoder(torch.rand(9, 3), 0, 0), 2, 2), data, QUICK)
        runs.append(torch.cat(seen))
    assert runs[0][:, 2].all() and not runs[1][:, 2].any()
    assert runs[0][:, :2].equal(runs[1][:, :2])
    assert len(runs[0][:, 1].unique()) == 80  # each epoch transforms each picture afresh


def test_a_dataset_that_fails_in_a_worker_is_read_here():
    class Unshareable(Transformed):
        def __getitem__(self, row):
            assert torch.utils.data.get_worker_info() is None
            return super().__getitem__(row)

    x = cmlib.make_dataset(Unshareable(), C, Y, split=SPLIT).train.x
    assert torch.cat(list(x.split(16)))[:, 0, 0].tolist() == list(range(40))
