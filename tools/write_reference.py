"""Rewrite what `cmlib run` compares a run with: a copy of the evidence in figures/.

python tools/write_reference.py [FOLDER]
"""

import sys
from pathlib import Path

from cmlib.cli.agreement import REFERENCE
from cmlib.course.evidence import FILES, merged, read_evidence
from cmlib.course.outputs import as_csv
from cmlib.storage import PACKAGE, write

if __name__ == "__main__":
    folders = sorted(path.parent for path in PACKAGE.parent.glob(f"figures/*/{FILES['fits']}"))
    parts = [read_evidence(folder) for folder in folders if "--" not in folder.name]
    # The models that have no role are in no claim and in no main table.
    evidence = merged(*(part | {"fits": part["fits"].query("role != 'other'")} for part in parts))
    target = Path(sys.argv[1]) if sys.argv[1:] else REFERENCE
    for name in evidence.keys() - {"epochs"}:
        write(target / FILES[name], as_csv(evidence[name]))
    print(f"Wrote {target}")
