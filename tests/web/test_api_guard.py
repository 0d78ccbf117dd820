"""Who may read over HTTP, and under which name."""

import base64
import socket
import ssl

import pytest

from collector.store import TracesinkError, open_store
from tests.support.cli import error_line, tracesink_json
from tests.support.daemon import Daemon
from tests.support.service import ANY_PORT, Authority, connect, fetch, push, token

ROUTES = ["/metrics", "/api/v1/status", "/api/v1/traces", "/api/v1/traces/latest"]
ROUTES += [f"/api/v1/traces/latest/{part}?stream=data" for part in ("bytes", "chunks")]


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    store = tmp_path_factory.mktemp("guard") / "store"
    writer, reader = token(store, "pixel", "write"), token(store, "grafana", "read")
    with Daemon(store, "--http-host", "Traces.Test", http=ANY_PORT) as daemon:
        push(daemon.address, token=writer)
        daemon.writer, daemon.reader = writer, reader
        yield daemon


@pytest.mark.parametrize("route", ROUTES)
def test_reading_is_a_right_of_its_own(guarded, route):
    secrets = [None, "ts_unknown", guarded.writer, guarded.reader]
    assert [fetch(guarded.url, route, token=s).status for s in secrets] == [401, 401, 401, 200]


def test_health_needs_no_token(guarded):
    assert fetch(guarded.url, "/healthz")[::2] == (200, b"ok\n")


def test_a_browser_gives_the_token_as_a_password(guarded):
    assert fetch(guarded.url, "/metrics").headers["WWW-Authenticate"].startswith("Basic")
    basic = base64.b64encode(f"anyone:{guarded.reader}".encode()).decode()
    assert fetch(guarded.url, "/metrics", {"Authorization": f"Basic {basic}"}).status == 200
    assert fetch(guarded.url, "/metrics", {"Authorization": "Basic é"}).status == 400


def test_a_command_without_the_right_is_told_how_to_get_it(guarded):
    assert "token create NAME --read" in error_line("ls", "--store", guarded.url)


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:7454", 200),
        ("[::1]:7454", 200),
        ("TRACES.test.:443", 200),
        (socket.gethostname(), 200),
        ("other.test", 403),
        ("localhost.other.test", 403),
        ("127.0.0.1.other.test", 403),
        ("localhost@other.test", 403),
        ("", 403),
    ],
)
def test_only_the_daemons_own_names_are_answered(guarded, host, status):
    for route in ("/healthz", "/api/v1/traces"):
        assert fetch(guarded.url, route, {"Host": host}, token=guarded.reader).status == status


@pytest.mark.parametrize(
    ("origin", "status"),
    [
        ("http://localhost:7454", 200),
        ("http://localhost:8000", 403),
        ("http://other.test", 403),
        ("null", 403),
    ],
)
def test_only_its_own_pages_may_ask(guarded, origin, status):
    headers = {"Host": "localhost:7454", "Origin": origin}
    answer = fetch(guarded.url, "/api/v1/traces", headers, token=guarded.reader)
    assert answer.status == status and "Access-Control-Allow-Origin" not in answer.headers


@pytest.mark.parametrize(
    "target", [b"/api/v1/traces?device=\xff", b"/" + b"a" * 10_000, b"http://[/", b"* *"], ids=len
)
def test_a_malformed_request_gets_a_400(guarded, target):
    with connect(guarded.http_address) as peer:
        headers = f"Host: localhost\r\nAuthorization: Bearer {guarded.reader}\r\n\r\n".encode()
        peer.sendall(b"GET " + target + b" HTTP/1.1\r\n" + headers)
        assert b" 400 " in peer.recv(100)


def test_with_mutual_tls_a_reader_needs_a_certificate_and_the_right(tmp_path):
    tls, store, identity = Authority(tmp_path), tmp_path / "store", tmp_path / "me.pem"
    issued = tls.ca.issue_cert("me.test", common_name="me")
    issued.private_key_and_cert_chain_pem.write_to_path(identity)
    reader = token(store, "me", "read")
    flags = [*tls.flags, "--tls-client-ca", tls.ca_path]
    with Daemon(store, *flags, http=f"tls://{ANY_PORT}") as daemon:
        for url, context, cure in (
            (daemon.url, ssl.create_default_context(), "--tls-ca"),
            (daemon.url, tls.context, "--client-cert"),
            (daemon.url.replace("https", "http"), None, "https://"),
        ):
            with pytest.raises(TracesinkError, match=cure):
                open_store(url, token=reader, ssl_context=context).status()
        command = ["ls", "--store", daemon.url, "--tls-ca", tls.ca_path, "--client-cert", identity]
        assert "a token is required" in error_line(*command)
        assert tracesink_json(*command, f"--token={reader}") == []
