from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.ndimage import map_coordinates
from scipy.optimize import minimize_scalar
from scipy.special import softmax

from mipl_training._internal.methods.promipl_plus import distort_images, fit_temperature
from mipl_training._internal.runs import metrics
from mipl_training._internal.steps import Noise
from tests.support import CPU, make_bags, run_epochs, same_weights, start_trainer

BAGS = make_bags(80)
SMALL = {"method": "promipl-plus", "epochs": 10, "embedding_width": 16, "attention_width": 8}


@pytest.mark.parametrize("factor", [0.5, 1, 3])
def test_the_temperature_is_recovered_from_candidate_sets_alone(factor):
    random = np.random.default_rng(0)
    logits = 2 * random.standard_normal((8000, 5))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    candidates = (
        np.eye(5, dtype=bool)[labels] | np.eye(5, dtype=bool)[(labels + random.integers(1, 5, 8000)) % 5]
    )
    assert fit_temperature(torch.tensor(factor * logits), torch.tensor(candidates)).item() == pytest.approx(
        factor, rel=0.06
    )


def test_the_first_cycle_never_learns_from_the_withheld_candidates():
    first = start_trainer(BAGS, **SMALL)
    withheld = first.model.counted.numpy() == 0
    assert withheld.sum() == 12
    second = start_trainer(replace(BAGS, candidates=BAGS.candidates ^ withheld[:, None]), **SMALL)
    assert same_weights(run_epochs(first, 6).model, run_epochs(second, 6).model)
    assert run_epochs(first, 1).model.calibrated_scale > run_epochs(second, 1).model.calibrated_scale
    assert first.model.counted.all()


def test_withheld_bags_come_in_whole_groups():
    counted = start_trainer(
        replace(BAGS, groups=np.arange(80).astype(str)[::4].repeat(4)), **SMALL
    ).model.counted
    assert sorted(counted.view(20, 4).sum(dim=1).tolist()) == [0] * 3 + [4] * 17


def test_the_loss_is_the_bound_over_the_counted_bags():
    trainer = start_trainer(BAGS, batch_size=80, **SMALL)
    model, step = trainer.model, trainer.steps.take(*trainer.steps.start(0))
    state = model(step.instances, step.offsets)
    model.forward = lambda *_: state
    # Untrained, q is the exact posterior and each of three other classes is a fair coin, so the bound is tight.
    likelihood = (state.logits.softmax(dim=1) * step.candidates).sum(dim=1) / 2**3
    expected = -likelihood[model.counted[step.bags] == 1].log().mean()
    assert model.loss(step, None).item() == pytest.approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize(("epoch", "ramp"), [(4, 0), (5, 0.25), (8, 1)])
def test_sharpening_adds_the_cross_entropy_to_squared_averaged_posteriors(epoch, ramp):
    losses = []
    for weight in (0.0, 2.0):
        trainer = start_trainer(BAGS, batch_size=80, withheld=0.0, sharpening_weight=weight, **SMALL)
        model, step = trainer.model, trainer.steps.take(*trainer.steps.start(0))
        model.start_epoch(epoch)
        losses.append(model.loss(step, None).item())
    probabilities = model(step.instances, step.offsets).logits.softmax(dim=1).detach().numpy()
    flags = step.candidates.numpy()
    averaged = 0.7 * flags / 2 + 0.3 * probabilities * flags / (probabilities * flags).sum(1, keepdims=True)
    np.testing.assert_allclose(step.label_weights, averaged, atol=1e-6)
    targets = averaged**2 / (averaged**2).sum(axis=1, keepdims=True)
    expected = -2 * ramp * (targets * np.log(probabilities)).sum(axis=1).mean()
    assert losses[1] - losses[0] == pytest.approx(expected, abs=1e-4)


