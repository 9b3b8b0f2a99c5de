"""From pictures and texts to a model's inputs, as features or pixels. All are cached by content."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cmlib.core.interface import Split
from cmlib.data import backbones
from cmlib.data.backbones import PINNED, Backbone, canonical, load_backbone
from cmlib.data.dataset import SPLITS, Dataset
from cmlib.data.photos import Album, Photo, contents, middle, middle_square, reading, resized
from cmlib.devices import CPU, choose_device, seeded, visiting
from cmlib.models.images import ImageEncoder
from cmlib.progress import progress
from cmlib.storage import cache_dir, cached, cached_array, code_version, digest

CHUNK = 256  # pictures in a cache entry, which is all that an interruption loses
TEXTS = 64  # in a batch
LONGEST = 1024  # numbers in a flattened input
AUTHORS_SIZE = 299  # pixels


def cached_features(
    key: object, encoder: Callable[[], ImageEncoder], pictures: Callable[[], Tensor], device: str
) -> Tensor:
    """Features (n, d) of uint8 pictures. Only if `key` is new are `encoder` and `pictures` called."""

    @torch.no_grad()
    def extract() -> np.ndarray:
        network = encoder().eval()
        with visiting(network, choose_device(device), "Lower image_size or use a smaller backbone"):
            return network.features(pictures()).cpu().numpy()

    key = digest(key, code_version("data", "models"))
    return torch.from_numpy(cached_array("features", key, extract))


def cache_features(model: nn.Module, device: str | None) -> None:
    """From now on, a fine-tuned backbone runs once for each batch of pictures, on `device`.

    Its features are cached by its weights and the pictures. With None, it stops doing that.
    """
    for module in model.modules():
        if isinstance(module, ImageEncoder):
            module.feature_cache = partial(_fine_tuned_features, device) if device else None


def _fine_tuned_features(device: str, encoder: ImageEncoder, x: Tensor) -> Tensor:
    key = digest(x, *encoder.state_dict().values())
    return cached_features(key, lambda: encoder, lambda: x, device).to(x.device)


def _version(name: str, backbone: Callable[[], Backbone]) -> str:
    """A pinned backbone's name. Any other can change under its name, so its weights are hashed."""
    if canonical(name) in PINNED:
        return canonical(name)
    return digest(backbone().size, *backbone().encoder().state_dict().values())


def extract_features(photos: Sequence[Photo], name: str, device: str = "auto") -> Tensor:
    """One float32 row for each photo, from the pretrained backbone with this name."""
    backbone, rows = cache(partial(load_backbone, name)), []
    version = _version(name, backbone)

    def pixels(chunk: Sequence[Photo]) -> Tensor:
        each = [resized(photo.open(), backbone().size) for photo in chunk]
        return torch.from_numpy(np.array(each)).permute(0, 3, 1, 2)

    with reading(photos):
        for start in progress(f"{name}: batches of photos", range(0, len(photos), CHUNK)):
            chunk = photos[start : start + CHUNK]
            key, pictures = (version, contents(chunk)), partial(pixels, chunk)
            rows.append(cached_features(key, lambda: backbone().encoder(), pictures, device))
    return torch.cat(rows)


def frozen_features(data: Dataset, device: str = "auto") -> Dataset:
    """A data set with rows of features: those of its backbone, before any fine-tuning.

    Other inputs are flattened, and if they are long, neighbouring numbers are averaged.
    """
    if isinstance(data.train.x, Tensor) and data.train.x.dim() == 2:
        return data
    backbone = cache(partial(load_backbone, str(data.backbone)))
    version = _version(str(data.backbone), backbone) if data.has_images else ""

    def features(x: Tensor) -> Tensor:
        if data.has_images:
            return cached_features(digest(version, x), lambda: backbone().encoder(), x.cpu, device)
        flat = x.to("cpu").flatten(1).float()
        return F.adaptive_avg_pool1d(flat, min(flat.shape[1], LONGEST))

    def extracted(split: Split) -> Split:
        with seeded(0, CPU):  # a user's transforms may be random
            rows = [features(x) for x in progress("Features: batches", split.x.split(CHUNK))]
        return replace(split, x=torch.cat(rows))

    train, val, test = map(extracted, (data.train, data.val, data.test))
    return replace(data, train=train, val=val, test=test)


