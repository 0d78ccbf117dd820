import asyncio
import platform
from pathlib import Path

import pytest

from collector.server import heap


def resident_pages():
    return int(Path("/proc/self/statm").read_text().split()[1])


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
async def test_free_pages_among_live_allocations_go_back_to_the_kernel(monkeypatch):
    monkeypatch.setattr(heap, "_EVERY_S", 0.01)
    before = resident_pages()
    buffers = [b"x" * size for size in range(60_000, 62_000)]
    filled = resident_pages()
    buffers = buffers[49::50]
    halfway = (before + filled) / 2
    assert resident_pages() > halfway
    trimming = asyncio.create_task(heap.keep_trimmed())
    async with asyncio.timeout(30):
        while resident_pages() > halfway:
            await asyncio.sleep(0.01)
    trimming.cancel()
