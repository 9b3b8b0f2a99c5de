"""Concept models: plain modules that know nothing of training."""

from cmlib.models.base import Bottleneck, ConceptModel, Encoder
from cmlib.models.bottlenecks import CBM, BlackBox, DeepHybridCBM, HybridCBM, LogitCBM, MaskedModel
from cmlib.models.embeddings import CEM, ProbCBM

__all__ = [
    "CBM",
    "CEM",
    "BlackBox",
    "Bottleneck",
    "ConceptModel",
    "DeepHybridCBM",
    "Encoder",
    "HybridCBM",
    "LogitCBM",
    "MaskedModel",
    "ProbCBM",
]
