"""Prints the instructions that an instance takes on each instruction set. Its arguments are the qemu command."""

import os
import subprocess
import sys
from itertools import groupby

# qemu then logs a line for each instruction, with the name of its function. The first setting is its older name.
_TRACING = {"QEMU_SINGLESTEP": "1", "QEMU_ONE_INSN_PER_TB": "1", "QEMU_LOG": "exec,nochain"}


def count(command):
    """By work and then by instruction set."""
    with subprocess.Popen(
        command, env=os.environ | _TRACING, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as qemu:
        found = subprocess.check_output(["grep", "-n", "trace_mark$"], stdin=qemu.stderr, text=True)
        runs = [line.split(";") for line in qemu.stdout.read().decode().splitlines()]
    if qemu.returncode:
        sys.exit(f"{command[-1]} failed with {qemu.returncode}")
    lines = [int(line.partition(":")[0]) for line in found.splitlines()]
    # A mark may be several instructions, on consecutive lines.
    marks = [next(run)[1] for _, run in groupby(enumerate(lines), lambda pair: pair[1] - pair[0])]
    counts = {}
    for (work, name, instances), start, end in zip(runs, marks[::2], marks[1::2], strict=True):
        counts.setdefault(work, {})[name] = (end - start) / int(instances)
    return counts


if __name__ == "__main__":
    counts = count(sys.argv[1:])
    names = list(next(iter(counts.values())))[::-1]
    print(f"| Features | {' | '.join(names)} |\n|---|{'---|' * len(names)}")
    for work, by_set in counts.items():
        print(f"| {work} |", *(f"{by_set[name]:,.0f} |" for name in names))
