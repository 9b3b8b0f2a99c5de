"""The intervention explorer: correct a sample's concepts, and watch several models answer."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from html import escape
from typing import Any

import ipywidgets as w
import torch
from PIL import Image

from cmlib.course import plots
from cmlib.course.explorers import views
from cmlib.course.explorers.scene import Scene
from cmlib.data import BUILT_IN
from cmlib.data.dataset import Dataset
from cmlib.errors import InputError
from cmlib.models import ConceptModel


class InterventionExplorer(views.Shown):
    """Show it as the last line of a notebook cell. `models` maps a name to a trained model.

    The sliders start at the last model's guesses, and "misclassified" means by that model.
    """

    def __init__(
        self, models: Mapping[str, ConceptModel], data: Dataset, *, split: str = "test"
    ) -> None:
        self.scene = scene = Scene(models, data, split)
        self._open = data.pictures.get(split)
        # A saved notebook gets passed around, so its still picture holds drawings but no photos.
        self._may_be_saved = data.name in BUILT_IN and (data.has_images or not data.backbone)
        self._moving = False  # True while the code, and not the user, moves the sliders
        self._values = torch.full((len(scene.concept_names),), torch.nan)

        first = [*scene.misread(), 0][0]
        self.sample = w.BoundedIntText(first, 0, len(scene.y) - 1, description="Sample")
        self.sample.layout.width = "170px"
        self.sample.observe(lambda _: self.reset(), "value")
        self.buttons = {
            "next": _button("Next misclassified", self.next_misclassified),
            "all": _button("Correct all", partial(self.correct, range(len(self._values)))),
            "reset": _button("Reset", self.reset),
        }
        self.buttons["next"].disabled = not scene.misclassified
        self.group_buttons = {
            group: _button("Correct", partial(self.correct, members))
            for group, members in scene.groups.items()
        }
        self.sliders = [w.FloatSlider(min=0, max=1, step=0.01) for _ in self._values]
        for concept, slider in enumerate(self.sliders):
            slider.layout = w.Layout(flex="1 1 150px", min_width="150px")
            slider.observe(partial(self._moved, concept), "value")
        self._truths = [w.HTML(layout={"flex": "0 0 105px"}) for _ in self.sliders]
        self._image = w.Image(layout={"max_width": "190px", "max_height": "190px"})
        self._image.layout.object_fit = "contain"
        self._label = w.HTML()
        self.panels = {
            name: w.HTML(layout={"flex": "1 1 0", "margin": "10px 18px 4px 2px"}) for name in models
        }
        self.widget = self._arranged()
        self.reset()

    def _arranged(self) -> w.Widget:
        groups = []
        for group, members in self.scene.groups.items():
            rows = []
            for i in members:
                name = self.scene.concept_names[i]
                text = plots.short(name.partition("::")[2] if len(members) > 1 else name)
                label = _text(text, title=name)
                rows.append(w.HBox([label, self.sliders[i], self._truths[i]]))
            if len(members) > 1:
                rows.insert(0, w.HBox([_text(plots.short(group), "b"), self.group_buttons[group]]))
            else:
                rows[0].children += (self.group_buttons[group],)
            groups.append(w.VBox(rows, layout={"flex": "0 0 auto"}))
        sliders = w.VBox(groups, layout={"flex": "1", "max_height": "270px", "overflow": "auto"})
        sample = w.VBox([self._image] * bool(self._open) + [self._label])
        sample.layout.flex = "0 0 205px"
        bar = w.HBox([self.sample, *self.buttons.values()])
        parts = [bar, w.HBox([sample, sliders]), w.HBox(list(self.panels.values()))]
        return w.VBox(parts, layout={"max_width": "900px"})

    def reset(self) -> None:
        """Forget every correction."""
        index, scene = self.sample.value, self.scene
        if self._open:
            self._image.value = views.png(self._thumbnail())
        name = escape(scene.class_names[scene.y[index]])
        self._label.value = (
            f'<div style="line-height:1.4;overflow-wrap:anywhere">True class: <b>{name}</b></div>'
        )
        for mark, truth in zip(self._truths, scene.c[index].tolist(), strict=True):
            word = {0: "absent", 1: "present"}.get(truth, f"{truth:.2f}".replace("nan", "unknown"))
            mark.value = f"truth: <b>{word}</b>"
        self._values[:] = torch.nan
        self._update()

    def correct(self, concepts: Iterable[int]) -> None:
        """Set these concepts to their true values, where those are known."""
        for concept in concepts:
            if not (truth := self.scene.c[self.sample.value, concept]).isnan():
                self._values[concept] = truth
        self._update()

    def next_misclassified(self) -> None:
        wrong = self.scene.misclassified
        later = [index for index in wrong if index > self.sample.value]
        self.sample.value = [*later, *wrong, self.sample.value][0]

    def _moved(self, concept: int, change: Any) -> None:
        if not self._moving:
            self._values[concept] = change["new"]
            self._draw()

    def _update(self) -> None:
        self._moving = True
        places = torch.where(
            self._values.isnan(), self.scene.start(self.sample.value), self._values
        )
        for slider, place in zip(self.sliders, places.tolist(), strict=True):
            slider.value = place
        self._moving = False
        self._draw()

    def _draw(self) -> None:
        index = self.sample.value
        self.readings = self.scene.read(index, self._values)
        for name, reading in self.readings.items():
            self.panels[name].value = views.panel(self.scene, index, name, reading)

    def _thumbnail(self) -> Image.Image:
        assert self._open
        try:
            image = self._open(self.sample.value)
        except (OSError, InputError, ValueError):  # a folder with features may have lost its photos
            return Image.new("RGB", (190, 20), "#eeeeee")
        image.thumbnail((380, 380))
        return image

    def picture(self) -> bytes:
        drawing = self._thumbnail() if self._open and self._may_be_saved else None
        index = self.sample.value
        return views.png(views.still(self.scene, index, self._values, self.readings, drawing))


def _button(text: str, action: Callable[[], None]) -> w.Button:
    button = w.Button(description=text, layout={"width": "auto", "flex": "0 0 auto"})
    button.on_click(lambda _: action())
    return button


def _text(text: str, tag: str = "span", title: str = "") -> w.HTML:
    """An HTML widget, unlike a Label, never reads a $ as the start of a formula."""
    style = "display:block;overflow:hidden;white-space:nowrap;text-overflow:ellipsis"
    html = f'<{tag} style="{style}" title="{escape(title or text)}">{escape(text)}</{tag}>'
    return w.HTML(html, layout={"flex": "0 0 150px", "overflow": "hidden"})
