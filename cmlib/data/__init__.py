"""Data sets: built in, the official CUB, CEBaB, or your own. Start at dataset.py and loading.py."""

from cmlib.imports import lazily

__getattr__, __dir__, __all__ = lazily(__name__, {"cmlib.data.loading": ["load_dataset"]})
