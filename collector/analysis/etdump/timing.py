"""Works out what each profile event measured, so that no tick is counted twice."""

from dataclasses import dataclass

import numpy as np

from collector.analysis.etdump import columns as c
from collector.analysis.etdump import labels
from collector.analysis.flatbuffer import Array

ROLES = ("method", "wrapper", "operator", "delegate_call", "delegate_event", "scope")
METHOD, WRAPPER, OPERATOR, DELEGATE_CALL, DELEGATE_EVENT, SCOPE = range(6)
COUNTER_PERIOD = 2**32


@dataclass(frozen=True)
class Timing:
    """Columns with a row for each profile event; `rows` says which event that is.

    `own_ticks` leaves out the events inside. `parent` is the row here of the operator or
    delegate call that an event ran in, or -1. `own_clock` marks events that outlast their
    parent, and so cannot be in its unit.
    """

    rows: Array
    label: Array
    chain: Array
    instruction: Array
    role: Array
    ticks: Array
    own_ticks: Array
    parent: Array
    own_clock: Array
    wrapped: int
    backwards: int


def measure(events: Array, strings: list[str]) -> Timing:
    rows = np.flatnonzero(events["kind"] == c.PROFILE)
    run, chain, instruction, label, start, end = (
        events[name][rows] for name in ("run", "chain", "instruction", "label", "start", "end")
    )
    wrapped = (end < start) & (start < COUNTER_PERIOD)
    ticks = (end - start).view(np.int64)
    ticks[wrapped] += COUNTER_PERIOD
    backwards = ((end < start) & ~wrapped) | (ticks < 0)
    ticks[backwards] = 0

    role = np.full(len(rows), SCOPE, np.int8)
    kernel = labels.is_kernel(strings)[label]
    call = labels.is_named(strings, labels.OPERATOR_CALL)[label]
    role[chain < 0] = METHOD
    role[kernel | call] = OPERATOR
    role[labels.is_named(strings, labels.DELEGATE_CALL)[label]] = DELEGATE_CALL
    role[c.from_delegate(events)[rows]] = DELEGATE_EVENT

    def together(first: Array, second: Array) -> Array:
        same: Array = run[first] == run[second]
        same &= (chain[first] == chain[second]) & (instruction[first] == instruction[second])
        return same

    # Events are in order of completion, so what encloses an event comes after it.
    outer = np.flatnonzero((role == OPERATOR) | (role == DELEGATE_CALL))
    before, after = outer[:-1], outer[1:]
    role[after[kernel[before] & call[after] & together(before, after)]] = WRAPPER

    outer = np.flatnonzero((role == OPERATOR) | (role == DELEGATE_CALL))
    inner = np.flatnonzero(role >= DELEGATE_EVENT)
    parent = np.full(len(rows), -1)
    following = np.searchsorted(outer, inner)
    children = inner[following < len(outer)]
    parents = outer[following[following < len(outer)]]
    enclosed = together(children, parents)
    children, parents = children[enclosed], parents[enclosed]
    parent[children] = parents

    own_ticks = ticks.copy()
    nests = together(inner[:-1], inner[1:]) & (start[inner[1:]] <= start[inner[:-1]])
    if (nests & (ticks[inner[:-1]] > 0)).any():
        groups, _ = c.number_groups(run[inner], instruction[inner], parent[inner])
        own_ticks[inner] = _without_nested(groups, start[inner], ticks[inner])

    own_clock = np.zeros(len(rows), bool)
    if len(children):
        inside = np.bincount(parents, own_ticks[children], len(rows))
        # Judged over all runs, since a coarse timer can overshoot in one of them.
        sites, _ = c.number_groups(chain[outer], instruction[outer], label[outer])
        outlasted = np.bincount(sites, inside[outer]) > np.bincount(sites, ticks[outer])
        own_clock[children] = outlasted[sites][np.searchsorted(outer, parents)]
        counted = children[~own_clock[children]]
        np.subtract.at(own_ticks, parent[counted], own_ticks[counted])
    own_ticks = np.clip(own_ticks, 0, ticks)
    counts = int(wrapped.sum()), int(backwards.sum())
    return Timing(
        rows, label, chain, instruction, role, ticks, own_ticks, parent, own_clock, *counts
    )


def _without_nested(groups: Array, starts: Array, ticks: Array) -> list[int]:
    """Each event's ticks, less those of the earlier events of its group that lie inside it."""
    own = []
    finished: list[tuple[int, int, int]] = []
    for group, start, length in zip(groups.tolist(), starts.tolist(), ticks.tolist(), strict=True):
        end, remaining = start + length, length
        while finished and finished[-1][0] == group:
            _, inner_start, inner_end = finished[-1]
            if inner_start < start or inner_end > end:
                break
            remaining -= inner_end - inner_start
            finished.pop()
        finished.append((group, start, end))
        own.append(max(remaining, 0))
    return own


@dataclass(frozen=True)
class Samples:
    """Durations in groups. `firsts` is each group's first row among those that were given."""

    firsts: Array
    counts: Array
    _starts: Array
    _ordered: Array

    @classmethod
    def of(cls, ticks: Array, *keys: Array) -> "Samples":
        groups, firsts = c.number_groups(*keys)
        counts = np.bincount(groups, minlength=len(firsts))
        bits = int(ticks.max(initial=0)).bit_length()
        if bits + len(firsts).bit_length() < 64:
            # One plain sort is several times faster than a sort by two keys.
            ordered = np.sort(groups << bits | ticks) & (2**bits - 1)
        else:
            ordered = ticks[np.lexsort((ticks, groups))]
        return cls(firsts, counts, np.cumsum(counts) - counts, ordered)

    def quantile(self, fraction: float) -> list[float]:
        """Interpolated between neighbours, as `numpy.quantile` does."""
        place = (self.counts - 1) * fraction
        below = place.astype(np.int64)
        low = self._ordered[self._starts + below]
        high = self._ordered[self._starts + np.minimum(below + 1, self.counts - 1)]
        values: list[float] = np.round(low + (high - low) * (place - below), 3).tolist()
        return values

    def totals(self) -> list[int]:
        """Summed in halves, so that no total wraps round."""
        if not len(self.counts):
            return []
        high = np.add.reduceat(self._ordered >> 32, self._starts).tolist()
        low = np.add.reduceat(self._ordered & 0xFFFFFFFF, self._starts).tolist()
        return [(upper << 32) + lower for upper, lower in zip(high, low, strict=True)]
