import cmlib
from cmlib.cli import main


def test_the_parts_are_listed_and_only_ours_are_emptied(small, cache, capsys):
    cmlib.train(small, cmlib.Recipe(epochs=1))
    for name in ("features/a.npy", "thesis.tex"):
        (cache / name).parent.mkdir(exist_ok=True)
        (cache / name).write_bytes(bytes(2_000_000))
    assert main(["cache"]) == 0
    sizes = dict(line.split()[:2] for line in capsys.readouterr().out.splitlines()[1:])
    assert (sizes["features"], sizes["images"]) == ("2.0", "0.0") and float(sizes["fits"]) > 0

    assert main(["cache", "--clear", "fits"]) == 0
    assert not (cache / "fits").exists() and (cache / "features/a.npy").exists()
    assert main(["cache", "--clear"]) == 0
    assert [path.name for path in cache.iterdir()] == ["thesis.tex"]


def test_an_unknown_part_is_refused(cache, capsys):
    for part in ("..", "", "fit"):
        assert main(["cache", "--clear", part]) == 2
        assert "Choose from: fits, measures" in capsys.readouterr().err
