"""The client's log of frames that are not yet acknowledged."""

from collections.abc import Sequence

from collector.wire.ledger import Ledger

FRAME_COST_BYTES = 100  # What a frame takes beyond its length, in memory or in a spool.


class FrameQueue:
    """Frames are numbered as they come; those from `first` up to `end` are held, in memory.

    `ledger` is the state just before `first`.
    """

    def __init__(self) -> None:
        self.ledger = Ledger()
        self.first = self.end = 0
        self.used_bytes = 0
        self._frames: dict[int, bytes] = {}

    def append(self, frames: Sequence[bytes]) -> None:
        for frame in frames:
            self._frames[self.end] = frame
            self.end += 1
            self.used_bytes += len(frame) + FRAME_COST_BYTES

    def get(self, number: int) -> bytes:
        return self._frames[number]

    def release(self, frames: Sequence[bytes]) -> None:
        """Forgets the oldest frames, which are these, and which the ledger has been given."""
        for frame in frames:
            self._frames.pop(self.first, None)
            self.first += 1
            self.used_bytes -= len(frame) + FRAME_COST_BYTES

    def sync(self) -> None:
        """For a queue on disk: makes the frames and the ledger survive a power cut."""

    def close(self) -> None:
        pass

    def disown(self) -> None:
        """Called in a forked child, which must leave the parent's queue alone."""
