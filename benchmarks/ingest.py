"""Acknowledged ingest of tracesink beside the C limit, Redis, NATS JetStream and rsyslog.

Runs are interleaved, each on a fresh server and an empty folder, and timed from the first byte to
the last acknowledgement. A short trial picks each peer's fastest setting for each case. Peers are
found on PATH; one that is missing is left out. Only ratios within one run carry over.
"""

import argparse
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from statistics import median

from benchmarks import harness, peers, systems
from benchmarks.cases import CASES, Case
from benchmarks.harness import MIB, Results, at_least, progress, scratch
from benchmarks.plot import draw
from benchmarks.systems import Run, Runner, System
from collector.cli._output import print_table

PEERS = {"redis": peers.redis, "nats": peers.nats, "rsyslog": peers.rsyslog}
SYSTEMS = ["limit", "tracesink", *PEERS]


def _installed(args: argparse.Namespace, build: Path) -> Iterator[tuple[str, System]]:
    makers = {
        "limit": lambda: systems.limit(build),
        "tracesink": lambda: systems.tracesink(args.rotations, args.frame_kib * 1024),
        **PEERS,
    }
    for name in args.systems:
        try:
            yield name, makers[name]()
        except peers.NotInstalledError as error:
            progress(f"leaving out {name}: {error}")


def _run(args: argparse.Namespace, runner: Runner, case: Case, seconds: float) -> Run:
    with scratch(args.dir) as folder:
        return runner(folder, case, seconds)


def _best_setting(args: argparse.Namespace, system: System, case: Case) -> str:
    settings = system.settings(case)
    if len(settings) == 1:
        return next(iter(settings))
    return max(
        settings, key=lambda name: _run(args, settings[name], case, args.seconds / 4).mb_per_s
    )


def _summary(system: System, setting: str, runs: list[Run]) -> Results:
    rates = [run.mb_per_s for run in runs]
    return {
        "label": system.label + ("" if system.durable else " (not durable)"),
        "durable": system.durable,
        "setting": setting,
        "mb_per_s": median(rates),
        "least_mb_per_s": min(rates),
        "most_mb_per_s": max(rates),
        "spread": harness.spread(rates),
        "cpu_s_per_gb": median(run.server_cpu_s / run.payload_bytes * 1e9 for run in runs),
        "generator_cores": median(run.generator_cpu_s / run.seconds for run in runs),
        "peak_memory_bytes": max(run.peak_memory_bytes for run in runs),
        "runs": [asdict(run) for run in runs],
    }


def _measure_case(args: argparse.Namespace, chosen: dict[str, System], case: Case) -> Results:
    settings = {name: _best_setting(args, system, case) for name, system in chosen.items()}
    runs: dict[str, list[Run]] = {name: [] for name in chosen}
    for _ in range(args.repeats):
        for name, system in chosen.items():
            runs[name].append(_run(args, system.settings(case)[settings[name]], case, args.seconds))
            progress(f"{case.label}: {system.label}: {runs[name][-1].mb_per_s:.1f} MB/s")
    found = {name: _summary(chosen[name], settings[name], runs[name]) for name in chosen}
    rates = {name: summary["mb_per_s"] for name, summary in found.items()}
    durable = [name for name in PEERS if name in chosen and chosen[name].durable]
    best_peer = max(durable, key=rates.__getitem__, default=None)

    def ratio_to(other: str | None) -> float | None:
        return (
            rates["tracesink"] / rates[other]
            if other and {"tracesink", other} <= set(rates)
            else None
        )

    return {
        **asdict(case),
        "systems": found,
        "best_durable_peer": best_peer,
        "to_limit": ratio_to("limit"),
        "to_peer": ratio_to(best_peer),
    }


def _against(ratio: float | None, target: float | None) -> str:
    if ratio is None:
        return "-"
    return f"{ratio:.2f}" if target is None else at_least(ratio, target)


def _print(cases: list[Results]) -> None:
    print_table(
        [
            "RECORDS",
            "SYSTEM",
            ">MB/S",
            ">SPREAD",
            ">CPU S/GB",
            ">PEAK MiB",
            ">GENERATOR",
            "SETTING",
        ],
        (
            [
                case["label"],
                system["label"],
                f"{system['mb_per_s']:.1f}",
                f"{system['spread']:.0%}",
                f"{system['cpu_s_per_gb']:.2f}",
                f"{system['peak_memory_bytes'] / MIB:.0f}",
                f"{system['generator_cores']:.2f} cores",
                system["setting"],
            ]
            for case in cases
            for system in case["systems"].values()
        ),
    )
    print()
    print_table(
        ["RECORDS", "TO THE LIMIT", "TO THE BEST DURABLE PEER", "WHICH IS"],
        (
            [
                case["label"],
                _against(case["to_limit"], case["target_to_limit"]),
                _against(case["to_peer"], case["target_to_peer"]),
                case["best_durable_peer"] or "-",
            ]
            for case in cases
        ),
    )


def measure(args: argparse.Namespace) -> Results:
    with scratch(args.dir) as build:
        chosen = dict(_installed(args, build))
        if not chosen:
            raise peers.NotInstalledError("none of the chosen systems is installed")
        cases = [_measure_case(args, chosen, CASES[name]) for name in args.cases]
    _print(cases)
    (args.out / "ingest.svg").write_text(draw(cases))
    return {"cases": cases}


if __name__ == "__main__":
    parser = harness.parser_for(__doc__)
    add = parser.add_argument
    add("--systems", nargs="+", choices=SYSTEMS, default=SYSTEMS)
    add("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    add("--seconds", type=float, default=1.25, help="of each run (default: %(default)s)")
    add("--repeats", type=int, default=3, help="runs of each system (default: %(default)s)")
    add("--rotations", type=int, default=3, help="least in a tracesink run (default: %(default)s)")
    add(
        "--frame-kib",
        type=int,
        choices=(16, 32, 64, 128),
        default=64,
        help="payload in tracesink's largest frames (default: %(default)s, as its clients send)",
    )
    harness.main("ingest", parser, measure)
