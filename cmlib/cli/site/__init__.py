"""The course as a static site, which needs no network. Sphinx makes it from pages of Markdown."""

import re
import shutil
import tempfile
from pathlib import Path
from urllib.parse import quote, unquote

from sphinx.application import Sphinx
from sphinx.util.docutils import docutils_namespace

from cmlib.cli.chapters import copy_project, find_chapters
from cmlib.cli.index import anchor
from cmlib.cli.site import pages
from cmlib.course.outputs import HASHES, replace_files, require_ours
from cmlib.course.playground import playground
from cmlib.course.stored import ROOT
from cmlib.storage import write

FIRST = ("install", "glossary", "teaching")  # of the manual's pages
PLAYGROUND = """\
## Try it on real birds

Each setting of these sliders is a model that we trained on 200 species of CUB-200-2011, with frozen
ResNet-18 features and one seed. A *Hybrid* leaks through a few free units, its *residual*, and the
*Independent CBM* has none. Press *No L_int*, and see how much less the expert helps.

{}

The *ceiling* is the best accuracy that the concepts alone allow.
[Chapter 3](notebooks/03_benign_leakage.ipynb) explains the two scores, and benign leakage needs 80%
in both. Start with [chapter 1](notebooks/01_concept_models.ipynb), or first
[correct a model yourself](notebooks/01_concept_models.ipynb#Explore:-be-the-expert). You can also
[audit a model of your own](docs/audit.md), read [the limits](#limits) of our results, or
[cite this work](#citing).

## The paper's experiment"""
ZIP = "benign-leakage.zip"
PAGES = {"README.md": "index", "figures/README.md": "ledger"}  # any other has its file's name
CODE_OR_LINK = r"^(`{3,}).*?^\1$|(!?)\[([^][\n]*)\]\((?!https?:)([^)#\s]*)(?:#([^)]*))?\)"
COPIED = (
    ".png",
    ".csv",
    ".json",
    ".cff",
)  # A linked file of any other kind is given as plain text.


def build_site(out: Path, notebooks: Path | None) -> None:
    require_ours(out, HASHES)
    with tempfile.TemporaryDirectory() as scratch:
        source, html, trees = (Path(scratch, name) for name in ("source", "html", "trees"))
        copy_project(project := Path(scratch, ZIP).with_suffix("").resolve())
        texts = _texts(notebooks, html)
        for name, (text, folder) in texts.items():
            write(
                source / f"{name}.md", _relinked(text, project, folder, set(texts), html).encode()
            )
        shutil.make_archive(str(html / project.name), "zip", scratch, project.name)
        with docutils_namespace():
            Sphinx(source, Path(__file__).parent, html, trees, "html", status=None).build()
        files = [file for file in html.rglob("*") if file.is_file()]
        replace_files(out, {})  # marks the folder first, in case we are stopped
        replace_files(out, {file.relative_to(html).as_posix(): file.read_bytes() for file in files})
    print(f"Open {out / 'index.html'}")


def _texts(notebooks: Path | None, html: Path) -> dict[str, tuple[str, str]]:
    """Each page's Markdown, and the folder that its links start from."""
    course = {}
    for chapter in find_chapters(folder=notebooks):
        course[chapter.name] = pages.chapter(chapter.read(), chapter.name, html), "notebooks"
        write(html / "notebooks" / chapter.path.name, chapter.relinked(r"\1 (`\2` in the project)"))
    course["ledger"] = (ROOT / "figures" / "README.md").read_text("utf-8"), "figures"

    names = [*FIRST, *sorted(path.stem for path in ROOT.glob("docs/*.md"))]
    manual = {name: (ROOT / "docs" / f"{name}.md").read_text("utf-8") for name in names}
    manual["install"] = manual["install"].replace(f"`{ZIP}`", f'<a download href="{ZIP}">{ZIP}</a>')
    # A search puts an index entry first, so each term's heading becomes one.
    entry = r"```{index} !\1\n```\n\n\g<0>"
    manual["glossary"] = re.sub(r"^### (.+)$", entry, manual["glossary"], flags=re.M)

    # The README's commands need the repository, so the manual's route takes their place.
    readme = (ROOT / "README.md").read_text("utf-8")
    route = _section(manual["install"], "From the site")
    home = readme.replace(_section(readme, "Run it"), route).split("\n\n")
    picture = next(place for place, block in enumerate(home) if block.startswith("!["))
    home.insert(picture, PLAYGROUND.format(pages.explorer(playground().for_a_page())))
    for caption, section in (("The course", list(course)), ("The manual", [*manual, "CHANGELOG"])):
        home += [f"```{{toctree}}\n:caption: {caption}\n:hidden:", "\n".join(section), "```"]
    docs = {name: (text, "docs") for name, text in manual.items()}
    docs["CHANGELOG"] = (ROOT / "CHANGELOG.md").read_text("utf-8"), ""
    return course | docs | {"index": ("\n\n".join(home), "")}


def _section(page: str, heading: str) -> str:
    return page.split(f"\n## {heading}\n")[1].split("\n## ")[0]


def _relinked(text: str, project: Path, folder: str, names: set[str], html: Path) -> str:
    """Point links at pages, and copy the files that are linked. The rest become text."""

    def link(match: re.Match[str]) -> str:
        code, picture, words, path, heading = match.groups("")
        if code:
            return match[0]
        part = heading and f"#{anchor(unquote(heading))}"  # Jupyter's keeps capitals and commas
        if not path:
            return f"[{words}]({part})"
        file = (project / folder / unquote(path)).resolve()
        name = file.relative_to(project).as_posix() if file.is_relative_to(project) else ""
        page = PAGES.get(name, file.stem)
        if page in names and file.suffix in (".md", ".ipynb"):
            return f"[{words}]({page}.md{part})"
        if not (name and file.is_file()):
            return words
        name += "" if file.suffix in COPIED else ".txt"
        write(html / name, file.read_bytes())
        address = quote(name)
        return pages.picture(address, words) if picture else f'<a href="{address}">{words}</a>'

    return re.sub(CODE_OR_LINK, link, text, flags=re.S | re.M)
