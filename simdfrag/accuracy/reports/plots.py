"""The plots of a report, as inline SVG. Their colours come from the page's style sheet."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

WIDTH, HEIGHT = 460, 290
LEFT, RIGHT, TOP, BOTTOM = 62, 440, 16, 240
BAND = 24
"""The height kept for infinite errors, above the scale."""
BARS = 14


class Scale(NamedTuple):
    share: Callable[[float], float]
    """From a value to its place along the axis, from 0 to 1."""
    ticks: Sequence[float]
    note: str = ""


def _linear(low: float, high: float) -> Scale:
    span = high / 2 - low / 2  # the whole difference can overflow
    if span <= max(abs(low), abs(high)) * 1e-5 + 1e-300:  # too narrow for the labels to differ
        return Scale(lambda value: 0.5, [low])
    unit = 10.0 ** math.floor(math.log10(span / 2.5))
    step = next(unit * k for k in (1, 2, 5, 10) if unit * k >= span / 2.5)
    ticks = [i * step for i in range(math.ceil(low / step), math.floor(high / step) + 1)]
    return Scale(lambda value: (value / 2 - low / 2) / span, ticks)


def _logarithmic(low: float, high: float, knee: float) -> Scale:
    """Logarithmic on each side of zero, and linear within about `knee` of it."""
    first = max(math.floor(math.log10(knee)), -300)

    def warp(value: float) -> float:
        return math.copysign(math.log10(abs(value) + 10.0**first) - first, value) if value else 0

    def share(value: float) -> float:
        return (warp(value) - warp(low)) / (warp(high) - warp(low))

    if warp(low) == warp(high):
        return _linear(low, high)
    stride = math.ceil((warp(high) - warp(low)) / 7)
    powers = [10.0**e for e in range(first + stride - (stride == 1), 309, stride)]
    ticks: list[float] = []
    for tick in [0.0, *powers, *(-power for power in powers)]:
        if low <= tick <= high and all(abs(share(tick) - share(t)) > 0.08 for t in ticks):
            ticks.append(tick)
    return Scale(share, ticks, " (log scale)")


def _input_scale(values: Sequence[float]) -> Scale:
    low, high = min(values, default=0.0), max(values, default=0.0)
    sizes = sorted(abs(value) for value in values if value)
    if sizes and sizes[-1] / 1000 > (small := sizes[len(sizes) // 10]):
        return _logarithmic(low, high, small)
    return _linear(low, high)


def _from_zero(high: float) -> Scale:
    if high <= 20:
        return _linear(0, max(high, 1))
    # Up to a power of ten, so that the largest value has a tick above it.
    return _logarithmic(0, max(high, 10.0 ** min(math.ceil(math.log10(high)), 308)), 1)


def _label(value: float, digits: int = 6) -> str:
    if math.isinf(value):
        return "inf"
    if 1e-3 <= abs(value) < 1e5 or not value:
        return f"{value:.{digits if abs(value) < 100 else 6}g}"
    mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
    return f"{float(mantissa):g}e{int(exponent)}"


def _text(x: float, y: float, words: str, anchor: str = "middle", turn: int = 0) -> str:
    where = f"translate({x:.1f} {y:.1f}) rotate({turn})"
    return f'<text transform="{where}" text-anchor="{anchor}">{words}</text>'


def _rule(y: float, label: str) -> str:
    line = f'<path class="rule" d="M{LEFT} {y:.1f}H{RIGHT}"/>'
    return line + _text(LEFT - 6, y + 4, label, "end")


def _svg(name: str, across: str, up: str, parts: Iterable[str]) -> str:
    return (
        f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{name}">{"".join(parts)}'
        f"{_text((LEFT + RIGHT) / 2, HEIGHT - 4, across)}"
        f"{_text(12, (TOP + BOTTOM) / 2, up, turn=-90)}</svg>"
    )


def _tone(ulps: float) -> str:
    return "bad" if ulps > 1 else "good"


def scatter(samples: Sequence[tuple[float, float]]) -> str:
    """Error against input, for the samples whose input is finite."""
    points = [(value, ulps) for value, ulps in samples if math.isfinite(value)]
    finite = [ulps for _, ulps in points if math.isfinite(ulps)]
    across, up = _input_scale([value for value, _ in points]), _from_zero(max(finite, default=0))
    ceiling = TOP + BAND * (len(finite) < len(points))

    def x(value: float) -> float:
        return LEFT + 5 + across.share(value) * (RIGHT - LEFT - 10)

    def y(ulps: float) -> float:
        return BOTTOM - up.share(ulps) * (BOTTOM - ceiling) if math.isfinite(ulps) else TOP

    parts = [_rule(y(tick), _label(tick)) for tick in [*up.ticks, *[math.inf] * (ceiling > TOP)]]
    for tick in across.ticks:
        parts.append(f'<path class="rule" d="M{x(tick):.1f} {TOP}V{BOTTOM + 5}"/>')
        parts.append(_text(x(tick), BOTTOM + 20, _label(tick)))
    # One dot for each pixel keeps a notebook small.
    dots = sorted({(round(x(value)), round(y(ulps)), _tone(ulps)) for value, ulps in points})
    for tone in ("good", "bad"):
        if path := "".join(f"M{u} {v}h0" for u, v, kind in dots if kind == tone):
            parts.append(f'<path class="dots {tone}" d="{path}"/>')
    return _svg("Error against input", f"input{across.note}", f"ulps{up.note}", parts)


def by_layer(
    name: str, values: Sequence[float], titles: Sequence[str], marks: Sequence[bool]
) -> str:
    """A dot for each module, on a log scale, that names it when pointed at. `titles` are HTML."""
    powers = [math.log10(value) for value in values if 0 < value < math.inf]
    low = math.floor(min(powers, default=0))
    high = max(math.ceil(max(powers, default=0)), low + 1)
    ceiling, floor = TOP + BAND * (math.inf in values), BOTTOM - BAND * (0 in values)

    def y(value: float) -> float:
        if not 0 < value < math.inf:
            return TOP if value else BOTTOM
        return floor - (math.log10(value) - low) / (high - low) * (floor - ceiling)

    def x(number: float) -> float:
        return LEFT + (number + 0.5) / len(values) * (RIGHT - LEFT)

    ticks = [10.0**power for power in range(low, high + 1, math.ceil((high - low) / 8))]
    parts = [_rule(y(t), _label(t)) for t in (*ticks, *({0, math.inf} & {*values}))]
    numbers = (t for t in _linear(0, len(values) - 1).ticks if t == int(t))
    parts += (_text(x(number), BOTTOM + 20, _label(number)) for number in numbers)
    for i in sorted(range(len(values)), key=marks.__getitem__):
        parts.append(
            f'<circle class="{"bad" if marks[i] else "good"}" cx="{x(i):.1f}" '
            f'cy="{y(values[i]):.1f}" r="{4 if marks[i] else 2.2}">'
            f"<title>{titles[i]}: {values[i]:.3g}</title></circle>"
        )
    return _svg(
        f"The {name} of each module", "modules, in the order in which they end", name, parts
    )


def _bars(bins: Sequence[tuple[float, int]]) -> list[tuple[float, int]]:
    """The bins without the empty ones at the end, and merged above 1 ulp until they fit."""
    low = [(edge, count) for edge, count in bins if edge <= 1]
    high = [(edge, count) for edge, count in bins if 1 < edge < math.inf]
    beyond = [(edge, count) for edge, count in bins if edge == math.inf and count]
    while high and not high[-1][1]:
        high.pop()
    size = math.ceil(len(high) / max(BARS - len(low) - len(beyond), 1)) or 1
    groups = [high[i : i + size] for i in range(0, len(high), size)]
    return [*low, *((g[-1][0], sum(count for _, count in g)) for g in groups), *beyond]


def histogram(bins: Sequence[tuple[float, int]]) -> str:
    bars = _bars(bins)
    up = _from_zero(max((count for _, count in bars), default=0))
    height, width = BOTTOM - TOP, (RIGHT - LEFT) / max(len(bars), 1)
    parts = [_rule(BOTTOM - up.share(t) * height, _label(t)) for t in up.ticks if t == int(t)]
    for i, (edge, count) in enumerate(bars):
        left, tall, label = LEFT + i * width, up.share(count) * height, _label(edge, 3)
        parts.append(
            f'<rect class="{_tone(edge)}" x="{left + 1:.1f}" y="{BOTTOM - tall:.1f}" '
            f'width="{width - 2:.1f}" height="{tall:.1f}">'
            f"<title>up to {label} ulp: {count:,}</title></rect>"
        )
        if width < 40:
            parts.append(_text(left + width / 2 + 6, BOTTOM + 12, label, "end", -40))
        else:
            parts.append(_text(left + width / 2, BOTTOM + 20, label))
    return _svg("Histogram of ulps", "ulps, up to", f"elements{up.note}", parts)
