"""Fuzzes the ETDump reader and all that is built on it.

usage: python -m tests.fuzz.fuzz_etdump [-max_total_time=120]
"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["collector.analysis"]):
    from tests.support.dumps import case, read_case
    from tests.support.exercise import exercise_etdump

BASELINE = read_case("api_values")
BUFFER = (case("xnnpack") / "debug.bin").read_bytes()


def one_input(data):
    # Nearly every change of length would otherwise stop at the size in front.
    sized = max(len(data) - 4, 0).to_bytes(4, "little") + data[4:]
    exercise_etdump(sized, BUFFER, BASELINE)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as seeds:
        for name in ("api_values", "channels_last", "external_and_internal", "dtypes_float16"):
            Path(seeds, name).write_bytes((case(name) / "trace.etdp").read_bytes())
        atheris.Setup([sys.argv[0], "-timeout=10", *sys.argv[1:], seeds], one_input)
        atheris.Fuzz()
