"""`MiplModule`, in a training loop such as a user would write."""

import copy

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

from mipl_runtime import Classifier, InputError
from mipl_training import MiplModule
from tests.support import CLASSES, make_bags

BAGS, TEST = make_bags(), make_bags(200, seed=1)
SMALL = {"embedding_width": 32}


def patches(bags):
    """Instances in a shape that only the user's encoder understands, [N, 2, 3]."""
    standard = (bags.instances - BAGS.instances.mean(axis=0)) / BAGS.instances.std(axis=0)
    return torch.tensor(standard).view(-1, 2, 3)


def fit(model, inputs, *, scheduled=True, autocast=False):
    optimiser = torch.optim.AdamW(model.parameters(), 0.01)
    for epoch in range(12):
        if scheduled:
            model.start_epoch(epoch)
        for chosen in torch.randperm(len(BAGS)).split(32):
            batch = BAGS.select(chosen)
            with torch.autocast("cpu", enabled=autocast):
                loss = model.loss(model(inputs(batch), batch.offsets), batch.candidates)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    return model.eval()


def with_encoder():
    torch.manual_seed(0)
    encoder = nn.Sequential(nn.Flatten(), nn.Linear(6, 16))
    return MiplModule(16, 4, encoder=encoder, epochs=12, settings=SMALL)


@pytest.mark.parametrize("loop", [{}, {"scheduled": False}, {"autocast": True}], ids=str)
def test_it_learns_with_the_users_encoder(loop):
    model = with_encoder()
    start = model.encoder[1].weight.clone()
    output = fit(model, patches, **loop)(patches(TEST), TEST.offsets)
    assert (output.logits.argmax(dim=1).numpy() == TEST.labels).mean() > 0.9
    assert (model.encoder[1].weight - start).abs().max() > 0.05
    assert_allclose(np.add.reduceat(output.attention.detach().numpy(), TEST.offsets[:-1]), 1, rtol=1e-5)


def test_a_middle_grade_can_win():
    """Three grades lie along one feature, and the middle one is the commonest."""
    torch.manual_seed(0)
    grades = torch.tensor([0, 1, 1, 1, 1, 2]).repeat(16)
    instances, offsets = grades[:, None] - 1 + 0.15 * torch.randn(96, 1), torch.arange(97)
    model = MiplModule(1, 3, epochs=60, settings=SMALL)
    optimiser = torch.optim.AdamW(model.parameters(), 0.01)
    for epoch in range(60):
        model.start_epoch(epoch)
        optimiser.zero_grad()
        model.loss(model(instances, offsets), torch.eye(3)[grades]).backward()
        optimiser.step()
    alone = grades == 1  # nor does a call's mix of classes matter, as it would to live statistics
    for training in (False, True):
        logits = model.train(training)(instances[alone], offsets[: alone.sum() + 1]).logits
        assert (logits.argmax(dim=1) == 1).float().mean() > 0.9


def test_what_follows_the_encoder_exports_with_the_same_answers(command):
    torch.manual_seed(0)
    model = MiplModule(6, 4, epochs=12, settings=SMALL | {"heads": "class", "layers": 2})
    model.fit_scaling(BAGS.instances)  # these features differ in scale by 1e5
    fit(model, lambda bags: torch.tensor(bags.instances)).to_checkpoint(CLASSES).save("model.pt")
    assert command("mipl-export", "model.pt").code == 0
    classifier = Classifier.load("model.onnx")
    exported = classifier.predict(TEST.instances, TEST.offsets, candidates=TEST.candidates)
    with torch.no_grad():
        output = model(torch.tensor(TEST.instances), TEST.offsets)
        assert_allclose(output.logits.softmax(dim=1), exported.probabilities, atol=1e-4)
        assert_allclose(model.posterior(output, TEST.candidates), exported.posterior, atol=1e-4)
    assert tuple(classifier.classes) == CLASSES
    assert (exported.labels == TEST.labels).mean() > 0.9


def test_at_the_start_the_loss_is_the_candidates_likelihood():
    """The posterior starts as the prediction within the candidates, and each other class joins by a fair coin."""
    model = with_encoder().eval()
    output = model(patches(BAGS), BAGS.offsets)
    mass = (output.logits.softmax(dim=1).detach().numpy() * BAGS.candidates).sum(axis=1)
    assert model.loss(output, BAGS.candidates).item() == pytest.approx(
        3 * np.log(2) - np.log(mass).mean(), rel=1e-5
    )


def test_its_noise_follows_the_seed_and_its_state_is_a_state_dict():
    model = with_encoder()

    def logits(module, seed):
        torch.manual_seed(seed)
        return copy.deepcopy(module)(patches(BAGS), BAGS.offsets).logits

    other = with_encoder()
    other.start_epoch(0)
    other.load_state_dict(model.state_dict())
    assert torch.equal(logits(model, 1), logits(other, 1))
    assert not torch.equal(logits(model, 1), logits(model, 2))


def test_a_state_dict_with_the_entries_of_the_first_release_loads():
    state = {name: value for name, value in MiplModule(6, 2).state_dict().items() if "validated" not in name}
    model = MiplModule(6, 2)
    model.load_state_dict(state)
    torch.testing.assert_close(model.state_dict(), state)


@pytest.mark.parametrize(
    ("shape", "offsets", "candidates", "cause"),
    [
        ((3, 5), [0, 1, 3], [[1, 0], [0, 1]], r"shape \[N, 6\], not \[3, 5\]"),
        ((3, 6), [0, 1, 2], [[1, 0], [0, 1]], "rise from 0 to 3"),
        ((3, 6), [0, 0, 3], [[1, 0], [0, 1]], "rise from 0 to 3"),
        ((3, 6), [1, 2, 3], [[1, 0], [0, 1]], "rise from 0 to 3"),
        ((3, 6), [0, 1, 3], [0, 1], r"flags of shape \[2, 2\]"),
        ((3, 6), [0, 1, 3], [[1, 0], [0, 2]], "0 or 1"),
        ((3, 6), [0, 1, 3], [[1, 0], [0, 0]], "bag 1 has no candidate"),
    ],
)
def test_bad_input_is_refused(shape, offsets, candidates, cause):
    model = MiplModule(6, 2)
    with pytest.raises(InputError, match=cause):
        model.loss(model(torch.ones(shape), offsets), candidates)


def test_a_setting_of_the_users_loop_is_refused():
    with pytest.raises(InputError, match="no setting 'learning_rate'"):
        MiplModule(6, 2, settings={"learning_rate": 0.1})
