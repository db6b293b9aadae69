"""`mipl-infer --ray`, on real clusters that stay on loopback."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from mipl_runtime import InputError
from mipl_runtime._internal.inference import WorkerModels
from mipl_runtime._internal.inference.classifying_on_ray import plan_workers
from mipl_runtime._internal.inference.ray_cluster import connected
from tests.runtime.processes import alive, descendants, wait_for
from tests.support import COMMANDS, Finished, make_bags, write_cohort

BAGS = make_bags(24, seed=6)
MODELS = WorkerModels(Path(), [Path("model.onnx")], [""], "auto", "auto", None)
INFER = [sys.executable, "-c", f"from {COMMANDS['mipl-infer']} import main; main()"]

two_cpus = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="two workers need two CPUs")


# Every process of a cluster starts with this. One that opens a bag file takes a fuse beside it, and is killed.
# Or it takes a snare, and waits.
FUSES = """
import glob, os, sys, time
def on_event(event, arguments):
    if event == "open" and str(arguments[0]).endswith(".npz"):
        for fuse in glob.glob(f"{arguments[0]}.fuse*"):
            os.remove(fuse)
            os.kill(os.getpid(), 9)
        for snare in glob.glob(f"{arguments[0]}.snare"):
            os.remove(snare)
            time.sleep(600)
sys.addaudithook(on_event)
"""


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")  # Ray keeps a token there
    (home / "sitecustomize.py").write_text(FUSES)
    path = os.pathsep.join(filter(None, [str(home), os.environ.get("PYTHONPATH")]))
    return os.environ | {"HOME": str(home), "PYTHONPATH": path, "CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture(scope="module")
def cluster(environment):
    """The address of a running cluster, and the environment of its clients. It counts a GPU that is not there."""
    environment = environment | {"RAY_AUTH_MODE": "disabled", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    program = """
import sys
from mipl_runtime._internal.inference.ray_cluster import connected
with connected("local") as ray:
    print(ray.get_runtime_context().gcs_address, file=sys.__stdout__, flush=True)
    sys.stdin.read()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with_gpu = environment | {"RAY_OVERRIDE_RESOURCES": '{"GPU": 1}', "CUDA_VISIBLE_DEVICES": "99"}
    with subprocess.Popen([sys.executable, "-c", program], text=True, env=with_gpu, **pipes) as head:
        address = head.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        yield address, environment


@pytest.fixture
def files(exported, command):
    shutil.copy(exported("six-feature")[1], "model.onnx")
    for index in range(6):
        BAGS.select(range(4 * index, 4 * index + 4)).save(f"{index}.npz")
    return [f"{index}.npz" for index in range(6)]


def infer_on(address, environment, *arguments):
    done = subprocess.run(
        [*INFER, *arguments, "--ray", address, "--workers", "2"],
        capture_output=True,
        text=True,
        env=environment,
        timeout=300,
    )
    return Finished(done.returncode, done.stdout, done.stderr)


@pytest.mark.slow
@two_cpus
def test_a_local_cluster_gives_the_single_process_output_though_a_worker_is_killed(
    command, files, environment
):
    expected = command("mipl-infer", *files).out
    assert len(expected.splitlines()) == 25
    Path("3.npz.fuse").touch()
    finished = infer_on("local", environment, *files)
    assert (finished.code, finished.out) == (0, expected), finished.err
    assert "2 Ray workers on cpu" in finished.err
    assert not Path("3.npz.fuse").exists()


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["starting", "answering"])
def test_sigterm_ends_a_local_cluster_and_keeps_the_old_output(files, environment, moment):
    old = "id,label,confidence,p_a,p_b\nold,a,0.75,0.75,0.25\n"
    Path("out.csv").write_text(old)
    Path("1.npz.snare").touch()
    arguments = [*INFER, *files, "--ray", "local", "--workers", "1", "-o", "out.csv"]
    with (
        Path("errors.txt").open("w") as errors,
        subprocess.Popen(arguments, stderr=errors, env=environment, start_new_session=True) as process,
    ):
        try:
            wait_for(lambda: len(descendants(process.pid)) >= 3 or process.poll() is not None)
            if moment == "answering":
                wait_for(lambda: not Path("1.npz.snare").exists() or process.poll() is not None)
            started = descendants(process.pid)
            process.terminate()
            assert process.wait(120) == 143
            wait_for(lambda: not any(map(alive, started)), seconds=60)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert (Path("out.csv").read_text(), list(Path().glob(".*"))) == (old, [])
    assert not re.search("Traceback|SIGTERM received", Path("errors.txt").read_text())


