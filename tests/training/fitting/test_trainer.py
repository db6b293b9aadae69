import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from mipl_runtime import InputError
from mipl_training import load_checkpoint
from mipl_training._internal.evaluation import Division, Job
from mipl_training._internal.evaluation.parallel import interleave
from mipl_training._internal.fitting import Checkpoint
from mipl_training._internal.methods import ATTENTION_METHODS, METHODS, resolve_settings
from mipl_training._internal.methods.scaling import Scaling
from mipl_training._internal.runs import fingerprint
from mipl_training._internal.steps import Noise
from tests.support import CPU, accuracy, make_bags, run_epochs, same_weights, start_trainer, train

BAGS, TEST = make_bags(), make_bags(400, seed=1)
SMALL = make_bags(45)
METHODS = [name for name in METHODS if not name.endswith("-mean")]
CAPTURED = [name for name in METHODS if name not in ("miplgp", "pl-aggd-maxmin")]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def quick(method):
    return {"method": method, "epochs": 4} | ({} if method.startswith("pl-aggd") else {"batch_size": 16})


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("method", METHODS)
def test_every_method_learns(method, device):
    slow = {"learning_rate": 0.03} if method.split("-")[0] in ("rc", "cavl") else {}
    narrow = {"embedding_width": 32} if method in ATTENTION_METHODS and method != "fastmipl" else {}
    epochs = {"miplgp": 3, "pl-aggd-maxmin": 3, "promipl": 10, "promipl-plus": 10}.get(method, 20)
    assert (
        accuracy(train(BAGS, torch.device(device), method=method, epochs=epochs, **slow, **narrow), TEST)
        > 0.85
    )


@pytest.mark.parametrize("batch_size", [1, 2, 5])
def test_steps_of_very_few_bags_still_learn(batch_size):
    assert accuracy(train(BAGS, epochs=2 * batch_size, batch_size=batch_size), TEST) > 0.9


@pytest.mark.parametrize("method", ["promipl", "promipl-plus"])
def test_classes_ten_times_rarer_are_still_predicted(method):
    checkpoint = train(make_bags(440, shares=(10, 10, 1, 1)), method=method, epochs=40)
    test = make_bags(2200, seed=1, shares=(10, 10, 1, 1))
    predicted = checkpoint.predict(test.instances, test.offsets).labels
    for label in range(4):
        assert (predicted[test.labels == label] == label).mean() > 0.8, "recall"
        assert (test.labels[predicted == label] == label).mean() > 0.8, "precision"


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("method", METHODS)
def test_a_resumed_run_ends_like_an_unbroken_one_without_true_labels(method, device, tmp_path):
    device = torch.device(device)
    unbroken = run_epochs(start_trainer(SMALL, device, **quick(method)))
    first = run_epochs(start_trainer(replace(SMALL, labels=None), device, **quick(method)), 2)
    Checkpoint(first.model, SMALL.class_names(), progress=first.progress()).save(tmp_path / "stopped.pt")
    stopped, second = load_checkpoint(tmp_path / "stopped.pt"), start_trainer(SMALL, device, **quick(method))
    second.restore(stopped.model.state_dict(), stopped.progress)
    assert run_epochs(second).losses == unbroken.losses
    assert same_weights(second.model, unbroken.model)

    finished = Checkpoint(second.model, SMALL.class_names())
    finished.save(tmp_path / "model.pt")
    alone = load_checkpoint(tmp_path / "model.pt").predict(
        TEST.instances[: TEST.offsets[1]], TEST.offsets[:2]
    )
    assert_allclose(
        alone.probabilities[0], finished.predict(TEST.instances, TEST.offsets).probabilities[0], atol=1e-5
    )


def test_the_seed_matters_and_the_global_generator_is_left_alone():
    state = torch.get_rng_state()
    assert not same_weights(train(SMALL, epochs=1).model, train(SMALL, epochs=1, seed=1).model)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("device", DEVICES)
def test_runs_side_by_side_do_not_disturb_each_other(device):
    jobs = [
        Job(
            SMALL,
            Division(np.arange(len(SMALL)), np.arange(len(SMALL))),
            resolve_settings(SMALL, epochs=5, batch_size=8, seed=seed),
            traced=True,
        )
        for seed in range(3)
    ]
    for job, outcome in zip(jobs, interleave(list(enumerate(jobs)), torch.device(device)), strict=True):
        alone = train(SMALL, torch.device(device), epochs=5, batch_size=8, seed=job.settings.seed)
        assert_array_equal(outcome.probabilities, alone.predict(SMALL.instances, SMALL.offsets).probabilities)


@pytest.mark.parametrize("method", ["promipl", "demipl", "miplma"])
def test_padding_changes_nothing(method):
    quiet = {"dropout": 0.0} | (
        {"feature_noise": 0.0} if method == "promipl" else {}
    )  # these draw for each row
    exact, padded = (
        run_epochs(start_trainer(SMALL, padded=padded, **quiet, **quick(method))) for padded in (False, True)
    )
    assert_allclose(padded.losses, exact.losses, rtol=1e-4)


