import tracemalloc

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mipl_runtime import Classifier
from mipl_runtime._internal.bags import batch_profiles, plan_batches
from tests.support import offsets_of


def test_rows_are_padded_with_minus_one():
    (batch,) = plan_batches(offsets_of([2, 1, 3]), 100)
    assert batch.rows().tolist() == [[0, 1, -1], [2, -1, -1], [3, 4, 5]]
    assert (batch.bags, batch.instances) == (slice(0, 3), slice(0, 6))


@given(
    st.lists(st.tuples(st.integers(1, 9) | st.integers(1, 700), st.integers(1, 80)), max_size=8),
    st.integers(1, 1500),
    st.integers(0, 2000),
)
def test_every_bag_within_the_budget_is_in_one_batch_that_fits_a_profile(runs, budget, engine_surplus):
    sizes = np.array([size for size, count in runs for _ in range(count)], np.int64)
    offsets, seen = offsets_of(sizes), []
    for batch in plan_batches(offsets, budget):
        rows, sources = batch.rows(), np.arange(offsets[-1])[batch.instances]
        assert len(sources) <= budget
        assert rows.size <= 4 * len(sources)
        limits = batch_profiles(budget + engine_surplus)
        assert any(len(rows) <= limit.max_bags and rows.shape[1] <= limit.max_size for limit in limits)
        for bag, members in zip(np.arange(len(sizes))[batch.bags], rows, strict=True):
            assert sources[members[members >= 0]].tolist() == list(range(offsets[bag], offsets[bag + 1]))
            seen.append(bag)
    assert sorted(seen) == np.flatnonzero(sizes <= budget).tolist()


def test_a_streamed_bag_keeps_only_a_few_floats_for_each_instance(exported):
    classifier = Classifier.load(exported()[1], backend="onnxruntime", device="cpu", max_instances=1000)
    instances = np.random.default_rng(0).standard_normal((100_000, 6), np.float32)
    tracemalloc.start()
    classifier.predict(instances, [0, len(instances)], candidates=[[1, 1, 0, 0]])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(instances) * 4 * 20  # the embeddings alone would be 128 floats
