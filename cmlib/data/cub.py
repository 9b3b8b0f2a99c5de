"""The official CUB-200-2011 (Wah et al., 2011), with the 112 concepts of Koh et al. (2020)."""

import tarfile
import zlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from cmlib.data.assembly import assemble, complete_split
from cmlib.data.backbones import DEFAULT_BACKBONE
from cmlib.data.dataset import Dataset
from cmlib.data.features import extract_features
from cmlib.data.photos import Photo
from cmlib.errors import InputError, explained
from cmlib.progress import progress
from cmlib.storage import cache_dir, cached, digest

NAME, HOME = "CUB", "https://data.caltech.edu/records/65de6-vp158"
ARCHIVE = "CUB_200_2011.tgz"
URL = f"{HOME}/files/{ARCHIVE}?download=1"
SHA256 = "0c685df5597a8b24909f6a7c9db6d11e008733779a671760afef78feb49bf081"
DAMAGED = (tarfile.TarError, EOFError, zlib.error)
NOT_VISIBLE = 1  # a certainty id

# Counted from 1, as in attributes.txt. Frozen, because deriving them again depends on the split.
_IDS = """
2 5 7 8 11 15 16 21 22 24 26 30 31 36 37 39 41 45 46 51 52 54 55 57 58 60 64 65 70 71 73 76 81 85 91
92 94 100 102 107 111 112 117 118 120 126 127 132 133 135 146 150 152 153 154 158 159 164 165 169
173 179 180 182 184 188 189 194 195 197 199 203 204 209 210 212 213 214 219 221 222 226 236 237 239
240 241 243 244 245 250 254 255 260 261 263 269 275 278 284 290 293 294 295 299 300 305 306 309 310
311 312
"""
CONCEPT_IDS = list(map(int, _IDS.split()))


def find_root(folder: Path) -> Path | None:
    """The folder that holds images.txt: this one, or CUB_200_2011 one or two levels down."""
    places = (folder, folder / "CUB_200_2011", folder / "CUB_200_2011" / "CUB_200_2011")
    return next((place for place in places if (place / "images.txt").is_file()), None)


def is_copy(path: Path) -> bool:
    return bool(find_root(path)) or (path.is_file() and path.suffix in (".tgz", ".gz", ".tar"))


def read(source: Path) -> Path:
    """The root of a folder or of an archive. No member may be unpacked outside its cache entry."""

    def unpack(folder: Path) -> None:
        problem = f"Replace {source}, which is cut short or unsafe"
        with explained(problem, *DAMAGED), tarfile.open(source) as tar:
            tar.extractall(folder, progress("Unpacking files", tar), filter="data")

    key = digest(str(source.resolve()), source.stat().st_size, source.stat().st_mtime_ns)
    root = find_root(source if source.is_dir() else cached(cache_dir() / "cub" / key, unpack, Path))
    if root is None:
        raise InputError(f"{source} is not CUB-200-2011: it has no CUB_200_2011/images.txt.")
    return root


def load(
    root: Path, backbone: str | None, crop: bool, seed: int, device: str, fine_tune: bool
) -> Dataset:
    classes = _rows(root / "classes.txt", name=str).sort_index()["name"]
    images = _rows(root / "images.txt", path=str)
    images["y"] = _rows(root / "image_class_labels.txt", images.index, y=int)["y"] - 1
    is_train = _rows(root / "train_test_split.txt", images.index, flag=int)["flag"] == 1
    boxes = _rows(root / "bounding_boxes.txt", images.index, x=float, y=float, w=float, h=float)
    corners = [(round(x), round(y), round(x + w), round(y + h)) for x, y, w, h in boxes.to_numpy()]
    paths = [root.resolve() / "images" / path for path in images["path"]]
    photos = [Photo(path, box if crop else None) for path, box in zip(paths, corners, strict=True)]

    # attributes.txt unpacks beside CUB_200_2011/, and people move it.
    places = [at / "attributes.txt" for at in (root, root / "attributes", root.resolve().parent)]
    names = _rows(next(filter(Path.is_file, places), places[0]), CONCEPT_IDS, name=str)["name"]
    y = pd.Categorical.from_codes(images["y"], classes)
    c = pd.DataFrame(vote(root, images["y"][is_train], len(classes))[y.codes], columns=names)
    split = complete_split(np.where(is_train, "train", "test"), y.codes, seed)
    backbone = backbone or DEFAULT_BACKBONE
    x = None if fine_tune else extract_features(photos, backbone, device)
    return assemble("cub-cropped" if crop else "cub", x, c, y, split, photos, backbone=backbone)


def _rows(path: Path, ids: Iterable[int] | None = None, /, **columns: type) -> pd.DataFrame:
    """The rows with these ids, of a space-separated file. Fields after `columns` are ignored."""
    types = {"id": int, **columns}
    with explained(f"Cannot read {path}", OSError, ValueError):
        rows = pd.read_csv(path, sep=r"\s+", names=[*types], usecols=range(len(types)), dtype=types)
        table = rows.set_index("id").reindex(ids)
    if (missing := table.index[table.isna().any(axis=1)]).size:
        raise InputError(f"{path} has no row for id {missing[0]}.")
    return table


def vote(root: Path, training: pd.Series, n_classes: int) -> np.ndarray:
    """Each species' concepts (classes, 112), by majority. `training` holds the voting images' classes.

    An "absent" from someone who could not see the part is no vote, and a tie counts as present.
    """
    path = root / "attributes" / "image_attribute_labels.txt"
    labels = _rows(path, attribute=int, present=int, certainty=int)
    if (missing := training.index.difference(labels.index.unique())).size:
        raise InputError(f"{path} has no rows for image {missing[0]}: it may be cut short.")
    labels = labels[labels.index.isin(training.index)]
    ballot = np.select([labels["present"] == 1, labels["certainty"] == NOT_VISIBLE], [1, 0], -1)
    margin = np.zeros((n_classes, max(labels["attribute"].max(), *CONCEPT_IDS) + 1), int)
    np.add.at(margin, (training.loc[labels.index], labels["attribute"]), ballot)
    return (margin[:, CONCEPT_IDS] >= 0).astype(np.float32)
