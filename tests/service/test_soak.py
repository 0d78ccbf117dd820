"""The soak's verdicts can fail. The soak itself is `python -m benchmarks.soak`."""

import pytest

from benchmarks import soak
from collector.client import Client

LEVEL = dict.fromkeys(("memory_bytes", "catalog_bytes", "journal_bytes", "disk_bytes"), 1000)
LEVEL |= {"other_descriptors": 20, "compressed_segments": 1}
LEVEL |= {"removed_segments_total": 1, "hook_failures_total": 0}


@pytest.mark.parametrize(
    "name", ["memory_bytes", "other_descriptors", "catalog_bytes", "disk_bytes"]
)
def test_steady_growth_is_not_flat(name):
    assert soak.judge([LEVEL] * 120, 2000)[1] == []
    growing = [LEVEL | {name: LEVEL[name] * (1 + n / 120)} for n in range(120)]
    (problem,) = soak.judge(growing, 2000)[1]
    assert problem.startswith(f"{name} grew")


def test_the_audit_finds_wrong_bytes_and_missing_traces(daemon):
    lab, (good, wrong, lost) = soak.Lab(daemon.port, 1), (digit * 32 for digit in "abc")
    lab.ledger = {id: soak.Sent(0, [100], sealed=True) for id in (good, wrong, lost)}
    with Client(daemon.address) as client:
        for id in (good, wrong):
            client.trace(id=id).stream("data").write(soak.record(good, 0, 100))
    assert soak.audit(daemon.store, lab, good, 1000)[1] == [
        f"trace {wrong} does not hold the bytes that were acknowledged",
        f"trace {lost} is missing",
    ]
