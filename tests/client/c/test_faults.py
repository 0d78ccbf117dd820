"""Seeded runs of random calls, against a link that fails and a server that talks nonsense.

For a soak, set C_CLIENT_SEEDS to a few thousand.
"""

import contextlib
import os
import random
import socket
import threading

import pytest

from collector.wire import frames
from tests.client.c.cdriver import DROPPED, NO_ROOM, OK, PENDING, REFUSED
from tests.client.c.scripted import ScriptedLink

SEEDS = range(int(os.environ.get("C_CLIENT_SEEDS", "12")))


class FlakyLink(ScriptedLink):
    """Cuts connections at any byte, takes bytes in dribbles, and goes down for a while."""

    def __init__(self, seed):
        super().__init__()
        self.random, self.flaky = random.Random(seed), True

    def send(self, data):
        if self.flaky:
            self.most_bytes = self.random.choice([0, 7, 100, 1000, 2**30, 2**30])
            self.latency_ms = self.random.choice([0, 0, 3, 30])
        taken = super().send(data)
        if self.flaky and self.random.random() < 0.03:
            self.cut()
        return taken

    def heal(self):
        self.flaky, self.mode, self.most_bytes = False, "up", 2**30


def random_traces(client, rng, between_calls):
    """Yields, for each trace, its number, what `close` returned, and each stream's records."""
    for number in range(8):
        assert client.open({"n": str(number), "pad": "p" * rng.choice([0, 150])}) == OK
        streams = []
        for _ in range(rng.randrange(25)):
            between_calls()
            if len(streams) < 2 and (not streams or rng.random() < 0.2):
                stream = client.stream(f"s{len(streams)}")
                assert stream in (len(streams), NO_ROOM)
                streams += [[]] if stream >= 0 else []
            elif rng.random() < 0.1:
                assert client.flush(rng.choice([0, 20])) in (OK, PENDING)
            else:
                stream = rng.randrange(len(streams))
                data = rng.randbytes(rng.choice([0, 1, 30, 30, 300, 5000]))
                ticks = rng.choice([None, rng.getrandbits(64)])
                streams[stream].append((data, ticks, client.write(stream, data, ticks)))
        yield number, client.close(), streams


def assert_stored(stream, records):
    expected = bytearray(b"".join(data for data, _, _ in records))
    for start, end in stream.gaps:
        expected[start:end] = bytes(end - start)
    assert stream.data == expected and stream.records == len(records)
    ends, offset = {}, 0
    for number, (data, ticks, result) in enumerate(records):
        offset += len(data)
        assert result in (OK, DROPPED)
        if result == OK:
            ends[number] = (offset, ticks)
    assert stream.record_ends == ends


@pytest.mark.parametrize("seed", SEEDS)
def test_each_record_is_stored_once_or_reported_dropped(start_client, seed):
    rng, link = random.Random(seed), FlakyLink(seed)
    client = start_client(link, array_bytes=rng.choice([1024, 1500, 4096, 20_000]))
    client.set_timeout(rng.choice([0, 40, 1000]))

    def weather():
        client.idle(rng.choice([0, 1, 50, 50, 12_000]))
        if rng.random() < 0.06:
            link.mode = rng.choice(["up", "up", "refusing", "silent"])
            link.cut()

    traces = list(random_traces(client, rng, weather))
    link.heal()
    link.cut()
    assert client.flush() == OK
    sealed = {int(t.fields["tags"]["n"]): t for t in link.traces.values() if t.sealed}
    assert len({t.fields["tags"]["n"] for t in link.traces.values()}) == len(link.traces)
    assert len(sealed) >= len(traces) - client.status().dropped_traces
    for number, result, streams in traces:
        lossy = any(written == DROPPED for records in streams for _, _, written in records)
        assert (result == DROPPED) == lossy
        if result == OK or number in sealed:
            for index, records in enumerate(streams):
                assert_stored(sealed[number].streams[f"s{index}"], records)


def nonsense(rng, sent_bytes):
    """Noise, or frames with good checksums and bad contents, so that they get past the door."""

    def number():
        near = max(0, sent_bytes - rng.choice([0, 0, 1, 32, 100]))
        return rng.choice([0, near, near, near + 1, 2**32 + near, 2**64 - 1])

    kind = rng.randrange(8)
    if kind == 0:
        return rng.randbytes(rng.randrange(1, 600))
    if kind == 1:
        heartbeat_ms = rng.choice([0, 1, 10_000, 2**32 - 1])
        return frames.welcome(heartbeat_ms, number(), bytes(16), rng.randbytes(16))
    if kind <= 4:
        return frames.ack(number(), number(), rng.choice([0, 2, 9]))
    if kind == 5:
        code = rng.choice([0, 16, 32, 33, 34, 35, 47, 48, 65535])
        return frames.frame(frames.ERROR, handle=rng.randrange(12), count=code)
    body = rng.randbytes(rng.choice([0, 15, 16, 51, 52, 240, 241]))
    kind = rng.choice([0, 2, 3, 19, 127, 128, 255])
    return frames.frame(kind, body, flags=rng.choice([0, 0, 1, 0x80]))


