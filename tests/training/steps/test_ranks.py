"""Training under torchrun, on loopback."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mipl_runtime import InputError
from mipl_training import load_checkpoint
from mipl_training._internal.fitting import Trainer
from mipl_training._internal.methods import resolve_settings
from mipl_training._internal.steps import Ranks, joined_ranks
from tests.support import COMMANDS, CPU, accuracy, make_bags
from tests.training.steps.rank_worker import CASES, first_steps


def torchrun(*arguments, cwd):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    done = subprocess.run(
        [*launcher, "--master-addr=127.0.0.1", f"--master-port={port}", *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    torchrun("-m", "tests.training.steps.rank_worker", folder, "cpu", cwd=Path(__file__).parents[3])
    return [
        torch.load(folder / f"{rank}.pt") | {"threads": (folder / f"threads-{rank}").read_text()}
        for rank in range(2)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_two_gloo_ranks_give_the_gradients_of_one_process(two_ranks, case):
    alone = first_steps(case, CPU)
    assert np.add(*(rank[case]["rows"] for rank in two_ranks)).tolist() == alone["rows"]
    for found in (rank[case] for rank in two_ranks):
        assert found["loss"] == pytest.approx(alone["loss"], rel=1e-4)
        assert min(found["rows"]) > 0
        for ours, expected in zip(found["gradients"], alone["gradients"], strict=True):
            largest = max(gradient.abs().max() for gradient in expected.values())
            assert largest > 1e-4
            torch.testing.assert_close(ours, expected, rtol=1e-3, atol=2e-5 * largest)
        for name in ("buffers", "label_weights"):
            torch.testing.assert_close(found[name], alone[name], rtol=1e-4, atol=1e-5)


@pytest.mark.slow
def test_ranks_draw_their_own_dropout_keep_one_model_and_resume_exactly(two_ranks):
    first, second = two_ranks
    assert not torch.equal(first["dropped"], second["dropped"])
    for weights in (second["whole"], first["resumed"]):
        torch.testing.assert_close(weights, first["whole"], rtol=0, atol=0)


@pytest.mark.slow
def test_no_gloo_thread_outlives_python(two_ranks):
    assert not any("gloo" in rank["threads"] for rank in two_ranks)


@pytest.mark.slow
def test_ranks_that_disagree_all_refuse(two_ranks):
    assert all(rank["mismatch"].startswith("rank 1 has other settings") for rank in two_ranks)


@given(st.lists(st.integers(1, 10_000), min_size=5, max_size=40), st.integers(2, 5))
def test_each_bag_goes_to_one_rank_and_loads_differ_by_at_most_one_bag(sizes, count):
    shares = np.array([Ranks(rank, count).share(np.array(sizes)) for rank in range(count)])
    assert shares.sum(axis=0).tolist() == shares.max(axis=0).tolist() == sizes
    loads = shares.sum(axis=1)
    assert loads.min() > 0
    assert np.ptp(loads) <= min(size for size in shares[loads.argmax()] if size)


def test_ranks_are_balanced_by_instances_not_by_bags():
    assert Ranks(0, 2).share(np.array([10, 10, 50, 10, 10, 10])).tolist() == [0, 0, 50, 0, 0, 0]


@pytest.mark.parametrize(
    ("chosen", "cause"),
    [({"method": "miplgp"}, "one process only"), ({"batch_size": 2}, "raise --batch-size")],
)
def test_what_cannot_be_shared_is_refused(chosen, cause):
    bags = make_bags(20)
    with pytest.raises(InputError, match=cause):
        Trainer(bags, resolve_settings(bags, **chosen), CPU, Ranks(0, 3))


@pytest.mark.parametrize(
    ("device", "failure", "message", "torn_down"),
    [
        ("cpu", RuntimeError("Connection closed by peer [127.0.0.1]:1"), "another rank has stopped", True),
        ("cuda", InputError("slide.h5: has NaN"), "slide.h5: has NaN", False),
    ],
)
def test_a_failure_is_one_line_and_waits_for_no_other_rank(monkeypatch, device, failure, message, torn_down):
    group = Mock()
    monkeypatch.setattr("mipl_training._internal.steps.ranks.distributed", group)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    for name, value in {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "LOCAL_RANK": "1"}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=message), joined_ranks(with_gpus=device == "cuda"):
        raise failure
    assert group.destroy_process_group.called == torn_down


@pytest.mark.slow
def test_mipl_train_under_torchrun_writes_one_run(tmp_path):
    make_bags(200).save(tmp_path / "mine.npz")
    program = f"from {COMMANDS['mipl-train']} import main; main()"
    done = torchrun("--no-python", sys.executable, "-c", program, "mine.npz", "--epochs", 25, cwd=tmp_path)
    assert done.stderr.count("training promipl on cpu, 2 ranks") == 1
    (run,) = (tmp_path / "runs").iterdir()
    assert json.loads((run / "metrics.json").read_text())["ranks"] == 2
    assert accuracy(load_checkpoint(tmp_path / "model.pt"), make_bags(200, seed=1)) > 0.9


@pytest.mark.gpu
def test_two_nccl_ranks_give_the_gradients_of_one_gpu(tmp_path):
    """With one GPU, it checks that two ranks are refused."""
    arguments = "-m", "tests.training.steps.rank_worker", tmp_path, "cuda"
    if torch.cuda.device_count() < 2:
        with pytest.raises(AssertionError, match="each rank needs a GPU"):
            torchrun(*arguments, cwd=Path(__file__).parents[3])
        return
    torchrun(*arguments, cwd=Path(__file__).parents[3])
    found = torch.load(tmp_path / "0.pt")["promipl"]["gradients"]
    expected = first_steps("promipl", torch.device("cuda", 0))["gradients"]
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-5)
