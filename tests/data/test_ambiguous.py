"""Tables that could be read in a wrong way without any error. Each is read rightly, or refused."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import cmlib
from cmlib import InputError

N = 60
X = np.random.default_rng(0).normal(size=(N, 3))
TABLE = pd.DataFrame({"label": ["a", "b", "c"] * 20, "ripe": [0, 1] * 30})


def folder_of(path, **tables):
    for name, table in tables.items():
        table.to_csv(path / f"{name}.csv", index=False)
    np.save(path / "features-mine.npy", X)
    return path


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("is_train", [1, 0]),
        ("set", ["train", "dev"]),
        ("isTest", [False, True]),
        ("is_valid", [False, True]),
        ("is_training_image", [1, 0]),
        ("kfold", [0, 1]),
        ("istrain", [1, 0]),
        ("test_mask", [0, 1]),
        ("group", ["train_set", "test_set"]),
        ("use", ["", "test"]),
        ("Data Split", ["tr", "te"]),
        ("usage", ["Training", "PublicTest"]),
    ],
)
def test_a_split_under_another_name_is_never_dropped(column, values, tmp_path):
    table = TABLE.assign(**{column: np.repeat(values, [40, 20])})
    with pytest.raises(InputError, match=f"'{column}' seems to hold a split"):
        cmlib.load_dataset(folder_of(tmp_path, samples=table), concepts=["ripe"])
    with pytest.raises(InputError, match=f"'{column}' seems to hold a split"):
        cmlib.make_dataset(X, table, table["label"], concepts=["ripe"])
    advised = table.assign(split=np.repeat(["train", "test"], [40, 20]))
    assert (
        len(cmlib.load_dataset(folder_of(tmp_path, samples=advised), concepts=["ripe"]).test) == 20
    )


@pytest.mark.parametrize(
    "column", ["test_result", "set_size", "stage", "constraint", "skin_fold", "trainee"]
)
def test_an_ordinary_column_is_not_taken_for_a_split(column):
    table = TABLE.assign(**{column: [0, 1] * 30})
    assert cmlib.make_dataset(X, table, table["label"], concepts=["ripe"]).concept_names == ["ripe"]


@pytest.mark.filterwarnings("error")
def test_dev_is_the_validation_set(tmp_path):
    folder_of(tmp_path, train=TABLE[:30], dev=TABLE[30:42], test=TABLE[42:])
    data = cmlib.load_dataset(tmp_path, concepts=["ripe"])
    assert data.val.x.numpy() == pytest.approx(X[30:42]) and len(data.train) == 30


def test_a_class_tables_names_give_the_label_away_even_with_a_blank():
    classes = pd.DataFrame(
        {"label": list("abcd"), "name": ["Ant", "Bee", None, "Dog"], "wings": [0, 1, 1, 0]}
    )
    with pytest.raises(InputError, match="'name' has another word for each class"):
        cmlib.make_dataset(X, classes, list("abcd") * 15)


@pytest.mark.parametrize("column", ["class_id", "ID", "target"])
def test_two_classes_get_their_own_rows_of_a_class_table(column):
    data = cmlib.make_dataset(X, pd.DataFrame({column: [1, 0], "wings": [1, 0]}), [0, 1] * 30)
    assert data.concept_names == ["wings"] and data.concept_table.tolist() == [[0], [1]]


def test_a_class_table_with_a_column_for_each_class_is_told_to_transpose(tmp_path):
    sideways = pd.DataFrame({"concept": ["wings", "legs"], "a": [1, 0], "b": [0, 1], "c": [1, 1]})
    with pytest.raises(InputError, match="Transpose"):
        cmlib.load_dataset(folder_of(tmp_path, samples=TABLE[["label"]], class_concepts=sideways))
    with pytest.raises(InputError, match="Transpose"):
        cmlib.make_dataset(X, sideways.set_index("concept"), TABLE["label"])
    data = cmlib.make_dataset(X, sideways.set_index("concept").T, TABLE["label"])
    assert data.concept_table.tolist() == [[1, 0], [0, 1], [1, 1]]


def test_a_header_with_a_name_too_many_is_refused_but_not_one_that_ends_in_a_comma(tmp_path):
    rows = TABLE.to_csv(index=False, header=False)
    (folder_of(tmp_path) / "samples.csv").write_text("id,label,concept::ripe\n" + rows)
    with pytest.raises(InputError, match="3 names in its header, but no row has more than 2"):
        cmlib.load_dataset(tmp_path)
    (tmp_path / "samples.csv").write_text("label,concept::ripe,\n" + rows)
    assert cmlib.load_dataset(tmp_path).class_names == ["a", "b", "c"]


def test_tables_whose_index_is_in_another_order_are_refused_and_the_advice_works():
    x, c, y = (
        pd.DataFrame({"number": range(N)}).sample(frac=1, random_state=0),
        TABLE[["ripe"]],
        TABLE["label"],
    )
    with pytest.raises(InputError, match=r"c\.loc\[x\.index\]"):
        cmlib.make_dataset(x, c, y)
    with pytest.raises(InputError, match="scores and c have the same index"):
        cmlib.measures.from_arrays(x, c, y)
    train = cmlib.make_dataset(x, c.loc[x.index], y.loc[x.index]).train
    assert (train.x[:, 0] % 3).tolist() == train.y.tolist()


def test_a_categorys_fractions_are_its_values_and_its_zeros_and_ones_one_concept():
    c = pd.DataFrame({"hue": np.arange(N) % 10 / 10, "ripe": TABLE["ripe"]}).astype("category")
    groups = cmlib.make_dataset(X, c, TABLE["label"]).groups
    assert (len(groups["hue"]), len(groups["ripe"])) == (10, 1)


@pytest.mark.parametrize("gap", ["not available", "Not Recorded", "not_applicable", "no data"])
def test_words_for_a_gap_are_a_missing_label(gap):
    data = cmlib.make_dataset(
        X, pd.DataFrame({"size": ["big", "small", gap, "big"] * 15}), TABLE["label"]
    )
    assert data.concept_names == ["size::big", "size::small"] and data.train.c.isnan().any()


def test_test_samples_that_all_spell_their_values_otherwise_are_refused():
    words = [f"light {i % 15}" for i in range(30)] + [f"light-{i % 15}" for i in range(30)]
    with pytest.raises(InputError, match="spelt in two ways"):
        cmlib.make_dataset(
            X, pd.DataFrame({"hue": words}), TABLE["label"], split=np.repeat(["train", "test"], 30)
        )


def test_a_header_among_the_labels_and_ages_as_labels_are_refused():
    y = TABLE["label"].where(TABLE.index != 30, "label")
    with pytest.raises(InputError, match="repeated header"):
        cmlib.make_dataset(X, TABLE[["ripe"]], y)
    with pytest.raises(InputError, match="regression"):
        cmlib.make_dataset(X, TABLE[["ripe"]], 40 + np.arange(N) % 25)


@pytest.mark.parametrize("flag", ["crop", "images", "centre_crop"])
def test_a_text_is_not_taken_for_true(flag):
    with pytest.raises(InputError, match=f"{flag} must be True or False, not 'false'"):
        cmlib.load_dataset("aviary", **{flag: "false"})


def test_many_missing_photos_are_counted_and_a_few_are_listed(folder):
    for path in sorted(folder.glob("images/*"))[:25]:
        path.unlink()
    with pytest.raises(InputError, match="25 of 30 images") as error:
        cmlib.load_dataset(folder, images=True, image_size=16)
    assert len(str(error.value).splitlines()) == 11


def test_a_picture_that_cannot_be_shown_says_why(folder):
    Image.fromarray(np.full((9, 9), 900, np.uint16)).save(folder / "images" / "24.png")
    with pytest.raises(InputError, match="24.png: its greys run from 900"):
        cmlib.load_dataset(folder).picture(0)


def test_a_warm_cache_reads_no_photo_until_one_changes(folder, monkeypatch):
    def load():
        return cmlib.load_dataset(folder, images=True, image_size=16).test.x[0, :, 0, 0].tolist()

    read, opened = type(folder).read_bytes, []
    assert load() == [192, 0, 0]
    monkeypatch.setattr(
        type(folder), "read_bytes", lambda path: opened.append(path.suffix) or read(path)
    )
    assert load() == [192, 0, 0] and ".png" not in opened
    Image.new("RGB", (12, 9), (0, 9, 0)).save(folder / "images" / "24.png")
    assert load() == [0, 9, 0]


def test_a_split_column_counts_in_a_lone_training_table_and_among_unchosen_concepts(tmp_path):
    table = TABLE.assign(is_test=np.repeat([0, 1], [40, 20]))
    with pytest.raises(InputError, match="seems to hold a split"):
        cmlib.load_dataset(folder_of(tmp_path, train=table), concepts=["ripe"])
    with pytest.raises(InputError, match="seems to hold a split"):
        cmlib.make_dataset(X, table[["ripe", "is_test"]], table["label"])


def test_tables_that_only_resemble_a_mistake_are_read():
    vehicles = TABLE.assign(
        label=["bus", "car", "train"] * 20, lift=["available", "not available"] * 30
    )
    data = cmlib.make_dataset(X, vehicles, vehicles["label"], concepts=["lift"])
    assert data.concept_names == ["lift::available", "lift::not available"]
    colours = pd.DataFrame({"label": ["red", "green"], "red": [1, 0], "green": [0, 1]})
    assert cmlib.make_dataset(X, colours, ["red", "green"] * 30).concept_table.tolist() == [
        [0, 1],
        [1, 0],
    ]
    lesions = pd.DataFrame({"targetoid": [1, 0]})
    assert cmlib.make_dataset(X, lesions, [0, 1] * 30).concept_table.tolist() == [[1], [0]]
    cmlib.make_dataset(pd.DataFrame(X)[:-1], TABLE[["ripe"]][1:], TABLE["label"][1:])  # a lag
