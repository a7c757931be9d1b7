import base64
import io
import re

import numpy as np
import pytest
import torch
from PIL import Image

from pyvox.evaluate.statistics import Interval, gate
from pyvox.report import Picture, Report, plots
from pyvox.report.document import format_cell
from pyvox.report.pictures import MISSING_COLOR


def images(html):
    return [Image.open(io.BytesIO(base64.b64decode(data))) for data in re.findall('base64,([^"]+)"', html)]


def page():
    report = Report("Title", "The question?", "The answer.", "The interval.")
    return report, report.section("Details")


def test_the_page_opens_with_the_answer_and_needs_no_other_file(tmp_path):
    report, section = page()
    section.gains({"a against b": gate([1, 2, 3])}, "Gain")
    report.write(tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    places = [html.index(text) for text in ("The question?", "The answer.", "The interval.", "a against b")]
    assert places == sorted(places)
    assert re.findall('(?:src|href)="([^:"]*)', html) == ["data"]


def test_text_stays_text_everywhere():
    text = r'"><b>$\oops$'
    report = Report(*[text] * 6)
    section = report.section(text)
    section.text(text)
    section.code(text)
    section.table([text], [[text]], text)
    section.plot(plots.curves({text: ([1, 2], [3, 4])}, text, text, log_y=True), text)
    section.plot(plots.scatter({text: (1, 2)}, text, text))
    section.plot(plots.bars({text: 1}, text))
    section.pictures({text: {text: Picture.map(np.eye(2), text, text)}}, text)
    assert "<b>" not in report.html()
    assert "&lt;b&gt;" in report.html()


def test_depths_share_a_scale_and_holes_are_grey():
    report, section = page()
    near, far = Picture.depth(torch.tensor([[1.0, 2, 0]])), Picture.depth(np.array([[2, 9, np.nan]]))
    section.pictures({"frame": {"near": near, "far": far}})
    near, far = (np.asarray(image)[0].tolist() for image in images(report.html()))
    assert near[1] == far[0]
    assert len({tuple(pixel) for pixel in (near[0], near[1], far[1])}) == 3
    assert near[2] == far[2] == list(MISSING_COLOR)
    assert "Depth (m)" in report.html()


def test_colour_is_the_same_in_every_layout():
    pixels = np.random.default_rng(0).integers(256, size=(4, 5, 3), dtype=np.uint8)
    tensor = (torch.from_numpy(pixels).permute(2, 0, 1) / 255).requires_grad_()
    for image in (pixels, tensor):
        np.testing.assert_array_equal(Picture.color(image).draw({}), pixels)


def test_empty_and_flat_pictures_are_drawn():
    report, section = page()
    section.pictures({"frame": {"a": Picture.depth(np.zeros((2, 2))), "b": Picture.error(np.zeros((2, 2)))}})
    empty, flat = images(report.html())
    assert empty.getpixel((0, 0)) == MISSING_COLOR
    assert max(flat.getpixel((0, 0))) < 10


def test_an_animation_holds_every_frame_side_by_side():
    report, section = page()
    section.animation([[Picture.color(np.full((3, 8, 10), level))] * 2 for level in (0, 0.5, 1)])
    (animation,) = images(report.html())
    assert (animation.n_frames, animation.size) == (3, (20, 8))


def test_cells():
    cells = [None, np.nan, np.bool_(True), np.int64(5125), torch.tensor(0.123456), Interval(1.0, 0.5, 2.0, 9)]
    assert [format_cell(cell) for cell in cells] == ["–", "–", "yes", "5,125", "0.1235", "1 [0.5, 2]"]


def test_wrong_shapes_are_refused():
    with pytest.raises(ValueError, match="needs 2 cells"):
        page()[1].table(["a", "b"], [[1]])
    with pytest.raises(ValueError, match=r"must be \[H,W\]"):
        Picture.depth(np.ones((1, 4, 4)))
