"""`make bench`: every benchmark on every device at hand, as tables and as JSON."""

import argparse
import os
import platform
import re
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from benchmarks import (
    agreement,
    edge,
    images,
    inference,
    int8,
    other_install,
    pooling,
    process,
    serving,
    slides,
    training,
)
from mipl_ext import _cpu
from mipl_runtime._internal.backends import library
from mipl_runtime._internal.base import make_folder
from mipl_training._internal.runs import write_json

# Pooling comes first, since inference and training change how the process allocates memory.
PARTS = {
    "pooling": pooling,
    "inference": inference,
    "int8": int8,
    "other-install": other_install,
    "agreement": agreement,
    "edge": edge,
    "images": images,
    "slides": slides,
    "process": process,
    "serving": serving,
    "training": training,
}


def _machine() -> dict[str, Any]:
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "cpu": name[1] if name else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "instruction_set": _cpu.instruction_sets()[0],
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
        "onnxruntime": library().__version__,
        **{package: version(package) for package in ("torch", "numpy")},
    }


def main() -> None:
    devices = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--device", nargs="+", choices=devices, default=devices)
    parser.add_argument("--json", type=Path, default=Path("results/bench.json"))
    arguments = parser.parse_args()
    make_folder(arguments.json.parent)
    report: dict[str, Any] = {"machine": _machine()}
    if "cpu" in arguments.device:
        report["machine"]["openvino"] = version("openvino")
    if "cuda" in arguments.device:
        library().preload_dlls()
    print(report["machine"])
    for name in sorted(arguments.only, key=list(PARTS).index):
        for device in arguments.device:
            start = time.monotonic()
            if not (rows := PARTS[name].run(device)):
                continue
            print(
                f"\n{name} on {device}, in {time.monotonic() - start:.0f} s\n\n{PARTS[name].format_table(rows)}",
                flush=True,
            )
            report.setdefault(name, []).extend(rows)
            write_json(arguments.json, report)
    print(f"\nwrote {arguments.json}")


if __name__ == "__main__":
    main()