def with_images(data: Dataset, size: int, centre_crop: bool | str = False) -> Dataset:
    """`data` with its pictures as `x`, `size` pixels square. Every split shows a bird in one shape.

    Either all photos are resized whole, or with `centre_crop` none is stretched: training gets each
    photo's middle square, and the other splits get its middle pixels. That is the author's way, so
    "auto" chooses it at the author's size, if most photos are at least that large.
    """
    albums = {name: each for name, each in data.pictures.items() if isinstance(each, Album)}

    def decoded(split: str) -> Split:
        """With its pictures as uint8 (n, 3, size, size), decoded once and mapped from the cache."""
        frame = (middle_square if split == "train" else middle) if centre_crop else resized
        n = len(data.split(split))

        def decode(path: Path) -> None:
            with path.open("wb") as file, ThreadPoolExecutor() as pool:
                each = pool.map(lambda i: frame(data.picture(i, split), (size, size)), range(n))
                for pixels in progress("Decoding pictures", each, total=n):
                    file.write(pixels.transpose(2, 0, 1).tobytes())

        source = contents(albums[split]) if albums else (data.fingerprint, split)  # drawn pictures
        name = digest(source, size, frame.__name__, code_version("data"))
        path, shape = cache_dir() / "images" / f"{name}.u8", (n, 3, size, size)
        x = cached(path, decode, lambda file: np.memmap(file, np.uint8, "c").reshape(shape))
        return replace(data.split(split), x=torch.from_numpy(x))

    with reading([photo for album in albums.values() for photo in album]):
        if centre_crop == "auto":
            some = range(0, len(data.test), max(len(data.test) // 50, 1))
            usual = np.median([min(data.picture(index).size) for index in some])
            centre_crop = bool(size == AUTHORS_SIZE and usual >= size)
        train, val, test = map(decoded, SPLITS)
    cropped = bool(centre_crop)
    return replace(data, train=train, val=val, test=test, world=None, centre_cropped=cropped)


def text_features(texts: Sequence[str], name: str, device: str = "auto") -> Tensor:
    """A row for each text: the mean of its tokens' vectors. They are extracted once, and cached."""
    key = [backbones.text_source(name), list(texts), code_version("data")]
    if backbones.text_source(name) not in backbones.REVISIONS:  # it can change under its name
        tokenizer, network = backbones.load_text_encoder(name)
        tokens = tokenizer(list(texts), truncation=True)["input_ids"]
        key += [tokens, network.config.to_dict(), *network.float().state_dict().values()]
    return torch.tensor(cached_array("features", digest(*key), partial(embed, texts, name, device)))


def embed(texts: Sequence[str], name: str, device: str = "auto") -> np.ndarray:
    """The mean of each text's token vectors.

    Unlike sentence-transformers, we do not normalise the vectors, and we read up to the tokenizer's
    own limit. Saved models depend on both: see docs/data.md.
    """
    tokenizer, network = backbones.load_text_encoder(name)
    where = choose_device(device)
    network = network.eval().to(where)
    order, rows = np.argsort([len(text) for text in texts], kind="stable"), []  # less padding
    for start in progress(f"{name}: batches", range(0, len(texts), TEXTS)):
        batch = [texts[i] for i in order[start : start + TEXTS]]
        tokens = tokenizer(batch, padding=True, truncation=True, return_tensors="pt").to(where)
        with torch.no_grad():
            vectors, real = network(**tokens).last_hidden_state, tokens["attention_mask"][..., None]
        rows.append(((vectors * real).sum(1) / real.sum(1)).float().cpu())
    features = torch.cat(rows).numpy()[order.argsort()]
    # A dead unit is about 1e-32. Arithmetic on such numbers is very slow, so they become zeros.
    return features * (abs(features) > 1e-20)