class Recorder(TorchDispatchMode):
    """Every operator with its shapes and its Python numbers: all that a CUDA graph would freeze."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        frozen = tree_map_only(torch.Tensor, lambda tensor: tuple(tensor.shape), (arguments, options))
        if "profiler" not in str(operator):
            self.calls.append(
                (str(operator), str(tree_map_only(torch.Generator, lambda _: "generator", frozen)))
            )
        return operator(*arguments, **options or {})


@pytest.mark.parametrize("method", [*CAPTURED, "sampled"])
def test_a_step_could_be_captured(method):
    """On a CPU: every step of every epoch makes the same calls, and none reads a value back to the host."""
    sampled = {"kept_instances": 4, "instance_dropout": 0.6}
    bags = make_bags(45, sizes=(5, 70)) if method == "sampled" else SMALL
    chosen = quick("promipl") | sampled if method == "sampled" else quick(method)
    trainer, recorders = start_trainer(bags, padded=True, **chosen | {"epochs": 3}), []
    step = trainer._step

    def recorded(row_count):
        with Recorder() as recorder:
            step(row_count)
        recorders.append(recorder)

    trainer._step = recorded
    run_epochs(trainer)
    assert all(recorder.calls == recorders[1].calls for recorder in recorders[2:])
    waits = ("_local_scalar_dense", "nonzero", "masked_select", "repeat_interleave", "unique")
    assert [name for name, _ in recorders[-1].calls if any(wait in name for wait in waits)] == []


@pytest.mark.gpu
def test_a_captured_epoch_does_not_wait_for_the_device():
    trainer = run_epochs(start_trainer(BAGS, torch.device("cuda"), epochs=4, batch_size=16), 1)
    torch.cuda.set_sync_debug_mode("error")
    try:
        trainer.start_epoch()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert np.isfinite(trainer.finish_epoch())


def test_an_epochs_order_outlives_a_copy_that_does_not_wait(monkeypatch):
    steps, sources = start_trainer(SMALL, epochs=1).steps, []
    from_numpy = torch.from_numpy
    monkeypatch.setattr(
        torch, "from_numpy", lambda array: sources.append(weakref.ref(array)) or from_numpy(array)
    )
    steps.start(0)
    assert [source() is not None for source in sources] == [True, True]


def test_steps_take_every_bag():
    steps = start_trainer(SMALL, padded=True, epochs=2, batch_size=20).steps
    taken = [steps.take(rows) for rows in steps.start(1)]
    assert sorted(torch.cat([step.bags for step in taken]).tolist()) == list(range(45))
    for step in taken:
        expected = SMALL.select(step.bags.numpy())
        assert_array_equal(step.instances[: step.offsets[-1]], expected.instances)
        assert_array_equal(step.offsets, expected.offsets)
        assert_array_equal(step.candidates, expected.candidates)


def test_the_temperature_follows_equation_3():
    long, short = (
        start_trainer(SMALL, epochs=epochs, min_temperature=0.5, annealing=True).model for epochs in (200, 25)
    )
    assert [long.temperature_at(epoch) for epoch in (0, 1, 44, 45)] == pytest.approx(
        [5, 4.75, 0.52337, 0.5], abs=1e-5
    )
    assert short.temperature_at(1) == pytest.approx(5 * 0.95**4)
    assert train(
        SMALL, epochs=4, min_temperature=0.01, annealing=True
    ).model.temperature.item() == pytest.approx(5 * 0.95**75)


def test_scaling_gives_a_constant_feature_scale_one():
    scaling = Scaling(3)
    scaling.fit(np.float32([[0.1, 1e6, 1], [0.1, 3e6, 1 + 1e-7]] * 20_000), per_feature=True)
    assert_allclose(scaling.mean, [0.1, 2e6, 1], rtol=1e-6)
    assert_allclose(scaling.scale, [1, 1e-6, 1], rtol=1e-6)


def test_dropout_has_its_rate_and_keeps_the_mean():
    dropped = Noise(0, 0.3, CPU).drop(torch.ones(1001, 203))
    assert dropped.unique().tolist() == pytest.approx([0, 1 / 0.7])
    assert (dropped == 0).float().mean().item() == pytest.approx(0.3, abs=0.005)


def test_divergence_is_an_error():
    with pytest.raises(InputError, match=r"diverged in epoch \d+: try a lower --learning-rate"):
        train(SMALL, method="cdl", learning_rate=1e12, epochs=5)


@pytest.mark.parametrize(
    ("data", "width", "classes", "false_labels", "method", "expected"),
    [
        ("", 784, 5, 3, "promipl-paper", {"preset": "mnist", "learning_rate": 0.0085, "min_temperature": 5}),
        ("", 38, 13, 1, "promipl-paper", {"preset": "birdsong", "epochs": 200, "min_temperature": 0.05}),
        ("", 6, 7, 1, "promipl-paper", {"preset": "crc", "epochs": 300, "embedding_width": 512}),
        ("fmnist-r3", 784, 5, 3, "elimipl", {"learning_rate": 0.05, "inhibition_weight": 0.5}),
        ("", 30, 25, 2, "fastmipl", {"learning_rate": 5e-3, "draws": 20, "batch_size": 45}),
    ],
)
def test_published_settings_follow_the_data(data, width, classes, false_labels, method, expected):
    candidates = np.tile(np.arange(classes) <= false_labels, (45, 1))
    bags = replace(make_bags(45, width=width), candidates=candidates, classes=None)
    encoder = "image" if width == 784 else "features"
    assert expected.items() <= vars(resolve_settings(bags, data, method=method, encoder=encoder)).items()


def test_groups_are_part_of_what_a_run_must_find_again():
    bags = make_bags(4)
    grouped = [replace(bags, groups=np.array(list(groups))) for groups in ("aabb", "abab")]
    assert len(set(map(fingerprint, [bags, *grouped]))) == 3
