"""The README of a figures folder: the ledger across data sets, and an index of every figure."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from cmlib.course import ledger, outputs
from cmlib.course.claims import CLAIMS
from cmlib.course.evidence import read_evidence
from cmlib.course.figures import RECIPES, drawings
from cmlib.course.outputs import PROVENANCE, Record
from cmlib.course.profiles import FLAGS, STANDARD
from cmlib.errors import InputError
from cmlib.storage import refuse_unless_ours

Verdicts = dict[str, dict[str, Record]]  # by claim, and then by run
MARK = "`cmlib index` writes this page"
LINKS = (
    "[Chapter {chapter:.2}](../notebooks/{chapter}.ipynb), [figure]({folder}/{figure}.png), "
    "[table]({folder}/{figure}.csv)."
)
INTRODUCTION = f"""\
# The ledger

{MARK} from the folders beside it. It gives a verdict on each of the paper's claims, and on its
hypothesis. The rules are ours, and several are thresholds on the size of an effect.
Click a verdict for its rule, its numbers and its figure.

`cub2011` is the paper's data, CUB-200-2011, as bounding-box crops. Its commands below use the official
archive, and not [the crops behind our results](../docs/data.md#the-crops-behind-our-results-on-cub-200-2011).
`cebab` is real restaurant reviews (Abraham et al., 2022), and `aviary` is generated.
Every backbone is frozen, unless its column says fine-tuned.

- **Intervenable** has [one definition](../docs/glossary.md#intervenable) here and in the audit.
- **Untestable** means that a test got one of its controls wrong, or that there was nothing to test.
- **Relative** marks a verdict from [our relative test](../docs/measures.md#the-relative-tests),
  where the paper's literal one is untestable.
- **Also without L_int** marks a claim that holds for the control too, so the loss is not its cause.
- **†** marks a fragile verdict: moving the thresholds by a fifth, or one seed alone, changes it.

## The verdicts"""


def write_index(folder: Path) -> None:
    page = index_page(folder)
    path = folder / "README.md"
    refuse_unless_ours(path, MARK, "a page that cmlib wrote")
    outputs.replace_files(folder, {path.name: page.encode()})
    print(f"Wrote {path}")


def index_page(root: Path) -> str:
    """Covers the standard runs: folders with `--` in their name hold other profiles or settings."""
    folders = [p.parent for p in root.glob(f"*/{PROVENANCE}") if "--" not in p.parent.name]
    if not folders:
        raise InputError(f"{root} holds no folder of results. Make one with cmlib run.")
    folders.sort(key=lambda f: (not f.name.startswith("cub"), f.name))  # the paper's data first
    # Each claim's verdicts, by run. An older folder may have claims that we no longer judge.
    claims: Verdicts = {key: {} for key in CLAIMS}
    runs = []
    for folder in folders:
        for row in outputs.read_verdicts(folder):
            runs.append(run := f"{folder.name}, {RECIPES[row['recipe']]}")
            claims.setdefault(row["claim"], {})[run] = row | {"folder": quote(folder.name)}
    claims = {key: rows for key, rows in claims.items() if rows}
    parts = [INTRODUCTION, _grid(claims, list(dict.fromkeys(runs))), *_claims(claims)]
    parts += ["## Every figure, with its table", *map(_figures, folders)]
    return "\n\n".join(parts) + "\n"


def _title(key: str) -> str:
    return f"{key}. {CLAIMS[key].name}" if key in CLAIMS else key


def _grid(claims: Verdicts, runs: list[str]) -> str:
    lines = [["", *runs], ["---"] * (1 + len(runs))]
    for key, rows in claims.items():
        lines.append([_title(key), *(_cell(rows.get(run), run) for run in runs)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def anchor(heading: str) -> str:
    """A heading's name in a link, on GitHub and on our site."""
    return re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-"))


def _cell(row: Record | None, run: str) -> str:
    if row is None:
        return "not judged"
    target = anchor(f"{row['claim']} on {run}")
    text = f"[{row['verdict']}](#{target})" + (" †" if row.get("fragile") else "")
    return f"{text} ({row['notes']})" if row.get("notes") else text


def _claims(claims: Verdicts) -> Iterator[str]:
    yield "## The claims"
    for key, rows in claims.items():
        yield f"### {_title(key)}"
        for run, row in rows.items():
            yield f"#### {key} on {run}"  # a verdict's link leads here, so the rule is repeated
            yield f"*{row['paper']}.* Our rule: {row['rule']}."
            words = [f"**{row['verdict'].capitalize()}.**", *ledger.details(row)]
            if row.get("figure"):
                words.append(LINKS.format_map(row))
            yield " ".join(words)


def _figures(folder: Path) -> str:
    address = quote(folder.name)

    def links(names: list[str]) -> str:
        return ", ".join(f"[{n}]({address}/{n}.png) ([CSV]({address}/{n}.csv))" for n in names)

    parts = [f"### {folder.name}", f"[Its provenance]({address}/{PROVENANCE}) describes each run."]
    parts += [f"`` {text} ``" for text in ledger.remarks(folder)]
    for chapter, record in outputs.read_provenance(folder).items():
        parts.append(f"`` {_command(chapter, record, folder)} `` makes {links(record['figures'])}.")
    if drawn := [drawing.name for drawing in drawings(read_evidence(folder))]:
        tables = (f"[{p.name}]({address}/{p.name})" for p in sorted(folder.glob("evidence*.csv")))
        parts.append(
            f"The evidence is in {', '.join(tables)}. It gives "
            f"[the verdicts]({address}/claims.csv), and these figures: {links(drawn)}."
        )
    return "\n\n".join(parts)


def _command(chapter: str, record: Record, folder: Path) -> str:
    """The command that makes this chapter's figures again. An old record has no `parameters`."""
    settings = {key: record.get(key) for key in ("dataset", "profile", "epochs", "image_size")}
    settings |= {"n_seeds": len(record["seeds"]), **record.get("parameters", {})}
    settings |= {
        "backbone": record["backbone"],
        "out": f"{folder.resolve().parent.name}/{folder.name}",
    }
    if record["dataset"] in ("cub2011", "cub-cropped"):
        settings |= {"dataset": "cub", "crop": True, "saved": None}
    words = ["cmlib", "run", chapter[:2]]
    for name, value in settings.items():
        if value not in (None, STANDARD.get(name)):
            is_flag = name in FLAGS and name != "concepts"  # whose flag takes a list
            words += [f"--{name}", value] if is_flag else ["-p", name, str(value)]
    return shlex.join(words)
