"""Schedules as people save them, and profiler traces written from a row of labels."""

import csv
import io
import json

from collector.analysis.source import Part, Source

CLEAN = "0F0,0F1,,(0F2;0B0)OVERLAP_F_B,,0I1,0W1,0B2\r\n,1F0,1B0,1F1,1B1,1F2,1B2\r\n"


def cells(text):
    return list(csv.reader(io.StringIO(text)))


def saved(rows, **options):
    file = io.StringIO()
    csv.writer(file, **options).writerows(rows)
    return file.getvalue()


def saved_forms(clean):
    """The ways in which a spreadsheet or a person writes the same schedule, by name."""
    rows = cells(clean)
    width = max(map(len, rows))
    square = [row + [""] * (width - len(row)) for row in rows]
    labelled = [[f"Rank {rank}", *row] for rank, row in enumerate(square)]
    header = ["", *(f"t{slot}" for slot in range(width))]
    texts = {
        "unix": clean.replace("\r\n", "\n"),
        "classic-mac": clean.replace("\r\n", "\r"),
        "no-last-newline": clean.rstrip(),
        "byte-order-mark": "\ufeff" + clean,
        "semicolons": saved(rows, delimiter=";"),
        "typed-semicolons": clean.replace(",", ";"),
        "semicolons-replaced": clean.replace(";", ","),
        "opened-with-semicolons": clean.replace("\r\n", ";;\r\n"),
        "whole-rows-quoted": saved(line.split(";") for line in clean.splitlines()),
        "sep-line": "sep=;\r\n" + saved(rows, delimiter=";"),
        "tabs": saved(rows, delimiter="\t"),
        "spaces": "\n".join("  ".join(cell or "-" for cell in row) for row in rows),
        "markdown": "".join(f"| {' | '.join(row)} |\n" for row in square),
        "lower-case": clean.lower(),
        "quotes": saved(rows, quoting=csv.QUOTE_ALL),
        "padded-quotes": "\n".join(", ".join(f'"{cell}"' for cell in row) for row in rows),
        "apostrophes": saved([[cell and f"'{cell}" for cell in row] for row in rows]),
        "padding": saved([[f" {cell}\xa0\t" for cell in row] for row in rows]),
        "square": saved([[*row, ""] for row in square]),
        "title": "1F1B\r\n\r\n" + clean,
        "wordy-title": '"1F1B schedule; 2 ranks, 3 microbatches",,\r\n' + clean,
        "header": saved([range(width), *rows]),
        "comment": "# try 0F0, 0F1 first\n" + clean,
        "footer": clean + "\r\nSaved on Monday\r\n",
        "blank-rows": "\r\n" + clean.replace("\r\n", "\r\n,,,\r\n \r\n"),
        "margin": saved([[], *(["", "", *row] for row in rows)]),
        "rank-labels": saved([header, *labelled]),
        "rank-numbers": saved([[rank + 1, *row] for rank, row in enumerate(rows)]),
        "host-labels": saved([[f"node1-gpu{rank}", *row] for rank, row in enumerate(rows)]),
        "sorted-backwards": saved(labelled[::-1]),
        "inline-labels": "".join(f"rank {r}: {','.join(row)}\n" for r, row in enumerate(rows)),
        "ranks-as-columns": saved(zip(header, *labelled, strict=True)),
        "dashes": saved([[cell or "-" for cell in row] for row in square]),
        "everything": "\ufeffPlan\r\n" + saved([header, [], *labelled], delimiter=";").lower(),
    }
    forms = {name: text.encode() for name, text in texts.items()}
    return forms | {"latin-1-title": "Prüfung\r\n".encode("latin-1") + clean.encode()}


def event(name, ts, dur=8, cat="user_annotation"):
    return {"ph": "X", "cat": cat, "name": name, "pid": 1, "tid": 1, "ts": ts, "dur": dur}


def trace(rank, labels, *, world_size=2, start=0, length=1000, more=(), **info):
    """A rank's trace, whose labels are spread evenly over `length` microseconds."""
    pitch = length / max(len(labels), 1)
    events = [event(name, start + i * pitch, pitch * 0.8) for i, name in enumerate(labels)]
    info = {"rank": rank, "world_size": world_size, **info}
    return json.dumps({"distributedInfo": info, "traceEvents": [*events[::-1], *more]}).encode()


def labels(row):
    return [f"PP:{cell}" for cell in row]


def source(*contents, suffix=".json"):
    """Bytes in memory as the files `0.json`, `1.json` and so on of a source."""

    def part(number, data):
        return Part(f"{number}{suffix}", len(data), lambda at, length: data[at : at + length])

    return Source("memory", tuple(part(*item) for item in enumerate(contents)))
