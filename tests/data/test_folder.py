import io
import shutil

import numpy as np
import pandas as pd
import pytest
import torch

from cmlib import InputError, load_dataset, make_dataset
from cmlib.cli import main
from cmlib.data.assembly import complete_split
from cmlib.data.dataset import INCOMPLETE_CUB_GROUPS


def edit(path, old, new):
    path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")


def test_a_folder_loads_in_file_order_and_is_not_written_to(folder):
    before = sorted(folder.rglob("*"))
    data = load_dataset(folder)
    assert (data.name, data.backbone) == ("birds", "mine")
    assert data.class_names == ["crow", "wren", "émeu"]
    assert data.groups == {"size": [0, 2], "colour": [1], "flies": [3]}
    assert data.train.x.dtype == torch.float32
    assert data.val.x[:, 0].tolist() == [18, 19, 20, 21, 22, 23]
    assert data.test.y.tolist() == [1, 0, 2, 1, 0, 2]
    assert data.test.c[:3].tolist() == [[1, 0, 0, 1], [0, 1, 0, 1], [0, 0, 1, 0]]
    assert data.concept_table.tolist() == [[0, 1, 0, 1], [1, 0, 0, 1], [0, 0, 1, 0]]
    assert data.picture(1).getpixel((0, 0)) == (200, 0, 0)
    assert sorted(folder.rglob("*")) == before
    namesake = load_dataset(folder.rename(folder.with_name("aviary")))
    assert (namesake.name, namesake.origin, namesake.is_built_in) == ("aviary", "", False)


def test_keep_groups_and_incomplete(folder):
    data = load_dataset(folder)
    kept = data.keep_groups(["flies", "size"])
    assert kept.concept_names == ["size::small", "size::large", "flies"]
    assert torch.equal(kept.val.c, data.val.c[:, [0, 2, 3]])
    assert data.incomplete() is data
    names = [f"{group.upper()}::a" for group in ("has_size", *INCOMPLETE_CUB_GROUPS)]
    shouted = make_dataset(np.eye(20), np.ones((20, 8)), np.arange(20) % 2, concept_names=names)
    assert shouted.incomplete().concept_names == names[1:]
    for choice, message in ((["sise"], "'sise'.*size, colour, flies"), ([], "at least one")):
        with pytest.raises(InputError, match=message):
            data.keep_groups(choice)


@pytest.mark.parametrize(
    ("marks", "sizes"),
    [
        ([""] * 100, (60, 20, 20)),
        (["train"] * 50 + ["test"] * 50, (40, 10, 50)),
        (["train"] * 50 + ["val"] * 50, (40, 50, 10)),
        ([""] * 50 + ["test"] * 50, (40, 10, 50)),
        ([""] + ["train"] * 49 + ["test"] * 50, (40, 10, 50)),
    ],
)
def test_what_is_missing_of_a_split_is_drawn_stratified_and_seeded(marks, sizes):
    marks, y = np.array(marks), np.arange(100) % 5
    split = complete_split(marks, y, seed=0)
    for name, size in zip(("train", "val", "test"), sizes, strict=True):
        assert np.bincount(y[split == name]).tolist() == [size // 5] * 5
    held_out = np.isin(marks, ["val", "test"])
    assert (split[held_out] == marks[held_out]).all()
    assert (split == complete_split(marks, y, seed=0)).all()
    assert (split != complete_split(marks, y, seed=1)).any()
    # A class with one sample keeps it for training.
    assert set(complete_split(np.full(20, ""), np.arange(20), seed=0)) == {"train"}


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace(",", ";").encode(),
        lambda text: text.replace(",", "\t").encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("cp1252"),
        lambda text: ("Birds, 2026\n\n" + text.replace("\n", ",,\n,,\n")).encode(),
        lambda text: text.replace("label", " Label ").replace(",val", ", Validation").encode(),
        lambda text: text.replace(",1", ",TRUE").replace(",0", ',"0,0"').encode(),
        lambda text: text.replace("/", "\\").encode(),
        lambda text: text.replace(",1", ",yes").replace(",0", ",No").replace("::", " :: ").encode(),
        lambda text: text.replace(",1", ",1.0").encode(),
        lambda text: text.replace("\n", "\n" + text.splitlines(True)[0], 2).encode(),
        lambda text: pd.read_csv(io.StringIO(text)).assign(**{"Unnamed: 0": 1}).to_csv().encode(),
    ],
)
def test_tables_as_people_save_them(folder, save):
    clean = load_dataset(folder)
    for path in folder.glob("*.csv"):
        path.write_bytes(save(path.read_text("utf-8")))
    data = load_dataset(folder)
    assert data.fingerprint == clean.fingerprint
    assert data.picture(0) == clean.picture(0)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("samples.csv", "4.png,crow", "4.png,rook", "samples.csv, line 6: 'rook' has no row"),
        ("samples.csv", "4.png,crow", "4.png,", "line 6: '' marks a missing"),
        ("samples.csv", "0.png,wren,train", "0.png,wren,later", "line 2: 'later' is not train"),
        ("samples.csv", "29.png", "0.png", "line 31: images/0.png is in both train and test"),
        ("samples.csv", "29.png", "../images/0.png", "line 31: .* is in both train and test"),
        ("samples.csv", "label", "species", "has no 'label' column"),
        ("class_concepts.csv", "crow,0,1", "crow,0,2", "line 4: colour::black is 2,"),
        ("class_concepts.csv", "crow,0,1", "crow,0,0,1", "line 4: 6 cells under 5 columns"),
        ("class_concepts.csv", "crow", "wren", "class table has 'wren' twice"),
        ("class_concepts.csv", "flies", "size::small", "header .* 'size::small' twice"),
    ],
)
def test_a_bad_table_is_refused_by_line_and_value(folder, file, old, new, message):
    edit(folder / file, old, new)
    with pytest.raises(InputError, match=message):
        load_dataset(folder)


