"""Line charts over training steps, as inline SVG."""

import math
from collections.abc import Mapping
from statistics import fmean

from seqport.reports.markup import Html, tag

_WIDTH, _HEIGHT = 320, 210
_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 304, 10, 176
_MOST_POINTS = 400
_MOST_DOTS = 20

Points = list[tuple[float, float]]


def line_chart(title: str, curves: Mapping[str, Mapping[int, float]]) -> Html:
    """One line for each named curve. Empty if there is no finite value to draw."""
    lines = {name: points for name, curve in curves.items() if (points := _drawable(curve))}
    if not lines:
        return Html()
    steps, values = zip(*(point for points in lines.values() for point in points), strict=True)
    last_step = max(*steps, 1)
    spacing = _round_spacing(max(values) - min(values) or abs(max(values)) or 1)
    low, high = math.floor(min(values) / spacing), math.ceil(max(values) / spacing)
    high = max(high, low + 1)

    def x(step: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * step / last_step, 1)

    def y(value: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (value / spacing - low) / (high - low), 1)

    shapes = [tag("text", "step", x=(_LEFT + _RIGHT) / 2, y=_HEIGHT - 3, text_anchor="middle")]
    for tick in (index * spacing for index in range(low, high + 1)):
        shapes.append(tag("line", x1=_LEFT, x2=_RIGHT, y1=y(tick), y2=y(tick)))
        shapes.append(tag("text", _label(tick), x=_LEFT - 6, y=y(tick) + 4, text_anchor="end"))
    for step in range(0, int(last_step) + 1, math.ceil(_round_spacing(last_step))):
        shapes.append(tag("text", f"{step:,}", x=x(step), y=_BOTTOM + 16, text_anchor="middle"))
    legend = []
    for index, name in enumerate(curves):
        if points := lines.get(name, []):
            path = tag("polyline", points=" ".join(f"{x(step)},{y(value)}" for step, value in points))
            dots = [
                tag(
                    "circle",
                    tag("title", f"{name}, step {step:,.0f}: {value:.4g}"),
                    cx=x(step),
                    cy=y(value),
                    r=2.5,
                )
                for step, value in (points if len(points) <= _MOST_DOTS else [])
            ]
            shapes.append(tag("g", path, *dots, class_=f"series-{index}"))
            legend.append(tag("li", name, class_=f"series-{index}"))
    return tag(
        "figure",
        tag("figcaption", title),
        tag("svg", *shapes, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=f"{title} by step"),
        tag("ul", *legend, class_="legend") if len(curves) > 1 else "",
    )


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
