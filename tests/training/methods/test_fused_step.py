"""The C++ training step, against the PyTorch model that defines it."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from mipl_ext import _cpu
from mipl_runtime import Bags, InputError
from mipl_training._internal.fitting import Trainer
from mipl_training._internal.methods import FusedStep, attention, can_fuse, resolve_settings
from mipl_training._internal.steps import Noise
from tests.cpp_ext.pooling_reference import reference_pool
from tests.support import CPU, make_bags, offsets_of, run_epochs, same_weights, start_trainer
from tests.training.simulated_readers import with_readings

# A case takes one value of each.
CHOICES = {
    "layers": (1, 2),
    "heads": ("shared", "class"),
    "embedding_width": (5, 24, 131),
    "attention_width": (1, 19, 64),
    "standardize": (False, True),
    "standardize_logits": ("always", "early", "never"),
    "annealing": (False, True),
    "min_temperature": (0.35, 1.0),
    "dropout": (0.0, 0.4),
    "instance_dropout": (0.0, 0.6),
    "kept_instances": (0, 8),
    "sample_instances": (0, 0, 20),
    "feature_noise": (0.0, 0.25),
    "bag_noise": (0.0, 0.4),
    "entropy_weight": (1.0, 0.3),
    "reconstruction_weight": (1.0, 0.4),
    "fairness_weight": (0.0, 0.7),
    "wrong_labels": (0.0, 0.2),
    "withheld": (0.0, 0.3),
    "readers": (False, False, True),
    "batch_size": (1, 7, 40),
}


def random_bags(random):
    """Uneven, a third of them with a single instance, and with one candidate or up to all."""
    count, classes, width = 40, random.choice([2, 7, 19, 64]), random.choice([1, 6, 150])
    offsets = offsets_of(np.where(random.random(count) < 1 / 3, 1, random.integers(2, 40, count)))
    candidates = random.random((count, classes)) < random.random((count, 1)) ** 2
    candidates[np.arange(count), random.integers(classes, size=count)] = True
    instances = random.normal(2, 3, (offsets[-1], width))
    bags = Bags.from_arrays(instances, offsets, candidates=candidates)
    return with_readings(bags, np.arange(count), np.arange(count) % 2, candidates, ["a", "b"])


def random_trainer(seed):
    """In any epoch, with no parameter left at zero, where it would hide the gradients behind it."""
    random = np.random.default_rng(seed)
    chosen = {name: values[random.integers(len(values))] for name, values in CHOICES.items()}
    if chosen["standardize"]:
        chosen["kept_instances"] = 0
    trainer = start_trainer(random_bags(random), epochs=10, **chosen)
    model = trainer.model.train()
    with torch.no_grad():
        for value in (*model.parameters(), model.output.mean):
            value += torch.tensor(random.normal(0, 0.1, value.shape))
        model.output.variance.mul_(1.7)
        model.variance.bias[0] = -30  # under the least variance
    model.start_epoch(random.choice([0, 4, 9]))
    return trainer


def in_float64(model, step, noise, monkeypatch):
    """A copy of the model after the step's backward pass, and the loss."""

    def pool(values, scores, offsets, return_weights, **options):
        return reference_pool(values, scores, offsets, **options)

    monkeypatch.setattr(attention, "attention_pool", pool)
    model = copy.deepcopy(model).double()
    if model.shifts is not None:
        model.shifts = model.shifts.double()
    if model.readers:
        model.readers._predictions = model.readers._predictions.double()
    if read := step.read:
        loss = model.loss(step._replace(read=lambda rows: read(rows).double()), noise)
    else:
        loss = model.loss(step._replace(instances=step.instances.double()), noise)
    loss.backward()
    return model, loss.item()


