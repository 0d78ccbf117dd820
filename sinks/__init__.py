"""Data sinks: bytes to disk and back. Usable alone, and what the daemon writes through."""

from typing import TYPE_CHECKING

from sinks.base import DataSink
from sinks.buffer import BufferDataSink
from sinks.errors import SinkClosedError, SinkFullError, TracesinkError
from sinks.file import FileDataSink
from sinks.rotating import RotatingFileSink
from sinks.stream import StreamDataSink

if TYPE_CHECKING:
    from sinks.async_stream import AsyncStreamDataSink

__all__ = [
    "AsyncStreamDataSink",
    "BufferDataSink",
    "DataSink",
    "FileDataSink",
    "RotatingFileSink",
    "SinkClosedError",
    "SinkFullError",
    "StreamDataSink",
    "TracesinkError",
]


def __getattr__(name: str) -> object:
    # Importing asyncio takes longer than the rest of a small `push`.
    if name == "AsyncStreamDataSink":
        from sinks.async_stream import AsyncStreamDataSink

        return AsyncStreamDataSink
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
