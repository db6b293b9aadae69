"""`mipl-infer --doctor`: each backend on each device, tried on a small model that comes with the package."""

import os
import platform
from importlib.metadata import PackageNotFoundError, version
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

from mipl_runtime._internal.backends.selection import PREFERENCE, open_checked
from mipl_runtime._internal.base import InputError, aligned
from mipl_runtime._internal.model import ModelFile

_PACKAGES = ("promipl", "numpy", "onnxruntime", "onnxruntime-gpu", "tensorrt", "tensorrt-rtx", "torch")


def doctor_report() -> str:
    model = ModelFile.from_bytes(files(__package__).joinpath("doctor.onnx").read_bytes())
    rows = [["backend", "device", "usable", "reason and remedy"]]
    with TemporaryDirectory() as folder:
        for device, names in PREFERENCE.items():
            for name in names:
                try:
                    open_checked(model, name, device, None, Path(folder, "doctor.engine"))
                except InputError as error:
                    rows.append([name, device, "no", str(error)])
                else:
                    rows.append([name, device, "yes", "it gives PyTorch's results for a small test model"])
    machine = f"Python {platform.python_version()} on {platform.machine()}, {os.cpu_count()} CPUs"
    return "\n".join([", ".join([*filter(None, map(_installed, _PACKAGES)), machine]), "", aligned(rows)])


def _installed(package: str) -> str | None:
    try:
        return f"{package} {version(package)}"
    except PackageNotFoundError:
        return None
