"""A client that sends exactly the frames that a test gives it."""

import os
import socket

from collector.wire import frames


class Raw:
    def __init__(self, daemon, device="board", token=None, *, hello=True, context=None):
        self.socket = socket.create_connection(("127.0.0.1", daemon.port), 60)
        if context:
            self.socket = context.wrap_socket(self.socket, server_hostname="127.0.0.1")
        self._file = self.socket.makefile("rb")
        self.sent = self.acknowledged = 0
        if hello:
            self.socket.sendall(frames.hello(device, token))
            kind, _, _, body = self.frame()
            assert kind == frames.WELCOME, body
            *_, self.credit, self.store_id, self.seed = frames.WELCOME_BODY.unpack(body)

    def send(self, *sent):
        self.socket.sendall(b"".join(sent))
        self.sent += sum(map(len, sent))

    def start(self, id=None, name="log", nonce=1):
        """Opens trace 1 with stream 2, and returns the trace's id."""
        id = id or os.urandom(16)
        self.send(frames.open_trace(1, id, nonce, {}), frames.stream(2, 1, name))
        return id

    def frame(self):
        head = self._file.read(frames.HEADER.size)
        assert head, "the daemon closed the connection"
        size, kind, _, count, handle = frames.HEADER.unpack(head)
        rest = self._file.read(size - len(head))
        assert frames.intact(head + rest)
        if kind == frames.ACK:
            self.acknowledged, self.credit = frames.ACK_BODY.unpack(rest[:-4])
        return kind, count, handle, rest[:-4]

    def settle(self):
        while self.acknowledged < self.sent:
            kind, _, _, body = self.frame()
            assert kind == frames.ACK, body

    def error(self):
        """The code and the message of the ERROR that ends the connection."""
        while (frame := self.frame())[0] != frames.ERROR:
            pass
        return frame[1], frame[3].decode()

    def close(self):
        self._file.close()
        self.socket.close()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()
