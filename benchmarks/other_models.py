"""Settings for MixCEM, IntCEM and the post-hoc CBMs, compared on validation data with seed 0.

python benchmarks/other_models.py DATASET

A model takes the setting with the largest area under the curve, which is the author's rule. For a
post-hoc CBM, that is the mean of its areas without and with L_int.
"""

import sys
from dataclasses import replace

import cmlib
from cmlib.models import PostHocCBM, PostHocHybridCBM


def with_c(parent: type, c: float) -> type:
    return type(parent.__name__, (parent,), {"SVM_C": c})


def methods() -> dict[str, object]:
    presets, tried = cmlib.PRESETS, {}
    for name in ("mixcem", "intcem"):
        for weight, dropout in ((1, 0), (1, 0.5), (10, 0.5)):
            recipe = replace(presets[name], lambda_concept=weight, residual_dropout=dropout)
            tried[f"{name}: λ_c {weight}, embedding dropout {dropout}"] = recipe
    for name, parent in (("posthoc", PostHocCBM), ("posthoc_hybrid", PostHocHybridCBM)):
        for c, dropout in ((1, 0), (0.001, 0), (0.001, 0.5)):
            for preset in (name, f"{name}_lint"):
                recipe = replace(presets[preset], dropout=dropout)
                tried[f"{preset}: C {c}, input dropout {dropout}"] = with_c(parent, c), recipe
    return dict(sorted(tried.items()))


def main(source: str) -> None:
    data = cmlib.load_dataset(source, "resnet18").incomplete()
    print(cmlib.compare(data, methods(), seeds=1, split="val"))


if __name__ == "__main__":
    main(*sys.argv[1:])
