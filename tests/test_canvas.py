import io

from helpers import BASE
from PIL import Image

import loopcalc
from loopcalc.display.blocks import Picture
from loopcalc.display.canvas import Canvas
from loopcalc.display.frame import Axis
from loopcalc.display.pages import page


def test_a_kept_canvas_draws_what_a_fresh_one_does():
    tasks = [BASE, BASE.replace(generation_p95_ms=9000), BASE.replace(max_attempts=7), BASE]
    results = [work(task) for work in (loopcalc.forecast, loopcalc.plan, loopcalc.sensitivity) for task in tasks]
    pictures = [next(block for block in page(result) if isinstance(block, Picture)) for result in results]
    kept = Canvas()
    drawn = [kept.png(picture) for picture in pictures]
    assert drawn == [Canvas().png(picture) for picture in pictures]
    assert len(set(drawn)) > 6


def test_ticks_are_round_and_inside_the_axis():
    assert Axis("", 0, 1.04, "{:g}".format).marks(5) == [(at / 4, f"{at / 4:g}") for at in range(5)]
    assert [at for at, _ in Axis("", 0.4, 3.6, str, whole=True).marks(5)] == [1, 2, 3]
    assert [at for at, _ in Axis("", 100, 1e5, str, log=True).marks(5)] == [100, 1e3, 1e4, 1e5]


def test_a_picture_is_white_where_nothing_is_drawn():
    picture = next(block for block in page(loopcalc.forecast(BASE)) if isinstance(block, Picture))
    assert Image.open(io.BytesIO(Canvas().png(picture))).convert("RGB").getpixel((0, 0)) == (255, 255, 255)
