"""Ingest for inputs that speak another protocol: the same gate, the same events, the same acks."""

import asyncio
import itertools
from collections.abc import Mapping, Sequence
from typing import Self

from collector.server.access import Credentials
from collector.server.hub import Hub
from collector.server.ingest import Ingest
from collector.server.peer import Peer
from collector.wire import events, limits
from collector.wire.errors import Code, Refusal
from sinks.base import Bytes
from sinks.store.chunk import Chunk, Position, pack_lengths


class Feed(Peer):
    """One sender, used in a `with` block by one task. Any method may raise a `Refusal`.

    Writes start at the beginning of each stream, so opening a trace again with the same id and
    nonce, and writing the same records, stores nothing twice.
    """

    def __init__(
        self, hub: Hub, input: str, device: str, address: str, credentials: Credentials | None
    ) -> None:
        self.input, self.address, self.credentials = input, address, credentials
        self.device = limits.check_device(device)
        self._hub = hub
        self._ingest = Ingest(hub, self)
        self._handles = itertools.count(1)
        self._ends: dict[int, Position] = {}
        self._streams: dict[int, list[int]] = {}
        self._applied = self._acknowledged = 0
        self._changed = asyncio.Event()
        self._refusal: Refusal | None = None

    def __enter__(self) -> Self:
        self._hub.peers[self] = None
        return self

    def __exit__(self, *exception: object) -> None:
        self.refuse(Refusal(Code.STOPPING, "the feed is closed"))

    async def open(self, id: bytes, nonce: int, tags: Mapping[str, str]) -> int:
        handle = next(self._handles)
        await self._apply(events.Open(handle, id, nonce, limits.check_tags(tags)))
        self._streams[handle] = []
        return handle

    async def stream(
        self,
        trace: int,
        name: str,
        content_type: str | None = None,
        ticks_per_second: int | None = None,
    ) -> int:
        handle = next(self._handles)
        fields = limits.check_stream(name, content_type, ticks_per_second)
        await self._apply(events.Stream(handle, trace, *fields))
        self._streams[trace].append(handle)
        self._ends[handle] = 0, 0
        return handle

    async def write(
        self, stream: int, payload: Bytes, lengths: Sequence[int], times: bytes = b""
    ) -> None:
        """`lengths` and `times` are as in a `Chunk`. Keep `payload` to about a MiB."""
        chunk = Chunk(*self._ends[stream], payload, pack_lengths(lengths), times)
        await self._apply(events.Data(stream, chunk), len(payload))
        self._ends[stream] = chunk.end

    async def seal(self, trace: int) -> None:
        ends = {stream: self._ends.pop(stream) for stream in self._streams.pop(trace)}
        await self._apply(events.Seal(trace, ends))

    async def settle(self) -> None:
        """Returns once all that was written is acknowledged."""
        self._hub.commit(now=True)
        while self._acknowledged < self._applied:
            await self._wait()

    async def _apply(self, event: events.Change, size: int = 0) -> None:
        gate = self._hub.gate
        while self._refusal or not gate.admit(self):
            if not self._refusal:
                gate.wait(self)
            while self.hold or self._refusal:
                await self._wait()
        gate.spend(self, size)
        self._ingest.apply(event)
        self._applied += 1
        self._hub.owe(self, self._applied)
        self._hub.commit(now=False)

    async def _wait(self) -> None:
        if self._refusal:
            raise self._refusal
        self._changed.clear()
        await self._changed.wait()

    def proceed(self) -> None:
        self._changed.set()

    def report(self, acknowledged: int | None = None) -> None:
        if acknowledged is not None:
            self._acknowledged = acknowledged
            self._changed.set()

    def refuse(self, refusal: Refusal) -> None:
        if self._refusal is None:
            self._refusal = refusal
            self._ingest.close()
            self._hub.gate.leave(self)
            self._hub.peers.pop(self, None)
            self._changed.set()
