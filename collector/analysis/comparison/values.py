"""Pairs the values that two dumps logged, and finds where they first part."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from collector.analysis.comparison.arrays import Distance, distance
from collector.analysis.etdump import ETDump, Tensor
from collector.analysis.etdump import columns as c
from collector.analysis.etdump.labels import DELEGATE_CALL
from collector.analysis.flatbuffer import Array
from sinks.errors import TracesinkError

Row = dict[str, Any]
# Chain, instruction, a delegate's integer and string ids, whether it is a model output, and how
# many values the run logged there before this one.
Place = tuple[int, int, int, str | None, bool, int]


@dataclass
class ValueComparison:
    """`along_model` has a row for each place, with the worst figures of all runs."""

    first_difference: Row | None = None
    first_inf: Row | None = None
    first_nan: Row | None = None
    along_model: dict[Place, Row] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Value:
    run: int
    operator: str
    content: Tensor | int | float

    def array(self) -> Array:
        return self.content.numpy() if isinstance(self.content, Tensor) else np.array(self.content)

    @property
    def sizes(self) -> list[int]:
        return list(self.content.sizes) if isinstance(self.content, Tensor) else []

    @property
    def dtype(self) -> str:
        content = self.content
        return content.dtype if isinstance(content, Tensor) else type(content).__name__


def compare_values(
    baseline: ETDump, candidate: ETDump, atol: float, rtol: float
) -> ValueComparison:
    """The first run with values is paired with the other dump's first, and so on."""
    result = ValueComparison()
    runs = [_runs_with_values(dump) for dump in (baseline, candidate)]
    if bool(runs[0]) != bool(runs[1]):
        result.errors.append(
            f"{(candidate if runs[0] else baseline).source.name} logged no values, so none were "
            "compared; capture it with a debug buffer, or compare only times with --no-values"
        )
    elif len(runs[0]) != len(runs[1]):
        result.notes.append(
            f"{baseline.source.name} logged values in {len(runs[0])} runs and "
            f"{candidate.source.name} in {len(runs[1])}, so those of {min(map(len, runs))} "
            "were compared"
        )
    unpaired = 0
    for old_rows, new_rows in zip(*runs, strict=False):
        old_values = dict(_values(baseline, old_rows))
        for place, new in _values(candidate, new_rows):
            if (old := old_values.pop(place, None)) is None:
                unpaired += 1
                continue
            try:
                _record(result, place, old, new, _distance(old, new, atol, rtol))
            except TracesinkError as error:
                result.errors = result.errors or [f"not all values were compared: {error}"]
        unpaired += len(old_values)
    if unpaired:
        result.notes.append(f"{unpaired} values are in only one trace, and were not compared")
    first = result.first_difference
    if first and first["reason"] == "shape":
        result.notes.append("shapes differ, so the models or the sizes of their inputs differ")
    elif first and first["operator"] == DELEGATE_CALL:
        result.notes.append("a delegate call logs its inputs and then its outputs, unmarked")
    return result


def _runs_with_values(dump: ETDump) -> list[Array]:
    rows = np.flatnonzero(dump.events["kind"] == c.DEBUG)
    runs = dump.events["run"][rows]
    return np.split(rows, np.flatnonzero(np.diff(runs)) + 1) if len(rows) else []


def _values(dump: ETDump, rows: Array) -> Iterator[tuple[Place, _Value]]:
    names = ["run", "chain", "instruction", "delegate_id", "delegate_name", "is_output", "operator"]
    seen: Counter[tuple[int, int, int, str | None, bool]] = Counter()
    for row, fields in zip(rows.tolist(), dump.events[rows][names].tolist(), strict=True):
        run, chain, instruction, number, name, is_output, operator = fields
        site = chain, instruction, number, dump.strings[name] if name >= 0 else None, is_output
        scalar = dump.scalar_of(row)
        contents: list[Any] = dump.tensors_of(row) if scalar is None else [scalar]
        for content in contents:
            yield (*site, seen[site]), _Value(run, dump.strings[operator], content)
            seen[site] += 1


def _distance(old: _Value, new: _Value, atol: float, rtol: float) -> Distance | None:
    """None if the shapes differ."""
    if old.sizes != new.sizes:
        return None
    a, b = old.content, new.content
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        same_layout = (a.dtype, a.strides) == (b.dtype, b.strides)
        if same_layout and a.read() == b.read():
            return Distance()
    return distance(old.array(), new.array(), atol, rtol)


def _record(
    result: ValueComparison, place: Place, old: _Value, new: _Value, apart: Distance | None
) -> None:
    chain, instruction, _, _, is_output, index = place
    where = {
        "instruction_id": instruction if chain >= 0 else None,
        "operator": new.operator,
        "is_output": is_output,
        "index": index,
    }
    reason = "shape" if not apart else "dtype" if old.dtype != new.dtype else "values"
    apart = apart or Distance(max_abs_diff=None)
    differs = reason != "values" or apart.differing > 0
    if differs and not result.first_difference:
        result.first_difference = {
            **where,
            "run": new.run,
            "reason": reason,
            "sizes": [old.sizes, new.sizes],
            "dtype": [old.dtype, new.dtype],
            "differing": apart.differing,
            "max_abs_diff": apart.max_abs_diff,
            "snr_db": apart.snr_db,
        }
    if apart.new_inf and not result.first_inf:
        result.first_inf = {**where, "run": new.run, "count": apart.new_inf}
    if apart.new_nan and not result.first_nan:
        result.first_nan = {**where, "run": new.run, "count": apart.new_nan}

    row = result.along_model.get(place)
    if row is None:
        blank = {"differs": False, "max_abs_diff": None, "snr_db": None, "new_inf": 0, "new_nan": 0}
        row = result.along_model[place] = {**where, **blank}
    row["differs"] |= differs
    row["new_inf"] += apart.new_inf
    row["new_nan"] += apart.new_nan
    for name, worst in (("max_abs_diff", max), ("snr_db", min)):
        if (figure := getattr(apart, name)) is not None:
            row[name] = figure if row[name] is None else worst(row[name], figure)
