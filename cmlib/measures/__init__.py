"""Leakage and benignity in bits. docs/measures.md says how far each number can be trusted."""

from cmlib.measures import exact
from cmlib.measures.benignity import localization, overall, sufficiency
from cmlib.measures.following import conflict
from cmlib.measures.leakage import concept_leakage, leakage_scores, task_leakage
from cmlib.measures.stored import from_arrays

__all__ = [
    "concept_leakage",
    "conflict",
    "exact",
    "from_arrays",
    "leakage_scores",
    "localization",
    "overall",
    "sufficiency",
    "task_leakage",
]
