"""The default on the tasks that need its sampling, its free logits and its care for wrong labels."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import softmax

from mipl_runtime import Bags, InputError
from mipl_runtime._internal.scores import fit_temperature
from mipl_training._internal.fitting.instance_samples import InstanceSamples, sample_sizes
from mipl_training._internal.methods import resolve_settings
from mipl_training._internal.methods.calibration import suspect_share, validate
from mipl_training._internal.methods.normalisation import BatchNormalisation
from mipl_training._internal.methods.probe import main_deviation, measure_extent, telling_instances
from mipl_training._internal.methods.views import shift_bags
from mipl_training._internal.steps import Noise
from tests.support import CPU, accuracy, make_bags, offsets_of, run_epochs, same_weights, start_trainer, train

NARROW = {"embedding_width": 32, "attention_width": 16}


def slides(lesions, size, seed, width=24):
    """Bag i starts with lesions[i] instances that lie apart from the rest, and its class is the rank of that."""
    instances = np.random.default_rng(seed).standard_normal((len(lesions), size, width))
    instances[np.arange(size) < lesions[:, None]] += 7 / np.sqrt(width)
    labels = np.unique(lesions, return_inverse=True)[1]
    candidates = labels[:, None] == np.unique(labels)
    offsets = np.arange(len(lesions) + 1) * size
    return Bags.from_arrays(instances.reshape(-1, width), offsets, candidates=candidates, labels=labels)


def test_two_instances_in_five_hundred_are_found():
    lesions = np.tile([0, 2], 40)
    model = train(slides(lesions, 500, 0), **NARROW)
    assert accuracy(model, slides(lesions, 500, 1)) > 0.9
    assert not model.model.learned_nothing


def test_middle_grades_are_told_by_their_share():
    lesions = np.tile([2, 14, 30, 50], 24)
    assert accuracy(train(slides(lesions, 60, 0), epochs=25, **NARROW), slides(lesions, 60, 1)) > 0.9


@pytest.mark.parametrize("size", [8, 40])
def test_the_noise_does_not_hide_a_class_that_every_instance_tells_faintly(size):
    def faint(seed):
        bags = slides(np.tile([0, 1], 80), size, seed)
        instances = np.random.default_rng(seed).standard_normal(bags.instances.shape, np.float32)
        instances[:, 0] += np.repeat(bags.labels, size) * 4 / np.sqrt(size)  # the best accuracy is 0.977
        return replace(bags, instances=instances)

    assert accuracy(train(faint(0), **NARROW), faint(1)) > 0.9


@pytest.mark.parametrize("width", [24, 1100])  # more features than sampled instances take another path
def test_the_probe_puts_a_lesion_first(width):
    bags = slides(np.tile([0, 2], 20), 25, 0)
    bags = replace(bags, instances=np.tile(bags.instances, 46)[:, :width] * 1000 + 5000)
    scale, targets = np.full(width, 1e-3, np.float32), np.float32(bags.candidates)
    kept = telling_instances(bags, scale, targets, np.arange(40), 3, 60, 0)
    assert (kept[1::2] < 2).any(axis=1).mean() > 0.7  # by chance it would be 0.23


def test_the_main_deviation_grows_as_features_repeat():
    sample = np.random.default_rng(0).standard_normal((5000, 8), np.float32)
    assert main_deviation(sample) == pytest.approx(1, abs=0.02)
    assert main_deviation(np.tile(sample, 9)) == pytest.approx(3, abs=0.06)


@pytest.mark.parametrize("share", [0.1, 0.7])
def test_a_sample_has_the_kept_instances_and_weighs_every_instance_alike(share):
    sizes, random = np.array([1, 3, 17, 40, 200]), np.random.default_rng(0)
    offsets, taken = offsets_of(sizes), sample_sizes(sizes, share)
    kept = np.array([np.r_[random.permutation(size), -1, -1, -1][:4] for size in sizes])
    order, counts = np.tile([4, 0, 3, 2, 1], (4000, 1)), np.tile(taken[[4, 0, 3, 2, 1]], (4000, 1))
    counts[::2, 2] = 0  # another rank's
    rows, log_weights = InstanceSamples(offsets, kept, 0).draw(order, counts, taken.sum() + 3, random)

    whole, bounds = slice(1, None, 2), offsets_of(counts[1])
    for bag, start, stop in zip(order[0], bounds, bounds[1:], strict=False):
        positions = rows[whole, start:stop] - offsets[bag]
        assert (np.diff(np.sort(positions), axis=1) > 0).all()
        assert all((positions == one).any(axis=1).all() for one in kept[bag] if one >= 0)
        weights = softmax(log_weights[whole, start:stop], axis=1)
        shares = np.bincount(positions.ravel(), weights.ravel()) / len(positions)
        np.testing.assert_allclose(shares, np.full(sizes[bag], 1 / sizes[bag]), rtol=0.35)
    assert not ((rows[::2] >= offsets[3]) & (rows[::2] < offsets[4])).any()


def test_a_step_reads_only_its_sample_whether_padded_or_not():
    bags = make_bags(16, sizes=(300, 500))
    plain, padded = (
        start_trainer(bags, padded=padded, epochs=3, instance_dropout=0.9, kept_instances=4).steps
        for padded in (False, True)
    )
    first, second = (steps.take(steps.start(1)[0]) for steps in (plain, padded))
    assert len(first.instances) == first.offsets[-1] < len(bags.instances) / 8
    assert torch.equal(first.instances, second.instances[: len(first.instances)])


@pytest.mark.parametrize("stop", [2, 5])
def test_a_stopped_run_goes_on_with_the_same_samples_and_remarks(stop):
    bags, chosen = make_bags(30, sizes=(10, 90)), {"epochs": 6} | NARROW
    stopped, resumed = run_epochs(start_trainer(bags, **chosen), stop), start_trainer(bags, **chosen)
    resumed.restore(stopped.model.state_dict(), stopped.progress())
    whole = start_trainer(bags, **chosen).run()
    assert same_weights(resumed.run(), whole)
    assert resumed.model.remarks() == whole.remarks()


def test_noise_has_its_deviation_and_a_shift_moves_a_whole_bag():
    noise = Noise(0, 0, CPU)
    jittered = noise.jitter(torch.ones(1001, 203), 0.7)
    assert (jittered.mean().item(), jittered.std().item()) == pytest.approx((1, 0.7), abs=0.005)
    shifted = shift_bags(torch.zeros(9, 1), torch.tensor([0, 3, 3, 7]), torch.arange(1e6)[:, None], noise)
    assert shifted.flatten().unique_consecutive(return_counts=True)[1].tolist() == [3, 4, 2]


def test_early_statistics_are_frozen_after_the_warm_up():
    output, logits = BatchNormalisation(3), 5 + torch.arange(96.0).view(32, 3)
    output.when = "early"
    assert output(logits).mean().item() == pytest.approx(0, abs=1e-5)
    output.release.fill_(1)
    expected = output.eval()(logits)
    torch.testing.assert_close(output.train()(logits), expected)
    torch.testing.assert_close(output.eval()(logits), expected)


def test_the_loss_has_the_gradient_of_a_mixture_with_random_labels():
    trainer = start_trainer(make_bags(20), batch_size=20, withheld=0.0, wrong_labels=0.2)
    model, step = trainer.model, trainer.steps.take(*trainer.steps.start(0))
    logits = torch.linspace(-3, 3, 80).sin().mul(4).view(20, 4).requires_grad_()
    state = model(step.instances, step.offsets)._replace(logits=logits)
    mixed = 0.8 * logits.softmax(dim=1) + 0.2 / 4
    found, expected = (
        torch.autograd.grad(losses.sum(), logits)[0]
        for losses in (model.bag_losses(state, step), -(mixed * step.candidates).sum(dim=1).log())
    )
    torch.testing.assert_close(found, expected)


def test_wrong_labels_do_not_raise_the_temperature():
    random = np.random.default_rng(0)
    logits = 5 * random.standard_normal((4000, 4))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    labels[:600] = random.integers(4, size=600)
    support = np.where(np.eye(4)[labels], 0, -np.inf)
    assert fit_temperature(logits, support) > 1.2
    assert fit_temperature(logits, support, suspect=0.15) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("wrong", [0, 24])
def test_an_easy_task_gets_sure_answers_however_many_labels_are_wrong(wrong):
    lesions = np.tile([0, 8], 90)
    bags, test = slides(lesions, 30, 0), slides(lesions, 30, 1)
    flipped = np.random.default_rng(0).permutation(len(bags))[:, None] < wrong
    model = train(replace(bags, candidates=bags.candidates ^ flipped), **NARROW)
    probabilities = model.predict(test.instances, test.offsets).probabilities
    assert probabilities[np.arange(len(test)), test.labels].mean() > 0.93


def test_the_suspect_share_follows_the_labels_that_training_contradicts():
    logits = np.tile([1.0, 0, 0], (100, 1))
    shares = [suspect_share(logits, np.arange(100)[:, None] >= [count, 0, 0]) for count in (0, 4, 50)]
    assert shares == pytest.approx([0, 0.06, 0.15])


def test_guesses_are_seldom_taken_for_learning_and_learning_is_seldom_missed():
    random = np.random.default_rng(0)
    shares = np.array([0.7, 0.2, 0.1])
    verdicts = []
    for signal in [0] * 50 + [2] * 20:
        labels = random.choice(3, 200, p=shares)
        support = np.where(np.eye(3)[labels], 0, -np.inf)
        logits = (np.log(shares) + 2 * (signal * np.eye(3)[labels] + random.standard_normal((200, 3))))[:30]
        found = validate(logits / fit_temperature(logits, support[:30]), support[:30], support[30:])
        verdicts.append(found.learned_nothing)
    assert np.mean(verdicts[:50]) >= 0.9
    assert not any(verdicts[50:])


def test_the_second_cycle_ends_with_the_calibrated_spread():
    bags = make_bags(60)
    model = train(bags, epochs=10, standardize_logits="early", **NARROW).model
    logits = model(torch.tensor(bags.instances), torch.tensor(bags.offsets)).logits.detach().numpy()
    assert np.sqrt(logits.var(axis=1).mean()) == pytest.approx(model.calibrated_scale.item(), rel=1e-3)


def test_it_says_when_nothing_was_learned():
    bags = make_bags(200)
    model = train(replace(bags, candidates=np.roll(bags.candidates, 1, axis=0)), epochs=5, **NARROW).model
    assert model.learned_nothing
    assert model.remarks()[-1].startswith("Nothing was learned, as far as 30 validation bags can tell")


def test_a_named_setting_is_honoured():
    bags = slides(np.tile([0, 2], 45), 200, 0)
    assert resolve_settings(bags).samples_bags
    assert not resolve_settings(bags, instance_dropout=0.0).samples_bags
    standardised = resolve_settings(bags, standardize=True)
    assert (standardised.kept_instances, standardised.instance_dropout) == (0, 0.72)
    assert train(bags, epochs=2, min_temperature=0.3).model.temperature.item() == pytest.approx(0.3)
    with pytest.raises(InputError, match="--kept-instances must be 0 with --standardize"):
        resolve_settings(bags, standardize=True, kept_instances=4)


@pytest.mark.parametrize(
    ("lesions", "extent"), [([0, 2], "focal"), ([0, 16], "patchy"), ([15, 120, 240], "wide")]
)
def test_the_extent_of_a_lesion_is_measured(lesions, extent):
    bags = slides(np.tile(lesions, 45), 300, 0)
    assert measure_extent(bags) == extent
    shuffled = np.random.default_rng(0).permutation(bags.candidates)
    assert extent != "focal" or measure_extent(replace(bags, candidates=shuffled)) == "unclear"