@pytest.mark.slow
def test_a_local_cluster_finishes_starting_so_that_it_can_be_shut_down(files, environment):
    program = f"""
import ray, signal
from {COMMANDS["mipl-infer"]} import main

def init(*_, **__):
    signal.raise_signal(signal.SIGTERM)
    print("started", file=events)

def shutdown():
    print("a report that Ray held back")
    print("shut down", file=events)

ray.init, ray.shutdown = init, shutdown
with open("events.txt", "w") as events:
    main()
"""
    arguments = [sys.executable, "-c", program, *files, "--ray", "local"]
    done = subprocess.run(arguments, env=environment, stdout=subprocess.PIPE)
    assert (done.returncode, Path("events.txt").read_text()) == (143, "started\nshut down\n")
    assert done.stdout == b""


@pytest.mark.slow
@two_cpus
def test_a_running_cluster_gives_the_single_process_output_for_a_folder(command, files, cluster):
    write_cohort(BAGS.select(range(8)), Path("cohort"))
    Path("cohort/bag-003.h5").write_bytes(b"cut off")
    finished = infer_on(*cluster, "cohort", "--skip-bad")
    assert finished.out == command("mipl-infer", "cohort", "--skip-bad").out
    assert len(finished.out.splitlines()) == 9
    assert "skipped bag 'bag-003'" in finished.err
    assert "the cluster's GPUs are not used: model.onnx: no NVIDIA GPU was found" in finished.err
    assert "2 Ray workers on cpu" in finished.err


@pytest.mark.slow
@two_cpus
def test_bags_that_kill_every_worker_end_the_run_with_one_line(files, cluster):
    for number in range(5):
        Path(f"1.npz.fuse{number}").touch()
    finished = infer_on(*cluster, *files[:2])
    assert finished.refusal() == "error: 1.npz: 3 workers died on the same bags: check their memory"
    assert "Traceback" not in finished.err
    assert len(list(Path().glob("*.fuse*"))) == 2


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


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("node.Node", None),
        ("node.Node.start_api_server", None),
        ("node.Node.start_head_processes", lambda node: node.start_dashboard()),
        ("utils.set_sigterm_handler", None),
    ],
)
def test_a_ray_whose_private_names_have_moved_is_joined_but_never_started(monkeypatch, name, value):
    def init(address, **_):
        assert address == "auto"
        signal.signal(signal.SIGTERM, lambda *_: None)

    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr("ray.init", init)
    if value is None:
        monkeypatch.delattr(f"ray._private.{name}")
    else:
        monkeypatch.setattr(f"ray._private.{name}", value)
    with pytest.raises(InputError, match=r"cannot start Ray .*pip install"), connected("local"):
        pass
    ours = signal.getsignal(signal.SIGTERM)
    with connected("auto"):
        assert signal.getsignal(signal.SIGTERM) is ours


def test_ray_starts_only_while_its_dashboard_cannot(command, files, monkeypatch):
    from ray._private.node import Node

    def dashboard(*_, **__):
        pytest.fail("the dashboard's process was started")

    def init(*_, **__):
        Node.start_api_server(None, include_dashboard=False, raise_on_failure=False)
        raise ConnectionError("no further")

    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(Node, "start_api_server", dashboard)
    monkeypatch.setattr("ray.init", init)
    assert "no further" in command("mipl-infer", *files, "--ray", "local").refusal()
    assert Node.start_api_server is dashboard


def test_a_worker_for_each_gpu_or_else_each_cpu_and_never_another_device():
    mixed, plain = {"CPU": 32.0, "GPU": 4.0}, {"CPU": 8.0}
    assert plan_workers(mixed, MODELS, None) == ("cuda", 4)
    assert plan_workers(mixed, replace(MODELS, device="cpu"), None) == ("cpu", 32)
    assert plan_workers(plain, MODELS, 3) == ("cpu", 3)
    for models, workers in (
        (replace(MODELS, device="cuda"), None),
        (replace(MODELS, backend="tensorrt"), 1),
    ):
        with pytest.raises(InputError, match="has 0 GPUs"):
            plan_workers(plain, models, workers)
    with pytest.raises(InputError, match="has 8 CPUs"):
        plan_workers(plain, MODELS, 9)
