"""The daemon under many connections, a slow sender beside a flood, and the daemon at rest.

Each connection is a device that sends 64 KiB records. Together they keep at most 1 GiB
unacknowledged, or two records each if that is more. Every run is read back and checked.
"""

import argparse
import resource
import time
from dataclasses import asdict
from statistics import median

from benchmarks import harness
from benchmarks.cases import CASES
from benchmarks.flood import flood, slow_sender
from benchmarks.harness import MIB, Results, at_least, at_most, cpu_seconds, progress, scratch
from benchmarks.systems import Run, run_tracesink
from collector.bench import scratch_daemon
from collector.cli._output import print_table

_TARGET_CONNECTIONS, _TARGET_SHARE, _TARGET_MIB = 1000, 0.65, 100
_TARGET_SLOWDOWN = 3


def _connections(args: argparse.Namespace) -> list[Results]:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    runs: dict[int, list[Run]] = {count: [] for count in sorted({1, *args.connections})}
    for _ in range(args.repeats):
        for count, done in runs.items():
            with scratch(args.dir) as folder:
                run = run_tracesink(
                    folder, CASES["64k"], args.crowd_seconds, rotations=0, connections=count
                )
            done.append(run)
            progress(f"{count} connected: {run.mb_per_s:.0f} MB/s")
    rates = {count: [run.mb_per_s for run in done] for count, done in runs.items()}
    rows = [
        {
            "connections": count,
            "mb_per_s": median(rates[count]),
            "spread": harness.spread(rates[count]),
            "to_one": median(rates[count]) / median(rates[1]),
            "peak_memory_bytes": max(run.peak_memory_bytes for run in done),
            "runs": [asdict(run) for run in done],
        }
        for count, done in runs.items()
    ]
    print_table([">CONNECTIONS", ">MB/S", ">SPREAD", "TO ONE", "PEAK MiB"], map(_cells, rows))
    return rows


def _cells(row: Results) -> list[str]:
    share, mib = row["to_one"], row["peak_memory_bytes"] / MIB
    has_target = row["connections"] == _TARGET_CONNECTIONS
    return [
        f"{row['connections']:,}",
        f"{row['mb_per_s']:.0f}",
        f"{row['spread']:.0%}",
        at_least(share, _TARGET_SHARE) if has_target else f"{share:.2f}",
        at_most(mib, _TARGET_MIB) if has_target else f"{mib:.2f}",
    ]


def _fairness(args: argparse.Namespace) -> Results:
    idle, flooded, rates = [], [], []
    for _ in range(args.repeats):
        with scratch(args.dir) as folder, scratch_daemon(folder) as daemon:
            idle.append(slow_sender(daemon.port, args.seconds))
            with flood(daemon.port) as load:
                flooded.append(slow_sender(daemon.port, args.seconds))
            rates.append(load.payload_bytes / load.pump.elapsed_s / 1e6)
    idle_ms, flooded_ms = (median(run.p99_ms for run in runs) for runs in (idle, flooded))
    print(
        f"A slow sender's p99 ack: {idle_ms:.2f} ms idle, {flooded_ms:.2f} ms in a flood of "
        f"{median(rates):.0f} MB/s; ratio {at_most(flooded_ms / idle_ms, _TARGET_SLOWDOWN)}"
    )
    return {
        "idle_p99_ms": idle_ms,
        "flooded_p99_ms": flooded_ms,
        "flood_mb_per_s": median(rates),
        "idle_runs": [asdict(run) for run in idle],
        "flooded_runs": [asdict(run) for run in flooded],
    }


def _idle(args: argparse.Namespace) -> Results:
    with scratch(args.dir) as folder, scratch_daemon(folder) as daemon:
        # A daemon that has worked has a segment open and its timers set.
        slow_sender(daemon.port, 0.1)
        time.sleep(1)
        before_s = cpu_seconds(daemon.pid)
        time.sleep(args.idle_seconds)
        cpu_s = cpu_seconds(daemon.pid) - before_s
    share = cpu_s / args.idle_seconds
    print(f"Idle: {cpu_s * 1000:.1f} ms of CPU in {args.idle_seconds:g} s, {share:.3%} of a core")
    return {"cpu_s": cpu_s, "seconds": args.idle_seconds}


PARTS = {"connections": _connections, "fairness": _fairness, "idle": _idle}

if __name__ == "__main__":
    parser = harness.parser_for(__doc__)
    add = parser.add_argument
    add("--parts", nargs="+", choices=list(PARTS), default=list(PARTS))
    add("--connections", nargs="+", type=int, default=[1000, 10_000], help="to compare with one")
    add("--seconds", type=float, default=3, help="of a slow sender (default: %(default)s)")
    add("--crowd-seconds", type=float, default=10, help="of connections (default: %(default)s)")
    add("--idle-seconds", type=float, default=10, help="at rest (default: %(default)s)")
    add("--repeats", type=int, default=3, help="runs of each kind (default: %(default)s)")
    harness.main("load", parser, lambda args: {part: PARTS[part](args) for part in args.parts})
