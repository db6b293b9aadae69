"""What lies between `predict` and a backend: reading bags from disk in bounded chunks, and adding their novelty."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mipl_runtime._internal.backends.native import on_gpu
from mipl_runtime._internal.bags import Instances, chunk_bags, is_on_disk, store_of
from mipl_runtime._internal.base import BagError, InputError, check_candidates, check_offsets
from mipl_runtime._internal.model import Novelty, Prediction, join_predictions

BackendPredict = Callable[[Any, ArrayLike, ArrayLike | None, bool], Prediction]

CHUNK_VALUES = 1 << 25  # 128 MiB of instances


def predict_bags(
    predict: BackendPredict,
    instances: ArrayLike,
    offsets: ArrayLike,
    candidates: ArrayLike | None,
    attention: bool,
    novelty: Novelty | None,
) -> Prediction:
    """`predict` gets arrays, but for a bag that is larger than a chunk: that comes alone, and still on disk."""
    if novelty is not None:
        if on_gpu(instances):
            raise InputError("novelty is computed on the CPU: give it arrays in host memory")
        predict = partial(_with_novelty, predict, novelty)
    if is_on_disk(instances):
        return _in_chunks(predict, instances, offsets, candidates, attention)
    return predict(instances, offsets, candidates, attention)


def _with_novelty(
    predict: BackendPredict,
    novelty: Novelty,
    instances: Any,
    offsets: ArrayLike,
    candidates: ArrayLike | None,
    attention: bool,
) -> Prediction:
    prediction = predict(instances, offsets, candidates, attention)  # first, since it checks the bags
    prediction.novelty = novelty.score(store_of(instances).rows(), np.asarray(offsets, np.int64))
    return prediction


def _in_chunks(
    predict: BackendPredict,
    rows: Instances,
    offsets: ArrayLike,
    candidates: ArrayLike | None,
    attention: bool,
) -> Prediction:
    bounds = check_offsets(offsets, len(rows))
    mask = None if candidates is None else check_candidates(candidates, len(bounds) - 1)
    budget = max(1, CHUNK_VALUES // rows.shape[1])
    parts = []
    for bags, span in chunk_bags(bounds, budget):
        chunk = rows[span] if len(rows[span]) > budget else np.asarray(rows[span])
        local = bounds[bags.start : bags.stop + 1] - span.start
        try:
            parts.append(predict(chunk, local, None if mask is None else mask[bags], attention))
        except BagError as error:
            raise BagError(bags.start + error.bag, error.cause) from None
        del chunk  # or two would be in memory while the next is read
    return join_predictions(parts) if parts else predict(np.asarray(rows), bounds, mask, attention)
