"""Concept tables as people publish them."""

import shlex
import unicodedata
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import cmlib
from cmlib import InputError, load_dataset, make_dataset, measures
from cmlib.cli import main
from cmlib.data.naming import Vocabulary

NAN = np.nan


def named_values(names, said, exclusive=()):
    return torch.tensor(Vocabulary(names, exclusive).read(said))


def saved(folder, encoding="utf-8", **columns):
    """A folder of 60 samples. Each column is a short list that is repeated."""
    columns = {
        "label": ["a", "b"],
        "split": ["train"] * 40 + ["val"] * 10 + ["test"] * 10,
    } | columns
    table = pd.DataFrame({name: np.resize(np.array(v, object), 60) for name, v in columns.items()})
    table.to_csv(folder / "samples.csv", index=False, encoding=encoding)
    np.save(folder / "features-mine.npy", np.arange(120).reshape(60, 2))
    return folder


def said_by(call, *arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return call(*arguments, **options), [str(warning.message) for warning in caught]


def test_a_column_of_words_is_one_group_and_a_gap_stays_a_gap(tmp_path):
    cells = ["regular", "Absent", "", " IRREGULAR", "none", "n/a"]
    data, said = said_by(load_dataset, saved(tmp_path, **{"concept::net": cells}))
    assert data.concept_names == ["net::absent", "net::irregular", "net::none", "net::regular"]
    assert data.exclusive_groups == ["net"] and not said
    expected = [[0, 0, 0, 1], [1, 0, 0, 0], [NAN] * 4, [0, 1, 0, 0], [0, 0, 1, 0], [NAN] * 4]
    np.testing.assert_equal(data.train.c[:6].numpy(), expected)

    table = pd.read_csv(tmp_path / "samples.csv").rename(columns={"concept::net": "net"})
    x, rest = (
        np.load(tmp_path / "features-mine.npy"),
        {"y": table["label"], "split": table["split"]},
    )
    for same in (
        make_dataset(x, table, concepts=["net"], **rest),
        make_dataset(x, table[["net"]].astype("category"), **rest),
        make_dataset(x, table[["net"]].to_numpy(), concept_names=["net"], **rest),
    ):
        assert same.fingerprint == data.fingerprint


def test_minus_one_and_one_are_absent_and_present(tmp_path):
    data = load_dataset(saved(tmp_path, **{"concept::a": [-1, "+1", "", "-1.0"]}))
    np.testing.assert_equal(data.train.c[:4, 0].numpy(), [0, 1, NAN, 0])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([1, 0, -1], 'line 4: concept::a holds both -1 and 0, which is ambiguous.*"unsure", leave'),
        ([37.5, 80], "line 2: concept::a is '37.5'.*To turn a measurement into concepts"),
        ([0, 1, "maybe"], "line 4: concept::a is 'maybe', but other rows hold numbers"),
    ],
)
def test_numbers_that_are_no_concept_are_explained(tmp_path, cells, message):
    with pytest.raises(InputError, match=message):
        load_dataset(saved(tmp_path, **{"concept::a": cells}))


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({"concept::b": [1, ""]}, ["'concept::b'", "only ever 1 or empty"]),
        ({"concept::b": [""]}, ["'concept::b'", "no label at all"]),
        ({"concept::b": ["yes", "no", "yse"]}, ["'yse' beside yes and no"]),
        ({"label": ["Heron", "heron", "rail"]}, ["'Heron', 'heron'", "letter case"]),
        ({"concept::b": ["small", "large", "-"]}, ["'-', which is read as a value"]),
        ({"label": ["NA", "rail"]}, ["'NA' is read as a class"]),
        ({"label": [*range(30)]}, ["30 different numbers in 60 rows", "regression"]),
    ],
)
def test_a_doubtful_column_gets_one_warning(tmp_path, columns, words):
    _, (said,) = said_by(load_dataset, saved(tmp_path, **{"concept::a": [0, 1]} | columns))
    assert all(part in said for part in words)


