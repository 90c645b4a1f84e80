"""The ratios to the fastest peer as an SVG bar chart, on a logarithmic scale."""

import math

COLOURS = {"read": "#1f6feb", "write": "#d97706"}
LEFT, DECADE, ROW = 100, 230, 32


def draw(ratios):
    names = list(dict.fromkeys(name for name, _ in ratios))
    height = 56 + ROW * len(names)
    parts = [
        f'<rect width="680" height="{height}" fill="white"/>',
        f'<text x="{LEFT}" y="18" font-weight="bold">Times the speed of the fastest peer (log scale)</text>',
        *(
            f'<text x="{540 + 50 * i}" y="18" fill="{c}" font-weight="bold">{d}</text>'
            for i, (d, c) in enumerate(COLOURS.items())
        ),
    ]
    for tick in (1, 3, 10, 30, 100):
        x = LEFT + round(DECADE * math.log10(tick))
        parts.append(f'<path d="M{x} 28V{height - 22}" stroke="#ddd"/>')
        parts.append(f'<text x="{x}" y="{height - 8}" text-anchor="middle" fill="#666">{tick}x</text>')
    for (name, direction), ratio in ratios.items():
        y = (
            32
            + ROW * names.index(name)
            + (6 if sum(n == name for n, _ in ratios) == 1 else 13 * (direction == "write"))
        )
        width = max(round(DECADE * math.log10(ratio)), 1)
        parts.append(f'<rect x="{LEFT}" y="{y}" width="{width}" height="12" fill="{COLOURS[direction]}"/>')
        parts.append(f'<text x="{LEFT + width + 4}" y="{y + 10}" font-size="11">{ratio:.1f}</text>')
        if direction == "read" or (name, "read") not in ratios:
            parts.append(
                f'<text x="{LEFT - 8}" y="{48 + ROW * names.index(name)}" text-anchor="end">{name}</text>'
            )
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="680" height="{height}" font-family="sans-serif" '
        'font-size="13">'
    )
    return "\n".join([svg, *parts, "</svg>\n"])
