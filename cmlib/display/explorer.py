"""The intervention explorer: correct a sample's concepts, and watch several models answer."""

from base64 import b64encode
from collections.abc import Mapping
from functools import partial
from numbers import Integral
from typing import Any

import ipywidgets as w
import torch

from cmlib.core.interface import ConceptModel
from cmlib.data.dataset import Dataset
from cmlib.display import page, palette, views
from cmlib.display.scene import Scene
from cmlib.errors import InputError, check_flags
from cmlib.storage import AnyPath

GUESS = "each model's guess", [torch.nan]  # a menu's first option


class InterventionExplorer(views.BaseExplorer):
    """Show it as the last line of a notebook cell. `models` maps a name to a trained model.

    The sliders start at the last model's guesses, and "misclassified" means by that model. It
    opens on a sample that was chosen because correcting it mends that model's answer.
    """

    def __init__(
        self, models: Mapping[str, ConceptModel], data: Dataset, *, split: str = "test"
    ) -> None:
        self.scene = scene = Scene(models, data, split)
        self.for_a_page = partial(page.numbers, scene, samples=4, pictures=False)
        # papermill and nbconvert store a widget's state in the notebook, which CI may then upload.
        self._shows_input = scene.is_public or not views.is_unattended()
        self._moving = False  # True while the code, and not the user, moves the sliders
        self._values = torch.full((len(scene.concept_names),), torch.nan)

        self.sample = w.BoundedIntText(scene.telling[0], 0, len(scene.y) - 1, description="Sample")
        self.sample.layout.width = "170px"
        self.sample.observe(lambda _: self.reset(), "value")
        self.buttons = {
            "next": views.button("Next misclassified", self.next_misclassified),
            "all": views.button("Correct all", partial(self.correct, [*range(len(self._values))])),
            "reset": views.button("Reset", self.reset),
        }
        self.buttons["next"].disabled = not scene.misclassified

        # A group of exclusive values has one menu, and any other concept a slider of its own.
        self._parts: list[tuple[list[int], Any, w.HTML]] = []  # concepts, slider, and their truth
        self.group_buttons, rows, exclusive = {}, [], data.exclusive_groups
        for group, members in data.groups.items():
            words = "Correct group" if len(members) > 1 else "Correct"
            self.group_buttons[group] = views.button(words, partial(self.correct, members))
            parts = [members] if group in exclusive else [[i] for i in members]
            rows += [self._row(group, part) for part in parts]
            rows[-len(parts)].children += (self.group_buttons[group],)
        self.sliders = [slider for _, slider, _ in self._parts]

        self._image = w.Image(
            format="webp", layout={"max_height": "170px", "object_fit": "contain"}
        )
        self._label = w.HTML()
        self.panels = {n: w.HTML(layout={"flex": "1", "margin": "0 14px 0 2px"}) for n in models}
        shown = [self._image, self._label] if scene.has_pictures else [self._label]
        sample = w.VBox(shown, layout={"flex": "0 0 190px"})
        # The sliders scroll, so that the answers below them stay in view.
        sliders = w.VBox(rows, layout={"flex": "1", "max_height": "230px", "overflow": "auto"})
        more = f" Scroll the list to see all {len(rows)} rows." if len(rows) > 7 else ""
        note = w.HTML(f"<i>The first sample was picked to show a correction.{more}</i>")
        toolbar = w.HBox([self.sample, *self.buttons.values()])
        lines = [toolbar, note, w.HBox([sample, sliders]), w.HBox([*self.panels.values()])]
        self.widget = w.VBox(lines, layout={"max_width": "900px"})
        self.reset()

    def _row(self, group: str, part: list[int]) -> w.GridBox:
        if len(part) == 1:
            name, slider = self.scene.concept_names[part[0]], w.FloatSlider(max=1, step=0.01)
        else:  # an option holds a value for each concept of the group
            words = [self.scene.concept_names[i].partition("::")[2].replace("_", " ") for i in part]
            options = zip(words, torch.eye(len(part)).tolist(), strict=True)
            name, slider = group, w.Dropdown(options=[GUESS, *options])
        slider.layout.width = "auto"
        slider.observe(partial(self._moved, part), "value")
        heading, truth = w.HTML(views.clipped(palette.short(name))), w.HTML()
        self._parts.append((part, slider, truth))
        columns = {"grid_template_columns": "200px minmax(150px, 1fr) 125px 110px", "flex": "none"}
        return w.GridBox([heading, slider, truth], layout=columns)

    def reset(self) -> None:
        """Forget every correction."""
        index, scene = self.sample.value, self.scene
        if self._shows_input and scene.has_pictures:
            self._image.value = scene.picture(index)
        text = ""
        if self._shows_input and scene.texts:
            text = f"<p><i>“{views.as_text(scene.texts[index])}”</i></p>"
        name = views.as_text(scene.class_names[scene.y[index]]).replace("_", "_<wbr>")
        style = "line-height:1.4;overflow-wrap:anywhere"
        self._label.value = f'<div style="{style}">{text}True class: <b>{name}</b></div>'
        for part, slider, truth in self._parts:
            truth.value = views.clipped(f"truth: {_in_words(scene.c[index, part], slider)}")
        self._values[:] = torch.nan
        self._update()

    def correct(self, concepts: list[int]) -> None:
        """Set these concepts to their true values, where those are known."""
        truth = self.scene.c[self.sample.value, concepts]
        self._values[concepts] = self._values[concepts].where(truth.isnan(), truth)
        self._update()

    def next_misclassified(self) -> None:
        wrong, now = self.scene.misclassified, self.sample.value
        self.sample.value = next((i for i in wrong if i > now), min(wrong, default=now))

    def _moved(self, part: list[int], change: Any) -> None:
        if not self._moving:
            self._values[part] = torch.tensor(change.new, dtype=torch.float32)
            self._draw()

    def _update(self) -> None:
        self._moving = True
        places = self.scene.guesses[self.sample.value].where(self._values.isnan(), self._values)
        for part, slider, _ in self._parts:
            if len(part) == 1:  # on a step, so that a browser has nothing to round
                slider.value = round(places[part].item(), 2)
            else:
                slider.index = next((n for n, i in enumerate(part, 1) if self._values[i] == 1), 0)
        self._moving = False
        self._draw()

    def _draw(self) -> None:
        index, scene = self.sample.value, self.scene
        self.readings = {name: scene.read(name, index, self._values) for name in scene.models}
        for name, reading in self.readings.items():
            self.panels[name].value = views.panel(scene, name, index, reading)

    def to_html(self, path: AnyPath, samples: int = 20, pictures: bool = False) -> None:
        """Write one file that works offline. Only with `pictures` does it hold your photos or texts."""
        check_flags(pictures=pictures)
        if not isinstance(samples, Integral) or samples < 1:
            raise InputError(f"samples must be a whole number from 1, not {samples!r}.")
        title = f"Correct a concept: {self.scene.name}"
        page.write_page(path, title, page.numbers(self.scene, samples, pictures))

    def still(self) -> dict[str, Any]:
        """The panels, beside the sample if it is one of our drawings. A notebook stores this."""
        parts = [panel.value for panel in self.panels.values()]
        if self.scene.is_public:
            picture = b64encode(self._image.value).decode()
            parts.insert(
                0, f'<img src="data:image/webp;base64,{picture}" alt="">{self._label.value}'
            )
        cells = "".join(f'<div style="flex:1">{part}</div>' for part in parts)
        return {"text/html": f'<div style="display:flex;gap:14px;max-width:900px">{cells}</div>'}


def _in_words(c: torch.Tensor, slider: Any) -> str:
    if c.isnan().any():
        return "not labelled"
    if len(c) > 1:
        return slider.options[1 + c.argmax()][0]
    return {0.0: "absent", 1.0: "present"}.get(c.item(), f"{c.item():.2f}")
