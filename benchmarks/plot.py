"""Draws the ingest results as an SVG: for each case, a bar for each system on one linear scale."""

from html import escape

from benchmarks.harness import Results

_WIDTH, _BARS_LEFT, _BARS_WIDTH, _ROW, _TOP = 760, 270, 420, 17, 54

# The card has a ground of its own, so it stays readable where a page and its reader's system
# disagree about the colour scheme.
_STYLE = """
svg { --ground: #fff; --ink: #1f2328; --faint: #59636e; --ours: #0969da; --other: #8c959f }
@media (prefers-color-scheme: dark) {
  svg { --ground: #0d1117; --ink: #f0f6fc; --faint: #9198a1; --ours: #4493f8; --other: #656c76 }
}
text { font: 12px system-ui, sans-serif; fill: var(--ink) }
.ground { fill: var(--ground) }
.strong { font-weight: 600 }
.faint { fill: var(--faint) }
.ours { fill: var(--ours) }
.other { fill: var(--other) }
.hollow { fill: none; stroke: var(--other) }
line { stroke: var(--ink) }
"""


def _text(x: float, y: float, words: str, style: str = "", anchor: str = "start") -> str:
    return (
        f'<text x="{x:.0f}" y="{y}" class="{style}" text-anchor="{anchor}">{escape(words)}</text>'
    )


def _bar(y: int, name: str, system: Results, scale: float) -> list[str]:
    rate = system["mb_per_s"]
    left, right = (_BARS_LEFT + system[key] * scale for key in ("least_mb_per_s", "most_mb_per_s"))
    fill = "ours" if name == "tracesink" else "other" if system["durable"] else "hollow"
    style = "strong" if name == "tracesink" else "faint"
    width = max(1, rate * scale)
    return [
        _text(_BARS_LEFT - 8, y, system["label"], style, "end"),
        f'<rect x="{_BARS_LEFT}" y="{y - 10}" width="{width:.1f}" height="12" class="{fill}"/>',
        f'<line x1="{left:.1f}" x2="{right:.1f}" y1="{y - 4}" y2="{y - 4}"/>',
        _text(right + 6, y, f"{rate:,.0f}" if rate >= 10 else f"{rate:.1f}", style),
    ]


def draw(cases: list[Results]) -> str:
    most = max(system["most_mb_per_s"] for case in cases for system in case["systems"].values())
    title = "Acknowledged ingest in MB/s, by record size"
    parts = [
        _text(16, 24, title, "strong"),
        _text(
            16,
            41,
            "A bar is the median; its line runs from the slowest run to the fastest.",
            "faint",
        ),
    ]
    y = _TOP
    for case in cases:
        y += _ROW + 6
        parts.append(_text(16, y, case["label"], "strong"))
        for name, system in case["systems"].items():
            y += _ROW
            parts += _bar(y, name, system, _BARS_WIDTH / most)
    size = f'width="{_WIDTH}" height="{y + 16}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {_WIDTH} {y + 16}">',
            f"<title>{title}</title>",
            f"<style>{_STYLE}</style>",
            f'<rect {size} rx="6" class="ground"/>',
            *parts,
            "</svg>\n",
        ]
    )
