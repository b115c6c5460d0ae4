"""A figure that is kept between draws, so that a slider repaints only what has changed."""

import io
from functools import cache, lru_cache
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.text import Text
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from loopcalc.display.blocks import Picture
from loopcalc.display.frame import FILLS, HEIGHT_PX, LINES, WIDTH_PX, Frame

FONT_PX, TICK_PX = 14, 5


@lru_cache(maxsize=1024)
def _lettering(text: str, size: float, anchor: str) -> tuple[Image.Image, int, int]:
    """The text as a mask, and where that starts from its anchor."""
    font = ImageFont.truetype(findfont("DejaVu Sans"), size)
    left, top, right, bottom = map(int, font.getbbox(text, anchor=anchor))
    mask = Image.new("L", (right - left, bottom - top))
    ImageDraw.Draw(mask).text((-left, -top), text, "white", font, anchor)
    return mask, left, top


@cache
def _palette() -> Image.Image:
    """Every colour in use, fading into white. A PNG with a palette is written eight times as fast."""
    used = (style.get(key) for style in (*FILLS.values(), *LINES.values()) for key in ("color", "facecolor"))
    colours = np.array([to_rgb(colour) for colour in ("black", *dict.fromkeys(filter(None, used)))])
    faded = 1 - (1 - colours[:, None]) * np.linspace(0, 1, 256 // len(colours))[:, None]
    # Pillow looks colours up by their first six bits, so it would take one of these for white.
    faded[faded.min(axis=2) > 0.96] = 1
    palette = Image.new("P", (1, 1))
    palette.putpalette((faded * 255).round().astype(np.uint8).tobytes())
    return palette


class Canvas:
    """Matplotlib's own axis takes 15 ms to lay out, so the ticks and their labels are drawn here."""

    def __init__(self, sharpness: float = 1, width: int = WIDTH_PX) -> None:
        self.figure = Figure((width / 100, HEIGHT_PX / 100), dpi=100 * sharpness)
        self.agg = FigureCanvasAgg(self.figure)
        self.axes = self.figure.add_subplot(autoscale_on=False)
        self._narrower, self._sharpness = WIDTH_PX / width, sharpness
        self._labelled: dict[object, Image.Image] = {}
        self._frame: Frame | None = None

    def png(self, picture: Picture) -> bytes:
        axes, pixels = self.axes, np.asarray(self.agg.get_renderer().buffer_rgba())
        frame = picture.draw(axes, picture.data)
        if frame != self._frame:
            self._frame, self._empty = frame, self._framed(frame)
        pixels[:] = self._empty
        for artist in sorted([*axes.patches, *axes.lines, *axes.texts], key=Artist.get_zorder):
            axes.draw_artist(artist)
            artist.remove()
        image, file = Image.fromarray(pixels).convert("RGB"), io.BytesIO()
        image.quantize(palette=_palette(), dither=Image.Dither.NONE).save(file, "png", compress_level=1)
        return file.getvalue()

    def _framed(self, frame: Frame) -> NDArray[np.uint8]:
        """Fit the axes to the frame, and give the picture without its data."""
        axes = self.axes
        wrapped, left = self._narrower > 1 and len(frame.legend) > 2, frame.left * self._narrower
        box = left, 0.18, 0.935 - left, 0.63 if wrapped else 0.7 if frame.legend else 0.76
        axes.set_position(box)
        for name, axis in (("x", frame.x), ("y", frame.y)):
            if axis.log != (getattr(axes, f"get_{name}scale")() == "log"):
                getattr(axes, f"set_{name}scale")("log" if axis.log else "linear")
        axes.viewLim.set_points(np.array([[frame.x.low, frame.y.low], [frame.x.high, frame.y.high]], dtype=float))
        if (key := (box, frame.legend, frame.x.label, frame.y.label)) not in self._labelled:
            for artist in self._labels(frame, wrapped):
                artist.set_figure(self.figure)
                artist.draw(self.agg.get_renderer())
            self._labelled[key] = Image.fromarray(np.array(self.agg.buffer_rgba()))
        self._ticks(image := self._labelled[key].copy(), frame)
        return np.asarray(image)

    def _labels(self, frame: Frame, wrapped: bool) -> list[Artist]:
        page, (across, up) = self.figure.transFigure, self.axes.get_position().get_points().mean(axis=0)
        handles = [
            Patch(label=label, **FILLS[name]) if name in FILLS else Line2D([], [], label=label, **LINES[name])
            for label, name in frame.legend
        ]
        spacing: dict[str, Any] = {
            "handlelength": 1.4,
            "handletextpad": 0.4,
            "columnspacing": 1,
            "ncols": 2 if wrapped else 5,
        }
        place: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.52, 1.02), "bbox_transform": page}
        return [
            self.figure.patch,
            Line2D([0, 0, 1], [1, 0, 0], color="black", linewidth=0.8, transform=self.axes.transAxes),
            Text(across, 0.01, frame.x.label, ha="center", va="bottom", transform=page),
            Text(0.005, up, frame.y.label, ha="left", va="center", rotation=90, transform=page),
            self.axes.legend(handles=handles, frameon=False, **spacing, **place),
        ]

    def _ticks(self, image: Image.Image, frame: Frame) -> None:
        length = round(TICK_PX * self._sharpness)
        along_x = [((at, frame.y.low), text) for at, text in frame.x.marks(round(5 / self._narrower))]
        along_y = [((frame.x.low, at), text) for at, text in frame.y.marks(5)]
        pen, to_pixels = ImageDraw.Draw(image), self.axes.transData.transform
        for marks, anchor, right, down in ((along_x, "mt", 0, length), (along_y, "rm", -length, 0)):
            for point, text in marks:
                across, up = to_pixels(point)
                x, y = round(across), round(image.height - up)
                pen.line((x, y, x + right, y + down), "black", round(self._sharpness))
                mask, left, top = _lettering(text, FONT_PX * self._sharpness, anchor)
                image.paste("black", (x + 2 * right + left, y + 2 * down + top), mask)
