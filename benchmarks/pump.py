"""Builds and drives the C load generator, `native/pump.c`, whose structures these mirror."""

import ctypes
import functools
import tempfile
import time
from array import array
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from ctypes import POINTER, c_char, c_char_p, c_double, c_int64, c_uint8, c_uint64, c_void_p
from enum import IntEnum
from pathlib import Path
from typing import Self

from benchmarks.harness import NATIVE, compile_c
from sinks.errors import TracesinkError

UNLIMITED = 2**62


class Numbering(IntEnum):
    """What the generator rewrites in each message as it sends it."""

    NONE = 0
    POSITIONS = 1
    RELP = 2


class Ring(ctypes.Structure):
    """Messages to send round and round, each given with its payload bytes and its records."""

    _fields_ = (
        ("bytes", c_void_p),
        ("marks", c_void_p),
        ("messages", c_uint64),
        ("group", c_uint64),
        ("numbering", c_uint64),
        ("success", c_char_p),
    )

    def __init__(
        self,
        messages: Iterable[tuple[bytes, int, int]],
        *,
        success: bytes | None = None,
        numbering: Numbering = Numbering.NONE,
        group: int = 1,
    ) -> None:
        self._bytes, self._marks = array("B"), array("Q", [0, 0, 0])
        for message, payload_bytes, records in messages:
            self._bytes.frombytes(message)
            marks = self._marks
            marks.extend((len(self._bytes), marks[-2] + payload_bytes, marks[-1] + records))
        addresses = self._bytes.buffer_info()[0], self._marks.buffer_info()[0]
        super().__init__(*addresses, len(self._marks) // 3 - 1, group, numbering, success)

    def position(self, messages: int) -> tuple[int, int]:
        """The payload bytes and the records in this many messages from the ring's start."""
        laps, index = divmod(messages, self.messages)
        marks = self._marks
        return laps * marks[-2] + marks[3 * index + 1], laps * marks[-1] + marks[3 * index + 2]


class Lane(ctypes.Structure):
    """One connection's place in a ring: `struct link`."""

    _fields_ = (
        ("ring", POINTER(Ring)),
        ("fd", c_int64),
        *((name, c_uint64) for name in ("first", "window", "sent", "acked", "credit")),
        *((name, c_uint64) for name in ("messages", "partial", "held", "events")),
        ("reply", c_uint8 * 256),
    )


class _Job(ctypes.Structure):
    _fields_ = (
        ("seconds", c_double),
        *((name, c_uint64) for name in ("least_bytes", "most_messages", "stop", "sent_bytes")),
        ("elapsed_s", c_double),
        ("error", c_char * 512),
    )


@functools.cache
def _library() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        built = compile_c(Path(folder, "pump.so"), "-shared", "-fPIC", NATIVE / "pump.c")
        return ctypes.CDLL(str(built))


class Pump:
    """Sends on a thread, without the GIL, until its limits are reached or its `with` block ends."""

    def __init__(
        self,
        lanes: Sequence[Lane],
        seconds: float = float("inf"),
        *,
        least_bytes: int = 0,
        most_messages: int = UNLIMITED,
    ) -> None:
        self.lanes = (Lane * len(lanes))(*lanes)
        self.cpu_s = 0.0
        self._job = _Job(seconds, least_bytes, most_messages)
        self._thread = ThreadPoolExecutor(1)
        self._outcome = self._thread.submit(self._run, _library())

    @property
    def sent_bytes(self) -> int:
        return int(self._job.sent_bytes)

    @property
    def elapsed_s(self) -> float:
        """From the first byte to the last acknowledgement."""
        return float(self._job.elapsed_s)

    @property
    def running(self) -> bool:
        return not self._outcome.done()

    def wait(self) -> None:
        self._outcome.result()

    def _run(self, library: ctypes.CDLL) -> None:
        failed = library.pump(ctypes.byref(self._job), self.lanes, c_uint64(len(self.lanes)))
        self.cpu_s = time.thread_time()
        if failed:
            raise TracesinkError(f"the load generator: {self._job.error.decode(errors='replace')}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *details: object) -> None:
        self._job.stop = 1
        self._thread.shutdown()
        if kind is None:
            self.wait()
