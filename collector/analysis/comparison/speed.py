"""Ranks operators by the change in their median time, and tells change from noise."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from collector.analysis.etdump import ETDump
from collector.analysis.etdump import timing as t

MIN_SAMPLES = 5
Row = dict[str, Any]


@dataclass(frozen=True)
class _Site:
    """An event's durations over all runs. The spread is their interquartile range."""

    count: int
    median_ticks: float
    spread_ticks: float
    ticks_per_second: float
    own_unit: bool

    @property
    def median_s(self) -> float:
        return self.median_ticks / self.ticks_per_second

    @property
    def spread_s(self) -> float:
        return self.spread_ticks / self.ticks_per_second


def compare_speed(
    baseline: ETDump, candidate: ETDump, slowdown: float, min_share: float, same_model: bool
) -> tuple[list[Row], list[Row]]:
    """Rows for whole methods, and rows for operators; the largest slowdown comes first."""
    before, after = _sites(baseline), _sites(candidate)
    shared = [key for key in before if key in after and (same_model or key[0] == t.METHOD)]
    # What a typical run costs, scaled as the changes are: by the number of calls.
    outer = [key for key in shared if key[0] in (t.OPERATOR, t.DELEGATE_CALL)]
    whole_s = max(
        sum(side[key].median_s * after[key].count for key in outer) for side in (before, after)
    )
    methods: list[Row] = []
    operators: list[Row] = []
    for key in shared:
        role, chain, instruction, name = key
        old, new = before[key], after[key]
        if old.own_unit or new.own_unit:
            # The devices' tick rates say nothing about such ticks, so both sides get the same one.
            new = replace(new, ticks_per_second=old.ticks_per_second)
        change_s = new.median_s - old.median_s
        noise_s = old.spread_s + new.spread_s
        if min(old.count, new.count) < MIN_SAMPLES:
            verdict = "too_few_runs"
        elif abs(change_s) <= slowdown * min(old.median_s, new.median_s):
            verdict = "same"
        elif abs(change_s) <= noise_s:
            verdict = "noise"
        elif role != t.METHOD and abs(change_s) * new.count < min_share * whole_s:
            verdict = "minor"
        else:
            verdict = "slower" if change_s > 0 else "faster"
        (methods if role == t.METHOD else operators).append(
            {
                "instruction_id": instruction if chain >= 0 else None,
                "operator": name,
                "kind": t.ROLES[role],
                "count": [old.count, new.count],
                "median_ticks": [old.median_ticks, new.median_ticks],
                "median_s": [old.median_s, new.median_s],
                "change_s": change_s,
                "noise_s": noise_s,
                "ratio": new.median_s / old.median_s if old.median_s else None,
                "own_unit": old.own_unit or new.own_unit,
                "verdict": verdict,
            }
        )
    for rows in (methods, operators):
        rows.sort(key=lambda row: (row["own_unit"], -row["change_s"]))
    return methods, operators


def _sites(dump: ETDump) -> dict[tuple[int, int, int, str], _Site]:
    timing, rate = dump.timing, dump.ticks_per_second
    rows = np.flatnonzero(timing.role != t.WRAPPER)
    keys = [key[rows] for key in (timing.role, timing.chain, timing.instruction, timing.label)]
    samples = t.Samples.of(timing.ticks[rows], *keys)
    return {
        (role, chain, instruction, dump.strings[label]): _Site(
            count, median, high - low, rate, own_unit
        )
        for role, chain, instruction, label, own_unit, count, low, median, high in zip(
            *(key[samples.firsts].tolist() for key in (*keys, timing.own_clock[rows])),
            samples.counts.tolist(),
            *map(samples.quantile, (0.25, 0.5, 0.75)),
            strict=True,
        )
    }
