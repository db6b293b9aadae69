"""Builds the sources of `mipl_ext._cuda` against a CPU emulator of CUDA. Emulation is not a run on a GPU.

The build is cached under build/. With MIPL_SANITIZE=ON it uses AddressSanitizer, which must be preloaded.
"""

import ctypes
import fcntl
import functools
import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import torch

HERE = Path(__file__).parent
ROOT = HERE.parents[2]


@functools.cache
def build():
    """The folder that holds the module and the `faults` program."""
    if sys.platform != "linux" or not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        pytest.skip("the CUDA emulator needs Linux on x86-64 with AVX2")
    import nanobind

    sanitize = os.environ.get("MIPL_SANITIZE", "OFF")
    folder = ROOT / "build" / f"emulator-{sys.implementation.cache_tag}-sanitize-{sanitize.lower()}"
    folder.mkdir(parents=True, exist_ok=True)
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, "LD_PRELOAD": ""}
    if shutil.which("ninja", path=path):
        environment["CMAKE_GENERATOR"] = "Ninja"
    options = {
        "MIPL_PYTHON": "ON",
        "MIPL_CUDA_EMULATOR": HERE,
        "MIPL_SANITIZE": sanitize,
        "CMAKE_BUILD_TYPE": "None",  # Only the kernels repay optimising.
        "CMAKE_UNITY_BUILD": "ON",  # Most of the time would go to reading the same headers again.
        "CMAKE_UNITY_BUILD_BATCH_SIZE": 0,
        "Python_EXECUTABLE": sys.executable,
        "nanobind_DIR": nanobind.cmake_dir(),
    }
    jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", str(len(os.sched_getaffinity(0))))
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Test workers share the folder.
        for arguments in (
            ["-S", ROOT / "cpp_ext", "-B", folder, *(f"-D{name}={value}" for name, value in options.items())],
            ["--build", folder, "--parallel", jobs, "--target", "_cuda", "faults"],
        ):
            subprocess.run(["cmake", *arguments], env=environment, check=True)
    return folder


@functools.cache
def load():
    """The emulated module. Its device arrays are CPU tensors."""
    path = build() / f"_cuda{sysconfig.get_config_var('EXT_SUFFIX')}"
    spec = importlib.util.spec_from_file_location("emulated._cuda", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class Traffic(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int64) for name in ("copies", "most_blocks", "bytes_to_shared")]


def _call(name, result):
    function = getattr(ctypes.CDLL(load().__file__), name)
    function.restype = result
    return function()


def create_stream():
    """The handle of a stream that, unlike the default one, does nothing until it is waited for."""
    return _call("emulator_create_stream", ctypes.c_void_p)


def take_traffic():
    """What the host has asked of the device since the last call."""
    return _call("emulator_take_traffic", Traffic)
