"""What to try next, for the model in hand."""

from collections.abc import Mapping

from cmlib.core.interface import Bottleneck, ConceptModel
from cmlib.measures.report import Finding

INCOMPLETE = (
    "If accuracy with every concept corrected is too low, the concepts are incomplete: add "
    "concepts, or a residual trained with L_int."
)
LEAK_IN_THE_SLOTS = (
    "The predictor relies on something in the concept scores that a correction wipes out. Train the "
    "encoder on the concepts alone (an independent CBM) or raise lambda_concept. If the label needs "
    "more than the concepts, give that a residual of its own, and train with L_int."
)
COPY = {
    "residual": (
        "A correction does not reach the copy in the residual. To remove the copy, try a narrow "
        "residual with lambda_decorrelate, and check what accuracy that costs."
    ),
    "embeddings": (
        "A correction does not reach the copy in the embeddings, which always repeat their "
        "concepts. Only a narrow, shared residual can avoid a copy."
    ),
}
NOISY = "Improve the concept detectors: their scores tell less than the true concepts do."
SHIFT = "Test it on shifted inputs too: an audit speaks only for data like the test split."


def advice(
    verdict: str,
    findings: Mapping[str, Finding],
    model: ConceptModel,
    b: Bottleneck,
    side_channel: bool,
    copy: bool,
) -> list[str]:
    failed = {name for name, finding in findings.items() if finding.result == "fail"}
    recipe = getattr(getattr(model, "card", None), "recipe", None)
    has_l_int = bool(recipe and (recipe.lambda_int or recipe.model == "independent"))
    train = (
        "Raise lambda_int"
        if has_l_int
        else ("Train with L_int, the task loss with every concept corrected (lambda_int=5)")
    )
    channel = "embeddings" if b.residual is None and b.embeddings is not None else "residual"

    steps = []
    if "harm" in failed:
        steps.append("Do not let an expert correct it as it is.")
        if not side_channel:
            return [*steps, LEAK_IN_THE_SLOTS]
        steps.append(f"{train}, so that the predictor sees true values. Check those labels too.")
    elif "response" in failed and not side_channel:
        steps.append(f"{train}, so that the predictor learns what each concept means.")
    elif "response" in failed:
        steps.append(f"{train}. Narrow the {channel}, or train the weights on the concepts faster.")
    elif verdict == "inconclusive":
        steps.append("Audit it on more test samples, or on harder ones with more misread concepts.")
    if verdict == "leak-free":
        return [*steps, INCOMPLETE]
    if copy:
        steps.append(COPY[channel])
    elif "localization" in failed:
        steps.append(NOISY)
    if "sufficiency" in failed:
        steps.append(
            f"Widen the {channel}, or train for longer: it lacks some of what the input knows."
        )
    return [*steps, SHIFT] if verdict in ("benign", "intervenable") else steps
