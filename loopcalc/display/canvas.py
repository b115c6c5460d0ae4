"""A figure that is kept between draws, so that a slider repaints only the data."""

import io
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from loopcalc.display.blocks import Picture
from loopcalc.display.frame import HEIGHT_PX, WIDTH_PX


class Canvas:
    def __init__(self, sharpness: float = 1, width: int = WIDTH_PX) -> None:
        self.figure = Figure((width / 100, HEIGHT_PX / 100), dpi=100 * sharpness, facecolor="white")
        self.agg = FigureCanvasAgg(self.figure)
        self.axes = self.figure.add_subplot()
        self.axes.spines[["top", "right"]].set_visible(False)
        self.axes.set_autoscale_on(False)
        self._frame: object = None
        self._background: Any = None

    def _data(self) -> list[Artist]:
        axes = self.axes
        return sorted([*axes.collections, *axes.patches, *axes.lines, *axes.texts], key=Artist.get_zorder)

    def png(self, picture: Picture) -> bytes:
        """Ticks, labels and the legend take most of a draw, so they are painted again only when they change."""
        for artist in self._data():
            artist.remove()
        frame = picture.draw(self.axes, picture.data)
        data = self._data()
        if frame != self._frame:
            frame.apply(self.axes)
            for artist in data:
                artist.set_animated(True)
            self.agg.draw()
            self._frame, self._background = frame, self.agg.copy_from_bbox(self.figure.bbox)
        else:
            self.agg.restore_region(self._background)
        for artist in data:
            self.axes.draw_artist(artist)
        file = io.BytesIO()
        Image.fromarray(np.asarray(self.agg.buffer_rgba())).convert("RGB").save(file, "png", compress_level=1)
        return file.getvalue()
