"""Mean wait against cost, as an SVG that needs nothing else. Each sweep is a line."""

import math
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle, pairwise
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from hostler.replay.figures import Result
from hostler.replay.trials import setting

WIDTH = 800
LEFT, RIGHT, TOP, BOTTOM = 72, 768, 84, 424  # of the plot
MAX_LABEL_CHARS = 48

_INK, _FAINT, _GRID = "#1f2328", "#59636e", "#e4e7eb"
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")  # Okabe and Ito's
_CHAR_WIDTH, _LINE_HEIGHT = 7, 20  # the first is an estimate: the viewer picks the font
_LINE_CHARS = (RIGHT - LEFT) // _CHAR_WIDTH


class _Point(NamedTuple):
    x: float
    y: float
    label: str
    colour: str


class _Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    def meets(self, other: "_Box") -> bool:
        across = self.left < other.right and other.left < self.right
        return across and self.top < other.bottom and other.top < self.bottom


def draw(results: Sequence[Result], caption: str, footnotes: Iterable[str]) -> str:
    """Machine hours stand in for cost, unless every hour has a price."""
    priced = any(each.cost for each in results) and not any(r.unpriced_hours for r in results)
    measure = "cost" if priced else "machine hours"
    series: defaultdict[str, list[tuple[float, float, str]]] = defaultdict(list)
    for each in results:
        if each.mean_wait_s is not None:
            legend, label = _names(each)
            spent = (each.cost or 0) if priced else each.machine_hours
            series[legend].append((spent, each.mean_wait_s, label))
    x_ticks = _ticks(spent for line in series.values() for spent, _, _ in line)
    y_ticks = _ticks(wait_s for line in series.values() for _, wait_s, _ in line)
    small_print = [line for note in footnotes for line in textwrap.wrap(note, _LINE_CHARS)]
    svg = _page(f"Mean wait against {measure}", caption, _below(len(series) + len(small_print)))
    for row, text in enumerate(small_print, len(series)):
        _add(svg, "text", text, x=LEFT, y=_below(row), fill=_FAINT)
    _axes(svg, x_ticks, y_ticks, measure.capitalize())
    points: list[_Point] = []
    inked: list[_Box] = []
    for row, (legend, colour) in enumerate(zip(series, cycle(_COLOURS), strict=False)):
        line = [
            _Point(_x(spent / x_ticks[-1]), _y(wait_s / y_ticks[-1]), label, colour)
            for spent, wait_s, label in sorted(series[legend])
        ]
        if legend:
            path = " ".join(f"{point.x:.1f},{point.y:.1f}" for point in line)
            _add(svg, "polyline", points=path, fill="none", stroke=colour, stroke_width=2)
            inked += _along(line)
            y = _below(row)
            _add(svg, "circle", cx=LEFT + 5, cy=y - 4, r=5, fill=colour)
            _add(svg, "text", legend, x=LEFT + 18, y=y)
        points += line
    _mark(svg, points, inked)
    return tostring(svg, encoding="unicode") + "\n"


def _names(result: Result) -> tuple[str, str]:
    """Of its line, and of its point. A file that is replayed as it stands is on no line."""
    of_file = f" ({result.config})" if result.config else ""
    if label := setting(result.warm, result.target_wait_s):
        line = "Fixed warm" if result.target_wait_s is None else 'warm = "auto", by target_wait'
        return line + of_file, label
    cut = len(result.name) > MAX_LABEL_CHARS
    return "", "…" * cut + result.name[-MAX_LABEL_CHARS:]


def _ticks(values: Iterable[float]) -> list[float]:
    """From zero to past the greatest, in a few round steps."""
    reach = max(values, default=0) * 1.05 or 1
    power = 10.0 ** math.floor(math.log10(reach / 6))
    step = next(each * power for each in (1, 2, 5, 10, 20) if reach <= 6 * each * power)
    return [step * n for n in range(math.ceil(reach / step) + 1)]


def _x(fraction: float) -> float:
    return LEFT + fraction * (RIGHT - LEFT)


def _y(fraction: float) -> float:
    return BOTTOM - fraction * (BOTTOM - TOP)