def test_one_warning_names_all_that_was_not_read(tmp_path):
    saved(tmp_path, **{"concept::a": [0, 1], "spots": [0, 1, 1], "set": ["train", "test"]})
    (tmp_path / "Class Concepts.csv").write_text("label,wet\na,0\nb,1\n")
    data, (said,) = said_by(load_dataset, tmp_path)
    assert data.concept_names == ["concept::a"]
    for part in (
        "concepts=['spots']",
        "'set' as the split",
        "'Class Concepts.csv'",
        "class_concepts.csv",
    ):
        assert part in said


@pytest.mark.parametrize(
    ("in_samples", "in_table", "name"),
    [
        (unicodedata.normalize("NFD", "Café"), "Café", "Café"),
        ("grey\xa0heron", "grey heron", "grey heron"),
        ("1", "1.0", "1"),
        ("1.0", "1.0", "1.0"),
    ],
)
def test_two_spellings_of_a_label_are_one_class(tmp_path, in_samples, in_table, name):
    saved(tmp_path, label=[in_samples, in_table, "z"])
    (tmp_path / "class_concepts.csv").write_text(f"label,wet\n{in_table},1\nz,0\n", "utf-8")
    data = load_dataset(tmp_path)
    assert data.class_names == [name, "z"] and data.train.c[:3, 0].tolist() == [1, 1, 0]


@pytest.mark.parametrize(("encoding", "label"), [("cp1251", "цапля"), ("shift_jis", "鷺")])
def test_an_assumed_encoding_is_named(tmp_path, encoding, label):
    saved(tmp_path, encoding, label=[label, "z"], **{"concept::a": [0, 1]})
    with pytest.warns(UserWarning, match="samples.csv is not UTF-8, so it was read as [a-z]"):
        load_dataset(tmp_path)


def test_other_file_names_load_or_are_explained(tmp_path):
    clean = load_dataset(saved(tmp_path, **{"concept::a": [0, 1]})).fingerprint
    table = (tmp_path / "samples.csv").rename(tmp_path / "Samples.CSV")
    features = tmp_path / "features-mine.npy"
    np.save(features, np.rec.fromarrays(np.load(features).T, names="a,b"))
    assert load_dataset(tmp_path).fingerprint == load_dataset(table).fingerprint == clean
    features.rename(tmp_path / "features.npy")
    with pytest.raises(InputError, match="To use 'features.npy', save the array as features-"):
        load_dataset(tmp_path)
    table.rename(tmp_path / "samples.xlsx")
    with pytest.raises(InputError, match="'samples.xlsx'.*Save the spreadsheet as"):
        load_dataset(tmp_path)


def test_classes_are_in_the_order_that_the_manual_states(tmp_path):
    data = load_dataset(saved(tmp_path, label=[0, -1, -2, 0.5, 0.25], **{"concept::a": [0, 1]}))
    assert data.class_names == ["0", "0.5", "0.25", "-1", "-2"]


def test_make_dataset_takes_a_class_table():
    x, y = np.arange(40.0)[:, None], np.array(["wren", "crow"] * 20)
    table = pd.DataFrame({"label": ["wren", "crow", "emu"], "size": ["small", "large", "large"]})
    others = table.set_index("label"), table.set_index("label")["size"]
    for c in (table, *others, table.rename(columns={"label": "species"})):
        data = make_dataset(x, c, y)
        assert data.concept_names == ["size::large", "size::small"]
        assert data.concept_table.tolist() == [[1, 0], [0, 1]]
    assert make_dataset(x, [[1, 0], [0, 1]], y).concept_table.tolist() == [[1, 0], [0, 1]]
    backwards = pd.DataFrame({"label": [1, 0], "big": [1, 0]}).set_index("label")
    assert make_dataset(
        x, backwards, y == "wren", class_names=["0", "1"]
    ).concept_table.tolist() == [[0], [1]]
    with pytest.raises(InputError, match="c has a column called label"):
        make_dataset(x, pd.DataFrame({"label": y, "big": y == "crow"}), y)
    with pytest.raises(InputError, match="y, row 1: 'crow' has no row in the class table"):
        make_dataset(x, table.drop(index=1), y)


