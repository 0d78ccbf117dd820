"""`confine.py UNIT COMMAND...` runs a command under the seccomp rules that the unit asks for.

It stands in for systemd where that is not PID 1. The groups come from `systemd-analyze`.
"""

import ctypes
import errno
import mmap
import os
import socket
import subprocess
import sys
from pathlib import Path

ALLOW, FAIL_WITH = 0x7FFF0000, 0x00050000
EQUAL, MASKED_EQUAL = 4, 7


class Comparison(ctypes.Structure):
    _fields_ = (
        ("argument", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("first", ctypes.c_uint64),
        ("second", ctypes.c_uint64),
    )


def load_filter(default, rules):
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(seccomp.seccomp_init(default))
    for action, call, *comparisons in rules:
        number = seccomp.seccomp_syscall_resolve_name(call.encode())
        if number >= 0:  # Others belong to other architectures.
            array = (Comparison * len(comparisons))(*comparisons)
            assert not seccomp.seccomp_rule_add_array(context, action, number, len(array), array)
    assert not seccomp.seccomp_load(context)


def expand(name):
    if not name.startswith("@"):
        return {name}
    listing = subprocess.check_output(["systemd-analyze", "syscall-filter", name], text=True)
    members = [line.strip() for line in listing.splitlines()[1:]]
    return set().union(*(expand(m) for m in members if m and not m.startswith("#")))


def confine(unit):
    def values(key):
        return [line.partition("=")[2] for line in unit if line.startswith(f"{key}=")]

    allowed = set()
    for value in values("SystemCallFilter"):
        calls = set().union(*map(expand, value.removeprefix("~").split()))
        allowed = allowed - calls if value.startswith("~") else allowed | calls
    families = {getattr(socket, name) for name in values("RestrictAddressFamilies")[0].split()}
    rules = [
        (FAIL_WITH | errno.EAFNOSUPPORT, "socket", (0, EQUAL, family, 0))
        for family in set(range(64)) - families
    ]
    if values("MemoryDenyWriteExecute") == ["yes"]:
        both = mmap.PROT_WRITE | mmap.PROT_EXEC
        for call, bits in (("mmap", both), ("mprotect", mmap.PROT_EXEC)):
            rules.append((FAIL_WITH | errno.EPERM, call, (2, MASKED_EQUAL, bits, bits)))
    load_filter(ALLOW, rules)
    refusal = FAIL_WITH | getattr(errno, values("SystemCallErrorNumber")[0])
    load_filter(refusal, [(ALLOW, call) for call in allowed])
    os.umask(int(values("UMask")[0], 8))


if __name__ == "__main__":
    confine(Path(sys.argv[1]).read_text().splitlines())
    os.execvp(sys.argv[2], sys.argv[2:])
