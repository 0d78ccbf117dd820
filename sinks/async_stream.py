"""The stream data sink for asyncio: arrays fill on the event loop while a thread writes others."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Self

import aiofiles.os

from sinks.base import Bytes, DataSink, as_bytes
from sinks.buffer import BufferDataSink
from sinks.disk import PAGE_BYTES
from sinks.errors import SinkClosedError
from sinks.pool import ArrayPool
from sinks.stream import ARRAY_BYTES

MEMORY_BYTES = 32 * 1024 * 1024

_Step = Bytes | Callable[[], None]


class AsyncStreamDataSink:
    """Fills arrays from a pool of `memory_bytes`, and commits them to `target` on a thread.

    A commit is one hop to that thread: it writes whatever has gathered, then flushes the target.
    More gathers meanwhile, so commits group themselves. After the target raises, every call
    raises that error: a second sync could report success for pages that the first one lost.
    """

    def __init__(
        self, target: DataSink, *, array_bytes: int = ARRAY_BYTES, memory_bytes: int = MEMORY_BYTES
    ) -> None:
        self._target = target
        self._pool = ArrayPool(array_bytes, memory_bytes)
        self._executor = ThreadPoolExecutor(1, "tracesink-disk")
        self._array: BufferDataSink | None = None
        self._queued_to = 0  # How much of that array is already among the steps.
        self._steps: list[_Step] = []
        self._retired: list[BufferDataSink] = []
        self._used = self._flushed = target.used_bytes
        self._file_start = 0
        self._wanted = False
        self._committer: asyncio.Task[None] | None = None
        self._committed = asyncio.Event()
        self._writing = asyncio.Lock()
        self._error: Exception | None = None
        self._closed = False

    @property
    def used_bytes(self) -> int:
        return self._used

    async def write(self, data: Bytes) -> int:
        """Returns the offset once all of `data` is in arrays. Waits while every array is full."""
        view = memoryview(as_bytes(data))
        async with self._writing:
            self._check()
            offset = self._used
            while view:
                while not (room := self._room()):
                    await self._next_commit()
                self._put(view[:room])
                view = view[room:]
            return offset

    async def flush(self) -> None:
        """Returns once everything written so far has reached the target and been flushed there."""
        self._check()
        end = self._used
        while self._flushed < end:
            await self._next_commit()

    async def close(self) -> None:
        """Flushes, then closes the target."""
        async with self._writing:
            if self._closed:
                return
            self._closed = True
        try:
            self._then(self._target.close)
            while self._committer:
                await self._next_commit()
            if self._error:
                raise self._error
        finally:
            self._executor.shutdown(wait=False)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def _check(self) -> None:
        if self._error:
            raise self._error
        if self._closed:
            raise SinkClosedError("the stream data sink is closed")

    def _room(self) -> int:
        """The bytes that can be put without leaving the pool."""
        room = self._pool.free_arrays * self._pool.array_bytes
        if self._array:
            return room + self._array.free_bytes
        return room and room - self._skew()

    def _skew(self) -> int:
        # A byte sits at the same offset in its page of memory as in its page of the file, so that
        # O_DIRECT needs no copy.
        if self._pool.array_bytes % PAGE_BYTES:
            return 0
        return (self._used - self._file_start) % PAGE_BYTES

    def _put(self, data: Bytes) -> None:
        """Takes `data` without waiting. What the pool cannot hold is copied to the heap."""
        array = self._array
        if array and len(data) < array.free_bytes:
            array.write(data)
            self._used += len(data)
            return
        view = memoryview(data)
        while view:
            array = self._array or self._take_array()
            piece = view[: array.free_bytes] if array else view
            self._used += len(piece)
            view = view[len(piece) :]
            if array is None:
                self._steps.append(bytes(piece))
            else:
                array.write(piece)
            if array is None or not array.free_bytes:
                self._retire_array()
                self._commit_soon()

    def _take_array(self) -> BufferDataSink | None:
        self._array = self._pool.take()
        if self._array:
            self._array.write(bytes(self._skew()))
            self._queued_to = self._array.used_bytes
        return self._array

    def _queue_array(self) -> None:
        # A partial array keeps filling behind the part that is being written.
        if self._array and self._array.used_bytes > self._queued_to:
            self._steps.append(self._array.getbuffer()[self._queued_to :])
            self._queued_to = self._array.used_bytes

    def _retire_array(self) -> None:
        if self._array:
            self._queue_array()
            self._retired.append(self._array)
            self._array = None

    def _then(self, end_file: Callable[[], None]) -> None:
        """Runs `end_file` on the thread, once all before it is flushed and before all after it."""
        self._retire_array()
        self._steps.append(end_file)
        self._file_start = self._used
        self._commit_soon()

    def _commit_soon(self) -> None:
        self._wanted = True
        if self._committer is None and self._error is None:
            self._committer = asyncio.get_running_loop().create_task(self._commit_while_wanted())

    async def _next_commit(self) -> None:
        if self._error is None:
            self._commit_soon()
            await self._committed.wait()
        if self._error:
            raise self._error

    async def _commit_while_wanted(self) -> None:
        # Only this task awaits the thread, so a cancelled writer cannot free an array in use.
        commit = aiofiles.os.wrap(self._commit)
        while self._wanted and self._error is None:
            self._wanted = False
            self._queue_array()
            steps, retired, end = self._steps, self._retired, self._used
            self._steps, self._retired = [], []
            started = time.monotonic()
            try:
                if steps:
                    await commit(steps, executor=self._executor)
            except Exception as error:
                self._error = error
            else:
                self._flushed = end
                for array in retired:
                    self._pool.give_back(array)
            if steps:
                self._after_commit(time.monotonic() - started)
            self._committed.set()
            self._committed.clear()
        self._committer = None

    def _commit(self, steps: list[_Step]) -> None:
        unflushed = False
        for step in steps:
            if not callable(step):
                self._target.write(step)
            else:
                if unflushed:
                    self._target.flush()
                step()
            unflushed = not callable(step)
        if unflushed:
            self._target.flush()

    def _after_commit(self, seconds: float) -> None:
        """For subclasses: a commit has ended, with or without an error."""
