"""Figures reported in the paper (arXiv:2606.10669). None of them is a result of this code."""

import pandas as pd

# Incomplete CUB-200-2011 with 22 concepts, as fractions: the mean and the ± that the paper gives.
MAIN_RESULTS = pd.DataFrame(
    [
        ("independent", "accuracy", 0.4761, 0.0101),
        ("hybrid_lint", "accuracy", 0.7331, 0.0026),
        ("independent", "concept_auc", 0.9390, 0.0011),
        ("hybrid_lint", "concept_auc", 0.9365, 0.0022),
    ],
    columns=["model", "metric", "mean", "spread"],
)
SLOT_AUC = 0.8079  # the concept ROC-AUC of the network that has L_int and no concept loss
