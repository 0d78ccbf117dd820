"""The columns that hold a dump's events and tensors, and ways to group their rows."""

from dataclasses import dataclass

import numpy as np

from collector.analysis.flatbuffer import Array

KINDS = ("profile", "allocation", "debug")
PROFILE, ALLOCATION, DEBUG = range(3)

VALUE_KINDS = ("Null", "Int", "Bool", "Float", "Double", "Tensor", "TensorList", "String")
NULL, INT, BOOL, FLOAT, DOUBLE, TENSOR, TENSOR_LIST, STRING = range(8)

# One row an event, in file order. Text is a number in the dump's list of strings, or -1.
EVENT = np.dtype(
    [
        ("start", "<u8"),
        ("end", "<u8"),
        ("allocation_bytes", "<u8"),
        ("chain", "<i8"),  # -1 for an event of the whole method
        ("scalar", "<i8"),  # an Int or Bool, or the bits of a Float or Double as a double
        ("run", "<i4"),
        ("instruction", "<i4"),
        ("name", "<i4"),
        ("delegate_name", "<i4"),
        ("delegate_id", "<i4"),
        ("metadata", "<i4"),  # a number in the dump's list of metadata
        ("allocator", "<i4"),
        ("first_tensor", "<i4"),
        ("tensor_count", "<i4"),
        ("label", "<i4"),
        ("operator", "<i4"),  # the label of the operator that the event belongs to
        ("kind", "i1"),
        ("value_kind", "i1"),
        ("is_output", "?"),
    ],
    align=True,
)

# `first_dim` and `rank` pick a tensor's part of the dump's sizes and strides.
TENSOR_ROW = np.dtype(
    [("offset", "<i8"), ("nbytes", "<i8"), ("first_dim", "<i8"), ("rank", "<i4"), ("type", "i1")],
    align=True,
)


@dataclass(frozen=True)
class TensorTable:
    rows: Array
    sizes: Array
    strides: Array


def blank_events(count: int) -> Array:
    row = np.zeros((), EVENT)
    for column in ("chain", "instruction", "name", "delegate_name", "delegate_id", "metadata"):
        row[column] = -1
    return np.frombuffer(bytearray(row.tobytes()) * count, EVENT)


def from_delegate(events: Array) -> Array:
    """Which events a delegate logged under an id of its own."""
    mask: Array = (events["delegate_id"] != -1) | (events["delegate_name"] >= 0)
    return mask


def number_groups(*keys: Array) -> tuple[Array, Array]:
    """Numbers the distinct combinations of keys: each row's number, and each number's first row."""
    count = len(keys[0])
    numbers, span = np.zeros(count, np.int64), 1
    if not count:
        return numbers, numbers
    # The keys become the digits of one number. Keys from a real dump lie close together, so they
    # can be counted in a table, in linear time; only scattered ones are sorted.
    room = 2 * count + 4096
    for key in keys:
        low, high = int(key.min()), int(key.max())
        if high - low >= room:
            key = np.unique(key, return_inverse=True)[1]
            low, high = 0, int(key.max())
        numbers *= high - low + 1
        numbers += key.astype(np.int64) - low
        span *= high - low + 1
        if span > room:
            distinct, numbers = np.unique(numbers, return_inverse=True)
            span = len(distinct)
    firsts = np.full(span, count)
    np.minimum.at(firsts, numbers, np.arange(count))
    used = firsts < count
    return (np.cumsum(used) - 1)[numbers], firsts[used]
