"""Concept models: plain modules that know nothing of training."""

from cmlib.models.base import Bottleneck, ConceptModel
from cmlib.models.bottlenecks import CBM, BlackBox, DeepHybridCBM, HybridCBM, LogitCBM, MaskedModel
from cmlib.models.embeddings import CEM, ProbCBM
from cmlib.models.encoders import Encoder, Trunk
from cmlib.models.images import ImageEncoder

__all__ = [
    "CBM",
    "CEM",
    "BlackBox",
    "Bottleneck",
    "ConceptModel",
    "DeepHybridCBM",
    "Encoder",
    "HybridCBM",
    "ImageEncoder",
    "LogitCBM",
    "MaskedModel",
    "ProbCBM",
    "Trunk",
]
