"""`mipl-infer --ray`, on real clusters that stay on loopback."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from mipl_runtime import InputError
from mipl_runtime._internal.inference.cluster import Opening, plan_workers
from tests.support import COMMANDS, make_bags, write_cohort

BAGS = make_bags(24, seed=6)
OPENING = Opening(Path(), Path("model.onnx"), "", "auto", "auto", None)

two_cpus = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="two workers need two CPUs")


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """Ray keeps a token in the home folder."""
    return os.environ | {"HOME": str(tmp_path_factory.mktemp("home")), "CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture(scope="module")
def cluster(environment):
    """The address of a running cluster, and the environment of its clients."""
    environment = environment | {"RAY_AUTH_MODE": "disabled", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    program = """
import sys
from mipl_runtime._internal.inference.cluster import _connected
with _connected("local") as ray:
    print(ray.get_runtime_context().gcs_address, flush=True)
    sys.stdin.read()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], text=True, env=environment, **pipes) as head:
        address = head.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        yield address, environment


@pytest.fixture
def files(exported, command):
    shutil.copy(exported("design")[1], "model.onnx")
    for index in range(6):
        BAGS.select(range(4 * index, 4 * index + 4)).save(f"{index}.npz")
    return [f"{index}.npz" for index in range(6)]


def start(address, environment, *arguments):
    program = f"from {COMMANDS['mipl-infer']} import main; main()"
    return subprocess.Popen(
        [sys.executable, "-c", program, *arguments, "--ray", address, "--workers", "2"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=environment,
    )


def kill_reader(pipe, driver, replacement=None):
    """Wait until a worker has opened this named pipe in place of its bag file, and kill it there."""
    deadline, writer = time.monotonic() + 120, os.open(pipe, os.O_RDWR)
    while driver.poll() is None and time.monotonic() < deadline:
        for link in Path("/proc").glob("[0-9]*/fd/*"):
            with suppress(OSError):
                if link.readlink() == pipe and int(link.parts[2]) not in (os.getpid(), driver.pid):
                    if replacement:
                        replacement.replace(pipe)
                    os.kill(int(link.parts[2]), 9)
                    os.close(writer)
                    return True
        time.sleep(0.1)
    os.close(writer)
    return False


@two_cpus
def test_a_local_cluster_gives_the_single_process_output(command, files, environment):
    write_cohort(BAGS.select(range(8)), Path("cohort"))
    Path("cohort/bag-003.h5").write_bytes(b"cut off")
    out, err = start("local", environment, "cohort", "--skip-bad").communicate(timeout=300)
    assert "2 Ray workers on cpu" in err
    assert "skipped bag 'bag-003'" in err
    assert out == command("mipl-infer", "cohort", "--skip-bad").out
    assert len(out.splitlines()) == 9


@two_cpus
def test_the_output_is_the_same_when_a_worker_is_killed_midway(command, files, cluster):
    expected = command("mipl-infer", *files).out
    pipe = Path("3.npz").absolute()
    aside = pipe.rename("aside")
    os.mkfifo(pipe)
    driver = start(*cluster, *files)
    assert kill_reader(pipe, driver, aside)
    out, err = driver.communicate(timeout=300)
    assert driver.returncode == 0, err
    assert out == expected
    assert len(out.splitlines()) == 25


@two_cpus
def test_bags_that_kill_every_worker_end_the_run_with_one_line(files, cluster):
    pipe = Path("pipe.npz").absolute()
    os.mkfifo(pipe)
    driver = start(*cluster, files[0], pipe.name)
    while kill_reader(pipe, driver):
        pass
    out, err = driver.communicate(timeout=300)
    assert (driver.returncode, out) == (2, "")
    assert err.endswith("error: pipe.npz: 3 workers died on the same bags: check their memory\n")
    assert "Traceback" not in err


def test_an_address_that_cannot_work_is_refused_at_once(command, files, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        assert "no Ray cluster answers" in command("mipl-infer", *files, "--ray", address).refusal()
    for wrong in ("head", f"ray://{address}", "127.0.0.1:port"):
        assert "HOST:PORT" in command("mipl-infer", *files, "--ray", wrong).refusal()
    monkeypatch.setitem(sys.modules, "ray", None)
    assert "[ray]" in command("mipl-infer", *files, "--ray", "local").refusal()


def test_a_worker_for_each_gpu_or_else_each_cpu_and_never_another_device():
    mixed, plain = {"CPU": 32.0, "GPU": 4.0}, {"CPU": 8.0}
    assert plan_workers(mixed, OPENING, None) == ("cuda", 4)
    assert plan_workers(mixed, replace(OPENING, device="cpu"), None) == ("cpu", 32)
    assert plan_workers(plain, OPENING, 3) == ("cpu", 3)
    for opening, workers in (
        (replace(OPENING, device="cuda"), None),
        (replace(OPENING, backend="tensorrt"), 1),
    ):
        with pytest.raises(InputError, match="has 0 GPUs"):
            plan_workers(plain, opening, workers)
    with pytest.raises(InputError, match="has 8 CPUs"):
        plan_workers(plain, OPENING, 9)
