"""Two commands in one folder, thousands of classes, and long bags."""

import errno
import fcntl
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from mipl_runtime import Bags
from mipl_runtime._internal.base import holding
from mipl_training import Checkpoint, load_checkpoint
from mipl_training._internal.fitting import Trainer
from mipl_training._internal.methods import candidate_model, promipl
from tests.support import COMMANDS, make_bags, start_trainer, train

QUICK = ("data.npz", "--epochs", 2, "--out", "run")

# Runs each command of a JSON list with so many MiB more address space than its libraries take, and prints its exit
# code and by how many MiB the resident peak has risen so far.
CAPPED = f"""
import json, re, resource, sys
import pandas, pyarrow, torch._dynamo
from mipl_training._internal.runs import Run
from {COMMANDS["mipl-train"]} import main

def mebibytes(name):
    return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10

resource.setrlimit(resource.RLIMIT_AS, ((mebibytes("VmSize") + int(sys.argv[1])) << 20,) * 2)
before = mebibytes("VmHWM")
for sys.argv[1:] in json.loads(sys.argv[2]):
    try:
        main()
    except SystemExit as stop:
        print(stop.code, mebibytes("VmHWM") - before)
"""
# Threads and Arrow's own allocator reserve gigabytes that they never touch.
_LITTLE_ADDRESS_SPACE = {"OMP_NUM_THREADS": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}


@pytest.fixture(autouse=True)
def data(command):
    make_bags(40).save("data.npz")


@pytest.mark.parametrize(
    "second", [("mipl-train",), ("mipl-train", "--resume"), ("mipl-eval",)], ids=" ".join
)
def test_a_second_command_is_refused_while_the_first_trains(command, monkeypatch, second):
    start_epoch, refusals = Trainer.start_epoch, []

    def with_an_intruder(trainer):
        monkeypatch.setattr(Trainer, "start_epoch", start_epoch)
        refusals.append(command(*second, *QUICK, "--seed", 1).refusal())
        start_epoch(trainer)

    monkeypatch.setattr(Trainer, "start_epoch", with_an_intruder)
    assert command("mipl-train", *QUICK).code == 0
    assert refusals == ["error: run: another command is writing there: wait for it, or choose another --out"]
    assert load_checkpoint("run/model.pt").model.settings.seed == 0
    assert not list(Path("run").glob(".*"))


def test_a_folder_is_held_before_anything_is_in_it(command):
    with holding(Path("run")):
        assert "another command is writing there" in command("mipl-train", *QUICK).refusal()
    assert not Path("run").exists()


def test_a_file_system_without_locks_is_warned_of(command, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", flock)
    trained = command("mipl-train", *QUICK)
    assert (trained.code, "run cannot be locked (Function not implemented)" in trained.err) == (0, True)


def test_any_command_says_in_one_line_that_torch_could_not_allocate(command, monkeypatch, exported):
    exported()[0].save("model.pt")
    monkeypatch.setattr(Checkpoint, "predict", lambda *_, **__: torch.empty(1 << 60, dtype=torch.uint8))
    assert "there is not enough memory" in command("mipl-export", "model.pt").refusal()


def test_following_the_candidates_changes_no_loss_or_gradient(monkeypatch):
    bags = make_bags()
    model = train(bags, epochs=5).model
    state = model(torch.tensor(bags.instances), torch.tensor(bags.offsets))

    def bound_and_gradients():
        bound = model.bound(state, torch.tensor(bags.candidates))
        learned = [*model.candidate_model.parameters(), *model.posterior.parameters()]
        return bound, torch.autograd.grad(bound.sum(), learned)

    for_every_class = bound_and_gradients()
    assert all(gradient.abs().max() > 0 for gradient in for_every_class[1])
    for module in (candidate_model, promipl):
        monkeypatch.setattr(module, "FEW_CLASSES", 0)
    monkeypatch.setattr(candidate_model, "_PART_VALUES", 100)
    torch.testing.assert_close(bound_and_gradients(), for_every_class, rtol=1e-4, atol=1e-5)
    assert not start_trainer(bags).model.capturable


def many_classes(count=200, class_count=4096):
    """Three candidates a bag, and one bag whose readers could rule nothing out."""
    random = np.random.default_rng(0)
    candidates = np.zeros((count, class_count), bool)
    candidates[np.arange(count)[:, None], random.integers(class_count, size=(count, 3))] = True
    candidates[0] = True
    return Bags.from_arrays(random.random((3 * count, 8)), 3 * np.arange(count + 1), candidates=candidates)


@pytest.mark.slow
def test_memory_under_a_cap():
    many_classes().save("classes.npz")
    instances = np.random.default_rng(0).random((800_000, 32), np.float32)
    candidates = np.eye(4, dtype=bool)[np.arange(20) % 4]
    Bags.from_arrays(instances, 40_000 * np.arange(21), candidates=candidates).save("long.npz")
    runs = [
        "classes.npz --split all --batch-size 128 --out classes",
        "long.npz --out long",
        "long.npz --batch-size 14 --embedding-width 4096 --out step",
        "classes.npz --method fastmipl --out weights",
    ]
    lines = json.dumps([[*line.split(), "--epochs", "1"] for line in runs])
    done = subprocess.run(
        [sys.executable, "-c", CAPPED, "1280", lines],
        capture_output=True,
        text=True,
        env=os.environ | _LITTLE_ADDRESS_SPACE,
    )
    codes, rises = np.array(done.stdout.split(), int).reshape(-1, 2).T
    assert codes.tolist() == [0, 0, 2, 2], done.stderr
    assert rises[0] < 600
    assert rises[1] < 900
    assert Path("classes/model.pt").stat().st_size < 16 << 20, "one k x k matrix is 64 MiB"
    assert "not enough memory to train promipl on 14 bags at a step: lower --batch-size" in done.stderr
    assert "not enough memory for fastmipl on 140 bags of 4,096 classes" in done.stderr
    assert "Traceback" not in done.stderr
    assert not Path("step").exists(), "so that the command can be repeated with the remedy"
