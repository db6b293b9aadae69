import json
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from mipl_runtime import InputError, read_bags
from mipl_training import load_checkpoint
from mipl_training._internal.fitting import Trainer
from mipl_training._internal.runs import run
from tests.support import CLASSES, accuracy, make_bags, same_weights

BAGS = make_bags(100)
QUICK = ("data.npz", "--epochs", 4, "--device", "cpu")


@pytest.fixture(autouse=True)
def data(command):
    BAGS.save("data.npz")


def metrics_of(folder):
    return json.loads(Path(folder, "metrics.json").read_text())


def test_the_three_commands_chain_with_no_options(command):
    assert command("mipl-train", "digits", "--epochs", 30).code == 0
    exported = command("mipl-export", "model.pt", "--no-tensorrt")
    assert "largest difference from PyTorch" in exported.err
    inferred = command("mipl-infer", "bags.npz")
    (folder,) = Path("runs").iterdir()
    assert sorted(path.name for path in folder.iterdir()) == [
        "bags.npz",
        "disambiguation.csv",
        "metrics.json",
        "model-card.md",
        "model.pt",
        "second-reading.csv",
    ]
    assert metrics_of(folder)["accuracy"] > 0.85
    assert f"accuracy {metrics_of(folder)['accuracy']:.4f}" in inferred.err
    assert (len(inferred.out.splitlines()), "warning" in inferred.err) == (151, False)


def test_links_follow_the_newest_run_and_spare_a_regular_file(command):
    command("mipl-train", *QUICK)
    first = Path("model.pt").resolve()
    command("mipl-train", *QUICK, "--split", "all")
    assert first.exists()
    assert Path("model.pt").resolve() != first
    assert not Path("bags.npz").is_symlink(), "the first run's test bags are the second's training bags"
    record = metrics_of(Path("model.pt").resolve().parent)
    assert (record["training_bags"], record["accuracy"]) == (100, None)

    Path("bags.npz").symlink_to("data.npz")
    command("mipl-train", *QUICK)
    assert Path("bags.npz").readlink().name == "data.npz"
    Path("bags.npz").unlink()
    Path("bags.npz").write_text("mine")
    assert "bags.npz here is not a link" in command("mipl-train", *QUICK).err
    assert Path("bags.npz").read_text() == "mine"


def test_where_there_can_be_no_links_the_next_step_names_the_runs_own_model(command, monkeypatch):
    def refuse(*_):
        raise PermissionError(1, "Operation not permitted")

    monkeypatch.setattr(Path, "symlink_to", refuse)
    finished = command("mipl-train", *QUICK)
    (model,) = Path("runs").glob("*/model.pt")
    assert (finished.code, finished.err.splitlines()[-1]) == (0, f"next: mipl-export {model}")


def test_a_named_folder_is_never_overwritten(command):
    command("mipl-train", *QUICK, "--out", "run")
    assert not Path("model.pt").exists()
    assert "run: already holds model.pt" in command("mipl-train", *QUICK, "--out", "run").refusal()
    assert "its run is finished" in command("mipl-train", *QUICK, "--out", "run", "--resume").refusal()


def test_true_labels_change_nothing_but_the_scores(command):
    replace(BAGS, labels=None).save("unlabelled.npz")
    command("mipl-train", *QUICK, "--out", "with")
    command("mipl-train", "unlabelled.npz", *QUICK[1:], "--out", "without")
    assert same_weights(load_checkpoint("with/model.pt").model, load_checkpoint("without/model.pt").model)
    assert metrics_of("without")["accuracy"] is None
    assert metrics_of("without")["candidate_likelihood"] == metrics_of("with")["candidate_likelihood"]
    assert (metrics_of("with")["training_bags"], len(read_bags("with/bags.npz"))) == (70, 30)


def test_own_test_bags_are_matched_by_class_name(command):
    test = make_bags(50, seed=1)
    test.with_classes(CLASSES[::-1]).save("test.npz")
    command("mipl-train", "data.npz", "--epochs", 30, "--test", "test.npz", "--out", "run")
    assert metrics_of("run")["training_bags"] == 100
    assert metrics_of("run")["accuracy"] == accuracy(load_checkpoint("run/model.pt"), test) > 0.8


