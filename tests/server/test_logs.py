import logging
import os
import re

from collector.server.logs import RateLimit
from tests.support.daemon import Daemon
from tests.support.service import ANY_PORT, connect, reload


def passing(limit, count, *, line=1, level=logging.WARNING):
    records = [
        logging.LogRecord("x", level, "a.py", line, "no. %d", (n,), None) for n in range(count)
    ]
    return [record.getMessage() for record in records if limit.filter(record)]


def test_a_flood_is_cut_off_with_a_word_and_counted_afterwards():
    now_s = 0
    limit = RateLimit(lambda: now_s)
    lines = passing(limit, 1000)
    assert len(lines) == 10
    assert lines[-1] == "no. 9 (more like this will not be logged for 30 s)"
    now_s = 30
    assert passing(limit, 2) == ["no. 0 (990 like this were not logged)", "no. 1"]


def test_a_flood_hides_neither_another_message_nor_debugging():
    limit = RateLimit(lambda: 0)
    passing(limit, 1000)
    assert passing(limit, 1, line=2) == ["no. 0"]
    assert passing(limit, 50, level=logging.DEBUG) == [f"no. {n}" for n in range(50)]


def test_bad_peers_cannot_flood_the_log_even_across_a_reload(tmp_path):
    with Daemon(tmp_path / "store", http=ANY_PORT) as daemon:
        for _ in range(3):
            for address in [daemon.address, daemon.http_address] * 30:
                with connect(address) as stranger:
                    stranger.sendall(b"GET /\x1b[2J nonsense\r\n\r\n" * 4)
                    stranger.recv(1000)
            reload(daemon)
    lines = daemon.log().splitlines()
    assert sum("warning: refused a malformed HTTP" in line for line in lines) == 10
    assert len(lines) <= 30
    assert all(re.match(r"\d{4}-\S+ \w+: ", line) and line.isprintable() for line in lines)


def test_the_journal_gets_a_priority_and_no_time(tmp_path):
    (log := tmp_path / "store.log").touch()
    journal = {"JOURNAL_STREAM": f"{log.stat().st_dev}:{log.stat().st_ino}"}
    (config := tmp_path / "config.toml").touch()
    with Daemon(tmp_path / "store", "--config", config, env=os.environ | journal) as daemon:
        config.write_text('segment-hook = "\\n<0>forged \'"')
        assert reload(daemon).startswith("<3>keeping the old config")
    assert [line[:3] for line in daemon.log().splitlines()] == ["<6>", "<3>", "<6>"]


def test_an_inherited_journal_variable_and_a_level_are_respected(tmp_path):
    (config := tmp_path / "config.toml").touch()
    flags = ["--config", config, "--log-level", "error"]
    with Daemon(tmp_path / "store", *flags, env=os.environ | {"JOURNAL_STREAM": "1:1"}) as daemon:
        config.write_text("?")
        line = reload(daemon)
    assert re.match(r"\d{4}-\S+ error: ", line) and daemon.log() == f"{line}\n"
