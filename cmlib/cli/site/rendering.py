"""Notebooks and Markdown as HTML, through nbconvert. Maths becomes MathML, which browsers draw."""

import re
from typing import Any

from latex2mathml.converter import convert
from nbconvert import HTMLExporter
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath
from nbformat import NotebookNode
from nbformat.v4 import new_output
from pygments.formatters import HtmlFormatter

from cmlib.course.explorers.views import STILL

NOTE = (
    '<p class="note">A picture of the explorer. To move its sliders, run the notebook, or try '
    '<a href="explorer.html">the one that works here</a>.</p>'
)


def _mathml(tex: str, display: str) -> str:
    """Chromium ignores `mathvariant` and draws a bar too faintly, so those two are spelt out."""
    mathml = convert(tex.replace(r"\mathcal{L}", "ℒ"), display=display)
    barred = r"<mover><mrow>(<mi>\w</mi>)</mrow><mo[^>]*>&#x000AF;</mo></mover>"
    return re.sub(barred, r'<mrow class="barred">\1</mrow>', mathml)


class _Renderer(IPythonRenderer):
    def inline_math(self, body: str) -> str:
        return _mathml(body, "inline")

    def block_math(self, body: str) -> str:
        return _mathml(body, "block")

    def heading(self, text: str, level: int, **_: Any) -> str:
        """With the anchor that GitHub would give it, so that a link works in both places."""
        anchor = re.sub(r"<[^>]*>|&\w+;|[^\w\s-]", "", text).strip().lower().replace(" ", "-")
        return f'<h{level} id="{anchor}">{text}</h{level}>\n'


def render_markdown(text: str) -> str:
    return MarkdownWithMath(renderer=_Renderer(escape=False)).render(text)


def render_notebook(notebook: NotebookNode) -> str:
    """A widget would be dead without a kernel, so its picture is shown in its place."""
    notebook.metadata.pop("widgets", None)
    for cell in notebook.cells:
        for output in list(cell.get("outputs", [])):
            data = output.get("data", {})
            data.pop("application/vnd.jupyter.widget-view+json", None)
            if data.get("text/plain") == STILL:
                cell.outputs.append(new_output("display_data", {"text/html": NOTE}))
            if "image/png" in data:
                alt = "A picture of the explorer" if data.get("text/plain") == STILL else "A figure"
                image = f'<img alt="{alt}" src="data:image/png;base64,{data["image/png"].strip()}">'
                output.data = {"text/html": image}
    exporter = HTMLExporter(
        template_name="basic",
        filters={"markdown2html": render_markdown},
        exclude_input_prompt=True,
        exclude_output_prompt=True,
    )
    return exporter.from_notebook_node(notebook)[0]


def code_style() -> str:
    return HtmlFormatter(style="friendly").get_style_defs(".highlight")
