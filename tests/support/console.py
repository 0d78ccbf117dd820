"""What ExecuTorch's Arm runner prints for one run."""

import base64
import random


def run(number, *, buffer=True):
    """A stand-in dump with a true header, and a buffer."""
    made = random.Random(number).randbytes
    dump = (296 + number).to_bytes(4, "little") + b"\x08\0\0\0ED00" + made(288 + number)
    return dump, made(200 + number) if buffer else None


def printed(dump, buffer=None):
    lines = ["I [executorch:arm_executor_runner.cpp:1167] [base64] buffer size: 400", "#[RUN THIS]"]
    for name, data in (("debug_buffer.bin", buffer), ("etdump.bin", dump)):
        if data is not None:
            lines.append(f"# Writing {name} [base64]")
            lines.append(f'echo "{base64.b64encode(data).decode()}" | base64 -d >{name}')
    lines.append("# Generate cpu cycle table with:")
    lines.append(
        "python3 -m devtools.inspector.inspector_cli --etdump_path etdump.bin "
        + ("--debug_buffer_path debug_buffer.bin" if buffer else "")
        + " --source_time_scale cycles --target_time_scale cycles"
    )
    return "\n".join([*lines, "#[END]", ""]).encode()
