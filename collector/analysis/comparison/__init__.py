"""Compares two dumps, as plain data that converts to JSON: what `tracesink diff --json` prints."""

from typing import Any

import numpy as np

from collector.analysis.comparison.speed import compare_speed
from collector.analysis.comparison.values import ValueComparison, compare_values
from collector.analysis.etdump import ETDump
from collector.analysis.etdump import columns as c
from collector.analysis.etdump import timing as t
from collector.analysis.named_data import NamedDataMap
from collector.analysis.summary import identify, timing_notes
from sinks.errors import NotFoundError, TracesinkError

__all__ = ["compare"]


def compare(
    baseline: ETDump,
    candidate: ETDump,
    *,
    atol: float = 0.0,
    rtol: float = 0.0,
    slowdown: float = 0.1,
    min_share: float = 0.01,
    values: bool = True,
) -> dict[str, Any]:
    """`findings` is empty if nothing differs, and `errors` says what could not be compared.

    An element differs when it is off by more than `atol + rtol * abs(baseline)`. An operator is
    slower when its median grew by more than its noise, by more than the fraction `slowdown`, and
    by more than the fraction `min_share` of a run. `values=False` compares only times.
    """
    dumps = baseline, candidate
    notes = [note for dump in dumps for note in (*dump.notes, *timing_notes(dump))]
    errors = [f"{d.source.name} has no events to compare" for d in dumps if not len(d.events)]
    mismatch = _model_difference(baseline, candidate)
    methods, timings = compare_speed(baseline, candidate, slowdown, min_share, not mismatch)
    if any(row["verdict"] == "too_few_runs" for row in timings):
        notes.append("telling a change in time from noise takes at least 5 runs in each trace")
    if baseline.ticks_assumed != candidate.ticks_assumed:
        notes.append("only one trace has a tick rate; the other's is assumed to be nanoseconds")

    outcome, named_data = ValueComparison(), []
    if values:
        if not mismatch:
            outcome = compare_values(baseline, candidate, atol, rtol)
        try:
            named_data = _named_data(baseline, candidate, notes)
        except TracesinkError as error:
            errors.append(f"named data was not compared: {error}")

    slower = [row for row in timings if row["verdict"] == "slower"]
    found = {
        "different_models": mismatch,
        "values": outcome.first_difference,
        "inf": outcome.first_inf,
        "nan": outcome.first_nan,
        "slower": slower or any(row["verdict"] == "slower" for row in methods),
        "named_data": named_data,
    }
    return {
        "baseline": identify(baseline),
        "candidate": identify(candidate),
        "findings": [name for name, finding in found.items() if finding],
        "same_model": not mismatch,
        "model_difference": mismatch,
        "first_difference": outcome.first_difference,
        "first_inf": outcome.first_inf,
        "first_nan": outcome.first_nan,
        "values": list(outcome.along_model.values()),
        "slower": slower,
        "timings": timings,
        "methods": methods,
        "named_data": named_data,
        "notes": list(dict.fromkeys(notes + outcome.notes)),
        "errors": list(dict.fromkeys(errors + outcome.errors)),
    }


def _model_difference(baseline: ETDump, candidate: ETDump) -> str | None:
    """A dump names no model, so the operator at each instruction stands in for it."""
    first, second = _instructions(baseline), _instructions(candidate)
    if not first or not second:
        return None
    for place in sorted(first.keys() | second.keys()):
        if first.get(place) != second.get(place):
            before, after = (" or ".join(side.get(place, ["absent"])) for side in (first, second))
            return (
                "the traces are of different models, took different branches or were filtered "
                f"differently: instruction {place[1]} is {before} in {baseline.source.name} and "
                f"{after} in {candidate.source.name}"
            )
    return None


def _instructions(dump: ETDump) -> dict[tuple[int, int], list[str]]:
    timing = dump.timing
    rows = np.flatnonzero((timing.role == t.OPERATOR) | (timing.role == t.DELEGATE_CALL))
    columns = [column[rows] for column in (timing.chain, timing.instruction, timing.label)]
    _, firsts = c.number_groups(*columns)
    names: dict[tuple[int, int], list[str]] = {}
    for chain, instruction, label in zip(*(x[firsts].tolist() for x in columns), strict=True):
        names.setdefault((chain, instruction), []).append(dump.strings[label])
    return {place: sorted(found) for place, found in names.items()}


def _named_data(baseline: ETDump, candidate: ETDump, notes: list[str]) -> list[dict[str, Any]]:
    maps, lacking = [], []
    for dump in (baseline, candidate):
        try:
            maps.append(NamedDataMap(dump.source))
        except NotFoundError:
            lacking.append(dump.source.name)
    if lacking:
        if maps:
            notes.append(f"{lacking[0]} has no .ptd or .pte file, so named data was not compared")
        return []
    first, second = ({row["key"]: row for row in data.describe()} for data in maps)
    changes = []
    for key in first | second:
        before, after = first.get(key), second.get(key)
        if not before or not after:
            change = "added" if after else "removed"
        elif any(before[name] != after[name] for name in ("sha256", "dtype", "sizes", "dim_order")):
            change = "changed"
        else:
            continue
        changes.append({"key": key, "change": change, "baseline": before, "candidate": after})
    return changes