def _below(row: int) -> int:
    """The baseline of a row of text under the plot."""
    return BOTTOM + 68 + _LINE_HEIGHT * row


def _page(title: str, caption: str, height: int) -> Element:
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", role="img", fill=_INK)
    svg.attrib |= {"width": str(WIDTH), "height": str(height), "viewBox": f"0 0 {WIDTH} {height}"}
    svg.attrib |= {"font-family": "system-ui, sans-serif", "font-size": "13"}
    _add(svg, "title", title)
    _add(svg, "rect", width=WIDTH, height=height, fill="#fff")
    _add(svg, "text", title, x=LEFT, y=36, font_size=19, font_weight=600)
    _add(svg, "text", caption, x=LEFT, y=58, fill=_FAINT)
    return svg


def _axes(svg: Element, x_ticks: list[float], y_ticks: list[float], x_title: str) -> None:
    for tick in reversed(x_ticks):
        x = _x(tick / x_ticks[-1])
        _add(svg, "line", x1=x, x2=x, y1=TOP, y2=BOTTOM, stroke=_GRID)
        _add(svg, "text", f"{tick:,.12g}", x=x, y=BOTTOM + 20, text_anchor="middle", fill=_FAINT)
    for tick in reversed(y_ticks):
        y = _y(tick / y_ticks[-1])
        _add(svg, "line", x1=LEFT, x2=RIGHT, y1=y, y2=y, stroke=_GRID if tick else _FAINT)
        _add(svg, "text", f"{tick:,.12g}", x=LEFT - 8, y=y + 4, text_anchor="end", fill=_FAINT)
    _add(svg, "text", x_title, x=_x(0.5), y=BOTTOM + 44, text_anchor="middle")
    upright = f"translate(18 {_y(0.5)}) rotate(-90)"
    _add(svg, "text", "Mean wait, in seconds", transform=upright, text_anchor="middle")


def _along(line: Sequence[_Point]) -> Iterator[_Box]:
    for start, end in pairwise(line):
        steps = int(math.dist(start[:2], end[:2]) / 8) + 1
        for n in range(steps):
            x, y = start.x + (end.x - start.x) * n / steps, start.y + (end.y - start.y) * n / steps
            yield _Box(x - 1, y - 1, x + 1, y + 1)


def _mark(svg: Element, points: Sequence[_Point], lines: Sequence[_Box]) -> None:
    """Each label goes in the first place near its point that is clear, or else the clearest."""
    taken = [_Box(point.x - 6, point.y - 6, point.x + 6, point.y + 6) for point in points]
    for point in points:
        _add(svg, "circle", cx=point.x, cy=point.y, r=5, fill=point.colour, stroke="#fff")
        box = min(
            _label_positions(point),
            key=lambda box: (sum(map(box.meets, taken)), any(map(box.meets, lines))),
        )
        taken.append(box)
        x, anchor = (box.left, "start") if box.left > point.x else (box.right, "end")
        if abs((middle := box.top + 7) - point.y) > _LINE_HEIGHT:
            _add(svg, "line", x1=point.x, y1=point.y, x2=x, y2=middle, stroke=point.colour)
        _add(svg, "text", point.label, x=x, y=middle + 4, text_anchor=anchor)


def _label_positions(point: _Point) -> Iterator[_Box]:
    width = len(point.label) * _CHAR_WIDTH
    for rise in (11, 0, -11, 26, -26, 41, -41, 56, -56):
        for left in (point.x + 9, point.x - 9 - width):
            box = _Box(left, point.y - rise - 7, left + width, point.y - rise + 7)
            if box.left > LEFT and box.right < WIDTH and TOP - 16 < box.top < BOTTOM - 14:
                yield box


def _add(svg: Element, tag: str, text: str = "", **attributes: str | float) -> None:
    spelt = {
        name.replace("_", "-"): value if isinstance(value, str) else f"{round(value, 1):g}"
        for name, value in attributes.items()
    }
    element = SubElement(svg, tag, spelt)
    # XML has no way to write most control characters.
    element.text = "".join(char if char.isprintable() else "\ufffd" for char in text)
    element.tail = "\n"
