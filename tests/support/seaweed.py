"""A real SeaweedFS on loopback, which a test can kill and start again, and a tap in front of it."""

import itertools
import json
import os
import socket
import subprocess
import threading
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from pathlib import Path

from tests.support import needs
from tests.support.daemon import wait_for

KEY, SECRET = "tracesink-test", "not-a-secret"
_SERVICES = ("master", "volume", "filer", "s3")


def _free_ports(count):
    with ExitStack() as stack:
        bound = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in bound]


def environment(endpoint):
    """Settings that leave boto3 nothing to look for anywhere else."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }


class Seaweed:
    """It has one bucket, since each takes volumes of its own. Tests use a prefix each."""

    bucket = "lab"

    def __init__(self, folder):
        self._program = needs.program("weed")
        boto3, config = needs.module("boto3"), needs.module("botocore.config")
        self._folder = folder
        names = [f"-{service}.port{kind}" for service in _SERVICES for kind in ("", ".grpc")]
        self._ports = dict(zip(names, _free_ports(len(names)), strict=True))
        self.port = self._ports["-s3.port"]
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self.client = boto3.client(
            "s3",
            endpoint_url=self.endpoint,
            aws_access_key_id=KEY,
            aws_secret_access_key=SECRET,
            region_name="us-east-1",
            config=config.Config(retries={"total_max_attempts": 1}, proxies={}),
        )
        self._prefixes = itertools.count()
        self._master = self._server = None

    def _run(self, command, *flags):
        common = "-ip=127.0.0.1", "-ip.bind=127.0.0.1"
        with (self._folder / "log").open("ab") as log:
            return subprocess.Popen(
                [self._program, command, *common, *flags],
                cwd=self._folder,
                stdout=log,
                stderr=log,
                env=os.environ | {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"},
            )

    def start(self):
        """The master, which holds no object, runs apart: it takes 15 s to warm up each time."""
        port, grpc = self._ports["-master.port"], self._ports["-master.port.grpc"]
        self._master = self._master or self._run(
            "master",
            *("-mdir=.", f"-port={port}", f"-port.grpc={grpc}", "-peers=none", "-telemetry=false"),
            *("-volumeSizeLimitMB=4096", "-electionTimeout=100ms", "-heartbeatInterval=20ms"),
        )
        identity = {
            "name": "test",
            "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (self._folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        self._server = self._run(
            "server",
            *("-dir=.", "-master=false", f"-master.peers=127.0.0.1:{port}.{grpc}"),
            *("-master.telemetry=false", "-volume.max=40", "-volume.minFreeSpace=0"),
            *("-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"),
            *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
            *(f"{name}={port}" for name, port in self._ports.items() if "master" not in name),
        )
        wait_for(self._is_ready, 120)
        return self

    def _is_ready(self):
        from botocore.exceptions import BotoCoreError, ClientError

        for process in (self._master, self._server):
            assert process.poll() is None, (self._folder / "log").read_text()[-2000:]
        with suppress(OSError, BotoCoreError, ClientError):
            socket.create_connection(("127.0.0.1", self.port)).close()
            # The first makes a volume, which starts the warm-up.
            if self._assigns() and self._assigns():
                if not self.client.list_buckets()["Buckets"]:
                    self.client.create_bucket(Bucket=self.bucket)
                self.client.put_object(Bucket=self.bucket, Key="ready", Body=b"yes")
                return True
        return False

    def _assigns(self):
        with closing(HTTPConnection("127.0.0.1", self._ports["-master.port"])) as master:
            master.request("GET", f"/dir/assign?collection={self.bucket}")
            return master.getresponse().status == 200

    def kill(self):
        """Kills the S3 gateway, the filer and the volume server."""
        self._server.kill()
        self._server.wait()

    def close(self):
        for process in filter(None, (self._server, self._master)):
            process.kill()
            process.wait()
        for name, port in self._ports.items():
            Path(f"/tmp/seaweedfs-{name[1:].partition('.')[0]}-grpc-{port}.sock").unlink(True)

    def new_url(self):
        return f"s3://{self.bucket}/test-{next(self._prefixes)}"

    def _key(self, url):
        return url.removeprefix(f"s3://{self.bucket}/")

    def sizes(self, url):
        """The size of each object below the URL, by its own URL."""
        pages = self.client.get_paginator("list_objects_v2")
        found = pages.paginate(Bucket=self.bucket, Prefix=f"{self._key(url)}/").search("Contents")
        return {f"s3://{self.bucket}/{o['Key']}": o["Size"] for o in found if o}

    def get(self, url):
        return self.client.get_object(Bucket=self.bucket, Key=self._key(url))["Body"].read()

    def put(self, url, data):
        self.client.put_object(Bucket=self.bucket, Key=self._key(url), Body=data)

    def delete(self, url):
        self.client.delete_object(Bucket=self.bucket, Key=self._key(url))


class Tap:
    """Relays connections to a port and counts their bytes. It can stall, spoil or cut them."""

    def __init__(self, port):
        self.sent_bytes = self.received_bytes = 0
        self.requests = []
        self.stall_after_bytes = None
        self.stalled = threading.Event()
        self.down = False
        self.spoil = None  # Bytes to replace, in either direction, and what with.
        self._resumed = threading.Event()
        self._port = port
        self._server = socket.create_server(("127.0.0.1", 0))
        self.endpoint = f"http://127.0.0.1:{self._server.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def resume(self):
        self.stall_after_bytes = None
        self._resumed.set()

    def close(self):
        self.resume()
        with suppress(OSError):
            self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._server.accept()
                threading.Thread(target=self._serve, args=(near,), daemon=True).start()

    def _serve(self, near):
        with near, suppress(OSError), socket.create_connection(("127.0.0.1", self._port)) as far:
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            back = threading.Thread(target=self._relay, args=(far, near, False), daemon=True)
            back.start()
            self._relay(near, far, True)
            back.join()

    def _relay(self, source, target, upward):
        with suppress(OSError):
            while (data := source.recv(1 << 18)) and not self.down:
                if upward:
                    self._note_sent(data)
                else:
                    self.received_bytes += len(data)
                target.sendall(data.replace(*self.spoil) if self.spoil else data)
        for end in (source, target):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _note_sent(self, data):
        self.sent_bytes += len(data)
        if data.startswith((b"GET /", b"PUT /")):
            self.requests.append(data.partition(b" HTTP/")[0].decode())
        if (limit := self.stall_after_bytes) is not None and self.sent_bytes > limit:
            self.stalled.set()
            self._resumed.wait()