def test_naming_a_value_sets_its_whole_group():
    names = ["size::small", "concept::wet", "size::large", "crest"]
    found = named_values(names, {"Size": "large", "wet": "yes"})
    np.testing.assert_equal(found.numpy(), [0, 1, 1, NAN])
    np.testing.assert_equal(
        named_values(names, {"size::small": 1}, ["size"]).numpy(), [1, NAN, 0, NAN]
    )
    with pytest.raises(InputError, match="no concept called 'cerst'. The nearest are 'crest'"):
        named_values(names, {"cerst": 1})
    with pytest.raises(InputError, match="no value of size called 'smal'. The nearest are 'small'"):
        named_values(names, {"size": "smal"})
    with pytest.raises(InputError, match="crest must be set to a number from 0 to 1"):
        named_values(names, {"crest": 2})


COLUMNS = [f"feature_{letter}" for letter in "abcdefghijk"]


def published(folder, n, save=lambda table, path: table.to_csv(path, index=False)):
    """Three tables with eleven columns of words, a path and an id, as medical sets are published."""
    rng = np.random.default_rng(0)
    codes, hidden = rng.integers(0, 3, (n, 11)), rng.integers(0, 2, n)
    table = pd.DataFrame(np.array(["small", "very round", "none"])[codes], columns=COLUMNS)
    table = table.mask(rng.random(table.shape) < 0.05)
    table.insert(0, "id", [f"cell {i}" for i in range(n)])
    table["label"] = [f"type {a}{b}" for a, b in zip(codes[:, 0], hidden, strict=True)]
    table["path"] = [f"cells/{i}.jpg" for i in range(n)]
    folder.mkdir()
    for name, rows in zip(
        ("train", "val", "test"), np.split(table.index, [n * 6 // 10, n * 7 // 10]), strict=True
    ):
        save(table.loc[rows], folder / f"cells_v1_{name}.csv")
    x = np.hstack([np.eye(3)[codes].reshape(n, -1), hidden[:, None]])
    np.save(folder / "features-mine.npy", x + rng.normal(0, 0.4, x.shape))
    return folder


@pytest.mark.filterwarnings("ignore:These columns were not read. 'id'")
@pytest.mark.slow
def test_a_published_set_reaches_an_audit_with_only_its_list_of_columns(tmp_path):
    folder = published(tmp_path / "cells", 10_000)
    with pytest.raises(InputError, match=r"no concepts.*concepts=\['feature_a', .*'feature_k'\]"):
        load_dataset(folder)
    with pytest.raises(InputError, match="Unknown concept column 'feature_z'"):
        load_dataset(folder, concepts=["feature_z"])
    data = load_dataset(folder, concepts=COLUMNS)
    assert (len(data.train), len(data.val), len(data.test)) == (6000, 1000, 3000)
    assert data.exclusive_groups == COLUMNS
    model = cmlib.train(
        data, cmlib.Recipe(lambda_int=5, hidden=64, residual=4, epochs=6, dropout=0, lr=0.01)
    )
    report = cmlib.audit(model, data)
    assert report.verdict == "intervenable" and report.tables["sufficiency"]["n"][0] == 4000


@pytest.mark.filterwarnings("ignore:These columns were not read")
@pytest.mark.parametrize(
    "save",
    [
        lambda t, path: t.to_csv(path, sep=";", na_rep="NA"),
        lambda t, path: t.to_csv(
            path.with_suffix(".TSV"), sep="\t", index=False, encoding="utf-16"
        ),
        lambda t, path: t.rename(columns=str.upper if "val" in path.stem else str.title).to_csv(
            path
        ),
        lambda t, path: t.replace({"small": " Small ", "very round": "VERY\xa0 round"}).to_csv(
            path
        ),
        lambda t, path: t[t.columns[::-1]].to_csv(
            path.with_stem(path.stem.replace("val", "Validation"))
        ),
    ],
)
def test_variants_of_a_published_set_load_alike(tmp_path, save):
    clean, other = published(tmp_path / "a", 100), published(tmp_path / "b", 100, save)
    assert len({load_dataset(each, concepts=COLUMNS).fingerprint for each in (clean, other)}) == 1


@pytest.mark.slow
def test_the_whole_course_runs_on_a_set_too_small_to_measure(tmp_path, capfd, shared_cache):
    folder, out = published(tmp_path / "cells", 60), tmp_path / "out"
    options = [
        "--dataset",
        str(folder),
        "--profile",
        "smoke",
        "-p",
        "n_seeds",
        "1",
        "--out",
        str(out),
    ]
    assert main(["run", "02", "05", "06", *options, "--concepts", *COLUMNS[:3]]) == 0
    notebooks = list(out.glob("executed/*.ipynb"))
    assert len(notebooks) == 3
    for notebook in notebooks:
        assert "This section cannot be measured" in notebook.read_text("utf-8")


TAKING_BOTH = [
    cmlib.intervention_curve,
    cmlib.audit,
    measures.task_leakage,
    measures.localization,
    measures.conflict,
    lambda model, data: cmlib.InterventionExplorer({"mine": model}, data),
    lambda model, data: cmlib.fit(model, data, "joint"),
]


@pytest.mark.parametrize("function", TAKING_BOTH)
def test_data_that_a_model_would_misread_is_refused(small, untrained, function):
    swapped = replace(small, concept_names=["long_beak", "crest", *small.concept_names[2:]])
    with pytest.raises(InputError, match="'crest', 'long_beak' are in another order"):
        function(untrained["joint"], swapped)
    with pytest.raises(InputError, match="the data lacks 'Common Golden Bush Finch'"):
        function(untrained["joint"], replace(small, class_names=small.class_names[1:]))


def test_other_names_or_another_backbone_get_one_warning(small):
    model = cmlib.train(replace(small, backbone="one"), cmlib.Recipe(hidden=8, epochs=1))
    other = replace(small, backbone="two", concept_names=list("abcde"))
    curves, (said,) = said_by(lambda: [cmlib.intervention_curve(model, other) for _ in range(2)])
    assert "matched by position" in said and "trained on one" in said and len(curves[0]) == 6


@pytest.mark.filterwarnings("ignore:These")
def test_a_path_column_names_photos_only_where_they_are_needed_or_there(folder, colour_backbone):
    table, clean = folder / "samples.csv", load_dataset(folder, "colour")
    table.write_text(table.read_text("utf-8").replace("image,", "Path,"), "utf-8")
    assert load_dataset(folder, "colour").fingerprint == clean.fingerprint
    table.write_text(table.read_text("utf-8").replace("29.png", "0.png"), "utf-8")
    assert len(load_dataset(folder).test) == 6  # with stored features, it may be a slide's name


def test_a_split_is_a_whole_word_of_a_tables_name(tmp_path):
    folder = published(tmp_path / "cells", 100)
    (folder / "cells_v1_test.csv").rename(folder / "cellsTest.csv")
    for name in ("latest.csv", "retrieval.csv"):
        (folder / name).write_text("label\na\n")
    with pytest.warns(UserWarning, match="not read: 'latest.csv', 'retrieval.csv'"):
        assert len(load_dataset(folder, concepts=COLUMNS).test) == 30


def test_columns_of_a_class_table_can_be_chosen(tmp_path):
    saved(tmp_path, spots=[0, 1, 1])
    (tmp_path / "class_concepts.csv").write_text("label,Size,id,wet\na,big,17,1\nb,small,18,0\n")
    data, said = said_by(load_dataset, tmp_path, concepts=["size", "spots"])
    assert data.concept_names == ["size::big", "size::small", "spots"]
    assert data.train.c[:2].tolist() == [[1, 0, 0], [0, 1, 1]]
    assert said == ["These columns of class_concepts.csv were not chosen: 'id', 'wet'."]


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [("cp1251", ["Ќос", "кос", "гак"]), ("shift_jis", ["白鷺", "青鷺", "黒鶴"])],
)
def test_names_in_an_unknown_encoding_stay_apart(tmp_path, encoding, labels):
    saved(tmp_path, encoding, label=labels, split=[""], **{"concept::a": [0, 1]})
    data, (said,) = said_by(load_dataset, tmp_path)
    assert len(data.class_names) == 3 and "was read as latin-1" in said


@pytest.mark.parametrize(
    ("c", "y", "options"),
    [
        ({"species": ["wren ", "crow"], "big": [0, 1]}, ["crow", "wren"], {}),
        ({"big": ["no", "yes"], "label": ["yes", "no"]}, ["no", "yes"], {}),
        ({"class_id": [2, 1, 0], "big": [0, 0, 1]}, [0, 1, 2], {}),
        ({"label": [1, 0], "big": [0, 1]}, [0, 1], {"class_names": ["z", "a"]}),
        ({"label": ["a", "z"], "big": [0, 1]}, [0, 1], {"class_names": ["z", "a"]}),
        ({"Big ": [0, 1], "label": [1, 0], "id": [7, 8]}, [0, 1], {"concepts": ["big"]}),
    ],
)
def test_each_class_gets_its_own_row_of_a_class_table(c, y, options):
    y = pd.Categorical(np.resize(y, 60))
    data, said = said_by(make_dataset, np.zeros((60, 1)), pd.DataFrame(c), y, **options)
    assert data.concept_names == ["big"] and not said
    assert data.concept_table[:2, 0].tolist() == [1, 0]


def test_a_class_table_is_never_matched_by_position_in_silence():
    x, y = np.zeros((60, 1)), ["wren", "crow"] * 30
    table = pd.DataFrame({"species": ["Wren", "Crow"], "big": [0, 1]})
    with pytest.raises(InputError, match="'wren' has no row"):
        make_dataset(x, table, y, concepts=["big"])
    with pytest.warns(UserWarning, match="taken for 'crow', 'wren', in that order"):
        make_dataset(x, table[["big"]], y)


def test_columns_of_an_array_are_chosen_by_their_names():
    c = np.array([[0, 1], [1, 0]] * 30)
    data = make_dataset(c, c, c[:, 0], concept_names=["p", "q"], concepts=["q"])
    assert data.concept_names == ["q"] and data.train.c.equal(data.train.x[:, 1:])


def test_other_names_for_the_three_tables(tmp_path):
    names = "cellstrain", "cellsval", "cellstest"
    table = pd.read_csv(saved(tmp_path, **{"concept::side": ["inf", "sup"]}) / "samples.csv")
    (tmp_path / "samples.csv").rename(tmp_path / "latest.csv")
    (tmp_path / "class_concepts.json").write_text("{}")
    for name, (_, rows) in zip(names, table.groupby("split", sort=False), strict=True):
        rows.drop(columns="split").to_csv(tmp_path / f"{name}.csv", index=False)
    data, (said,) = said_by(load_dataset, tmp_path)
    assert (len(data.train), len(data.val), len(data.test)) == (40, 10, 10)
    assert data.concept_names == ["side::inf", "side::sup"]
    assert "not read: 'class_concepts.json', 'latest.csv'" in said

    (tmp_path / "cellsval.csv").rename(tmp_path / "dev.csv")
    with pytest.raises(InputError, match="60 rows"), pytest.warns(UserWarning, match="'dev.csv'"):
        load_dataset(tmp_path)


def test_the_suggested_flag_works_whatever_a_column_is_called(tmp_path):
    with pytest.raises(InputError) as error:
        load_dataset(saved(tmp_path, **{"size, cm": [0, 1], "1": [1, 0]}))
    (flag,) = shlex.split(str(error.value).rpartition("--concepts")[2].removesuffix("."))
    assert load_dataset(tmp_path, concepts=flag).concept_names == ["size, cm", "1"]
    assert load_dataset(tmp_path, concepts=["size, cm", 1]).concept_names == ["size, cm", "1"]


def test_concepts_are_not_chosen_from_an_archive(tmp_path):
    for name in ("CEBaB.zip", "CUB.tgz"):
        (tmp_path / name).touch()
        with pytest.raises(InputError, match="use keep_groups"):
            load_dataset(tmp_path / name, concepts=["food"])
