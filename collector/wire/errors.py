"""Why a daemon refuses a client or holds it back."""

from enum import IntEnum

from sinks.errors import TracesinkError


class Code(IntEnum):
    PROTOCOL = 1
    VERSION = 2
    UNAUTHORIZED = 3
    LIMIT = 4
    BUSY = 16
    STOPPING = 17
    TIMEOUT = 18
    FENCED = 19
    CHECKSUM = 20
    STORAGE = 21
    EXISTS = 32
    UNKNOWN = 33
    GONE = 34
    BEHIND = 35
    CONFLICT = 36


RETRY_CODES = range(16, 32)
NEW_TRACE_CODES = range(32, 48)


class Hold(IntEnum):
    NONE = 0
    DISK_BEHIND = 1
    DISK_FULL = 2
    RATE_LIMIT = 3
    DISK_FAILING = 4
    ARCHIVE_BEHIND = 5


HOLD_REASONS: dict[int, str] = {
    Hold.DISK_BEHIND: "the disk is behind",
    Hold.DISK_FULL: "the disk is full",
    Hold.RATE_LIMIT: "the device is over its rate limit",
    Hold.DISK_FAILING: "the disk is failing",
    Hold.ARCHIVE_BEHIND: "the store is full until its archive catches up",
}


class Refusal(TracesinkError):
    """Something a peer sent cannot be accepted. It ends the connection as an ERROR frame."""

    def __init__(self, code: int, message: str, handle: int = 0) -> None:
        super().__init__(message)
        self.code = code
        self.handle = handle
