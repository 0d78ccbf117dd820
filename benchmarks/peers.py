"""Redis, NATS JetStream and rsyslog: their configs, their messages, and the settings to try.

Each record is one message, and messages are pipelined, so a peer runs the batched case as it runs
the unbatched one.
"""

import base64
import functools
import json
import os
import re
import shutil
import socket
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks.cases import Case, records
from benchmarks.harness import KIB, MIB, free_port, run, serving, warm_memory
from benchmarks.pump import Numbering, Ring
from benchmarks.systems import Run, Runner, System, connect, drive
from sinks.errors import TracesinkError


class NotInstalledError(TracesinkError):
    """A peer's program is not on PATH."""


def _find(name: str, version_flag: str) -> tuple[str, str]:
    """The program and its version."""
    program = shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
    if not program:
        raise NotInstalledError(f"{name} is not on PATH")
    return program, re.findall(r"\d+\.\d+\.\d+", run(program, version_flag))[0]


def _window_messages(case: Case, window_bytes: int) -> int:
    return max(2, window_bytes // (case.record_bytes or 256))


def _ask(connection: socket.socket, request: bytes, ending: bytes) -> bytes:
    connection.sendall(request)
    reply = b""
    while not reply.endswith(ending):
        if not (received := connection.recv(64 * KIB)):
            raise TracesinkError(f"a peer closed the connection after saying {reply!r}")
        reply += received
    return reply


def redis() -> System:
    program, version = _find("redis-server", "--version")

    def settings(case: Case) -> dict[str, Runner]:
        return {
            f"{connections} connections{', MAXLEN ~ 10' if trim else ''}": partial(
                _run_redis, program, connections, trim
            )
            for connections, trim in ((16, True), (64, True), (16, False))
        }

    return System(f"Redis {version}", True, settings)


@functools.cache
def _redis_ring(record_bytes: int | None, trim: bool) -> Ring:
    def xadd(record: bytes) -> tuple[bytes, int, int]:
        words = [b"XADD", b"s", *([b"MAXLEN", b"~", b"10"] if trim else []), b"*", b"d", record]
        body = b"".join(b"$%d\r\n%s\r\n" % (len(word), word) for word in words)
        return b"*%d\r\n%s" % (len(words), body), len(record), 1

    return Ring(map(xadd, records(record_bytes)), success=b"$")


def _run_redis(
    program: str, connections: int, trim: bool, folder: Path, case: Case, seconds: float
) -> Run:
    port = free_port()
    command = [program, "--bind", "127.0.0.1", "--port", str(port), "--dir", str(folder)]
    command += ["--save", "", "--appendonly", "yes", "--appendfsync", "always"]
    command += ["--auto-aof-rewrite-percentage", "0"]
    ring = _redis_ring(case.record_bytes, trim)
    with serving("Redis", command, port) as server, ExitStack() as stack:
        senders = [(stack.enter_context(connect(port)), ring) for _ in range(connections)]
        _ask(senders[0][0], b"PING\r\n", b"+PONG\r\n")
        warm_memory()
        return drive(server, folder, senders, _window_messages(case, 256 * KIB), seconds)


def nats() -> System:
    program, version = _find("nats-server", "--version")
    # Before 2.10 JetStream acknowledges first and syncs minutes later, and no setting changes it.
    durable = tuple(map(int, version.split("."))) >= (2, 10)

    def settings(case: Case) -> dict[str, Runner]:
        return {
            f"{streams} stream{'s' * (streams > 1)}": partial(_run_nats, program, durable, streams)
            for streams in (1, 4, 16)
        }

    return System(f"NATS JetStream {version}", durable, settings)


def _publish(subject: str, inbox: str, body: bytes) -> bytes:
    return f"PUB {subject} {inbox} {len(body)}\r\n".encode() + body + b"\r\n"


def _run_nats(
    program: str, durable: bool, streams: int, folder: Path, case: Case, seconds: float
) -> Run:
    port = free_port()
    config = folder / "nats.conf"
    config.write_text(f"""
        listen: "127.0.0.1:{port}"
        max_payload: 8MB
        ping_interval: "1h"
        jetstream {{
            store_dir: {json.dumps(str(folder))}
            {"sync_interval: always" if durable else ""}
        }}
    """)
    with serving("NATS", [program, "-c", str(config)], port) as server, ExitStack() as stack:
        senders = []
        for index in range(streams):
            # An inbox that connections shared would deliver each ack to all of them.
            name, inbox = f"s{index}", f"i{index}"
            connection = stack.enter_context(connect(port))
            greeting = f'CONNECT {{"verbose":false}}\r\nSUB {inbox} 1\r\nPING\r\n'
            _ask(connection, greeting.encode(), b"PONG\r\n")
            stream = json.dumps({"name": name, "subjects": [name], "storage": "file"}).encode()
            create = _publish(f"$JS.API.STREAM.CREATE.{name}", inbox, stream)
            if b'"error"' in (reply := _ask(connection, create, b"}\r\n")):
                raise TracesinkError(f"NATS made no stream: {reply!r}")
            share = records(case.record_bytes)[index::streams]
            messages = ((_publish(name, inbox, record), len(record), 1) for record in share)
            senders.append((connection, Ring(messages, success=b'{"stream"')))
        warm_memory()
        return drive(server, folder, senders, _window_messages(case, 4 * MIB // streams), seconds)


def rsyslog() -> System:
    program, version = _find("rsyslogd", "-v")
    # One thread syncs each message in turn, so more connections gain nothing.
    runner = partial(_run_rsyslog, program)
    return System(f"rsyslog {version} RELP", True, lambda case: {"direct queue": runner})


@functools.cache
def _relp_ring(record_bytes: int | None) -> Ring:
    def syslog(record: bytes) -> tuple[bytes, int, int]:
        text = base64.b64encode(record)[: len(record)]  # it carries text only
        return b"000000000 syslog %d %s\n" % (len(text), text), len(text), 1

    return Ring(map(syslog, records(record_bytes)), success=b"200 OK", numbering=Numbering.RELP)


def _run_rsyslog(program: str, folder: Path, case: Case, seconds: float) -> Run:
    port = free_port()
    config = folder / "rsyslog.conf"
    config.write_text(f"""
        global(workDirectory={json.dumps(str(folder))} maxMessageSize="2m"
               parser.escapeControlCharactersOnReceive="off")
        module(load="imrelp")
        template(name="raw" type="string" string="%rawmsg%\\n")
        ruleset(name="durable" queue.type="Direct") {{
            action(type="omfile" file={json.dumps(str(folder / "data"))} template="raw"
                   sync="on" ioBufferSize="2m")
        }}
        input(type="imrelp" address="127.0.0.1" port="{port}" ruleset="durable" maxDataSize="2m")
    """)
    command = [program, "-n", "-f", str(config), "-i", str(folder / "pid")]
    ring = _relp_ring(case.record_bytes)
    with serving("rsyslog", command, port) as server, connect(port) as connection:
        offers = b"relp_version=0\nrelp_software=bench\ncommands=syslog"
        _ask(connection, b"1 open %d %s\n" % (len(offers), offers), b"\n")
        warm_memory()
        window = min(128, _window_messages(case, 4 * MIB))
        return drive(server, folder, [(connection, ring)], window, seconds)
