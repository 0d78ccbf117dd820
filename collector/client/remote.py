"""Reads a store through its daemon's HTTP API."""

import http.client
import json
import ssl
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any
from urllib.parse import quote, urlencode

import msgpack

from collector.address import HTTP_PORT, parse_address
from collector.client.errors import UnreachableError
from sinks.errors import NotFoundError, TracesinkError
from sinks.store.base import Store
from sinks.store.chunk import Chunk, Position
from sinks.store.model import Gap, TraceInfo, trace_from_json
from sinks.store.pieces import Timed

_TIMEOUT_S = 60
_PAGE_TRACES = 200


class RemoteStore(Store):
    def __init__(self, url: str, token: str | None, ssl_context: ssl.SSLContext | None) -> None:
        try:
            self._address = parse_address(url, HTTP_PORT)
        except ValueError:
            raise TracesinkError(f"{url} is not a daemon's URL; write http://host:7454") from None
        self._url = url
        self._headers = {"Authorization": f"Bearer {quote(token)}"} if token else {}
        self._ssl_context = ssl_context

    @contextmanager
    def _get(self, path: str, query: Mapping[str, Any]) -> Iterator[http.client.HTTPResponse]:
        host, port, tls, _ = self._address
        connection = (
            http.client.HTTPSConnection(host, port, timeout=_TIMEOUT_S, context=self._ssl_context)
            if tls
            else http.client.HTTPConnection(host, port, timeout=_TIMEOUT_S)
        )
        present = {key: value for key, value in query.items() if value is not None}
        try:
            with closing(connection):
                target = f"/api/v1/{path}?{urlencode(present, doseq=True)}"
                connection.request("GET", target, headers=self._headers)
                response = connection.getresponse()
                if response.status != 200:
                    kind = NotFoundError if response.status == 404 else TracesinkError
                    raise kind(json.loads(response.read(65536))["error"])
                yield response
        except http.client.BadStatusLine as error:
            if isinstance(error, ConnectionError):
                raise UnreachableError(f"{self._url} closed the connection") from None
            raise TracesinkError(
                f"{self._url} does not speak HTTP; its port is 7454 by default"
            ) from None
        except (OSError, http.client.HTTPException) as error:
            raise UnreachableError(f"cannot read from {self._url}: {error}") from None
        except (ValueError, LookupError, TypeError, msgpack.UnpackException):
            raise TracesinkError(f"{self._url} does not answer as a tracesink daemon") from None

    def traces(
        self,
        *,
        device: str | None = None,
        tags: Mapping[str, str] | None = None,
        since_ns: int | None = None,
        until_ns: int | None = None,
        before: int | None = None,
    ) -> Iterator[TraceInfo]:
        query = {
            "device": device,
            "tag": [f"{key}={value}" for key, value in (tags or {}).items()],
            "since_ns": since_ns,
            "until_ns": until_ns,
            "limit": _PAGE_TRACES,
        }
        while True:
            with self._get("traces", {**query, "before": before}) as response:
                page = json.load(response)
                traces, before = list(map(trace_from_json, page["traces"])), page["next"]
            yield from traces
            if before is None:
                return

    def trace(self, reference: str) -> TraceInfo:
        with self._get(f"traces/{quote(reference, safe='') or '-'}", {}) as response:
            return trace_from_json(json.load(response))

    def chunks(
        self, trace: TraceInfo, stream: str, axis: int, wanted: int, end: Position
    ) -> Iterator[Timed | Gap]:
        query = {"stream": stream, ("offset", "record")[axis]: wanted}
        query |= {"end_offset": end[0], "end_record": end[1]}
        with self._get(f"traces/{trace.id}/chunks", query) as response:
            unpacker = msgpack.Unpacker()
            while data := response.read1(1024 * 1024):
                unpacker.feed(data)
                for item in unpacker:
                    if item["type"] == "chunk":
                        yield Chunk._make(map(item.get, Chunk._fields)), item["received_ns"]
                    elif item["type"] == "gap":
                        yield Gap(item["start"], item["end"], item["reason"])
                    elif item["type"] == "error":
                        raise TracesinkError(item["error"])
                    elif item["type"] == "end":
                        return
            raise ConnectionError("the answer was cut short")

    def status(self) -> dict[str, Any]:
        with self._get("status", {}) as response:
            return dict(json.load(response))

    def close(self) -> None:
        pass
