"""Draws speed-ups over the best peer as an SVG bar chart."""

ROW, LEFT, WIDTH, TOP = 22, 130, 500, 34


def bar_chart(title: str, speed_ups: dict[str, float]) -> str:
    unit, height = WIDTH / max(*speed_ups.values(), 1.5), TOP + ROW * len(speed_ups) + 24
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{LEFT + WIDTH + 60}" height="{height}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="8" y="20" font-weight="bold">{title}</text>',
    ]
    for row, (name, gain) in enumerate(sorted(speed_ups.items(), key=lambda item: -item[1])):
        y = TOP + ROW * row
        parts += [
            f'<text x="{LEFT - 8}" y="{y + 13}" text-anchor="end">{name}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{gain * unit:.0f}" height="17" fill="#3b74b8"/>',
            f'<text x="{LEFT + max(gain, 1) * unit + 6:.0f}" y="{y + 13}">{gain:.2f}</text>',
        ]
    x = f"{LEFT + unit:.0f}"
    parts += [
        f'<line x1="{x}" x2="{x}" y1="{TOP - 4}" y2="{height - 22}" stroke="black"/>',
        f'<text x="{x}" y="{height - 7}" text-anchor="middle">best peer</text>',
    ]
    return "\n".join([*parts, "</svg>\n"])