class NonsenseLink(ScriptedLink):
    """Greets properly half of the time, and otherwise says nonsense."""

    def send(self, data):
        if not self.greeted and self.random.random() < 0.5:
            self.say(frames.welcome(10_000, 2**40, bytes(16), self.random.randbytes(16)))
        else:
            self.received += len(data) if self.greeted else 0
            self.say(nonsense(self.random, self.received))
        self.greeted = True
        return len(data)


def write_through_nonsense(client, rng):
    for _ in range(4):
        assert client.open() in (OK, REFUSED)
        stream = client.stream("s")
        for _ in range(10):
            data = rng.randbytes(rng.choice([10, 700, 3000]))
            assert client.write(stream, data) in (OK, DROPPED, REFUSED)
            assert client.flush(rng.choice([0, 2])) in (OK, PENDING, REFUSED)
            yield
        assert client.close() in (OK, PENDING, DROPPED, REFUSED)


@pytest.mark.parametrize("seed", SEEDS)
def test_nonsense_neither_hurts_the_client_nor_spoils_its_next_connection(start_client, seed):
    link = NonsenseLink()
    link.random = rng = random.Random(seed)
    client = start_client(link, array_bytes=rng.choice([1024, 4096]))
    client.set_timeout(300)
    for _ in write_through_nonsense(client, rng):
        client.idle(rng.choice([0, 1000]))
    link.__class__ = ScriptedLink
    link.cut()
    assert client.flush() == OK
    assert (client.open(), client.stream("s"), client.write(0, b"sound")) == (OK, 0, OK)
    assert client.close() == OK
    assert link.traces[client.status().trace_id].streams["s"].data == b"sound"


BAD_ACKS = {
    "inside a frame": lambda sent: frames.ack(sent - 1, 2**40),
    "beyond what was sent": lambda sent: frames.ack(sent + 1, 2**40),
    "right only in its low half": lambda sent: frames.ack(sent + 2**32, 2**40),
    "damaged": lambda sent: frames.ack(sent, 2**40)[:-4] + bytes(4),
    "too long": lambda sent: frames.frame(frames.ACK, bytes(241))[:100],
    "unknown flag": lambda sent: frames.frame(frames.ACK, frames.ACK_BODY.pack(sent, 0), flags=8),
}


@pytest.mark.parametrize("fault", BAD_ACKS)
def test_a_bad_ack_frees_nothing_and_ends_the_connection(client, link, fault):
    link.acking = False
    client.open()
    client.flush(100)
    pending_bytes = client.status().pending_bytes
    link.say(BAD_ACKS[fault](link.received))
    assert client.flush(0) == PENDING
    assert client.status().pending_bytes == pending_bytes and link.connections == 2


def test_an_ack_for_a_resume_that_was_not_yet_sent_ends_the_connection(client, link):
    client.open()
    client.flush()
    link.cut()
    client.flush(0)
    link.most_bytes = 0
    link.say(frames.ack(len(frames.resume(1, bytes(16))), 2**40))
    client.idle(100)
    client.flush(0)
    assert link.connections == 3


def test_a_server_that_never_stops_talking_cannot_hold_a_call(client, link):
    chatter = frames.frame(200)
    client.open()
    link.receive = lambda size: chatter
    assert client.flush(100) == PENDING


def test_garbage_on_a_real_socket_is_survived(start_client):
    rng, served = random.Random(0), []
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def serve():
            with contextlib.suppress(OSError):
                while True:
                    with listener.accept()[0] as peer, contextlib.suppress(OSError):
                        served.append(peer.recv(100))
                        peer.sendall(frames.welcome(10_000, 2**40, bytes(16), rng.randbytes(16)))
                        peer.sendall(b"".join(nonsense(rng, 0) for _ in range(20)))

        server = threading.Thread(target=serve)
        server.start()
        try:
            client = start_client(f"127.0.0.1:{listener.getsockname()[1]}")
            while len(served) < 20:
                client.init()
                client.set_timeout(5)
                list(write_through_nonsense(client, random.Random(len(served))))
                assert client.status().dropped_bytes > 0
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            server.join()
