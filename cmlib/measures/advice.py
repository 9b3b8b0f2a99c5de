"""What to try next, for the model in hand."""

from collections.abc import Mapping

from cmlib.core.interface import Bottleneck, ConceptModel
from cmlib.measures.report import Finding

INCOMPLETE = (
    "If accuracy with every concept corrected is too low, the concepts are incomplete: add "
    "concepts, or a residual trained with L_int."
)
LEAK_IN_THE_SLOTS = (
    "f relies on something in the slots that a correction wipes out. Train g on the concepts alone "
    "(an independent CBM) or raise lambda_concept. If the label needs more than the concepts, give "
    "that a residual of its own, and train with L_int."
)
SHIFT = "Test it on shifted inputs too: an audit speaks only for data like the test split."


def advice(
    verdict: str,
    findings: Mapping[str, Finding],
    model: ConceptModel,
    b: Bottleneck,
    side_channel: bool,
) -> list[str]:
    failed = {name for name, finding in findings.items() if finding.result == "fail"}
    recipe = getattr(getattr(model, "card", None), "recipe", None)
    has_l_int = bool(recipe and (recipe.lambda_int or recipe.model == "independent"))
    train = "Raise lambda_int" if has_l_int else "Train with L_int (lambda_int=5)"
    channel = "embeddings" if b.residual is None and b.embeddings is not None else "residual"

    steps = []
    if "harm" in failed:
        steps.append("Do not let an expert correct it as it is.")
        if not side_channel:
            return [*steps, LEAK_IN_THE_SLOTS]
        steps.append(f"{train}, so that f is trained on true values. Check those labels too.")
    elif "response" in failed and not side_channel:
        steps.append(f"{train}, so that f learns what each concept says about the label.")
    elif "response" in failed:
        steps.append(f"{train}. Narrow the {channel}, or train f's weights on the slots faster.")
    elif verdict == "inconclusive":
        return [
            "Audit it on more test samples, or on harder ones, where it misreads more concepts."
        ]
    if verdict == "leak-free":
        return [*steps, INCOMPLETE]
    if steps:
        return steps
    if "sufficiency" in failed:
        steps.append(
            f"Widen the {channel}, or train for longer: it lacks some of what the input knows."
        )
    if "localization" in failed and channel == "residual":
        steps.append(
            "Try a narrow residual with lambda_decorrelate, and check what accuracy it costs."
        )
    elif "localization" in failed:
        steps.append(
            "The embeddings repeat their concepts. Only a narrow, shared residual can avoid that."
        )
    return [*steps, SHIFT]