def test_instance_dropout_pools_each_bag_over_the_instances_that_are_left():
    model = start_trainer(BAGS, dropout=0.0, instance_dropout=0.6, **SMALL).model
    bags = torch.tensor(BAGS.instances), torch.tensor(BAGS.offsets)
    whole, found = (model(*bags, noise).attention.detach().numpy() for noise in (None, Noise(0, 0, CPU)))
    left = Noise(0, 0, CPU).uniform(len(whole), 1).numpy() >= 0.2
    assert left.mean() == pytest.approx(0.4, abs=0.06)
    emptied = 0
    for before, after, kept in zip(
        *(np.split(rows, BAGS.offsets[1:-1]) for rows in (whole, found, left)), strict=True
    ):
        emptied += not kept.any()
        weights = before * kept if kept.any() else before
        np.testing.assert_allclose(after, weights / weights.sum(axis=0), atol=1e-4)
    assert emptied


def test_only_large_bags_have_instances_hidden_by_default():
    shares = [
        start_trainer(bags, **SMALL).settings.instance_dropout
        for bags in (BAGS, make_bags(20, sizes=(16, 30)))
    ]
    assert shares == [0, 0.4]


@pytest.mark.parametrize(("withheld", "gain"), [(0.15, 1.075), (0.4, 1.2)])
def test_the_kept_scale_is_the_fitted_one_raised_for_the_withheld_share(withheld, gain):
    trainer = start_trainer(BAGS, withheld=withheld, **SMALL)
    bags = BAGS.select(trainer.model.counted.numpy() == 0)
    model = run_epochs(trainer, 7).model.eval()
    logits = model(torch.tensor(bags.instances), torch.tensor(bags.offsets)).logits.detach().numpy()

    def surprise(log_temperature):
        probabilities = softmax(logits / np.exp(log_temperature), axis=1)
        return log_temperature**2 / 0.5 - np.log((probabilities * bags.candidates).sum(axis=1)).sum()

    temperature = np.exp(minimize_scalar(surprise, bounds=(-2, 2)).x)
    assert (model.calibrated_scale / model.output.scale()).item() == pytest.approx(
        gain / temperature, rel=0.015
    )


def test_calibration_only_scales_the_logits():
    model = run_epochs(start_trainer(BAGS, **SMALL), 9).model
    bags = torch.tensor(BAGS.instances), torch.tensor(BAGS.offsets)
    before, factor = model(*bags).logits, model.calibrated_scale / model.output.scale()
    with torch.no_grad():
        model.finish(BAGS)
    torch.testing.assert_close(model(*bags).logits, factor * before)


def test_calibration_mends_an_overfitted_model():
    def noisy(count, seed):
        bags = make_bags(count, seed=seed)
        return replace(
            bags,
            instances=bags.instances
            + 2
            * bags.instances.std(axis=0)
            * np.random.default_rng(seed).standard_normal(bags.instances.shape, np.float32),
        )

    training, test, errors = noisy(300, 0), noisy(2000, 1), []
    for withheld in (0.0, 0.3):
        model = start_trainer(
            training, method="promipl-plus", epochs=30, embedding_width=64, dropout=0.0, withheld=withheld
        ).run()
        probabilities = model(torch.tensor(test.instances), torch.tensor(test.offsets)).logits.softmax(dim=1)
        errors.append(metrics.score_predictions(probabilities.detach().numpy(), test)["calibration_error"])
    assert errors[1] < errors[0] / 2


def test_images_are_sampled_at_an_affine_map_of_their_pixels():
    rows, columns = np.indices((28, 28))
    images = np.random.default_rng(0).random((20, 28, 28), np.float32)
    distorted = distort_images(torch.tensor(images).flatten(1), 2, Noise(0, 0, CPU)).view(20, 28, 28)
    same = Noise(0, 0, CPU)
    maps, shifts = np.eye(2) + 0.15 * same.uniform(20, 2, 2).numpy(), 2 * same.uniform(20, 2, 1).numpy()
    assert 1.5 < shifts.max() <= 2
    assert -2 <= shifts.min() < -1.5
    for image, result, linear, shift in zip(images, distorted, maps, shifts, strict=True):
        x, y = linear @ (np.stack([columns.ravel(), rows.ravel()]) - 13.5) + shift + 13.5
        expected = map_coordinates(image, [y, x], order=1, mode="nearest")
        np.testing.assert_allclose(result.flatten(), expected, atol=1e-4)
