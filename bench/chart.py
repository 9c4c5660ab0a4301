"""Draws the chart of docs/concepts/performance.md."""

ROW, LABELS, BARS = 26, 170, 420
OURS, OTHERS = "#1f6feb", "#8c959f"


def _panel(title, figures, top, spell):
    yield f'<text x="10" y="{top + 18}" font-weight="bold">{title}</text>'
    for place, (name, figure) in enumerate(figures.items(), 1):
        y, width = top + place * ROW, figure / max(figures.values()) * BARS
        colour = OURS if name.startswith("Headrace") else OTHERS
        yield f'<text x="{LABELS - 8}" y="{y + 18}" text-anchor="end">{name}</text>'
        yield f'<rect x="{LABELS}" y="{y + 4}" width="{width:.0f}" height="{ROW - 8}" fill="{colour}"/>'
        yield f'<text x="{LABELS + width + 6:.0f}" y="{y + 18}">{spell(figure)}</text>'


def draw(file, rates, megabytes):
    middle = (len(rates) + 2) * ROW
    size = f'width="{LABELS + BARS + 90}" height="{middle + (len(megabytes) + 1) * ROW + 10}"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">',
        f'<rect {size} fill="white"/>',
        *_panel("Values a second (more is better)", rates, 0, lambda rate: f"{round(rate, -3):,.0f}"),
        *_panel("Peak memory (less is better)", megabytes, middle, "{:.0f} MB".format),
        "</svg>\n",
    ]
    file.write_text("\n".join(lines))
