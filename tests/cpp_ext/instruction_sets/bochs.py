"""Runs check_kernels, linked statically, on Bochs, which emulates AVX-512 and VNNI where qemu does not.

Bochs emulates a whole PC. The program is its hard disk, and boot.s, its floppy, stands in for Linux.
"""

import os
import struct
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

_BASE, _STACK, _HEAP = 0x400000, 0x900000, 0x901000  # where ld puts a static program, and room after it
_PT_LOAD, _AT_PAGESZ, _AT_RANDOM = 1, 6, 25
_CYLINDER = 16 * 63 * 512  # a disk must be a whole number of them
_SETTINGS = """
megs: 128
cpu: model={cpu}, ips=100000000, reset_on_triple_fault=0
floppya: 1_44=floppy, status=inserted
boot: floppy
ata0-master: type=disk, path=disk, mode=flat
port_e9_hack: enabled=1
display_library: term
sound: driver=dummy
speaker: enabled=0
log: log
panic: action=fatal
"""


def run(program, arguments, cpu):
    """What the program printed, among Bochs's own messages."""
    elf = Path(program).read_bytes()
    (entry,) = struct.unpack_from("<Q", elf, 24)
    with TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "disk").write_bytes(_segments(elf) + _stack([Path(program).name, *arguments]))
        os.truncate(folder / "disk", 16 * _CYLINDER)
        (folder / "settings").write_text(_SETTINGS.format(cpu=cpu))
        (folder / "commands").write_text("continue\nquit\n")  # Debian's build starts in its debugger
        addresses = {"BASE": _BASE, "ENTRY": entry, "STACK": _STACK, "HEAP": _HEAP}
        symbols = [f"--defsym={symbol}={address}" for symbol, address in addresses.items()]
        for command in (
            ["as", *symbols, Path(__file__).with_name("boot.s"), "-o", "boot.o"],
            ["ld", "-Ttext=0x7c00", "-e", "0x7c00", "--oformat=binary", "boot.o", "-o", "floppy"],
        ):
            subprocess.run(command, cwd=folder, check=True)
        os.truncate(folder / "floppy", 1440 * 1024)
        return subprocess.run(
            ["bochs", "-q", "-f", "settings", "-rc", "commands"],
            cwd=folder,
            env=os.environ | {"TERM": "vt100"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=300,
        ).stdout


def _segments(elf):
    """Memory from _BASE to _STACK."""
    memory = bytearray(_STACK - _BASE)
    (table,), (size, count) = struct.unpack_from("<Q", elf, 32), struct.unpack_from("<HH", elf, 54)
    for index in range(count):
        kind, _, offset, address, _, length = struct.unpack_from("<IIQQQQ", elf, table + index * size)
        if kind == _PT_LOAD:
            memory[address - _BASE : address - _BASE + length] = elf[offset : offset + length]
    return memory


def _stack(arguments):
    """As Linux leaves it: the arguments, an empty environment and the auxiliary vector, then their texts."""
    texts_at, texts, pointers = 1024, b"", []
    for argument in arguments:
        pointers.append(_STACK + texts_at + len(texts))
        texts += argument.encode() + b"\0"
    words = [len(arguments), *pointers, 0, 0, _AT_PAGESZ, 4096, _AT_RANDOM, _STACK, 0, 0]
    return struct.pack(f"<{len(words)}Q", *words).ljust(texts_at, b"\0") + texts


if __name__ == "__main__":
    printed = run(sys.argv[1], sys.argv[2:], cpu="tigerlake")
    passed = "\n0 faults\n" in printed  # a bare machine has no exit code
    print(
        "\n".join(
            line for line in printed.splitlines() if not passed or line.endswith(("compared", "faults"))
        )
    )
    sys.exit(0 if passed else 1)
