"""Leakage and benignity in bits. docs/measures.md says how far each number can be trusted."""

from cmlib.imports import lazily

_EXPORTS = {
    "cmlib.measures.arrays": ["from_arrays"],
    "cmlib.measures.benignity": ["localization", "overall", "sufficiency"],
    "cmlib.measures.conflicts": ["conflict"],
    "cmlib.measures.leakage": ["concept_leakage", "leakage_scores", "task_leakage"],
}
__getattr__, __dir__, __all__ = lazily(__name__, _EXPORTS)
__all__.append("exact")
