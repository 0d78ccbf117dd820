"""What the daemon has acknowledged of the traces in progress: all that a reconnect must declare."""

from typing import Any

from collector.wire import decode, events, frames


class Ledger:
    """Fed with frames in order. A trace in `moved` goes on under an id that is not yet stored."""

    def __init__(self) -> None:
        self.store_id = b""
        self.traces: dict[int, events.Open] = {}
        self.streams: dict[int, events.Stream] = {}
        self.moved: set[int] = set()
        # An unacknowledged OPEN whose id was refused, and what is sent in its place.
        self.replaced: dict[int, events.Open] = {}
        # What a trace in progress is called in the stores that it has left, by handle and store.
        self.homes: dict[int, dict[bytes, events.Open]] = {}
        # For a store that was left: the number of the first queued frame that it never saw.
        self.left: dict[bytes, int] = {}

    def apply(self, frame: bytes, number: int) -> None:
        size, kind, flags, count, handle = frames.HEADER.unpack_from(frame)
        if kind == frames.DATA:
            offset, record = frames.POSITION.unpack_from(frame, frames.HEADER.size)
            payload_bytes, records = frames.data_extent(size, flags, count)
            self._advance(handle, (offset + payload_bytes, record + records))
            return
        event = decode_frame(frame)
        if isinstance(event, events.Open):
            self.traces[handle] = self.replaced.pop(handle, event)
            if homes := {store: event for store, end in self.left.items() if number < end}:
                self.homes[handle] = homes
        elif isinstance(event, events.Stream):
            self.streams[handle] = event
        elif isinstance(event, events.Skip):
            self._advance(handle, event.end)
        else:
            del self.traces[handle]
            self.moved.discard(handle)
            self.homes.pop(handle, None)
            ended = event.ends if isinstance(event, events.Seal) else self._streams_of(handle)
            for stream in ended:
                del self.streams[stream]

    def _streams_of(self, trace: int) -> list[int]:
        return [handle for handle, stream in self.streams.items() if stream.trace == trace]

    def _advance(self, handle: int, end: tuple[int, int]) -> None:
        self.streams[handle] = events.Stream(*self.streams[handle][:5], end)

    def declarations(self) -> list[bytes]:
        """The frames that open a new connection."""
        found = [
            frames.open_trace(*trace) if handle in self.moved else frames.resume(handle, trace.id)
            for handle, trace in self.traces.items()
        ]
        for stream in self.streams.values():
            if stream.trace in self.moved:
                found += frames.stream(*stream[:5]), frames.gap(stream.handle, stream.acknowledged)
            else:
                found.append(frames.stream(*stream))
        return found

    def to_plain(self) -> dict[str, Any]:
        return {
            "store_id": self.store_id,
            "traces": list(self.traces.values()),
            "streams": list(self.streams.values()),
            "moved": list(self.moved),
            "replaced": list(self.replaced.values()),
            "homes": [home for homes in self.homes.values() for home in homes.items()],
            "left": self.left,
        }

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Ledger":
        ledger = cls()
        ledger.store_id, ledger.left = plain["store_id"], dict(plain["left"])
        ledger.traces = {row[0]: events.Open._make(row) for row in plain["traces"]}
        for row in plain["streams"]:
            ledger.streams[row[0]] = events.Stream._make((*row[:5], tuple(row[5])))
        ledger.moved = set(plain["moved"])
        ledger.replaced = {row[0]: events.Open._make(row) for row in plain["replaced"]}
        for store, row in plain["homes"]:
            ledger.homes.setdefault(row[0], {})[store] = events.Open._make(row)
        return ledger


def decode_frame(frame: bytes) -> events.Change:
    _, kind, _, _, handle = frames.HEADER.unpack_from(frame)
    return decode.change(kind, handle, frame[frames.HEADER.size : -frames.TRAILER.size])
