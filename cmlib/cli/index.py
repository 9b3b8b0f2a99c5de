"""The README of a figures folder: the ledger across data sets, and an index of every figure."""

import re
import shlex
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from urllib.parse import quote

from cmlib.course import outputs
from cmlib.course.claims import CLAIMS, VERDICTS
from cmlib.course.ledger import OTHER_FIGURES
from cmlib.course.outputs import PROVENANCE, Record
from cmlib.course.profiles import FLAGS, STANDARD
from cmlib.errors import InputError

MARK = "`cmlib index` writes this page"
INTRODUCTION = f"""\
# The ledger

{MARK} from the folders beside it. It gives a verdict on the paper's claims, on its hypothesis and on
two questions of our own. The rules are ours, and several are thresholds on the size of an effect.
Click a verdict for its rule, its numbers and its figure.

`cub2011` is the paper's data, CUB-200-2011, as bounding-box crops. Its commands below use the official
archive, and not [the crops behind our results](../docs/data.md#the-crops-behind-our-results-on-cub-200-2011).
`cebab` is real restaurant reviews (Abraham et al., 2022), `digits` is built from real handwriting,
and `aviary` is generated. Every backbone is frozen, unless its column says fine-tuned.

- **Intervenable** has [one definition](../docs/glossary.md#intervenable) here and in the audit.
- **Untestable** means that a test got one of its controls wrong, or that there was nothing to test.
- **Relative** marks a verdict from [our relative test](../docs/measures.md#the-relative-tests),
  where the paper's literal one is untestable. **Overshoots** marks one that passes by adding too much.
- **Also without L_int** marks a claim that holds for the control too, so the loss is not its cause.
- **†** marks a fragile verdict: moving the thresholds by a fifth, or one seed alone, changes it.
"""
RECIPES = {"ours": "our recipe", "author": "the author's recipe"}


def write_index(folder: Path) -> None:
    page, path = index_page(folder), folder / "README.md"
    if path.is_file() and MARK.encode() not in path.read_bytes():
        raise InputError(f"cmlib did not write {path}, so it is left as it is. Rename it first.")
    outputs.replace_files(folder, {path.name: page.encode()})
    print(f"Wrote {path}")


def index_page(root: Path) -> str:
    """Covers the standard runs: folders with `--` in their name hold other profiles or settings."""
    folders = [p.parent for p in root.glob(f"*/{PROVENANCE}") if "--" not in p.parent.name]
    if not folders:
        raise InputError(f"{root} holds no folder of results. Make one with cmlib run.")
    cub = {folder.name for folder in folders if folder.name.split("-")[0] in ("cub", "cub2011")}
    folders.sort(key=lambda f: (f.name not in cub, "fine-tuned" not in f.name, f.name))
    rows = [row | {"folder": f.name} for f in folders for row in outputs.read_verdicts(f)]
    on_cub = _grid("CUB, the paper's data", [row for row in rows if row["folder"] in cub])
    on_others = _grid("other data", [row for row in rows if row["folder"] not in cub])
    parts = [INTRODUCTION, on_cub, on_others, "## The claims", *_claims(rows)]
    parts += ["## Every figure, with its table", *map(_figures, folders)]
    return "\n\n".join(part.strip() for part in parts if part) + "\n"


def _grid(data: str, rows: list[Record]) -> str:
    cells = {(r["claim"], f"{r['folder']}, {RECIPES[r['recipe']]}"): _cell(r) for r in rows}
    runs = list(dict.fromkeys(run for _, run in cells))
    lines = [["", *runs], ["---"] * (1 + len(runs))]
    for kind in VERDICTS:
        lines.append([f"**{kind}**", *[""] * len(runs)])
        for key, claim in CLAIMS.items():
            if claim.kind == kind and any(row["claim"] == key for row in rows):
                verdicts = [cells.get((key, run), "not judged") for run in runs]
                lines.append([f"{key}. {claim.name}", *verdicts])
    table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return f"## Verdicts on {data}\n\n{table}" if rows else ""


def anchor(heading: str) -> str:
    """A heading's name in a link, on GitHub and on our site."""
    return re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-"))


def _cell(row: Record) -> str:
    notes = [word for word in ("relative", "overshoots") if word in row["ours"]]
    holds = row["verdict"] in ("reproduced", "supported")
    if holds and row.get("control", "").startswith(row["verdict"]):
        notes.append("also without L_int")
    heading = f"{row['claim']} on {row['folder']}"
    text = f"[{row['verdict']}](#{anchor(heading)})" + (" †" if row.get("fragile") else "")
    return f"{text} ({'; '.join(notes)})" if notes else text


def _claims(rows: list[Record]) -> Iterator[str]:
    for key, claim in CLAIMS.items():
        yield f"### {key}. {claim.name}"
        for folder, own in groupby([r for r in rows if r["claim"] == key], lambda r: r["folder"]):
            yield f"#### {key} on {folder}"  # a verdict's link leads here, so the rule is repeated
            yield f"*{claim.paper}.* Our rule for “{VERDICTS[claim.kind][2]}”: {claim.rule}."
            yield from map(_verdict, own)


def _verdict(row: Record) -> str:
    notes = {"Measured": "ours", "Control": "control", "† Fragile": "fragile"}
    words = [f"With {RECIPES[row['recipe']]}: **{row['verdict']}**."]
    words += [f"{label}: {row[name]}." for label, name in notes.items() if row.get(name)]
    if table := row.get("figure"):
        folder, chapter = quote(row["folder"]), row["chapter"]
        words.append(f"[Chapter {int(chapter[:2])}](../notebooks/{chapter}.ipynb),")
        if figure := OTHER_FIGURES.get((row["claim"], table), table):
            words.append(f"[figure]({folder}/{figure}.png),")
        words.append(f"[table]({folder}/{table}.csv).")
    return " ".join(words)


def _figures(folder: Path) -> str:
    address, chapters = quote(folder.name), outputs.read_provenance(folder)
    about = f"[{PROVENANCE}]({address}/{PROVENANCE}) names the data, seeds and versions."
    if (folder / "claims.csv").exists():
        about += f" [claims.csv]({address}/claims.csv) has the verdicts."
    parts = [f"### {folder.name}", about, *(f"`` {text} ``" for text in outputs.remarks(folder))]
    for chapter, record in chapters.items():
        links = [f"[{n}]({address}/{n}.png) ([CSV]({address}/{n}.csv))" for n in record["figures"]]
        parts.append(f"`` {_command(chapter, record, folder)} `` makes {', '.join(links)}.")
    return "\n\n".join(parts)


def _command(chapter: str, record: Record, folder: Path) -> str:
    """The command that makes this chapter's figures again. An old record has no `parameters`."""
    settings = {key: record.get(key) for key in ("dataset", "profile", "epochs", "image_size")}
    settings |= {"n_seeds": len(record["seeds"]), **record.get("parameters", {})}
    settings["backbone"] = record["backbone"]
    settings["out"] = f"{folder.resolve().parent.name}/{folder.name}"
    if record["dataset"] in ("cub2011", "cub-cropped"):
        settings |= {"dataset": "cub", "crop": True, "saved": None}
    words = ["cmlib", "run", chapter[:2]]
    for name, value in settings.items():
        if value not in (None, STANDARD.get(name)):
            is_flag = name in FLAGS and name != "concepts"  # whose flag takes a list
            words += [f"--{name}", value] if is_flag else ["-p", name, str(value)]
    return shlex.join(words)
