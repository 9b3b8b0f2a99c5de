"""The course as a static site that needs no network, no kernel and no server."""

import re
from html import escape
from pathlib import Path
from string import Template

import nbformat

from cmlib.cli.chapters import find_chapters
from cmlib.cli.site.explorer import explorer_page
from cmlib.cli.site.rendering import code_style, render_markdown, render_notebook
from cmlib.storage import PACKAGE, checkout, writing

HERE = Path(__file__).parent
INTRODUCTION = """\
# Benign leakage

A concept model predicts human concepts and then the label, so that an expert can correct it. Its
representations *leak* other information too, and that is usually called a defect.
[In Defense of Information Leakage in Concept-based Models](https://arxiv.org/abs/2606.10669) (ICML
2026) argues that some leakage is needed, and that one loss makes it harmless. This course teaches
that argument and tests it. You need basic PyTorch, and nothing else.

Start with chapter 1, or first [correct a model yourself](explorer.html). The chapters were run on
the `aviary`, a generated world of birds, which is not the paper's data.

"""


def _title(markdown: str) -> str:
    return markdown.partition("\n")[0].lstrip("# ")


def build_site(out: Path, notebooks: Path | None = None, tiny: bool = False) -> Path:
    """Write the site into `out`, and return its first page. `tiny` is for tests."""
    root, chapters, manual = checkout() or PACKAGE, {}, {}
    for chapter in find_chapters(folder=notebooks):
        notebook = nbformat.read(chapter.path, as_version=4)
        heading = next(
            (c.source for c in notebook.cells if c.cell_type == "markdown"), chapter.name
        )
        chapters[chapter.name] = _title(heading), render_notebook(notebook)
    texts = {path.stem: path for path in sorted(root.glob("docs/*.md"))}
    for name, path in ({"ledger": root / "figures" / "README.md"} | texts).items():
        if path.exists():
            text = path.read_text("utf-8")
            manual[name] = _title(text), render_markdown(text)

    contents = "".join(
        f'<li><a href="{escape(name)}.html">{escape(title)}</a></li>'
        for name, (title, _) in chapters.items()
    )
    front = {
        "index": (
            "Benign leakage",
            f'{render_markdown(INTRODUCTION)}<ul class="toc">{contents}</ul>',
        ),
        "explorer": ("Correct a model yourself", explorer_page(tiny)),
    }
    sections = {"": front, "Chapters": chapters, "Manual": manual}
    pages, files = front | chapters | manual, {}
    for name, (title, body) in pages.items():
        files[f"{name}.html"] = Template((HERE / "page.html").read_text("utf-8")).substitute(
            title=escape(title),
            navigation=_navigation(sections, name),
            body=_relinked(body, set(pages)),
            steps=_steps(chapters, name),
        )
    files["style.css"] = (HERE / "style.css").read_text("utf-8") + code_style()
    files["explorer.js"] = (HERE / "explorer.js").read_text("utf-8")
    for name, text in files.items():
        with writing(out / name) as scratch:
            scratch.write_text(text, "utf-8")
    return out / "index.html"


def _navigation(sections: dict[str, dict[str, tuple[str, str]]], current: str) -> str:
    parts = []
    for heading, pages in sections.items():
        parts.append(f"<h2>{heading}</h2>" if heading else "")
        for name, (title, _) in pages.items():
            here = ' aria-current="page"' if name == current else ""
            parts.append(f'<a href="{escape(name)}.html"{here}>{escape(title)}</a>')
    return "".join(parts)


def _steps(chapters: dict[str, tuple[str, str]], current: str) -> str:
    """Links to the chapters before and after."""
    names, links = list(chapters), []
    for step, text in ((-1, "← {}"), (1, "{} →")) if current in names else ():
        if 0 <= (at := names.index(current) + step) < len(names):
            title = escape(text.format(chapters[names[at]][0]))
            links.append(f'<a href="{escape(names[at])}.html">{title}</a>')
    return "".join(links)


def _relinked(html: str, pages: set[str]) -> str:
    """Point links between sources at their pages. A link to any other file becomes plain text."""

    def link(match: re.Match[str]) -> str:
        path, mark, anchor = match[1].partition("#")
        name = "ledger" if path.endswith("figures/README.md") else Path(path).stem
        if name not in pages or not path.endswith((".md", ".ipynb", ".html")):
            return match[2]
        return f'<a href="{name}.html{mark}{anchor}">{match[2]}</a>'

    return re.sub(r'<a href="(?!https?:|#)([^"]+)">(.*?)</a>', link, html, flags=re.DOTALL)
