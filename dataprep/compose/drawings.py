"""Drawn players: one large instrument each, distinct in shape and colour, held by a small figure."""

from collections.abc import Callable

import numpy as np
from PIL import Image
from PIL.ImageDraw import Draw, ImageDraw

SIZE = (160, 224)


def _accordion(pen: ImageDraw) -> None:
    for fold in range(7):
        pen.rectangle((42 + 11 * fold, 75, 53 + 11 * fold, 190), "black" if fold % 2 else "lime")
    pen.rounded_rectangle((18, 65, 44, 200), 8, "green")
    pen.rounded_rectangle((116, 65, 142, 200), 8, "green")
    for y in range(78, 190, 20):
        pen.ellipse((124, y, 134, y + 10), "white")


def _acoustic_guitar(pen: ImageDraw) -> None:
    pen.ellipse((24, 125, 136, 210), "darkorange")
    pen.ellipse((40, 85, 120, 150), "darkorange")
    pen.rectangle((72, 20, 88, 120), "saddlebrown")
    pen.ellipse((60, 120, 100, 160), "black")
    pen.rectangle((56, 178, 104, 186), "saddlebrown")


def _drum(pen: ImageDraw) -> None:
    pen.ellipse((20, 165, 140, 208), "red")
    pen.rectangle((20, 105, 140, 186), "red")
    pen.line([(22 + 19 * step, 186 if step % 2 else 115) for step in range(7)], "white", 4)
    pen.ellipse((20, 82, 140, 128), "ivory", "darkred", 4)
    pen.line((35, 50, 85, 102), "tan", 7)
    pen.line((130, 52, 92, 98), "tan", 7)


def _flute(pen: ImageDraw) -> None:
    pen.line((35, 205, 125, 40), "cyan", 36)
    for step in range(1, 7):
        x, y = 35 + 13 * step, 205 - 24 * step
        pen.ellipse((x - 8, y - 8, x + 8, y + 8), "navy")


def _piano(pen: ImageDraw) -> None:
    pen.rectangle((16, 65, 144, 208), "black")
    for key in range(6):
        pen.rectangle((21 + 20 * key, 100, 38 + 20 * key, 195), "white")
    for key in (0, 1, 3, 4):
        pen.rectangle((33 + 20 * key, 100, 46 + 20 * key, 155), "black")


def _trumpet(pen: ImageDraw) -> None:
    pen.polygon([(70, 110), (90, 110), (140, 195), (20, 195)], "yellow")
    pen.ellipse((20, 180, 140, 210), "goldenrod", "yellow", 5)
    pen.rectangle((72, 45, 88, 120), "yellow")
    pen.rounded_rectangle((38, 62, 84, 135), 18, None, "yellow", 10)
    for y in (68, 88, 108):
        pen.rectangle((88, y, 122, y + 10), "yellow")


def _violin(pen: ImageDraw) -> None:
    pen.ellipse((32, 140, 128, 210), "magenta")
    pen.ellipse((40, 75, 120, 135), "magenta")
    pen.rectangle((58, 115, 102, 160), "magenta")
    pen.polygon([(75, 25), (85, 25), (90, 175), (70, 175)], "indigo")
    pen.line((18, 175, 142, 95), "white", 6)


def _xylophone(pen: ImageDraw) -> None:
    for bar in range(7):
        half, y = 26 + 6 * bar, 62 + 21 * bar
        pen.rounded_rectangle((80 - half, y, 80 + half, y + 15), 4, "dodgerblue" if bar % 2 else "blue")
    pen.line((25, 70, 68, 125), "white", 4)
    pen.ellipse((60, 117, 80, 137), "white")


DRAWINGS: dict[str, Callable[[ImageDraw], None]] = {
    one.__name__.lstrip("_"): one
    for one in (_accordion, _acoustic_guitar, _drum, _flute, _piano, _trumpet, _violin, _xylophone)
}


def draw(instrument: str, random: np.random.Generator) -> Image.Image:
    def shade(low: int, high: int) -> tuple[int, ...]:
        return tuple(random.integers(low, high, 3).tolist())

    image = Image.new("RGB", SIZE, shade(140, 165))
    pen = Draw(image)
    pen.rounded_rectangle((48, 52, 112, 224), 18, shade(80, 110))
    pen.ellipse((60, 14, 100, 54), shade(190, 215))
    DRAWINGS[instrument](pen)
    return image
