"""A report's structure, and its rendering as one HTML file."""

import base64
import io
import math
import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jinja2
from matplotlib.figure import Figure
from PIL import Image

from pyvox.evaluate.statistics import Gain, Interval
from pyvox.files import write_text
from pyvox.report import plots
from pyvox.report.pictures import Picture, fit_scales


@dataclass
class Section:
    """A titled run of blocks, shown in the order in which they are added."""

    title: str
    blocks: list[dict[str, Any]] = field(default_factory=list)

    def text(self, *paragraphs: str) -> None:
        self.blocks += [{"kind": "text", "text": paragraph} for paragraph in paragraphs]

    def code(self, text: str) -> None:
        self.blocks.append({"kind": "code", "text": text})

    def table(self, header: Sequence[object], rows: Iterable[Sequence[object]], caption: str = "") -> None:
        """Cells may be text, numbers, booleans, `Interval`s, or None for an undefined figure."""
        cells = [[format_cell(cell) for cell in row] for row in rows]
        if any(len(row) != len(header) for row in cells):
            raise ValueError(f"every row needs {len(header)} cells, one for each of {list(header)}")
        self.blocks.append({"kind": "table", "header": header, "rows": cells, "caption": caption})

    def plot(self, figure: Figure, caption: str = "") -> None:
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=150)
        width = round(figure.get_figwidth() * 100)
        self.blocks.append({"kind": "image", "uri": _uri(buffer, "png"), "width": width, "caption": caption})

    def gains(self, gains: Mapping[str, Gain], label: str, caption: str = "") -> None:
        """Paired gains as a plot, then a table of the gate's figures."""
        self.plot(plots.differences(gains, label), caption)
        self.table(
            [
                "Comparison",
                label,
                "Improve or tie",
                "Worst with one left out",
                "Largest share",
                "Passes the gate",
            ],
            [
                [
                    name,
                    gain,
                    f"{round(gain.share_improved * gain.count)} of {gain.count}",
                    gain.worst_leave_one_out,
                    gain.largest_share,
                    gain.passes,
                ]
                for name, gain in gains.items()
            ],
        )

    def pictures(self, rows: Mapping[str, Mapping[str, Picture]], caption: str = "") -> None:
        """A grid, as {row label: {column label: picture}}. Pictures of one kind share a colour bar."""
        scales = fit_scales(picture for row in rows.values() for picture in row.values())
        cells = {
            label: {
                name: (_encode(picture.draw(scales), "png"), picture.note) for name, picture in row.items()
            }
            for label, row in rows.items()
        }
        columns = list(dict.fromkeys(name for row in rows.values() for name in row))
        self.blocks.append(
            {
                "kind": "pictures",
                "columns": columns,
                "rows": cells,
                "scales": scales.values(),
                "caption": caption,
            }
        )

    def animation(
        self, frames: Sequence[Picture | Sequence[Picture]], caption: str = "", fps: float = 10
    ) -> None:
        """A looping animation. A frame is a picture, or several of one size to show side by side."""
        if not frames:
            raise ValueError("an animation needs at least one frame")
        strips = [[frame] if isinstance(frame, Picture) else frame for frame in frames]
        scales = fit_scales(picture for strip in strips for picture in strip)
        first, *rest = [_side_by_side([picture.draw(scales) for picture in strip]) for strip in strips]
        uri = _encode(
            first, "webp", save_all=True, append_images=rest, duration=round(1000 / fps), quality=85
        )
        width = 360 * len(strips[0])
        self.blocks.append(
            {"kind": "image", "uri": uri, "width": width, "scales": scales.values(), "caption": caption}
        )


@dataclass
class Report:
    """A page that opens with the question, the answer and its interval, in plain words."""

    title: str
    question: str
    answer: str
    interval: str = ""
    verdict: str = ""
    notice: str = ""  # A caveat to read before the answer.
    sections: list[Section] = field(default_factory=list)

    def section(self, title: str) -> Section:
        self.sections.append(Section(title))
        return self.sections[-1]

    def html(self) -> str:
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("pyvox.report", "."),
            autoescape=True,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters["cell"] = format_cell
        return environment.get_template("report.html").render(report=self)

    def write(self, path: str | os.PathLike[str]) -> None:
        write_text(path, self.html())


def format_cell(value: Any) -> str:
    if isinstance(value, Interval):
        mean, low, high = map(format_cell, (value.mean, value.low, value.high))
        return f"{mean} [{low}, {high}]" if value.count > 1 else mean
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "–"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, numbers.Integral):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:.4g}"
    return str(value)


def _side_by_side(images: list[Image.Image]) -> Image.Image:
    width, height = images[0].size
    strip = Image.new("RGB", (width * len(images), height))
    for index, image in enumerate(images):
        strip.paste(image, (index * width, 0))
    return strip


def _encode(image: Image.Image, kind: str, **options: Any) -> str:
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return _uri(buffer, kind)


def _uri(buffer: io.BytesIO, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
