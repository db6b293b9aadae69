from dataclasses import replace

import numpy as np
import pytest

from mipl_runtime import Bags, InputError, read_bags
from mipl_runtime._internal.bags import merge_groups
from mipl_runtime._internal.diagnostics import TrainingFingerprints, fingerprint_bags, with_their_groups
from mipl_training._internal.datasets.splitting import check_split
from tests.support import make_bags, offsets_of, write_cohort

BAGS = replace(make_bags(12), labels=None, groups=np.repeat(list("abcd"), 3))


def test_the_arithmetic_is_fixed_since_models_store_its_results():
    def mixed(value):
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            value %= 2**64
            value = (value ^ value >> shift) * factor
        return value

    golden = 0x9E3779B97F4A7C15
    rows = BAGS.instances[: BAGS.offsets[1]].view(np.uint32).tolist()
    sums = [sum(bits * (mixed(golden * place) | 1) for place, bits in enumerate(row, 1)) for row in rows]
    assert fingerprint_bags(BAGS).tolist()[0] == sum(mixed(total + golden) for total in sums) % 2**64


def test_only_the_features_count_and_not_their_order_or_their_place(tmp_path):
    expected = fingerprint_bags(BAGS)
    backwards = Bags.from_arrays(BAGS.instances[::-1], offsets_of(np.diff(BAGS.offsets)[::-1]))
    assert np.array_equal(fingerprint_bags(backwards)[::-1], expected)
    assert np.array_equal(fingerprint_bags(read_bags(write_cohort(BAGS, tmp_path))), expected)
    assert len(set(fingerprint_bags(Bags.from_arrays([[0.0], [-0.0]], [0, 1, 2])))) == 1


def test_bags_that_differ_in_signs_in_columns_or_in_a_repeat_differ():
    signs = 2.0 * ((np.arange(2**14)[:, None] >> np.arange(14)) & 1) - 1
    assert len(set(fingerprint_bags(Bags.from_arrays(signs, np.arange(2**14 + 1))))) == 2**14
    assert len(set(fingerprint_bags(Bags.from_arrays(np.zeros((6, 2)), [0, 1, 3, 6])))) == 3


@pytest.mark.parametrize("trained_by_patient", [False, True])
def test_a_slide_is_known_alone_and_among_its_patients_slides(trained_by_patient):
    training = BAGS.select([0, 1, 2, 3])
    known = TrainingFingerprints.of(merge_groups(training) if trained_by_patient else training)
    known = TrainingFingerprints.stored_in(known.arrays)
    assert np.flatnonzero(known.find(BAGS)).tolist() == [0, 1, 2, 3]
    assert np.flatnonzero(with_their_groups(known.find(BAGS), BAGS.groups)).tolist() == [0, 1, 2, 3, 4, 5]
    assert known.find(merge_groups(BAGS)).tolist() == [True, True, False, False]


def test_a_model_that_began_as_one_without_fingerprints_knows_that_it_lacks_some():
    both = TrainingFingerprints.of(BAGS) | TrainingFingerprints.stored_in({})
    assert (both.find(BAGS).all(), TrainingFingerprints.stored_in(both.arrays).complete) == (True, False)
    with pytest.raises(InputError, match="is damaged"):
        TrainingFingerprints.stored_in(both.arrays | {"training.fingerprints": np.zeros(3)})


@pytest.mark.parametrize("spread", [1, 0.01], ids=["slides that differ", "classes of near-equal slides"])
def test_an_encoders_rounding_hides_no_slide_and_makes_no_other_look_the_same(spread):
    random = np.random.default_rng(0)
    means = random.random((4, 256))[np.arange(600) % 4] + spread * random.random((600, 256))
    instances = np.float32(means.repeat(5, axis=0) + spread * random.random((3000, 256)))
    training = Bags.from_arrays(instances[:500], np.arange(0, 501, 5))
    folds = [TrainingFingerprints.of(training.select(fold)) for fold in (range(70), range(99, 32, -1))]
    known = TrainingFingerprints.stored_in((folds[0] | folds[1]).arrays)
    rounded = instances.astype(np.float16) if spread == 1 else instances * np.float32(1 + 1e-5)
    assert (
        known.find(Bags.from_arrays(rounded, np.arange(0, 3001, 5))).tolist() == [True] * 100 + [False] * 500
    )


@pytest.mark.parametrize("width", [1, 6, 255])
def test_a_copy_in_float16_is_known_whichever_of_the_two_was_trained_on(width):
    instances = np.random.default_rng(0).standard_normal((300, width)) * np.logspace(-2, 3, width)
    single, half = (
        Bags.from_arrays(instances.astype(np.float32).astype(kind), range(0, 301, 5)) for kind in "fe"
    )
    for training, others in ((single, half), (half, single)):
        known = TrainingFingerprints.stored_in(TrainingFingerprints.of(training.select(range(20))).arrays)
        assert known.find(others).tolist() == [True] * 20 + [False] * 40
        with pytest.raises(InputError, match="bag '19' is also among the training bags"):
            check_split(training.select(range(20)), others.select(range(19, 60)))


@pytest.mark.parametrize(("offset", "scale"), [(1000, 0.01), (0, 1e-10), (1e6, 1)])
def test_bags_that_float16_cannot_tell_apart_are_still_new(offset, scale):
    bags = Bags.from_arrays(offset + scale * np.random.default_rng(0).random((300, 3)), range(0, 301, 5))
    known = TrainingFingerprints.of(bags.select(range(20))) | TrainingFingerprints.of(make_bags(4, width=4))
    assert known.find(bags).tolist() == [True] * 20 + [False] * 40
