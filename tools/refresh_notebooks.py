"""Execute the chapters on the aviary, and store their outputs for people who only read them.

python tools/refresh_notebooks.py [CHAPTER ...]
"""

import base64
import io
import os
import sys
import tempfile
from pathlib import Path

import nbformat
from PIL import Image

from cmlib.parallel import TUNING
from cmlib.runner import find_chapters
from cmlib.storage import writing


def smaller(png: str) -> str:
    image, buffer = Image.open(io.BytesIO(base64.b64decode(png))), io.BytesIO()
    palette = image.convert("RGB").quantize(
        256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE
    )
    palette.save(buffer, "png", optimize=True)
    return base64.b64encode(buffer.getvalue()).decode()


def tidy(notebook: nbformat.NotebookNode) -> None:
    """Drop timings, warnings and widgets. GitHub cannot show a widget, but shows its picture."""
    notebook.metadata = {
        "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
        "language_info": {"name": "python"},
    }
    for cell in notebook.cells:
        cell.metadata = {"tags": cell.metadata.tags} if cell.metadata.get("tags") else {}
        for output in list(cell.get("outputs", [])):
            if output.get("name") == "stderr":
                print(output.text, file=sys.stderr)
                cell.outputs.remove(output)
            data = output.get("data", {})
            data.pop("application/vnd.jupyter.widget-view+json", None)
            if "image/png" in data:
                data["image/png"] = smaller(data["image/png"])


def main(wanted: list[str]) -> None:
    os.environ.update(TUNING)
    for chapter in find_chapters(wanted):
        with tempfile.TemporaryDirectory() as folder:
            chapter.run({}, Path(folder), cell_timeout=3600)
            notebook = nbformat.read(Path(folder, "executed", chapter.path.name), as_version=4)
        tidy(notebook)
        with writing(chapter.path) as scratch:
            nbformat.write(notebook, scratch)
        print(f"{chapter.name}: {chapter.path.stat().st_size // 1000} KB", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
