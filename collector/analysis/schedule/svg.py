"""Draws a timeline as SVG: a lane a rank, a box an action, and hatching for the bubbles.

Colours are attributes, so that the picture survives a viewer or a page that allows no styles.
The style sheet only adds the dark scheme.
"""

import math
from collections.abc import Iterator
from html import escape

from collector.analysis.schedule.actions import ScheduleError, keys
from collector.analysis.schedule.findings import listing
from collector.analysis.schedule.plan import COST
from collector.analysis.schedule.timeline import Lane, Span, Timeline

MAX_BOXES = 100_000

# A kind's name, and two shades that tell a rank's stages apart. Dark text reads on all of them.
_KINDS = {
    "F": ("forward (F)", "#9ccbf7", "#5ea6e8"),
    "B": ("backward (B)", "#fbc687", "#ee9a3a"),
    "I": ("input gradient (I)", "#f5b5cd", "#e583ab"),
    "W": ("weight gradient (W)", "#a3dfc3", "#54bd92"),
}
_COMMS = "#8072b8"
_DARK = (
    "@media (prefers-color-scheme:dark){.pp-paper{fill:#14181d}.pp-ink{fill:#e6eaef}"
    ".pp-faint{fill:#9aa5b1}.pp-idle{fill:#1e242b}.pp-rule{stroke:#46505c}}"
)
_INK = 'class="pp-ink" fill="#1c2128"'
_FAINT = 'class="pp-faint" fill="#59636e"'
_RULE = 'class="pp-rule" stroke="#c3cad2"'
_LEFT, _RIGHT, _LANE, _PITCH = 108, 84, 34, 46
_MIN_PLOT, _MAX_PLOT = 1000, 6000
_CHARACTER_PX = 6.4


def render(timeline: Timeline) -> str:
    boxes = sum(len(lane.spans) for lane in timeline.lanes)
    if boxes > MAX_BOXES:
        raise ScheduleError(f"{boxes:,} actions are too many to draw; the limit is {MAX_BOXES:,}")
    busiest = max(sum(s.action.is_compute for s in lane.spans) for lane in timeline.lanes)
    wanted = 24 * busiest if timeline.measured else 16 * timeline.length
    plot = round(min(max(wanted, _MIN_PLOT), _MAX_PLOT))
    scale = plot / max(timeline.length, 0.001)
    top = 62 + 18 * len(timeline.remarks)
    bottom = top + _PITCH * len(timeline.lanes)
    width, height = _LEFT + plot + _RIGHT, bottom + 84
    title, subtitle = _titles(timeline)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" role="img" font-family="system-ui,sans-serif" '
        'font-size="12">',
        f"<title>{title}</title><style>{_DARK}</style>",
        '<defs><pattern id="pp-bubble" width="6" height="6" patternUnits="userSpaceOnUse" '
        'patternTransform="rotate(45)"><rect class="pp-idle" fill="#f3f5f7" width="6" height="6"/>'
        f'<path {_RULE} d="M3 0V6"/></pattern></defs>',
        f'<rect class="pp-paper" fill="#fff" width="{width}" height="{height}"/>',
        _text(16, 26, title, f'{_INK} font-size="16" font-weight="600"'),
        *(
            _text(16, 45 + 18 * number, line, _FAINT)
            for number, line in enumerate([subtitle, *(f"Note: {r}." for r in timeline.remarks)])
        ),
    ]
    # Planned boxes are alike in size, and one style of label for all of them reads best.
    brief = not timeline.measured and not all(
        _fits(str(part), (span.end - span.start) * scale - 1)
        for lane in timeline.lanes
        for span in lane.spans
        for part in span.action.parts or (span.action,)
    )
    for number, lane in enumerate(timeline.lanes):
        parts += _lane(timeline, lane, top + _PITCH * number, scale, brief)
    parts += [
        *_axis(timeline, bottom, scale, plot),
        *_legend(timeline, bottom + 42, brief),
        "</svg>\n",
    ]
    return "\n".join(parts)


def _titles(timeline: Timeline) -> tuple[str, str]:
    idle = sum(map(timeline.idle_share, timeline.lanes)) / len(timeline.lanes)
    summary = f"{_time(timeline, timeline.length)}, {idle:.0%} idle."
    if timeline.measured:
        title = f"Measured pipeline schedule, step {timeline.step} of {timeline.steps}"
        return title, f"{summary} Timed on the hosts, so queued GPU work does not show."
    model = "F, I and W take one unit, B takes two, and transfers take none."
    return "Planned pipeline schedule", f"{summary} {model}"


def _lane(timeline: Timeline, lane: Lane, y: int, scale: float, brief: bool) -> Iterator[str]:
    stages = sorted({key[0] for span in lane.spans for key in keys(span.action)})
    shades = {stage: number % 2 for number, stage in enumerate(stages)}
    held = listing("stage", stages, len(stages))
    yield f'<g data-rank="{lane.rank}">'
    yield _text(16, y + 15, f"rank {lane.rank}", f'{_INK} font-weight="600"')
    held = held if len(held) <= 14 else f"{len(stages)} stages"
    yield _text(16, y + 29, held, f'{_FAINT} font-size="11"')
    yield from _bubbles(timeline, lane, y, scale)
    for span in lane.spans:
        yield from _span(timeline, span, y, scale, shades, brief)
    idle = f"{timeline.idle_share(lane):.0%} idle"
    yield _text(_LEFT + timeline.length * scale + 12, y + 21, idle, _INK)
    yield "</g>"


