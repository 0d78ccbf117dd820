"""A bounded pool of fixed-size arrays. An empty pool is the backpressure."""

import mmap
from contextlib import suppress

from sinks.buffer import BufferDataSink


def page_aligned(size: int) -> memoryview:
    """Zeroed memory that `O_DIRECT` accepts. The system backs a page only once it is touched."""
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    if hasattr(mmap, "MADV_HUGEPAGE"):
        with suppress(OSError):  # Huge pages make direct writes cheaper, where a kernel has them.
            memory.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(memory)


class ArrayPool:
    def __init__(self, array_bytes: int, memory_bytes: int) -> None:
        if not 0 < array_bytes <= memory_bytes:
            raise ValueError(
                f"array_bytes ({array_bytes}) must be from 1 to memory_bytes ({memory_bytes})"
            )
        self.array_bytes = array_bytes
        self.arrays = memory_bytes // array_bytes
        self.free_arrays = self.arrays
        self._spare: list[BufferDataSink] = []

    def take(self) -> BufferDataSink | None:
        if not self.free_arrays:
            return None
        self.free_arrays -= 1
        if self._spare:
            return self._spare.pop()  # The one used last is the likeliest to be in the CPU's cache.
        return BufferDataSink(page_aligned(self.array_bytes), alignment=1)

    def give_back(self, array: BufferDataSink) -> None:
        array.reset()
        self._spare.append(array)
        self.free_arrays += 1
