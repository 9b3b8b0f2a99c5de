"""The course as a static site, made by Sphinx. It needs no network, no kernel and no server.

We write each chapter and page of the manual as Markdown into one flat folder, and Sphinx does the rest.
"""

import filecmp
import re
import shutil
import sys
import tempfile
from pathlib import Path
from urllib.parse import quote, unquote

from sphinx.application import Sphinx
from sphinx.util.docutils import docutils_namespace

from cmlib import ownership
from cmlib.cli.chapters import find_chapters
from cmlib.cli.site import pages
from cmlib.errors import InputError
from cmlib.storage import PACKAGE, checkout, whole_or_absent

HERE = Path(__file__).parent
FIRST = ("install", "glossary", "teaching")  # of the manual's pages
HOME = """\
# Benign leakage

A concept model predicts human concepts and then the label, so that an expert can correct it. Its
representations *leak* other information too, and that is usually called a defect.
[In Defense of Information Leakage in Concept-based Models](https://arxiv.org/abs/2606.10669) (ICML
2026) argues that some leakage is needed, and that one loss, L_int, makes it harmless. This course
teaches that argument and tests it. You need basic PyTorch, and nothing else.

Start with [chapter 1]({first}.ipynb), or first [correct a model yourself](explorer.md). The chapters
were run on the `aviary`, a generated world of birds, which is not the paper's data. To run them
yourself, see [Installing](docs/install.md).

"""


def build_site(out: Path, notebooks: Path | None = None) -> Path:
    """Write the site into `out`, and return its first page."""
    root, chapters = checkout() or PACKAGE, find_chapters(folder=notebooks)
    with tempfile.TemporaryDirectory() as scratch:
        source, html = Path(scratch, "source"), Path(scratch, "html")
        source.mkdir()
        (html / "notebooks").mkdir(parents=True)

        # Each page's text, and the folder that its links start from.
        texts: dict[str, tuple[str, Path]] = {}
        for chapter in chapters:
            text = pages.chapter(chapter.read(), chapter.name, html)
            texts[chapter.name] = text, root / "notebooks"
            (html / "notebooks" / chapter.path.name).write_bytes(chapter.standing_alone())
        manual = sorted(
            root.glob("docs/*.md"),
            key=lambda path: (path.stem not in FIRST, path.stem != "install", path),
        )
        files = {"ledger": root / "figures" / "README.md", **{p.stem: p for p in manual}}
        for name, path in files.items():
            texts[name] = path.read_text("utf-8"), path.parent
        texts["explorer"] = (
            pages.explorer(find_chapters(["01"])[0].read(), html),
            root,
        )

        sections = {
            "The course": ["explorer", *(chapter.name for chapter in chapters), "ledger"],
            "The manual": [path.stem for path in manual],
        }
        findings = re.search(
            r"## What holds\n.*?(?=\n## The course)", (root / "README.md").read_text("utf-8"), re.S
        )
        home = HOME.format(first=chapters[0].name) + (findings[0] if findings else "")
        texts["index"] = home + "".join(map(_contents, sections.items())), root
        for name, (text, folder) in texts.items():
            (source / f"{name}.md").write_text(
                _relinked(text, folder, set(texts), root, html), "utf-8"
            )

        with docutils_namespace():
            Sphinx(
                source, HERE, html, Path(scratch, "trees"), "html", status=None, warning=sys.stderr
            ).build()
        _publish(html, out)
    return out / "index.html"


def _publish(html: Path, out: Path) -> None:
    """Copy the finished site. If any file is in the way, nothing is copied."""
    files = {out / file.relative_to(html): file for file in html.rglob("*") if file.is_file()}
    try:
        changed = {
            path: file
            for path, file in files.items()
            if not (path.is_file() and filecmp.cmp(path, file, shallow=False))
        }
        ownership.check(changed, out)
        out.mkdir(parents=True, exist_ok=True)
        ownership.note(changed, out)
        for path, file in changed.items():
            with whole_or_absent(path) as scratch:
                shutil.copyfile(file, scratch)
    except OSError as error:
        raise InputError(f"Cannot write the site into {out}: {error}") from error


def _contents(section: tuple[str, list[str]]) -> str:
    caption, names = section
    return f"\n\n```{{toctree}}\n:caption: {caption}\n:hidden:\n\n" + "\n".join(names) + "\n```\n"


def _relinked(text: str, folder: Path, names: set[str], root: Path, html: Path) -> str:
    """Point links at pages, and copy the figures and tables that are linked. The rest become text."""

    def link(match: re.Match[str]) -> str:
        picture, words, path, anchor = match.groups("")
        file = (folder / unquote(path)).resolve()
        name = {"README": "ledger" if file.parent.name == "figures" else "index"}.get(
            file.stem, file.stem
        )
        if name in names and file.suffix in (".md", ".ipynb"):
            return f"[{words}]({name}.md{anchor})"
        if not (file.suffix in (".png", ".csv") and file.is_file() and file.is_relative_to(root)):
            return words
        copy = html / file.relative_to(root)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
        address = quote(file.relative_to(root).as_posix())
        return pages.picture(address, words) if picture else f'<a href="{address}">{words}</a>'

    def outside_code(match: re.Match[str]) -> str:
        return (
            match[0]
            if match[1]
            else re.sub(r"(!?)\[([^][]*)\]\((?!https?:)([^)#\s]+)(#[^)]*)?\)", link, match[0])
        )

    return re.sub(r"^(`{3,}).*?^\1$|^[^\n]+", outside_code, text, flags=re.S | re.M)
