"""Fuzzes the readers of `.ptd` and `.pte` files.

usage: python -m tests.fuzz.fuzz_named_data [-max_total_time=120]
"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["collector.analysis"]):
    from tests.support.dumps import case, named_data_bytes
    from tests.support.exercise import exercise_named_data

SEEDS = [
    named_data_bytes("ptd", {"w": (bytes(24), 6, [2, 3], [1, 0]), "blob": b"abc"}),
    named_data_bytes("pte", {"a": b"1", "b": b""}),
    case("external_weights/model.pte").read_bytes(),
    case("external_and_internal/model.pte").read_bytes(),
]

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as seeds:
        for number, seed in enumerate(SEEDS):
            Path(seeds, str(number)).write_bytes(seed)
        atheris.Setup([sys.argv[0], "-timeout=10", *sys.argv[1:], seeds], exercise_named_data)
        atheris.Fuzz()
