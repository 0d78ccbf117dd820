"""Prints a digest of every tensor in each trace folder, as ExecuTorch's own readers see it."""

import hashlib
import json
import sys
from pathlib import Path

from executorch.devtools import Inspector
from executorch.devtools.etdump.serialize import deserialize_from_etdump_flatcc
from executorch.devtools.inspector._inspector_utils import inflate_runtime_output


def tensors(folder):
    dump = deserialize_from_etdump_flatcc((folder / "trace.etdp").read_bytes())
    buffer = (folder / "debug.bin").read_bytes()
    events = [e.debug_event for run in dump.run_data for e in run.events or [] if e.debug_event]
    for event in events:
        tensor = inflate_runtime_output(event.debug_entry, buffer)
        digest = hashlib.sha256(tensor.numpy().tobytes()).hexdigest()
        yield event.instruction_id, list(tensor.shape), digest


folders = [Path(argument) for argument in sys.argv[1:]]
inspector = Inspector(
    etdump_path=str(folders[0] / "trace.etdp"), debug_buffer_path=str(folders[0] / "debug.bin")
)
assert inspector.event_blocks[-1].run_output
print(json.dumps([list(tensors(folder)) for folder in folders]))
