"""Record what a release promises. Run it with that release's checkout first on the path:

    PYTHONPATH=path/to/checkout python tests/release/record.py tests/release/COMMIT

The folder also holds the release's notebooks, with their outputs cleared.
"""

import inspect
import json
import pkgutil
import sys
import warnings
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import torch

import cmlib

MEASURES = "task_leakage concept_leakage sufficiency localization conflict leakage_scores overall"
DATASET = "incomplete keep_groups picture"
MODEL = "encode intervene predict"
LATER = """
cmlib.measures:from_arrays cmlib.measures.exact:entropy cmlib.measures.exact:mutual_information
cmlib.measures.exact:incompleteness cmlib.measures.exact:missing_information
cmlib.models:CBM cmlib.models:LogitCBM cmlib.models:HybridCBM cmlib.models:BlackBox cmlib.models:CEM
cmlib.models:ProbCBM cmlib.models:MaskedModel cmlib.course.comparison:Comparison.plot
cmlib.course.comparison:Comparison.summary cmlib.course.comparison:Comparison.to_latex
"""  # names that the first release may lack


def exists(name):
    try:
        pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return False
    return True


def tiny_data():
    rng = np.random.default_rng(0)
    traits = rng.integers(0, 2, (600, 3))
    return cmlib.make_dataset(traits + rng.normal(0, 0.4, (600, 3)), traits[:, :2], traits.sum(1))


def tiny(recipe):
    with warnings.catch_warnings(action="ignore"):  # some models have no use for some sizes
        return replace(recipe, hidden=4, residual=3, embedding=2, epochs=2)


def predictions(model, data):
    """For four samples: unaided, and with the first concept corrected."""
    test = data.test[:4]
    with torch.no_grad():
        b = model.encode(test.x)
        corrected = model.intervene(b, test.c, torch.tensor([True, False]))
        return torch.cat([model.predict(b), model.predict(corrected)])


def arguments(name):
    parameters = inspect.signature(pkgutil.resolve_name(name)).parameters.values()
    return [f"{p.name} {p.kind.name} {p.default!r}" for p in parameters]


def outputs(model, data):
    """The columns or keys of everything that is measured."""
    from cmlib import measures

    report = cmlib.audit(model, data)
    return {
        "intervention_curve": list(cmlib.intervention_curve(model, data)),
        "leakage_scores": list(measures.leakage_scores(model, data)),
        "audit.json": list(json.loads(report.to_json())),
        "metrics": list(report.metrics),
        "findings": list(report.findings),
        **{name: list(table) for name, table in report.tables.items()},
    }


def main(folder):
    names = [f"cmlib:{name}" for name in cmlib.__all__ if name not in ("PRESETS", "InputError")]
    names += [f"cmlib.measures:{name}" for name in MEASURES.split()]
    names += [f"cmlib:Dataset.{name}" for name in DATASET.split()]
    names += [f"cmlib:ConceptModel.{name}" for name in MODEL.split()]
    names += ["cmlib:Bottleneck.from_logits", "cmlib.data.aviary:aviary"]
    names += [name for name in LATER.split() if exists(name)]
    names.remove("cmlib:Dataset")  # only load_dataset and make_dataset make one
    names.remove("cmlib:ConceptModel")
    data = tiny_data()
    models = {name: cmlib.train(data, tiny(r), cache=False) for name, r in cmlib.PRESETS.items()}
    for name, model in models.items():
        cmlib.save(model, folder / "models" / f"{name}.safetensors")
    promises = {
        "arguments": {name: arguments(name) for name in names},
        "presets": {name: asdict(r) for name, r in cmlib.PRESETS.items()},
        "end_to_end": {name: asdict(cmlib.end_to_end(r)) for name, r in cmlib.PRESETS.items()},
        "predictions": {name: predictions(m, data).tolist() for name, m in models.items()},
        "outputs": outputs(models["hybrid_lint"], data),
        "fingerprint": data.fingerprint,
    }
    for name, content in promises.items():
        (folder / f"{name}.json").write_text(json.dumps(content) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
