"""The CPU's fused forward pass against the float64 reference."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from mipl_ext._cpu import Model
from mipl_ext.errors import BagError
from tests.cpp_ext.forward_reference import (
    SHAPES,
    SLIDE_SHAPE,
    random_bags,
    random_weights,
    reference_predict,
)

# Around every vector width, register block and tile, and long enough for pooling to cut a bag up.
SIZES = [1, 2, 3, 4, 5, 6, 7, 8, 9, 16, 17, 76, 1, 95, 96, 97, 4, 193, *[1] * 200, 2100, 5]


def make_model(weights, *, standardize=True, max_instances=100_000, threads=2):
    return Model(weights, standardize=standardize, max_instances=max_instances, threads=threads)


def assert_matches_reference(weights, bags, *, standardize=True, tolerance=1e-5):
    probabilities, labels, posterior, attention = make_model(weights, standardize=standardize).predict(
        *bags, True
    )
    exact_probabilities, _, exact_posterior, exact_attention = reference_predict(
        weights, *bags, standardize=standardize
    )
    assert [array.dtype for array in (probabilities, labels, posterior, attention)] == [
        "f4",
        "i8",
        "f4",
        "f4",
    ]
    assert_allclose(probabilities, exact_probabilities, rtol=0, atol=tolerance)
    assert_allclose(posterior, exact_posterior, rtol=0, atol=tolerance)
    # One weight carries the whole of the error that standardising near-equal scores magnifies.
    assert_allclose(attention, exact_attention, rtol=0, atol=5 * tolerance)
    assert_array_equal(labels, probabilities.argmax(axis=1))

    candidates = bags[2]
    assert not posterior[~candidates].any()
    assert_array_equal(posterior[candidates.all(axis=1)], probabilities[candidates.all(axis=1)])
    return probabilities


def assert_identical(actual, expected):
    for one, other in zip(actual, expected, strict=True):
        assert_array_equal(one, other, strict=True)


@pytest.mark.usefixtures("instruction_set")
class TestEveryInstructionSet:
    def test_hand_computed(self):
        """h = relu(x'), the gate is tanh(h) / 2 and saturates, and the logits are (z, 0)."""
        ln3 = np.log(3)
        arrays = {
            **{name: np.zeros_like(array) for name, array in random_weights(**SHAPES["smallest"]).items()},
            "input.mean": [10],
            "input.scale": [0.5],
            "encoder.0.weight": [[1]],
            "attention.tanh.weight": [[100]],
            "attention.score.weight": [[4 * ln3]],
            "temperature": 2,
            "classifier.weight": [[ln3 / 3], [0]],
        }
        model = make_model({name: np.array(array, "f4") for name, array in arrays.items()}, standardize=False)
        instances, candidates = np.array([[18], [4], [10]], "f4"), np.array([[False, True], [True, True]])
        probabilities, labels, posterior, attention = model.predict(
            instances, np.array([0, 2, 3]), candidates, True
        )
        assert_allclose(attention, [[0.75], [0.25], [1]], atol=1e-6)
        assert_allclose(probabilities, [[0.75, 0.25], [0.5, 0.5]], atol=1e-6)
        assert_allclose(posterior, [[0, 1], [0.5, 0.5]], atol=1e-6)
        assert labels.tolist() == [0, 0]

    @pytest.mark.parametrize("standardize", [True, False])
    @pytest.mark.parametrize("shape", SHAPES)
    def test_matches_float64(self, shape, standardize):
        weights = random_weights(**SHAPES[shape])
        assert_matches_reference(weights, random_bags(weights, SIZES), standardize=standardize)

    def test_slide_shape(self):
        weights = random_weights(**SLIDE_SHAPE)
        assert_matches_reference(weights, random_bags(weights, [7, 500]))

    @settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
    @given(
        shape=st.fixed_dictionaries(
            {
                "features": st.integers(1, 40),
                "hidden": st.integers(1, 200),
                "attention": st.integers(1, 100),
                "classes": st.integers(2, 130),
                "posterior": st.integers(1, 70),
                "layers": st.integers(1, 2),
                "class_wise": st.booleans(),
            }
        ),
        sizes=st.lists(st.integers(1, 130), min_size=1, max_size=6),
    )
    def test_any_shape_matches_float64(self, shape, sizes):
        weights = random_weights(**shape)
        assert_matches_reference(weights, random_bags(weights, sizes), tolerance=1e-4)

    def test_identical_instances_weigh_the_same(self):
        weights = random_weights()
        instances, offsets, _ = random_bags(weights, [1, 5, 40, 300])
        probabilities, _, _, attention = make_model(weights).predict(
            instances[[0] * 346], offsets, None, True
        )
        assert_allclose(attention[:, 0], 1 / np.repeat(np.diff(offsets), np.diff(offsets)), rtol=1e-6)
        assert_allclose(probabilities, probabilities[[0] * 4], atol=2e-6)

    def test_huge_scores_are_standardised_like_any_other(self):
        weights = random_weights(**SHAPES["odd"])
        weights["attention.score.weight"] *= np.float32(1e20)
        assert_matches_reference(weights, random_bags(weights, [5, 40, 300]), tolerance=1e-4)

    def test_saturated_gates(self):
        weights = random_weights()
        for name in ("attention.tanh.bias", "attention.sigmoid.bias"):
            weights[name] = weights[name] * np.resize(np.float32([1, 30, 1e3, 1e30]), 64)
        assert_matches_reference(weights, random_bags(weights, [20] * 10))

    @pytest.mark.parametrize("shape", ["six-feature", "odd-class-wise"])
    def test_a_bag_does_not_depend_on_its_neighbours(self, shape):
        weights = random_weights(**SHAPES[shape])
        model, (instances, offsets, candidates) = make_model(weights), random_bags(weights, SIZES)
        *by_bag, attention = model.predict(instances, offsets, candidates, True)
        for bag, size in enumerate(SIZES):
            one, rows = slice(bag, bag + 1), slice(offsets[bag], offsets[bag + 1])
            alone = model.predict(instances[rows], np.array([0, size], np.int32), candidates[one], True)
            assert_identical(alone, [*(array[one] for array in by_bag), attention[rows]])

    @pytest.mark.parametrize("fault", [np.nan, np.inf, -np.inf])
    def test_instances_that_are_not_finite_are_refused(self, fault):
        weights = random_weights(**SHAPES["odd"])
        model, (instances, offsets, _) = make_model(weights), random_bags(weights, SIZES)
        for position in [0, 77, 3000, instances.size - 100, instances.size - 1]:
            faulty = instances.copy()
            faulty.flat[position] = fault
            with pytest.raises(ValueError, match=r"has (NaN|infinity) in instance"):
                model.predict(faulty, offsets, None, False)

    @pytest.mark.parametrize("size", [3, 200])
    @pytest.mark.parametrize("shape", ["six-feature", "two-layers", "class-wise"])
    def test_overflow_is_refused(self, shape, size):
        weights = random_weights(**SHAPES[shape]) | {"input.scale": np.full(6, 100, "f4")}
        instances, offsets, _ = random_bags(weights, [size])
        instances[1] = 3e38
        with pytest.raises(ValueError, match="overflow"):
            make_model(weights).predict(instances, offsets, None, False)


def test_a_hundred_thousand_small_bags():
    weights = random_weights()
    for seed in range(5):
        bags = random_bags(weights, np.random.default_rng(seed).integers(3, 7, 20_000), seed)
        probabilities = assert_matches_reference(weights, bags, tolerance=1e-4)
        assert probabilities.max(axis=1).mean() > 0.5, "a flat model would hide errors"


@pytest.mark.parametrize("shape", ["six-feature", "two-layers", "class-wise"])
def test_threads_and_budget_change_nothing(shape):
    weights = random_weights(**SHAPES[shape])
    bags = random_bags(weights, [*SIZES, 150, 6000])
    expected = make_model(weights, threads=1).predict(*bags, True)
    for threads, budget in [(0, 100_000), (1, 1), (2, 100), (3, 2100), (8, 100_000)]:
        assert_identical(
            make_model(weights, threads=threads, max_instances=budget).predict(*bags, True), expected
        )


def test_extras_come_only_when_asked_and_change_nothing():
    weights = random_weights()
    model, (instances, offsets, candidates) = make_model(weights), random_bags(weights, SIZES)
    probabilities, labels, posterior, attention = model.predict(instances, offsets, candidates, True)
    assert_identical(model.predict(instances, offsets, None, False), (probabilities, labels, None, None))
    assert_identical(model.predict(instances, offsets, None, True), (probabilities, labels, None, attention))
    assert_identical(
        model.predict(instances, offsets, candidates, False), (probabilities, labels, posterior, None)
    )


@pytest.mark.parametrize("shape", ["six-feature", "odd-class-wise", "two-layers"])
@pytest.mark.parametrize("size", [1, 96, 97, 1300])
def test_a_bag_read_in_pieces_gives_the_same_bits(shape, size):
    weights = random_weights(**SHAPES[shape])
    instances, offsets, candidates = random_bags(weights, [size])
    asked = []

    def read(first_row, count):
        asked.append(count)
        return instances[first_row : first_row + count].copy()

    results = make_model(weights, max_instances=200).predict_pieces(read, size, candidates, True)
    assert_identical(results, make_model(weights).predict(instances, offsets, candidates, True))
    assert max(asked) <= 200


def test_a_fault_in_a_piece_is_named_by_its_place_in_the_bag():
    weights = random_weights()
    instances, _, _ = random_bags(weights, [700])
    instances[650, 4] = np.nan
    model = make_model(weights, max_instances=100)
    with pytest.raises(BagError, match="bag 0 has NaN in instance 650, feature 4"):
        model.predict_pieces(lambda row, count: instances[row : row + count], 700, None, False)
    with pytest.raises(ValueError, match="rows that were asked for"):
        model.predict_pieces(lambda row, count: instances[:5], 700, None, False)
    with pytest.raises(ZeroDivisionError):
        model.predict_pieces(lambda row, count: 1 / 0, 700, None, False)


@pytest.mark.parametrize(("value", "cause"), [(np.inf, "has infinity in instance 0"), (3e38, "overflows")])
def test_the_first_of_several_bad_bags_is_named(value, cause):
    """Threads finish bags in any order, and the longest ones last."""
    weights = random_weights()
    weights["input.scale"] = np.full(6, 100, np.float32)
    random = np.random.default_rng(0)
    model = make_model(weights, threads=3)
    for _ in range(20):
        instances, offsets, _ = random_bags(weights, random.choice([3, 5, 130, 900], 12))
        bad = random.choice(12, 3, replace=False)
        instances[offsets[bad]] = value
        with pytest.raises(BagError, match=cause) as caught:
            model.predict(instances, offsets, None, False)
        assert caught.value.bag == bad.min()
