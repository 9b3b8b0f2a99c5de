"""Concept models, interventions and benign leakage. docs/api.md describes what is exported.

The paper's method is in `core/`, so start reading there. Everything else serves it, and
docs/contributing.md has the map.
"""

from cmlib.imports import keep_old_paths, lazily

__version__ = "0.1.0"

_EXPORTS = {
    "cmlib.comparison": ["compare"],
    "cmlib.core": ["Bottleneck", "ConceptModel", "InputError", "intervention_loss"],
    "cmlib.data.arrays": ["make_dataset"],
    "cmlib.data.dataset": ["Dataset"],
    "cmlib.data.loading": ["load_dataset"],
    "cmlib.explorer": ["InterventionExplorer"],
    "cmlib.fits.jobs": ["train"],
    "cmlib.interventions": ["intervention_curve"],
    "cmlib.measures.audit": ["audit"],
    "cmlib.prediction": ["predict"],
    "cmlib.training.fitting": ["fit"],
    "cmlib.training.presets": ["PRESETS", "end_to_end"],
    "cmlib.training.recipes": ["Recipe"],
    "cmlib.training.saving": ["load", "save"],
}
__getattr__, __dir__, __all__ = lazily(__name__, _EXPORTS)

keep_old_paths()
