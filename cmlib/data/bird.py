"""The drawing of one of the aviary's birds.

A point is a complex number, x + y·i, in hundredths of the picture from its top left corner. So
adding moves a shape, and multiplying turns it.
"""

from typing import Any

import numpy as np
from PIL import Image, ImageDraw

SIZE = 192
LARGE = 3 * SIZE  # It is drawn large and then shrunk, which smooths the edges.
INK, CREAM = (48, 44, 52), (252, 248, 236)
CIRCLE = np.exp(2j * np.pi * np.arange(72) / 72)


def _mix(a: Any, b: Any, amount: float) -> Any:
    return tuple(round(np.interp(amount, (0, 1), ends)) for ends in zip(a, b, strict=True))


def _size(trait: float, absent: float, present: float) -> Any:
    return absent + (present - absent) * np.clip(trait, -0.15, 1.25)


def _oval(a: float, b: float, degrees: float = 0, taper: float = 0, shift: float = 0) -> Any:
    """An ellipse, which is shifted along its length and then tilted. `taper` makes it a leaf."""
    flat = shift + a * CIRCLE.real + 1j * b * CIRCLE.imag * (1 + taper * CIRCLE.real)
    return flat / 1j ** (degrees / 90)


def draw_bird(traits: list[float]) -> Image.Image:
    """A bird in profile. A trait is absent at 0 and present at 1, and noise puts it in between."""
    crest, long_beak, red_breast, wing_bars, long_tail, long_legs, blue_back = traits
    image = Image.new("RGB", (LARGE, LARGE), "#e8f2f6")
    pen = ImageDraw.Draw(image)
    body = 75j - 1j * _size(long_legs, 5, 21)  # the height of its centre
    back = _mix((150, 110, 72), (52, 112, 200), blue_back)
    dark = _mix(back, INK, 0.35)

    def pixels(points: Any) -> Any:
        return (np.array(points) * LARGE / 100).view(float).tolist()

    def fill(place: complex, outline: Any, colour: Any) -> None:
        pen.polygon(pixels(body + place + outline), colour)

    fill(50 + 101j - body, _oval(75, 14), "#b2d09c")  # the ground
    for x in (48, 55):
        leg = np.array([body + 10j, body / 2 + 51j - 1.5, 90j])
        for line in (leg, np.array([90.5j - 3, 90j, 90.5j + 5])):
            pen.line(pixels(x + line), INK, 7, "curve")
    tail = _size(long_tail, 7.5, 15.5)
    for degrees, colour in ((186, dark), (206, dark), (196, back)):
        fill(39 + 3j, _oval(tail, 2.6, degrees, 0.4, tail), colour)
    if crest > 0.1:
        feather = _size(crest, 3, 9.5)
        for degrees in (90, 113, 136):
            fill(64 - 20j, _oval(feather, 2.1, degrees, 0.4, feather), dark)
    fill(51, _oval(19, 14, 22, 0.15), back)
    fill(56 + 2.5j, _oval(15.5, 10, 42), _mix((248, 208, 84), (216, 58, 52), red_breast))
    fill(72 - 20j, np.array([0, _size(long_beak, 8, 21) + 4.5j, 6j]), "#e89630")
    fill(64 - 16j, _oval(10, 9.6), back)  # the head
    fill(45 - 0.5j, _oval(15, 7.5, 24, 0.4), dark)  # the wing
    for bar in range(3):
        place = 50.5 - 3j + bar * (2.05j - 4.6)
        fill(place, _oval(1.1, 6.2 - 0.6 * bar, 24), _mix(dark, CREAM, wing_bars))
    fill(67 - 18j, 2.7 * CIRCLE, CREAM)  # the eye
    fill(67.4 - 18j, 1.7 * CIRCLE, INK)
    return image.resize((SIZE, SIZE), Image.Resampling.LANCZOS)
