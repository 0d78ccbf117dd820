"""Reads the FlatBuffer at the front of a `.pte` or `.ptd` file, and leaves its segments unread."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from collector.analysis.errors import MalformedError
from collector.analysis.flatbuffer import Tables, spread
from collector.analysis.source import Part, Source, peek
from sinks.errors import MissingDataError

PROGRAM, FLAT_TENSOR = b"ET12", b"FT01"
_SUFFIXES = {PROGRAM: ".pte", FLAT_TENSOR: ".ptd"}
_KERNEL_CALL, _DELEGATE_CALL = 1, 2


@dataclass(frozen=True)
class Container:
    """Segments' offsets count from `segment_base`, which is 0 if the file has no segments."""

    root: Tables
    segment_base: int


def find_parts(source: Source, identifier: bytes) -> list[Part]:
    """By content, and also by name, so that a broken file is reported and not passed over."""
    return [
        part
        for part in source.parts
        if (found := peek(part, 4, 4)) == identifier
        or (found not in _SUFFIXES and part.name.lower().endswith(_SUFFIXES[identifier]))
    ]


@contextmanager
def open_container(part: Part, identifier: bytes) -> Iterator[Container]:
    """Adds the file's name and a cure to whatever is found wrong with it inside the block."""
    name = part.path or part.name
    try:
        yield _read_container(part, identifier)
    except MalformedError as error:
        raise MalformedError(
            f"{name} is not a valid {_SUFFIXES[identifier]} file ({error}); copy it again, in "
            "binary mode, or export it again"
        ) from None
    except MissingDataError as error:
        raise MissingDataError(f"{error}; push {name} again") from None


def _read_container(part: Part, identifier: bytes) -> Container:
    header = part.read(0, 48)
    if header[4:8] != identifier:
        raise MalformedError(
            f"it lacks {identifier.decode()} at byte 4" if header else "it is empty"
        )
    end, segment_base = part.size, 0
    try:
        if identifier == FLAT_TENSOR:
            magic, _, offset, size, segment_base = struct.unpack_from("<4sIQQQ", header, 8)
            if magic != b"FH01":
                raise MalformedError("it lacks FH01 at byte 8")
            end = offset + size
        elif header[8:12] == b"eh00":
            end, segment_base = struct.unpack_from("<QQ", header, 16)
    except struct.error:
        raise MalformedError("it is truncated inside its header") from None
    if end > part.size:
        raise MalformedError(f"it is truncated, with {part.size} of at least {end} bytes")
    return Container(Tables.root(part.read(0, end)), segment_base)


def read_instructions(part: Part) -> list[dict[tuple[int, int], str]]:
    """For each method of a program, what each (chain, instruction) calls."""
    with open_container(part, PROGRAM) as container:
        _, plans = container.root.tables(1)
        operator_counts, operators = plans.tables(6)
        delegate_counts, delegates = plans.tables(7)
        kernel_names = [
            f"{name}.{overload}".removesuffix(".")
            for name, overload in zip(operators.strings(0), operators.strings(1), strict=True)
        ]
        delegate_names = [f"delegate:{name}" for name in delegates.strings(0)]
        targets = {}
        for kind, counts, names in (
            (_KERNEL_CALL, operator_counts, kernel_names),
            (_DELEGATE_CALL, delegate_counts, delegate_names),
        ):
            owners, places = spread(counts)
            for plan, index, name in zip(owners.tolist(), places.tolist(), names, strict=True):
                targets[plan, kind, index] = name

        chain_counts, chains = plans.tables(5)
        plan_of_chain, chain_index = spread(chain_counts)
        instruction_counts, instructions = chains.tables(2)
        chain_of, instruction_id = spread(instruction_counts)
        # A union takes two slots: its kind, then its table.
        rows, calls = instructions.children(1)
        methods: list[dict[tuple[int, int], str]] = [{} for _ in range(len(plans))]
        for plan, chain, instruction, kind, index in zip(
            plan_of_chain[chain_of[rows]].tolist(),
            chain_index[chain_of[rows]].tolist(),
            instruction_id[rows].tolist(),
            instructions.scalars(0, "u1")[rows].tolist(),
            calls.scalars(0, "<i4").tolist(),
            strict=True,
        ):
            if (plan, kind, index) in targets:
                methods[plan][chain, instruction] = targets[plan, kind, index]
        return methods
