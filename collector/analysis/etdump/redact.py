"""Filters the dumps among files that are about to be sent."""

from pathlib import Path

from collector.analysis.etdump.encode import encode, kept_tensors, write_etdump
from collector.analysis.etdump.locate import find_dumps, read_etdump
from collector.analysis.filters import EventFilter
from collector.analysis.program import FLAT_TENSOR, PROGRAM, find_parts
from collector.analysis.source import Source, listing
from sinks.errors import NotFoundError, TracesinkError


def redact(
    source: Source, folder: Path, include: EventFilter | None, exclude: EventFilter | None
) -> tuple[dict[str, Path], list[str]]:
    """Writes filtered copies into `folder`. Returns them by the name of the part, and notes."""
    parts = find_dumps(source)
    if not parts:
        raise NotFoundError(
            f"a filter needs an ETDump, and there is none in {listing(source.parts)}"
        )
    copies, unbuffered = {}, []
    notes: list[str] = []
    for number, part in enumerate(parts):
        whole = read_etdump(source, dump=part.name)
        dump = whole.select(include=include, exclude=exclude)
        notes += dump.notes
        copies[part.name] = folder / f"{number}.etdp"
        if buffer := dump.buffer.part:
            if buffer.name in copies:
                raise TracesinkError(f"{buffer.name} fits several dumps; push them one at a time")
            copies[buffer.name] = folder / f"{number}.bin"
            with copies[part.name].open("wb") as events, copies[buffer.name].open("wb") as tensors:
                write_etdump(dump, events, tensors)
        else:
            offsets = dump.decoded.tensors.rows["offset"][kept_tensors(dump.events)]
            copies[part.name].write_bytes(encode(dump.decoded, offsets))
            if whole.buffer.problem():
                unbuffered.append(part.name)

    if unbuffered:
        # A buffer that was not recognised would leave with every excluded tensor in it.
        models = {p.name for kind in (PROGRAM, FLAT_TENSOR) for p in find_parts(source, kind)}
        unknown = [p for p in source.parts if p.name not in copies and p.name not in models]
        if unknown:
            raise TracesinkError(
                f"cannot tell which of {listing(unknown)} is the debug buffer of {unbuffered[0]}, "
                "so nothing was sent; push the dump alone, or with one buffer named debug.bin"
            )
    return copies, notes
