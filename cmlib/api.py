"""What `import cmlib` offers."""

from cmlib.data import load_dataset
from cmlib.data.dataset import Dataset
from cmlib.errors import InputError
from cmlib.fits import train
from cmlib.interventions import intervention_curve
from cmlib.losses import intervention_loss
from cmlib.models import Bottleneck, ConceptModel
from cmlib.presets import PRESETS
from cmlib.recipes import Recipe
from cmlib.training import fit

__all__ = [
    "PRESETS",
    "Bottleneck",
    "ConceptModel",
    "Dataset",
    "InputError",
    "Recipe",
    "fit",
    "intervention_curve",
    "intervention_loss",
    "load_dataset",
    "train",
]
