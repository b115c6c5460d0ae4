"""A figure that is kept between draws, so that a slider repaints only what has changed."""

import io
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.markers import TICKDOWN, TICKLEFT
from matplotlib.patches import Patch
from matplotlib.text import Text
from matplotlib.transforms import offset_copy
from PIL import Image

from loopcalc.display.blocks import Picture
from loopcalc.display.frame import FILLS, HEIGHT_PX, LINES, WIDTH_PX, Frame


class Canvas:
    """Matplotlib's own axis takes 15 ms to lay out, so the ticks and their labels are drawn here."""

    def __init__(self, sharpness: float = 1, width: int = WIDTH_PX) -> None:
        self.figure = Figure((width / 100, HEIGHT_PX / 100), dpi=100 * sharpness)
        self.agg = FigureCanvasAgg(self.figure)
        self.axes = self.figure.add_subplot(autoscale_on=False)
        self._narrower = WIDTH_PX / width
        self._layers: list[tuple[Hashable, Any]] = []

    def png(self, picture: Picture) -> bytes:
        axes = self.axes
        frame = picture.draw(axes, picture.data)
        data = sorted([*axes.patches, *axes.lines, *axes.texts], key=Artist.get_zorder)
        wrapped, left = self._narrower > 1 and len(frame.legend) > 2, frame.left * self._narrower
        box = left, 0.18, 0.935 - left, 0.63 if wrapped else 0.7 if frame.legend else 0.76
        axes.set_position(box)
        for name, axis in (("x", frame.x), ("y", frame.y)):
            if axis.log != (getattr(axes, f"get_{name}scale")() == "log"):
                getattr(axes, f"set_{name}scale")("log" if axis.log else "linear")
        axes.viewLim.set_points(np.array([[frame.x.low, frame.y.low], [frame.x.high, frame.y.high]], dtype=float))
        self._paint(
            ((box, frame.legend, frame.x.label, frame.y.label), lambda: self._labels(frame, wrapped)),
            (frame.y, lambda: self._ticks(frame, False)),
            (frame.x, lambda: self._ticks(frame, True)),
        )
        for artist in data:
            axes.draw_artist(artist)
            artist.remove()
        file = io.BytesIO()
        Image.fromarray(np.asarray(self.agg.buffer_rgba())).convert("RGB").save(file, "png", compress_level=1)
        return file.getvalue()

    def _paint(self, *layers: tuple[Hashable, Callable[[], list[Artist]]]) -> None:
        """Each layer is what it depends on, and its artists. Painting starts at the first one that has changed."""
        changed = (at for at, (key, _) in enumerate(self._layers) if key != layers[at][0])
        self._layers = self._layers[: next(changed, None)]
        if self._layers:
            self.agg.restore_region(self._layers[-1][1])
        for key, artists in layers[len(self._layers) :]:
            for artist in artists():
                artist.set_figure(self.figure)
                artist.draw(self.agg.get_renderer())
            self._layers.append((key, self.agg.copy_from_bbox(self.figure.bbox)))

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

    def _ticks(self, frame: Frame, across: bool) -> list[Artist]:
        marks = frame.x.marks(round(5 / self._narrower)) if across else frame.y.marks(5)
        edge = self.axes.get_xaxis_transform() if across else self.axes.get_yaxis_transform()
        points = np.array([(at, 0) if across else (0, at) for at, _ in marks], dtype=float).reshape(-1, 2)
        style: dict[str, Any] = {"ha": "center", "va": "top"} if across else {"ha": "right", "va": "center_baseline"}
        beside = offset_copy(edge, self.figure, -7 * (not across), -7 * across, "points")
        marker: Any = TICKDOWN if across else TICKLEFT
        return [
            Line2D(*points.T, linestyle="", marker=marker, markersize=3.5, color="black", transform=edge),
            *(
                Text(x, y, text, transform=beside, parse_math=False, **style)
                for (x, y), (_, text) in zip(points, marks, strict=True)
            ),
        ]
