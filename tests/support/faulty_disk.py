"""Stands in for `sinks.disk`. Files stay real, and a shadow tracks what a power cut would keep."""

import errno
import os
from pathlib import Path

from sinks import disk

SECTOR = 512
OPERATIONS = ("open_for_writing", "write", "sync", "truncate", "sync_folder", "rename", "remove")


class Crashed(OSError):
    """The process is dead; nothing it tries reaches the disk."""


class Shadow:
    def __init__(self):
        self.cached = bytearray()
        self.durable = bytearray()
        self.dirty = set()

    def flush(self, sectors, size):
        self.durable = self.durable[:size].ljust(size, b"\0")
        for start in (sector * SECTOR for sector in sectors):
            piece = self.cached[start : min(start + SECTOR, size)]
            self.durable[start : start + len(piece)] = piece


class FaultyDisk:
    """`fault(operation)` may return "crash" or "fail" to strike that operation."""

    def __init__(self, folder, rng, patch):
        self.folder, self.rng = Path(folder), rng
        self.fault = lambda operation: None
        self.on_crash = lambda: None
        self.crashed = False
        self.names, self.durable_names, self.descriptors = {}, {}, {}
        self.real = {name: getattr(disk, name) for name in OPERATIONS}
        for name in OPERATIONS:
            patch.setattr(disk, name, getattr(self, name))

    def crash(self):
        if not self.crashed:
            self.crashed = True
            self.on_crash()

    def _fails(self, operation):
        verdict = None if self.crashed else self.fault(operation)
        if verdict == "crash":
            self.crash()
        if self.crashed:
            raise Crashed(errno.EIO, "crashed")
        return verdict == "fail"

    def open_for_writing(self, path, flags=0):
        if self._fails("open"):
            raise OSError(errno.EMFILE, "injected")
        descriptor = self.real["open_for_writing"](path, flags)
        shadow = self.descriptors[descriptor] = self.names.setdefault(Path(path).name, Shadow())
        if flags & os.O_TRUNC:
            shadow.cached.clear()
        return descriptor

    def write(self, descriptor, buffers, position):
        fails, data = self._fails("write"), b"".join(buffers)
        if fails:
            pages = self.rng.randrange(len(data) // disk.PAGE_BYTES + 1)
            data, left, buffers = (
                data[: pages * disk.PAGE_BYTES],
                pages * disk.PAGE_BYTES,
                [*buffers],
            )
            for nth, buffer in enumerate(buffers):
                buffers[nth] = memoryview(buffer)[:left]
                left -= len(buffers[nth])
        if data:
            self.real["write"](descriptor, [buffer for buffer in buffers if buffer], position)
            shadow, end = self.descriptors[descriptor], position + len(data)
            shadow.cached = shadow.cached.ljust(end, b"\0")
            shadow.cached[position:end] = data
            shadow.dirty.update(range(position // SECTOR, (end - 1) // SECTOR + 1))
        if fails:
            raise OSError(self.rng.choice([errno.EIO, errno.ENOSPC]), "injected")

    def sync(self, descriptor):
        fails, shadow = self._fails("sync"), self.descriptors[descriptor]
        dirty, shadow.dirty = shadow.dirty, set()
        if fails:
            # As on Linux: the pages now look clean, so a second sync would not write them.
            raise OSError(errno.EIO, "injected")
        shadow.flush(dirty, len(shadow.cached))

    def truncate(self, descriptor, size):
        self._fails("truncate")
        self.real["truncate"](descriptor, size)
        shadow = self.descriptors[descriptor]
        shadow.cached = shadow.cached[:size].ljust(size, b"\0")

    def sync_folder(self, path):
        if self._fails("sync_folder"):
            raise OSError(errno.EIO, "injected")
        if Path(path) == self.folder:
            self.durable_names = dict(self.names)

    def rename(self, source, target):
        self._fails("rename")
        self.names[Path(target).name] = self.names.pop(Path(source).name)
        self.real["rename"](source, target)

    def remove(self, path):
        self._fails("remove")
        self.names.pop(Path(path).name, None)
        self.real["remove"](path)

    def cut_power(self):
        """Keeps what was synced, and a random part of the rest, sector by sector."""
        rng, survivors = self.rng, {}
        for name in sorted(self.names.keys() | self.durable_names.keys()):
            (self.folder / name).unlink(missing_ok=True)
            if shadow := rng.choice([self.names, self.durable_names]).get(name):
                share = rng.choice([0, 0.5, 0.9, 1])
                sizes = sorted([len(shadow.durable), len(shadow.cached)])
                size = rng.choice([*sizes, rng.randint(*sizes)])
                shadow.flush([s for s in sorted(shadow.dirty) if rng.random() < share], size)
                survivors[name] = kept = Shadow()
                kept.cached, kept.durable = shadow.durable.copy(), shadow.durable.copy()
                (self.folder / name).write_bytes(kept.cached)
        self.names, self.durable_names = survivors, dict(survivors)
