"""The client on a Cortex-M4: its size, and a run under QEMU against the real daemon."""

from tests.client.c.cdriver import SDK, WARNINGS, run
from tests.support import needs
from tests.support.cli import tracesink, tracesink_json


def compile_for_m4(*arguments):
    compiler = needs.program("arm-none-eabi-gcc")
    run(
        compiler, "-std=c99", *WARNINGS, "-mcpu=cortex-m4", "-mthumb", "-Os", f"-I{SDK}", *arguments
    )


def test_the_client_is_at_most_6_kib_of_code_and_512_bytes_of_state_with_no_os(tmp_path):
    (tmp_path / "one.c").write_text('#include "tracesink.c"\ntracesink_client client;\n')
    compile_for_m4("-c", tmp_path / "one.c", "-o", tmp_path / "one.o")
    sizes = run(needs.program("arm-none-eabi-size"), tmp_path / "one.o").stdout.splitlines()[1]
    code_and_constants, data, zeroed = map(int, sizes.split()[:3])
    assert code_and_constants <= 6 * 1024
    assert 0 < data + zeroed <= 512
    needed = run(needs.program("arm-none-eabi-nm"), "-u", tmp_path / "one.o").stdout.split()[1::2]
    assert set(needed) <= {"memcmp", "memcpy", "memmove", "memset", "strlen"}


def test_an_emulated_board_pushes_a_new_trace_at_each_boot(daemon, tmp_path):
    image = tmp_path / "cortex_m4.elf"
    compile_for_m4(
        *("-nostartfiles", "--specs=nano.specs", "-T", SDK / "examples/cortex_m4.ld"),
        *(SDK / "examples/cortex_m4.c", SDK / "tracesink.c", "-o", image),
    )
    for _ in range(2):
        run(
            *(needs.program("qemu-system-arm"), "-M", "mps2-an386", "-nic", "none"),
            *("-display", "none", "-monitor", "none", "-semihosting", "-kernel", image),
            *("-serial", f"tcp:{daemon.address},nodelay=on"),
        )
    traces = tracesink_json("ls", "--store", daemon.store)
    assert [(trace["device"], trace["state"]) for trace in traces] == [
        ("cortex-m4", "complete")
    ] * 2
    for trace in traces:
        folder = tmp_path / trace["id"]
        tracesink("get", trace["id"], "-o", folder, "--store", daemon.store)
        assert (folder / "log").read_text() == "booted\ndone\n"
        assert (folder / "tensors").read_bytes() == bytes(i % 251 for i in range(20_000))