@pytest.fixture
def instruction_set(seed):
    sets = _cpu.instruction_sets()
    _cpu.use_instruction_set(sets[seed % len(sets)])
    yield
    _cpu.use_instruction_set(sets[0])


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("seed", range(40))
def test_a_step_matches_float64(seed, monkeypatch):
    trainer = random_trainer(seed)
    model, steps = trainer.model, trainer.steps
    noises = [Noise(seed, model.settings.dropout, CPU) for _ in range(2)]
    expected, loss = in_float64(model, steps.take(steps.start(0)[0]), noises[0], monkeypatch)

    fused = FusedStep(model)
    found = fused.run([steps.take_in_place(steps.start(0)[0])], noises[1], 0.0)
    assert found == pytest.approx(loss, rel=1e-5, abs=1e-6)
    for name, value in expected.named_parameters():
        error = (fused.gradients[name] - value.grad).abs().max()
        assert error <= 1e-4 * value.grad.abs().max() + 1e-6, name
    assert_close(
        dict(model.named_buffers()), dict(expected.named_buffers()), check_dtype=False, atol=1e-5, rtol=1e-5
    )
    if model.readers:
        assert_close(model.readers._predictions, expected.readers._predictions.float(), atol=1e-4, rtol=1e-4)
    assert torch.equal(*(noise.generator.get_state() for noise in noises))


def test_updates_are_those_of_torchs_adamw():
    trainer = random_trainer(1)
    model, steps, noise = trainer.model, trainer.steps, Noise(0, 0.0, CPU)
    expected, fused = copy.deepcopy(model), FusedStep(model)
    optimiser = expected.optimiser(torch.tensor(0.02))
    for epoch in range(5):
        fused.run([steps.take_in_place(steps.start(epoch)[0])], noise, 0.02)
        for name, value in expected.named_parameters():
            value.grad = fused.gradients[name].clone()
        optimiser.step()
    assert_close(dict(model.named_parameters()), dict(expected.named_parameters()), atol=1e-6, rtol=1e-5)
    assert_close(fused.moments(), optimiser.state_dict()["state"], atol=1e-8, rtol=1e-4)


@pytest.mark.parametrize("first_is_fused", [False, True])
def test_either_step_resumes_the_others_run(first_is_fused):
    bags = make_bags(48, sizes=(1, 30))
    settings = resolve_settings(bags, epochs=4, learning_rate=1e-3)
    first = run_epochs(Trainer(bags, settings, CPU, fused=first_is_fused), 2)
    second = Trainer(bags, settings, CPU, fused=not first_is_fused)
    second.restore(*copy.deepcopy((first.model.state_dict(), first.progress())))
    found, expected = second.run().state_dict(), first.run().state_dict()
    # The posterior starts at its optimum, where AdamW turns a gradient of mere rounding into whole steps.
    for name in (name for name in expected if not name.startswith("posterior.")):
        assert_close(found[name], expected[name], atol=1e-4, rtol=1e-3)
    assert second.losses == pytest.approx(first.losses, rel=1e-4)


@pytest.mark.parametrize("heads", ["shared", "class"])
def test_the_thread_count_changes_no_bit(heads):
    bags, before, models = make_bags(32, width=150, sizes=(1, 90)), torch.get_num_threads(), []
    trainers = [start_trainer(bags, epochs=4, heads=heads, instance_dropout=0.0) for _ in range(2)]
    try:
        for trainer, threads in zip(trainers, (1, 3), strict=True):
            torch.set_num_threads(threads)
            models.append(run_epochs(trainer, 2).model)
            assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)
    assert same_weights(*models)


def test_a_run_that_diverges_says_so():
    with pytest.raises(InputError, match="diverged"):
        start_trainer(make_bags(32), epochs=9, learning_rate=1e30).run()


def test_other_models_keep_pytorchs_step():
    bags = make_bags(8)
    many_classes = replace(bags, candidates=np.eye(65, dtype=bool)[:8], classes=None, labels=None)
    assert can_fuse(start_trainer(bags).model)
    assert not can_fuse(start_trainer(bags, method="promipl-plus").model)
    assert not can_fuse(start_trainer(make_bags(8, width=784), encoder="image").model)
    assert not can_fuse(start_trainer(many_classes).model)
