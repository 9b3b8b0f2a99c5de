"""What `import cmlib` offers."""

from cmlib.course.comparison import compare
from cmlib.course.explorers import InterventionExplorer
from cmlib.data import load_dataset
from cmlib.data.arrays import make_dataset
from cmlib.data.dataset import Dataset
from cmlib.errors import InputError
from cmlib.fits import train
from cmlib.interventions import intervention_curve
from cmlib.losses import intervention_loss
from cmlib.measures.audit import audit
from cmlib.models import Bottleneck, ConceptModel
from cmlib.recipes import PRESETS, Recipe, end_to_end
from cmlib.training import fit
from cmlib.training.saving import load, save
from cmlib.training.using import predict

__all__ = [
    "PRESETS",
    "Bottleneck",
    "ConceptModel",
    "Dataset",
    "InputError",
    "InterventionExplorer",
    "Recipe",
    "audit",
    "compare",
    "end_to_end",
    "fit",
    "intervention_curve",
    "intervention_loss",
    "load",
    "load_dataset",
    "make_dataset",
    "predict",
    "save",
    "train",
]
