import numpy as np
import pandas as pd
import pytest
from PIL import Image

from cmlib import InputError, load_dataset
from cmlib.data.photos import features
from cmlib.data.photos.files import Photo


def test_features_are_extracted_once_and_follow_content(folder, colour_backbone, monkeypatch):
    monkeypatch.setattr(features, "CHUNK", 10)
    data = load_dataset(folder, "colour")
    np.testing.assert_allclose(data.train.x[:, 0] * 255, 8 * np.arange(18), atol=1e-3)
    assert sum(colour_backbone) == 30

    moved = folder.rename(folder.with_name("moved"))
    assert load_dataset(moved, "colour").fingerprint == data.fingerprint
    assert sum(colour_backbone) == 30

    Image.new("RGB", (5, 5), "blue").save(moved / "images" / "0.png")
    assert load_dataset(moved, "colour").train.x[0].tolist() == [0, 0, 1]
    assert sum(colour_backbone) == 40


def test_an_interrupted_extraction_goes_on_where_it_stopped(folder, colour_backbone, monkeypatch):
    monkeypatch.setattr(features, "CHUNK", 10)
    real_open = Photo.open

    def interrupt(photo):
        if photo.path.name == "25.png":
            raise KeyboardInterrupt
        return real_open(photo)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Photo, "open", interrupt)
        load_dataset(folder, "colour")
    load_dataset(folder, "colour")
    assert colour_backbone == [10, 10, 10]


def test_every_unreadable_image_is_listed(folder, colour_backbone):
    (folder / "images" / "3.png").write_text("not a picture")
    (folder / "images" / "17.png").unlink()
    with pytest.raises(InputError, match=r"(?s)2 of 30 images.*3\.png.*17\.png"):
        load_dataset(folder, "colour")


def test_an_unknown_backbone_lists_what_would_work(folder):
    with pytest.raises(InputError, match="(?s)'resnet81'.*dinov2-small.*stored features for: mine"):
        load_dataset(folder, "resnet81")


@pytest.mark.parametrize("backbone", ["resnet18", "dinov2-small"])
def test_real_backbones_give_the_supplied_features(real_data, backbone):
    source = real_data / "cub2010-200"
    names = pd.read_csv(source / "samples.csv")["image"][::1000]
    ours = features.extract_features([Photo(source / name) for name in names], backbone)
    supplied = np.load(source / f"features-{backbone}.npy")[::1000]
    np.testing.assert_allclose(ours, supplied, atol=0.02)
