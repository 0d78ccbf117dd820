"""When each rank did what, as planned or as measured, and the bubbles in between."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from collector.analysis.schedule.actions import Action


@dataclass(frozen=True, slots=True)
class Span:
    """`start` is when work began, after any wait for its input."""

    action: Action
    start: float
    end: float


@dataclass(frozen=True)
class Lane:
    rank: int
    spans: tuple[Span, ...]


@dataclass(frozen=True)
class Timeline:
    """Times run from 0: in microseconds for a measured `step`, else in forward passes."""

    lanes: tuple[Lane, ...]
    step: int | None = None
    steps: int | None = None
    remarks: tuple[str, ...] = ()

    @property
    def measured(self) -> bool:
        return self.step is not None

    @cached_property
    def length(self) -> float:
        return max((span.end for lane in self.lanes for span in lane.spans), default=0)

    def bubbles(self, lane: Lane) -> list[tuple[float, float]]:
        """The stretches in which the rank computes nothing."""
        gaps = []
        now: float = 0
        for span in lane.spans:
            if span.action.is_compute:
                if span.start > now:
                    gaps.append((now, span.start))
                now = max(now, span.end)
        return [*gaps, (now, self.length)] if self.length > now else gaps

    def idle_share(self, lane: Lane) -> float:
        idle = sum(end - start for start, end in self.bubbles(lane))
        return idle / self.length if self.length else 0.0


def timeline_to_json(timeline: Timeline) -> dict[str, Any]:
    return {
        "unit": "us" if timeline.measured else "forward",
        "length": round(timeline.length, 3),
        "lanes": [
            {
                "rank": lane.rank,
                "idle_share": timeline.idle_share(lane),
                "actions": [
                    {"action": str(s.action), "start": round(s.start, 3), "end": round(s.end, 3)}
                    for s in lane.spans
                ],
            }
            for lane in timeline.lanes
        ],
    }
