"""What only the chapters need."""

from cmlib.imports import lazily

__getattr__, __dir__, __all__ = lazily(__name__, {})
