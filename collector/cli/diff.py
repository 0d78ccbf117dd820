"""Compare the second ExecuTorch trace with the first: values, times and named data.

Exits 1 on a finding: a value that differs, a new Inf or NaN, a slowdown, named data that
differs, or another model. Exits 2 if something could not be compared.

examples:
  tracesink diff good/ bad/
  tracesink diff 3fa1 latest --atol 1e-5 --rtol 1e-3 --slowdown 20%
  tracesink diff host/ board/ --ticks-per-second 1e9 --ticks-per-second 480MHz
"""

import argparse
import math
from typing import Any

from collector.analysis.comparison import compare
from collector.cli._dumps import (
    add_dump_options,
    add_top,
    describe_source,
    format_instruction,
    format_number,
    format_time,
    open_dumps,
    print_section,
)
from collector.cli._options import add_json, typed
from collector.cli._output import print_json, print_line, warn
from collector.cli._stores import SOURCE_HELP
from sinks.errors import TracesinkError

Row = dict[str, Any]


def _parse_tolerance(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise ValueError(f"{text!r} is not a tolerance; write one like 0.001 or 1e-5")


def _parse_percentage(text: str) -> float:
    """The sign is required: a bare 1.5 could be a factor, a fraction or a percentage."""
    number, sign, rest = text.partition("%")
    try:
        if not rest.strip() and (sign or float(number) == 0):
            return _parse_tolerance(number) / 100
    except ValueError:
        pass
    raise ValueError(f"{text!r} is not a percentage; write one like 20%")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("baseline", metavar="BASELINE", help=SOURCE_HELP)
    parser.add_argument("candidate", metavar="CANDIDATE", help="the source to judge")
    tolerance: Row = {"type": typed(_parse_tolerance), "default": 0.0, "metavar": "X"}
    parser.add_argument("--atol", **tolerance, help="absolute error to allow (default: 0)")
    parser.add_argument(
        "--rtol", **tolerance, help="further error to allow, relative to the baseline (default: 0)"
    )
    for flag, default, text in (
        ("--slowdown", "10%", "growth of a median time to allow"),
        ("--min-share", "1%", "ignore a change in an operator of less than this much of a run"),
    ):
        parser.add_argument(
            flag,
            type=typed(_parse_percentage),
            default=default,
            metavar="N%",
            help=f"{text} (default: %(default)s)",
        )
    parser.add_argument(
        "--no-values", action="store_true", help="compare only times, not tensors or named data"
    )
    add_top(parser)
    add_json(parser)
    add_dump_options(parser, several=True)


def run(args: argparse.Namespace) -> int:
    with open_dumps(args, [args.baseline, args.candidate]) as dumps:
        result = compare(
            *dumps,
            atol=args.atol,
            rtol=args.rtol,
            slowdown=args.slowdown,
            min_share=args.min_share,
            values=not args.no_values,
        )
    if args.json:
        print_json(result)
    else:
        _print_findings(result)
        _print_tables(result, args.top)
    for note in result["notes"]:
        warn(note)
    if result["errors"]:
        raise TracesinkError("; ".join(result["errors"]))
    return 1 if result["findings"] else 0


def _print_findings(result: Row) -> None:
    print_line(f"baseline:  {describe_source(result['baseline'])}")
    print_line(f"candidate: {describe_source(result['candidate'])}")
    print_line()
    if result["model_difference"]:
        print_line(result["model_difference"])
    if first := result["first_difference"]:
        print_line(f"first difference: {_place(first)}: {_difference(first)}")
    for key, name in (("first_inf", "Inf"), ("first_nan", "NaN")):
        if first := result[key]:
            print_line(f"first {name}: {_place(first)}: {first['count']:,} elements")
    slower = result["slower"] or [row for row in result["methods"] if row["verdict"] == "slower"]
    if slower:
        others = f", and {len(slower) - 1} more" if len(slower) > 1 else ""
        print_line(f"slower: {_place(slower[0])}: {' -> '.join(_times(slower[0])[:2])}{others}")
    if result["named_data"]:
        print_line(f"named data: {len(result['named_data'])} keys differ")
    if not result["findings"]:
        judged = sum(row["verdict"] != "too_few_runs" for row in result["timings"])
        print_line(
            f"{'incomplete: ' if result['errors'] else ''}no difference found, in "
            f"{len(result['values'])} values and the times of {judged} operators"
        )


def _place(row: Row) -> str:
    place: str = row["operator"]
    if row["instruction_id"] is not None:
        place = f"instruction {row['instruction_id']} ({place or 'unnamed'})"
    return f"{place}, run {row['run']}" if "run" in row else place


def _difference(row: Row) -> str:
    if row["reason"] != "values":
        before, after = row["sizes" if row["reason"] == "shape" else "dtype"]
        return f"{row['reason']} {before} -> {after}"
    return (
        f"{row['differing']:,} of {math.prod(row['sizes'][0]):,} elements, "
        f"largest error {format_number(row['max_abs_diff'])}"
    )


def _times(row: Row) -> list[str]:
    if row["own_unit"]:
        before, after = row["median_ticks"]
        return [f"{before:.0f} ticks", f"{after:.0f} ticks", f"{after - before:+.0f} ticks", "-"]
    change = ("+" if row["change_s"] > 0 else "") + format_time(row["change_s"])
    noise = "-" if row["verdict"] == "too_few_runs" else format_time(row["noise_s"])
    return [*map(format_time, row["median_s"]), change, noise]


def _print_tables(result: Row, top: int) -> None:
    # What comes before the first error would only push it off a short table.
    values = result["values"]
    first = next(
        (i for i, r in enumerate(values) if r["differs"] or r["max_abs_diff"]), len(values)
    )
    print_section(
        [
            ">INSTR",
            "OPERATOR",
            ">VALUE",
            ">MAX ERROR",
            ">SNR DB",
            ">NEW INF",
            ">NEW NAN",
            "VERDICT",
        ],
        [
            [
                *(format_instruction(row), row["operator"], row["index"]),
                *(
                    format_number(row[key])
                    for key in ("max_abs_diff", "snr_db", "new_inf", "new_nan")
                ),
                "differs" if row["differs"] else "same",
            ]
            for row in values[first:]
        ],
        top,
    )
    figures = [">BASELINE", ">CANDIDATE", ">CHANGE", ">NOISE", ">RATIO", "VERDICT"]

    def timed(row: Row) -> list[str]:
        ratio = "-" if row["ratio"] is None else f"{row['ratio']:.2f}x"
        return [row["operator"], *_times(row), ratio, row["verdict"].replace("_", " ")]

    print_section(["METHOD EVENT", *figures], [timed(row) for row in result["methods"]], top)
    operators = [[format_instruction(row), *timed(row)] for row in result["timings"]]
    print_section([">INSTR", "OPERATOR", *figures], operators, top)
    changes = [[row["key"], row["change"]] for row in result["named_data"]]
    print_section(["NAMED DATA", "CHANGE"], changes, top)
