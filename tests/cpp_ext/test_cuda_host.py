"""What the CUDA model's host code asks of the device, and says when it fails. Only the emulator shows that."""

import os

import pytest
import torch

from tests.cpp_ext import emulator
from tests.cpp_ext.forward_reference import SHAPES, random_bags, random_weights
from tests.cpp_ext.test_cuda_model import EmulatedArray, assert_near_reference, to_host
from tests.cpp_ext.test_model import assert_identical


def make_model(weights, max_instances=1_000_000):
    return emulator.load().Model(weights, standardize=True, precision="fp32", max_instances=max_instances)


def test_plans_for_long_bags_outlive_their_copies():
    """Each long bag is a chunk of its own, planned while the stream has yet to copy the last plan."""
    weights = random_weights(**SHAPES["odd"])
    bags = random_bags(weights, [300, 200, 3, 129])
    on_device = [EmulatedArray(torch.from_numpy(array)) for array in bags]
    results = make_model(weights, max_instances=1).predict_device(*on_device, True, emulator.create_stream())
    assert_near_reference(to_host(results), weights, bags, 1e-5)


@pytest.mark.parametrize(("max_instances", "chunks_copied"), [(1_000_000, 0), (3 * 128, 4)])
def test_only_a_call_of_one_chunk_is_mapped(max_instances, chunks_copied):
    weights = random_weights(**SHAPES["odd"])
    model, bags = make_model(weights, max_instances), random_bags(weights, [32] * 16)
    emulator.take_traffic()
    results = model.predict(*bags, True)
    assert emulator.take_traffic().copies == 2 * chunks_copied
    assert_near_reference(results, weights, bags, 1e-5)


def test_the_default_model_copies_its_weights_no_more_often_on_an_a100(monkeypatch):
    weights = random_weights()
    bags = random_bags(weights, [*[1] * 128, *[4] * 200])

    def run(shared_bytes):
        monkeypatch.setenv("MIPL_EMULATOR_SHARED_BYTES", str(shared_bytes))
        emulator.take_traffic()
        return make_model(weights).predict(*bags, True), emulator.take_traffic().bytes_to_shared

    (on_h100, h100_bytes), (on_a100, a100_bytes), (_, cramped_bytes) = map(run, [232_448, 166_912, 160_000])
    assert h100_bytes == a100_bytes < cramped_bytes
    assert_identical(on_a100, on_h100)
    assert_near_reference(on_a100, weights, bags, 1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ERROR": 2}, "out of memory: .* lower max_instances"),
        ({"ERROR": 3}, "forked .* 'spawn'"),
        ({"ERROR": 35, "DRIVER": 12040}, "supports CUDA 12.4, but promipl was built with CUDA 13.0: update"),
        ({"ERROR": 35, "DRIVER": 0}, "no NVIDIA driver"),
        ({"ERROR": 46}, "busy"),
        ({"ERROR": 100}, "CUDA_VISIBLE_DEVICES"),
        ({"ERROR": 209, "CAPABILITY": 75}, "Ampere on .* this one has 7.5"),
        ({"ERROR": 209, "CAPABILITY": 87}, "CUDAARCHS=87"),
        ({"ERROR": 700}, "has faulted .* restart it"),
        ({"ERROR": 803}, "restart the machine"),
        ({"ERROR": 999}, r"\(error 999\)"),
    ],
)
def test_a_failure_has_its_own_cause_and_remedy(monkeypatch, settings, message):
    weights = random_weights(**SHAPES["smallest"])
    model, bags = make_model(weights), random_bags(weights, [3])
    with monkeypatch.context() as failing:
        for name, value in settings.items():
            failing.setenv(f"MIPL_EMULATOR_{name}", str(value))
        for call in (
            lambda: emulator.load().check_device(0),
            lambda: make_model(weights),
            lambda: model.predict(*bags, True),
        ):
            with pytest.raises(RuntimeError, match=f"^CUDA: .*{message}") as caught:
                call()
            assert ("max_instances" in str(caught.value)) == (settings["ERROR"] == 2)
    assert_near_reference(model.predict(*bags, True), weights, bags, 1e-5)


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_forked_child_is_told_so():
    weights = random_weights(**SHAPES["smallest"])
    model, bags = make_model(weights), random_bags(weights, [3])
    if (child := os.fork()) == 0:
        try:
            model.predict(*bags, False)
        except RuntimeError as error:
            os._exit(0 if "forked" in str(error) else 1)
        finally:
            os._exit(2)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