def _bubbles(timeline: Timeline, lane: Lane, y: int, scale: float) -> Iterator[str]:
    starting = {span.start: span.action for span in lane.spans if span.action.is_compute}
    for start, end in timeline.bubbles(lane):
        width = (end - start) * scale
        if width < 0.5:
            continue
        before = f" before {starting[end]}" if end in starting else ""
        tip = f"idle for {_time(timeline, end - start)}{before}"
        yield _box(start * scale, y, width, _LANE, "url(#pp-bubble)", tip)
        # The action that ends a long measured wait is often too thin to bear its own name.
        label = f"{starting.get(end)} \N{RIGHTWARDS ARROW}"
        if timeline.measured and before and _fits(label, width - 6):
            style = f'{_FAINT} font-size="10" text-anchor="end" pointer-events="none"'
            yield _text(_LEFT + end * scale - 3, y + _LANE / 2 + 3.5, label, style)


def _span(
    timeline: Timeline, span: Span, y: int, scale: float, shades: dict[int, int], brief: bool
) -> Iterator[str]:
    x, width = span.start * scale, (span.end - span.start) * scale
    length, start = _time(timeline, span.end - span.start), _time(timeline, span.start)
    tip = f"{span.action}: {length}, from {start}"
    # The sliver left over keeps neighbours of one colour apart.
    drawn = max(width - 1 if width > 4 else width, 0.8)
    if not span.action.is_compute:
        yield _box(x, y + _LANE + 1, drawn, 4, _COMMS, tip)
        return
    parts = span.action.parts or (span.action,)
    height = _LANE / len(parts)
    for number, part in enumerate(parts):
        fill = _KINDS[part.kind][1 + shades[part.stage or 0]]
        yield _box(x, y + number * height, drawn, height, fill, tip)
        label = str(part.microbatch if brief else part)
        if len(parts) <= 2 and _fits(label, drawn):
            style = 'fill="#10151b" font-size="10" text-anchor="middle" pointer-events="none"'
            yield _text(_LEFT + x + drawn / 2, y + (number + 0.5) * height + 3.5, label, style)


def _fits(text: str, width: float) -> bool:
    return len(text) * _CHARACTER_PX + 1 <= width


def _axis(timeline: Timeline, y: int, scale: float, plot: int) -> Iterator[str]:
    rough = max(90 / scale, 1)
    power = 10 ** math.floor(math.log10(rough))
    tick = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    yield f'<path {_RULE} d="M{_LEFT} {y}h{plot}"/>'
    for number in range(int(timeline.length / tick) + 1):
        x = _LEFT + number * tick * scale
        label = _time(timeline, number * tick) if timeline.measured else str(number * tick)
        yield f'<path {_RULE} d="M{x:.1f} {y}v5"/>'
        yield _text(x, y + 18, label, f'{_FAINT} font-size="11" text-anchor="middle"')


def _legend(timeline: Timeline, y: int, brief: bool) -> Iterator[str]:
    kinds = {k[1] for lane in timeline.lanes for span in lane.spans for k in keys(span.action)}
    entries = [(name, fills) for kind, (name, *fills) in _KINDS.items() if kind in kinds]
    if kinds - COST.keys():
        entries.append(("transfers and sharding", [_COMMS]))
    x = 0.0
    for name, fills in [*entries, ("bubble (idle)", ["url(#pp-bubble)"])]:
        for number, fill in enumerate(fills):
            yield _box(x + number * 20 / len(fills), y - 2, 20 / len(fills), 14, fill, name)
        yield _text(_LEFT + x + 26, y + 9, name, _INK)
        x += 42 + len(name) * _CHARACTER_PX
    hint = "numbers are microbatches; " if brief else ""
    yield _text(
        _LEFT, y + 29, f"{hint}shades tell a rank's stages apart".capitalize() + ".", _FAINT
    )


def _time(timeline: Timeline, time: float) -> str:
    if not timeline.measured:
        return "1 unit" if time == 1 else f"{time:.0f} units"
    if time >= 1e6:
        return f"{time / 1e6:.4g} s"
    return f"{time / 1e3:.4g} ms" if time >= 1e3 or not time else f"{time:.0f} \N{MICRO SIGN}s"


def _box(x: float, y: float, width: float, height: float, fill: str, tip: str) -> str:
    place = f'x="{_LEFT + x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}"'
    return f'<rect {place} fill="{fill}"><title>{_escaped(tip)}</title></rect>'


def _text(x: float, y: float, text: str, attributes: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{_escaped(text)}</text>'


def _escaped(text: str) -> str:
    """In ASCII, so that the file is right in whatever encoding it is written."""
    return escape(text, quote=False).encode("ascii", "xmlcharrefreplace").decode()
