"""Concept models, interventions and the paper's loss, L_int.

A concept is an attribute that people understand, such as "red wing". A concept model predicts the
concepts and then the label, so an expert can correct a concept: that is an intervention. L_int is
the loss on the label after every concept has been corrected.

This folder needs only torch and numpy, and you can copy it into a project of your own. A "chapter"
is the notebook of our course that teaches the function. Read the files in this order:

    interface.py    What a concept model is: encode, intervene and predict
    models.py       The CBM, the Hybrid CBM and the CEM
    losses.py       L_y, L_c and L_int
    loop.py         A training step, and the epochs around it
    recipe.py       The settings of training, and the optimiser that they describe
    evaluation.py   Accuracy, concept ROC-AUC and the intervention curve

With inputs x (n, d), concepts c (n, k) and labels y (n,) in each `Split(x, c, y)`:

    model = HybridCBM(Encoder(train.x, width=256, dropout=0.2), k, n_classes, r=32, dropout=0.5)
    train_model(model, train, val, Recipe(lambda_int=5))
    print(accuracy_curve(model, encode_all(model, test.x), test.c, test.y))
"""

from importlib import import_module
from typing import Any


class InputError(ValueError):
    """Bad input. Its message says what is wrong."""


_FILES = {
    "interface": ["Bottleneck", "ConceptModel", "Split"],
    "models": ["CBM", "CEM", "Encoder", "HybridCBM"],
    "losses": ["concept_loss", "intervention_loss", "task_loss"],
    "loop": ["Trainer", "train_model"],
    "recipe": ["Recipe", "independently", "jointly", "sequentially"],
    "evaluation": ["accuracy_curve", "concept_auc", "encode_all"],
}
__all__ = ["InputError", *(name for names in _FILES.values() for name in names)]


def __getattr__(name: str) -> Any:
    """Import a name on first use, so that a program that needs only InputError loads no torch."""
    for file, names in _FILES.items():
        if name in names:
            return getattr(import_module(f".{file}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