def test_ctrl_c_then_resume_gives_the_unbroken_model(command, monkeypatch):
    command("mipl-train", *QUICK, "--out", "unbroken")
    start_epoch = Trainer.start_epoch

    def interrupted(trainer):
        start_epoch(trainer)  # the weights have moved on from the last save
        if trainer.epoch == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(run, "_SAVE_SECONDS", 0)
        patch.setattr(Trainer, "start_epoch", interrupted)
        stopped = command("mipl-train", *QUICK)
    assert (stopped.code, "--resume" in stopped.err, Path("model.pt").exists()) == (130, True, False)
    assert (
        "started with epochs 4, not 9"
        in command("mipl-train", "data.npz", "--resume", "--epochs", 9, "--device", "cpu").refusal()
    )
    assert "started on other bags" in command("mipl-train", *QUICK, "--resume", "--split", 2).refusal()
    assert command("mipl-train", "data.npz", "--resume", "--device", "cpu").code == 0
    assert same_weights(load_checkpoint("model.pt").model, load_checkpoint("unbroken/model.pt").model)


@pytest.mark.slow
def test_a_killed_run_resumes(command):
    program = (
        "from mipl_training._internal.runs import run; run._SAVE_SECONDS = 0; "
        "from mipl_training._internal.cli.train import main; main()"
    )
    options = ["data.npz", "--epochs", "150", "--device", "cpu", "--out", "run"]
    with subprocess.Popen([sys.executable, "-c", program, *options], stderr=subprocess.DEVNULL) as process:
        while (
            not Path("run/unfinished.pt").exists()
            or len(load_checkpoint("run/unfinished.pt").progress["losses"]) < 3
        ):
            assert process.poll() is None
            time.sleep(0.02)
        process.send_signal(signal.SIGKILL)
    before = load_checkpoint("run/unfinished.pt").progress["losses"]
    assert "holds an unfinished run" in command("mipl-train", *options).refusal()
    assert command("mipl-train", *options, "--resume").code == 0
    assert metrics_of("run")["losses"][: len(before)] == before
    assert len(metrics_of("run")["losses"]) == 150


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["crc-kmean"], "neither a file nor a named data set"),
        (["data.npz", "--split", "0"], "--split must be a number from 1, or all"),
        (["data.npz", "--epochs", "0"], "--epochs must be a positive number"),
        (["data.npz", "--learning-rate", "nan"], "--learning-rate must be a positive number"),
        (["data.npz", "--method", "svm"], "--method must be one of promipl"),
        (["data.npz", "--margin-weight", "1"], "promipl has no --margin-weight"),
        (["data.npz", "--encoder", "image"], "takes 784 pixels an instance, not 6"),
        (["data.npz", "--resume"], "holds no unfinished run"),
        (["data.npz", "--test", "narrow.npz"], "narrow.npz: instances have 5 features"),
        (["data.npz", "--test", "data.npz"], "bag 'bag-000' is also among the training bags"),
        (["data.npz", "--method", "fastmipl", "--batch-size", "1"], "standardises across a step's bags"),
        (["bare.npz"], "bare.npz: training needs `candidates`"),
    ],
)
def test_bad_input_is_one_line_and_leaves_no_folder(command, arguments, cause):
    make_bags(5, width=5).save("narrow.npz")
    np.savez("bare.npz", instances=BAGS.instances, offsets=BAGS.offsets, labels=BAGS.labels)
    assert cause in command("mipl-train", *arguments).refusal()
    assert not Path("runs").exists()


def test_a_missing_gpu_is_not_replaced_by_the_cpu(command, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "--device cuda cannot be used" in command("mipl-train", "data.npz", "--device", "cuda").refusal()


class Touches:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_foreign_checkpoints_are_refused_and_never_run(exported):
    exported()[0].save("whole.pt")
    Path("cut.pt").write_bytes(Path("whole.pt").read_bytes()[:5000])
    torch.save({"weight": torch.ones(2)}, "other.pt")
    torch.save({"format": Touches()}, "code.pt")
    torch.save(torch.load("whole.pt") | {"version": 3}, "newer.pt")
    torch.save(torch.load("whole.pt") | {"weights": {}}, "hollow.pt")
    foreign = "not a checkpoint that mipl-train wrote"
    for name, cause in {
        "cut": "is cut off",
        "other": foreign,
        "code": foreign,
        "newer": "version 3",
        "hollow": "is damaged",
    }.items():
        with pytest.raises(InputError, match=rf"{name}\.pt: .*{cause}"):
            load_checkpoint(f"{name}.pt")
    assert not Path("ran").exists()
