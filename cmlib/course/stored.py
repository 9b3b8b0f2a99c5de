"""Results that a run does not compute: the paper's own, and those that the project committed."""

from pathlib import Path

import pandas as pd

from cmlib.storage import PACKAGE, checkout

# As the paper (arXiv:2606.10669) reports them for CUB-200-2011 with 22 concepts, in percent
PAPER = pd.DataFrame(
    {
        "accuracy": {"independent": 47.61, "hybrid_lint": 73.31},
        "concept_auc": {"independent": 93.90, "hybrid_lint": 93.65, "dnn_lint": 80.79},
    }
)

# Our committed folders of real data
CUB_FROZEN, CUB_FINE_TUNED = "cub2011-resnet18", "cub2011-fine-tuned"
CEBAB = "cebab-all-MiniLM-L6-v2"
NAMES = {CUB_FROZEN: "CUB", CEBAB: "CEBaB"}
SOURCES = {
    CUB_FROZEN: "CUB-200-2011 crops with frozen resnet18 features",
    CEBAB: "CEBaB with frozen all-MiniLM-L6-v2 features",
}


def stored_file(folder: str, name: str) -> Path:
    return (checkout() or PACKAGE) / "figures" / folder / name


def stored_table(folder: str, name: str) -> pd.DataFrame:
    return pd.read_csv(stored_file(folder, f"{name}.csv"))
