"""The chart of report.py, as SVG. It uses no plotting library, so equal data gives equal text."""

from __future__ import annotations

import math
import statistics
from html import escape

WIDTH, HEIGHT = 800, 300
LEFT, RIGHT, TOP, BOTTOM = 50, 785, 45, 265
# These two can be told apart with any kind of colour blindness.
FASTER, SLOWER = "#0072b2", "#d55e00"


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}"{style and " "}{style}>{escape(words, False)}</text>'


def _line(y: float, style: str) -> str:
    return f'<line x1="{LEFT}" x2="{RIGHT}" y1="{y:.1f}" y2="{y:.1f}" {style}/>'


def chart_of(title: str, ratios: dict[str, float]) -> str:
    """A bar for each ratio, from the least to the greatest, on a logarithmic axis."""
    bars = sorted(ratios.items(), key=lambda bar: bar[1]) or [("no row", 1.0)]
    (worst, least), (best, most) = bars[0], bars[-1]
    mean = statistics.geometric_mean(ratio for _, ratio in bars)
    # There is room for a label beyond the longest bar on each side.
    low, high = min(math.log2(least) - 0.5, -1), max(math.log2(most) + 0.3, 1)
    step = (RIGHT - LEFT) / len(bars)

    def y_of(ratio: float) -> float:
        return BOTTOM - (math.log2(ratio) - low) / (high - low) * (BOTTOM - TOP)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}" '
        f'height="{HEIGHT}" font-family="sans-serif" font-size="13" fill="#222">',
        f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>',
        _text(LEFT, 25, title, 'font-size="16" font-weight="bold"'),
    ]
    for tick in (2.0**power for power in range(math.ceil(low), math.floor(high) + 1)):
        parts.append(_line(y_of(tick), 'stroke="#222"' if tick == 1 else 'stroke="#ddd"'))
        parts.append(_text(LEFT - 8, y_of(tick) + 4, f"{tick:g}x", 'text-anchor="end"'))
    for number, (name, ratio) in enumerate(bars):
        top, bottom = sorted([y_of(ratio), y_of(1)])
        parts.append(
            f'<rect x="{LEFT + (number + 0.1) * step:.1f}" y="{top:.1f}" width="{0.8 * step:.1f}" '
            f'height="{bottom - top:.1f}" fill="{FASTER if ratio >= 1 else SLOWER}">'
            f"<title>{escape(name)}: {ratio:.2f}</title></rect>"
        )
    caption = f"{len(bars)} calls, from the slowest to the fastest. Above 1x, tilewright is faster."
    parts += [
        _line(y_of(mean), 'stroke="#222" stroke-dasharray="5 4"'),
        _text(LEFT + 2, y_of(mean) - 6, f"geometric mean: {mean:.2f}x"),
        _text(LEFT + 2, y_of(min(least, 1)) + 16, f"worst: {least:.2f}x, {worst}"),
        _text(RIGHT, y_of(max(most, 1)) - 6, f"best: {most:.2f}x, {best}", 'text-anchor="end"'),
        _text((LEFT + RIGHT) / 2, HEIGHT - 12, caption, 'text-anchor="middle"'),
        "</svg>",
    ]
    return "\n".join(parts) + "\n"
