"""Line charts over training steps, as inline SVG."""

import math
from collections.abc import Mapping
from statistics import fmean

from seqport.reports.rendering import render

_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 304, 10, 176  # Within the view box of chart.html.
_MOST_POINTS = 400

Points = list[tuple[float, float]]


def line_chart(title: str, curves: Mapping[str, Mapping[int, float]]) -> str:
    """One line for each named curve. Empty if there is no finite value to draw."""
    lines = {name: _drawable(curve) for name, curve in curves.items()}
    if not any(lines.values()):
        return ""
    steps, values = zip(*(point for points in lines.values() for point in points), strict=True)
    last_step = max(*steps, 1)
    spacing = _round_spacing(max(values) - min(values) or abs(max(values)) or 1)
    low = math.floor(min(values) / spacing)
    high = max(math.ceil(max(values) / spacing), low + 1)

    def x(step: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * step / last_step, 1)

    def y(value: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (value / spacing - low) / (high - low), 1)

    value_ticks = {index * spacing: _label(index * spacing) for index in range(low, high + 1)}
    step_ticks = range(0, int(last_step) + 1, math.ceil(_round_spacing(last_step)))
    return render("chart.html", title=title, lines=lines, value_ticks=value_ticks, step_ticks=step_ticks, x=x, y=y)


def _drawable(curve: Mapping[int, float]) -> Points:
    """The finite points. Neighbours are averaged where there are more than a chart can show."""
    points = [(step, value) for step, value in sorted(curve.items()) if math.isfinite(value)]
    size = math.ceil(len(points) / _MOST_POINTS) or 1
    groups = (points[start : start + size] for start in range(0, len(points), size))
    return [(group[-1][0], fmean(value for _, value in group)) for group in groups]


def _round_spacing(span: float) -> float:
    """1, 2 or 5 times a power of ten, so that at most five of them cover the span."""
    power = 10.0 ** math.floor(math.log10(span / 5))
    return next(factor * power for factor in (1, 2, 5, 10, 20) if 5 * factor * power >= span)


def _label(value: float) -> str:
    if value and not 0.01 <= abs(value) < 100_000:
        mantissa, exponent = f"{value:.2e}".split("e")
        return f"{float(mantissa):g}e{int(exponent)}"
    return f"{value:g}"
