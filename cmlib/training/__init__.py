"""What wraps the core's loop: presets, checks, devices, checkpoints, cards and saving."""

from cmlib.imports import lazily

_EXPORTS = {
    "cmlib.evaluation": ["validate"],
    "cmlib.training.fitting": ["fit"],
    "cmlib.training.presets": ["PRESETS", "end_to_end"],
    "cmlib.training.recipes": ["MODELS", "Recipe", "build_encoder", "build_model"],
}
__getattr__, __dir__, __all__ = lazily(__name__, _EXPORTS)