def test_bad_features_are_refused(folder):
    for message, features in {
        r"\(29, 2\), but needs 30 rows": np.zeros((29, 2)),
        r"shape \(30,\)": np.zeros(30),
        "row 7 .*infinity": np.where(np.eye(30, 2, -7), np.inf, 0),
        "Cannot read": np.full((30, 2), None),
    }.items():
        np.save(folder / "features-mine.npy", features)
        with pytest.raises(InputError, match=message):
            load_dataset(folder)


@pytest.mark.parametrize("in_the_class_table", ["label", "Diagnosis"])
def test_columns_may_have_other_names(folder, in_the_class_table):
    clean = load_dataset(folder)
    table = pd.read_csv(folder / "samples.csv")
    table["split"] = table["split"].map({"train": 0, "val": 1, "test": 2})
    table.set_axis(["img", "diagnosis", "split"], axis=1).to_csv(folder / "samples.csv")
    edit(folder / "class_concepts.csv", "label", in_the_class_table)
    with pytest.raises(InputError, match="'img', 'diagnosis', 'split'.*label="):
        load_dataset(folder)
    with pytest.raises(InputError, match="'img' with image="), pytest.warns(match="'img'"):
        load_dataset(folder, "resnet18", label="diagnosis")
    data = load_dataset(folder / "samples.csv", label="diagnosis", image="img")
    assert data.fingerprint == clean.fingerprint and data.picture(0) == clean.picture(0)


@pytest.mark.slow
def test_the_command_takes_the_columns_names(folder, tmp_path):
    edit(folder / "samples.csv", "image,label", "img,diagnosis")
    options = f"--dataset {folder} --label diagnosis --image img --out {tmp_path}/out"
    assert main(f"run 04 --profile smoke -p main_only True {options}".split()) == 0
    assert len(pd.read_csv(tmp_path / "out" / "main_results.csv"))


def test_a_path_column_names_photos_only_where_they_are_needed_or_there(folder, colour_backbone):
    clean = load_dataset(folder, "colour")
    edit(folder / "samples.csv", "image,", "Path,")
    assert load_dataset(folder, "colour").fingerprint == clean.fingerprint
    edit(folder / "samples.csv", "29.png", "0.png")
    assert len(load_dataset(folder).test) == 6  # with stored features, it may be a slide's name


@pytest.mark.parametrize("options", [{}, {"backbone": "fake"}, {"images": True, "image_size": 16}])
def test_our_split_keeps_one_photo_on_one_side(folder, colour_backbone, options):
    copies = "images" if options else "copies"
    shutil.copytree(folder / "images", folder / "copies")
    rows = [f"{at}/{row}.png,{row % 2},{row % 2}" for at in ("copies", copies) for row in range(30)]
    (folder / "samples.csv").write_text("\n".join(["image,label,concept::a", *rows]))
    (folder / "class_concepts.csv").unlink()
    np.save(folder / "features-mine.npy", np.arange(60)[:, None])
    data = load_dataset(folder, **options)
    train, val, test = ({photo.path.name for photo in album} for album in data.pictures.values())
    assert (len(train), len(val), len(test)) == (18, 6, 6)


def test_a_choice_from_real_cub_is_never_overridden(real_data):
    small, full = "has_size::small_(5_-_9_in)", load_dataset(real_data / "cub2011")
    one = load_dataset(real_data / "cub2011", concepts=[small]).incomplete()
    assert one.test.c.equal(full.test.c[:, [full.concept_names.index(small)]])
    eight = [*INCOMPLETE_CUB_GROUPS, "has_size"]
    assert list(load_dataset(real_data / "cub2011", concepts=eight).incomplete().groups) == eight
    assert len(full.keep_groups(eight).incomplete().groups) == 8
    assert (len(full.groups), len(full.incomplete().concept_names)) == (28, 22)
