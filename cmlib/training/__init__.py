"""How a model is trained. Read loop.py first: the other files keep details out of its way."""

from cmlib.evaluation import validate
from cmlib.training.loop import fit

__all__ = ["fit", "validate"]
