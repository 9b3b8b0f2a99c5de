"""The cache of fits (jobs.py), and the workers that fill it (sweeps.py)."""

from cmlib.imports import lazily

_EXPORTS = {"cmlib.fits.jobs": ["Job", "train"], "cmlib.fits.sweeps": ["train_all"]}
__getattr__, __dir__, __all__ = lazily(__name__, _EXPORTS)
