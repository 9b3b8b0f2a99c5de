import hashlib

import cmlib
from cmlib import measures
from cmlib.cli import main
from cmlib.data import cebab

KEY = "0123456789abcdef01234567"
OURS = [
    f"features/{KEY}.npy",
    f"measures/task-{KEY}.json",
    f"fits/hybrid-{KEY}/checkpoint",
    f"fits/hybrid-{KEY}/.partial-89abcdef-model.safetensors",
    f"jobs/hybrid-{KEY}.job",
    f"jobs/data-{KEY}.pt",
    f"locks/.{KEY}.lock",
    ".partial-89abcdef-CUB_200_2011.tgz",
    ".CUB_200_2011.tgz.lock",
    "jobs/slurm/17_0_0_log.err",
    f"cub/{KEY}/CUB_200_2011/images.txt",
]
SOMEONE_ELSES = [
    "thesis.tex",
    "images/mine.jpg",
    f"images/{KEY}.jpg",
    "features/a.npy",
    "fits/best.safetensors",
    "cub/CUB_200_2011/images.txt",
    "cebab/notes.txt",
    "jobs/slurm/train.sh",
    "CUB_200_2011.tgz",
]


def files(cache):
    return {path.relative_to(cache).as_posix() for path in cache.rglob("*") if path.is_file()}


def test_the_parts_are_listed_and_only_ours_are_emptied(
    small, pictures, cache, capsys, monkeypatch
):
    measures.exact.missing_information(small.world)
    cmlib.train(small, cmlib.Recipe(epochs=1))
    for name in [*OURS, *SOMEONE_ELSES, cebab.ARCHIVE]:
        (cache / name).parent.mkdir(exist_ok=True, parents=True)
        (cache / name).write_bytes(bytes(1_000_000))
    monkeypatch.setattr(cebab, "SHA256", hashlib.sha256(bytes(1_000_000)).hexdigest())
    assert main(["cache"]) == 0
    sizes = dict(line.split()[:2] for line in capsys.readouterr().out.splitlines()[1:])
    assert (sizes["features"], sizes["images"], sizes["cebab"]) == ("1.0", "0.0", "1.0")

    before = files(cache)
    assert main(["cache", "--clear", "fits"]) == 0
    removed = {name for name in before if name.startswith("fits/")} - set(SOMEONE_ELSES)
    assert files(cache) == before - removed
    assert main(["cache", "--clear"]) == 0
    assert files(cache) == set(SOMEONE_ELSES)
    assert main(["cache", "--clear", ".."]) == 2 and "Choose from: fits" in capsys.readouterr().err
