"""What the daemon tells systemd, heard on a real notification socket."""

import os
import signal
import socket
import uuid
from contextlib import suppress
from pathlib import Path

import pytest

from collector.client import Client
from tests.support import needs
from tests.support.cli import COMMAND
from tests.support.daemon import Daemon, wait_for
from tests.support.service import ANY_PORT, connect, fetch

WATCHDOG_S = 0.3


class Manager:
    def __init__(self, listener, address):
        self.socket = listener
        listener.bind(address.replace("@", "\0"))
        watchdog = {"WATCHDOG_USEC": str(int(WATCHDOG_S * 1e6))}
        self.variables = os.environ | {"NOTIFY_SOCKET": address} | watchdog

    def hear(self, timeout_s=60):
        self.socket.settimeout(timeout_s)
        return dict(line.split("=", 1) for line in self.socket.recv(4096).decode().split("\n"))

    def until(self, key, containing=""):
        while containing not in (message := self.hear()).get(key, "") or key not in message:
            pass
        return message

    def drain(self):
        with suppress(BlockingIOError):
            while self.hear(0):
                pass


@pytest.fixture
def manager(request, tmp_path):
    abstract = getattr(request, "param", None) == "abstract"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        yield Manager(listener, f"@{uuid.uuid4()}" if abstract else str(tmp_path / "notify"))


@pytest.mark.parametrize("manager", ["path", "abstract"], indirect=True)
def test_it_reports_ready_reloading_and_stopping(tmp_path, manager):
    with Daemon(tmp_path / "store", env=manager.variables) as daemon:
        assert manager.until("READY") == {"READY": "1", "STATUS": "ready"}
        connect(daemon.address).close()
        daemon.signal(signal.SIGHUP)
        assert manager.until("RELOADING")["MONOTONIC_USEC"].isdigit()
        assert manager.hear() == {"READY": "1"}
        daemon.stop()
        assert manager.until("STOPPING") == {"STOPPING": "1"}


def test_the_watchdog_starves_for_as_long_as_the_event_loop_is_stuck(tmp_path, manager):
    config = tmp_path / "config.toml"
    config.touch()
    with Daemon(tmp_path / "store", "--config", config, env=manager.variables) as daemon:
        manager.until("WATCHDOG")
        # Opening a pipe blocks until it has a writer, like a file on a mount that hangs.
        config.unlink()
        os.mkfifo(config)
        daemon.signal(signal.SIGHUP)
        manager.until("RELOADING")
        with pytest.raises(TimeoutError):
            manager.hear(2 * WATCHDOG_S)
        config.write_text("")
        assert manager.until("WATCHDOG") == {"WATCHDOG": "1"}


def test_on_a_full_disk_the_watchdog_is_fed_and_a_reload_works(tmp_path, manager):
    needs.root()
    disk, config = tmp_path / "disk", tmp_path / "config.toml"
    disk.mkdir()
    config.touch()
    mount = 'mount -t tmpfs -o size=16m tmpfs "$0" && exec "$@"'
    command = [needs.program("unshare"), "--mount", "sh", "-c", mount, disk, *COMMAND]
    flags = ["--config", config, "--log-file", disk / "log"]
    options = {"http": ANY_PORT, "command": command, "env": manager.variables}
    with Daemon(disk / "store", *flags, **options) as daemon:
        inside = Path(f"/proc/{daemon.process.pid}/root{disk}")
        with (inside / "log").open("ab", buffering=0) as log, pytest.raises(OSError, match="space"):
            while True:
                log.write(b"." * 65536)
        with Client(daemon.address, timeout_s=60) as client:
            stream = client.trace().stream("data")
            stream.write(b"held back")
            manager.until("STATUS", "the disk is full")
            manager.drain()
            for _ in range(4):
                manager.until("WATCHDOG")
            health = fetch(daemon.url, "/healthz")
            assert (health.status, b"the disk is full" in health.body) == (503, True)

            config.write_text('http-host = "new.test"')
            daemon.signal(signal.SIGHUP)
            wait_for(lambda: fetch(daemon.url, "/healthz", {"Host": "new.test"}).status == 503)

            os.truncate(inside / "log", 0)
            manager.until("STATUS", "ready")
        assert fetch(daemon.url, "/api/v1/traces/latest/bytes?stream=data").body == b"held back"
