"""The reading interface that a folder, a daemon's URL and an archive all offer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

from sinks.errors import MissingDataError
from sinks.store.model import Gap, Record, TraceInfo

GapHandler = Callable[[Gap], None]


class Store(ABC):
    """A read-only view of traces. Use it from one thread at a time."""

    @abstractmethod
    def traces(
        self,
        *,
        device: str | None = None,
        tags: Mapping[str, str] | None = None,
        since_ns: int | None = None,
        until_ns: int | None = None,
        before: int | None = None,
    ) -> Iterator[TraceInfo]:
        """Matching traces, newest first, fetched as needed. `before` is a trace's `sequence`."""

    @abstractmethod
    def trace(self, reference: str) -> TraceInfo:
        """The trace with this id, or this unique prefix of one, or `latest`."""

    def read(
        self,
        trace: TraceInfo,
        stream: str,
        start: int = 0,
        end: int | None = None,
        *,
        on_gap: GapHandler | None = None,
    ) -> Iterator[bytes]:
        """A stream's bytes in pieces. A gap raises, unless `on_gap` is there to be told."""
        length = trace.stream(stream).bytes
        end = length if end is None else min(end, length)
        for piece in self._pieces(trace, stream, min(start, end), end):
            if isinstance(piece, Gap):
                _report(piece, trace, stream, on_gap)
            else:
                yield piece

    def records(
        self, trace: TraceInfo, stream: str, first: int = 0, *, on_gap: GapHandler | None = None
    ) -> Iterator[Record]:
        """A stream's records from number `first` on. Gaps are treated as in `read`."""
        trace.stream(stream)
        for item in self._records(trace, stream, first):
            if isinstance(item, Gap):
                _report(item, trace, stream, on_gap)
            else:
                yield item

    @abstractmethod
    def status(self) -> dict[str, Any]:
        """What `tracesink status --json` prints: at least `segments`, `bytes` and `traces`."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _pieces(self, trace: TraceInfo, stream: str, start: int, end: int) -> Iterator[bytes | Gap]:
        """Bytes and gaps that cover the range exactly, in order."""

    @abstractmethod
    def _records(self, trace: TraceInfo, stream: str, first: int) -> Iterator[Record | Gap]: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _report(gap: Gap, trace: TraceInfo, stream: str, on_gap: GapHandler | None) -> None:
    if on_gap is None:
        raise MissingDataError(f"in stream {stream!r} of trace {trace.id}, {gap}")
    on_gap(gap)
