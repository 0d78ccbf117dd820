"""A link, a clock and a strict model of the daemon, for faults that must fall on an exact byte."""

import itertools
import random
import struct
from dataclasses import dataclass, field

from collector.wire import frames, limits
from collector.wire.errors import Code, Refusal

HEARTBEAT_MS = 10_000


@dataclass
class Stream:
    fields: dict
    data: bytearray = field(default_factory=bytearray)  # zeros in the gaps
    gaps: list = field(default_factory=list)
    record_ends: dict = field(default_factory=dict)  # record number: (offset, device time)
    records: int = 0
    inside_record: bool | None = False  # not known after a gap

    @property
    def end(self):
        return len(self.data), self.records


@dataclass
class Trace:
    fields: dict
    streams: dict = field(default_factory=dict)
    sealed: bool = False


class ScriptedLink:
    """Time passes only while the client waits. It starts just before the client's clock wraps."""

    def __init__(self):
        self.now_ms = 2**32 - 3000
        self.random = random.Random(0)
        self.traces = {}
        self.frames = []  # every frame that arrived, on any connection
        self.connections = 0
        self.connected = False
        self.mode = "up"  # "refusing": connecting fails; "silent": nothing is answered
        self.acking = True
        self.credit_bytes = limits.FRAME_BYTES
        self.most_bytes = 2**30  # that one call moves
        self.latency_ms = 0

    def connect(self):
        assert not self.connected
        self.connections += 1
        if self.mode == "refusing":
            return -1
        self.connected, self.broken, self.greeted = True, False, False
        self.inbox, self.outbox, self.handles, self.declined = b"", [], {}, None
        self.received = self.acknowledged = 0
        return 1

    def disconnect(self):
        self.connected = False

    def wait(self, timeout_ms):
        assert timeout_ms > 0
        due = [at - self.now_ms for at, _ in self.outbox[:1]] if self.connected else []
        self.now_ms += max(1, min([timeout_ms, *due]))

    def send(self, data):
        assert self.connected
        assert self.declined in (None, data), "a TLS library needs the same bytes again"
        if self.broken:
            return -1
        taken = data[: self.most_bytes]
        self.declined = None if taken else data
        if self.mode != "silent":
            self.inbox += taken
            self._read_frames()
        return len(taken)

    def receive(self, size):
        assert self.connected
        if not self.outbox or self.outbox[0][0] > self.now_ms:
            return -1 if self.broken and not self.outbox else 0
        at, data = self.outbox.pop(0)
        size = min(size, max(1, self.most_bytes))
        if data[size:]:
            self.outbox.insert(0, (at, data[size:]))
        return data[:size]

    def say(self, data):
        self.outbox.append((self.now_ms + self.latency_ms, data))

    def ack(self, hold=0):
        if self.acking:
            self.acknowledged = self.received
        self.say(frames.ack(self.acknowledged, self.acknowledged + self.credit_bytes, hold))

    def refuse(self, code, message="refused", handle=0):
        self.say(frames.error(Refusal(code, message, handle)))
        self.broken = True

    def cut(self):
        """Ends the connection, losing what is on its way to the client."""
        self.broken, self.outbox = True, []

    def of_type(self, kind):
        return [frame for frame in self.frames if frame[4] == kind]

    def _read_frames(self):
        before = self.received
        while not self.broken:
            start = 0 if self.greeted else len(frames.PREFACE)
            size = int.from_bytes(self.inbox[start : start + 4], "little")
            if len(self.inbox) < start + max(size, frames.OVERHEAD):
                break
            assert self.inbox[:start] == frames.PREFACE[:start]
            frame, self.inbox = self.inbox[start : start + size], self.inbox[start + size :]
            assert frames.intact(frame) and size <= limits.FRAME_BYTES
            self.frames.append(frame)
            self._on_frame(frame)
        if self.received > before and self.acking and not self.broken:
            self.ack()

    def _on_frame(self, frame):
        size, kind, flags, count, handle = frames.HEADER.unpack_from(frame)
        body = frame[frames.HEADER.size : -4]
        assert self.greeted == (kind != frames.HELLO)
        if kind == frames.HELLO:
            self.greeted = True
            seed = self.random.randbytes(16)
            return self.say(frames.welcome(HEARTBEAT_MS, self.credit_bytes, bytes(16), seed))
        if kind == frames.PING:
            return self.ack()
        self.received += size
        assert self.received <= self.acknowledged + self.credit_bytes
        if kind in (frames.OPEN, frames.RESUME, frames.STREAM):
            assert handle and handle not in self.handles
            return self._declare(kind, handle, frames.unpack_map(body))
        target = self.handles[handle]
        if kind == frames.DATA:
            return _store(target, body, flags, count)
        if kind == frames.GAP:
            return _skip(target, frames.POSITION.unpack(body))
        if kind == frames.SEAL:
            ends = [(self.handles[h], tuple(e)) for h, *e in frames.SEAL_ENTRY.iter_unpack(body)]
            assert ends == [(stream, stream.end) for stream in target.streams.values()]
            target.sealed = True
        else:
            assert kind == frames.RELEASE
        self.handles.clear()
        return None

    def _declare(self, kind, handle, fields):
        if kind == frames.STREAM:
            streams = self.handles[fields["trace"]].streams
            stream = self.handles[handle] = streams.setdefault(fields["name"], Stream(fields))
            if (fields.get("offset", 0), fields.get("record", 0)) > stream.end:
                self.refuse(Code(35), handle=fields["trace"])
        elif kind == frames.OPEN:
            self.handles[handle] = self.traces.setdefault(fields["id"].hex(), Trace(fields))
        elif fields["id"].hex() in self.traces:
            self.handles[handle] = self.traces[fields["id"].hex()]
        else:
            self.refuse(Code(33), handle=handle)


def _store(stream, body, flags, count):
    start = frames.POSITION.unpack_from(body)
    size, records = frames.data_extent(len(body) + frames.OVERHEAD, flags, count)
    payload, tables = body[16 : 16 + size], body[16 + size :]
    if (start[0] + size, start[1] + records) <= stream.end:
        assert stream.data[start[0] : start[0] + size] == payload, "a resend differs"
        return
    assert start == stream.end
    assert stream.inside_record in (None, bool(flags & frames.CONTINUES))
    ends = [*itertools.accumulate(struct.unpack_from(f"<{count}I", tables)), size][:records]
    timed = flags & frames.TIMES
    times = struct.unpack(f"<{records}Q", tables[4 * count :]) if timed else [None] * records
    for number, (end, time) in enumerate(zip(ends, times, strict=True), stream.records):
        stream.record_ends[number] = (start[0] + end, time)
    stream.data += payload
    stream.records += records
    stream.inside_record = not flags & frames.FINISHES


def _skip(stream, end):
    if end > stream.end:
        stream.gaps.append((len(stream.data), end[0]))
        stream.data += bytes(end[0] - len(stream.data))
        stream.records = end[1]
        stream.inside_record = None
