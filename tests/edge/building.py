"""One build of libmipl, for its tests, Triton's and the tutorial's. It is kept under build/, for the next run."""

import fcntl
import os
import shlex
import subprocess
import sysconfig
from pathlib import Path

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build" / "libmipl-tests"


def run(*command, check=True, input=None, **variables):
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, **variables}
    done = subprocess.run(command, env=environment, input=input, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0 or not check, done.stdout + done.stderr
    return done


def install(prefix, target="all", component=None):
    BUILD.mkdir(parents=True, exist_ok=True)
    with (BUILD / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        run("cmake", "-S", ROOT / "cpp_ext", "-B", BUILD, "-DMIPL_TESTS=ON", "-DCMAKE_INSTALL_LIBDIR=lib")
        run("cmake", "--build", BUILD, "--target", target, "--parallel", str(len(os.sched_getaffinity(0))))
        only = ["--component", component] if component else []
        run("cmake", "--install", BUILD, "--prefix", prefix, "--strip", *only)
    return prefix


def sharing_make_flags():
    """The MAKEFLAGS with which `make edge` takes this build, in its turn, and does not compile everything again."""
    BUILD.mkdir(parents=True, exist_ok=True)
    variables = {"EDGE_BUILD": str(BUILD), "CMAKE": f"flock {shlex.quote(str(BUILD / 'lock'))} cmake"}
    return " ".join(f"{name}={value}".replace(" ", r"\ ") for name, value in variables.items())
