"""What `import cmlib` offers."""

from cmlib.auditing import audit
from cmlib.data import load_dataset
from cmlib.data.arrays import make_dataset
from cmlib.data.dataset import Dataset
from cmlib.errors import InputError
from cmlib.explorers import InterventionExplorer
from cmlib.fits import train
from cmlib.interventions import intervention_curve
from cmlib.losses import intervention_loss
from cmlib.models import Bottleneck, ConceptModel
from cmlib.presets import PRESETS, end_to_end
from cmlib.recipes import Recipe
from cmlib.saving import load, save
from cmlib.training import fit

__all__ = [
    "PRESETS",
    "Bottleneck",
    "ConceptModel",
    "Dataset",
    "InputError",
    "InterventionExplorer",
    "Recipe",
    "audit",
    "end_to_end",
    "fit",
    "intervention_curve",
    "intervention_loss",
    "load",
    "load_dataset",
    "make_dataset",
    "save",
    "train",
]
