"""A bag that is larger than the instance budget, sent through the graph's encoder in chunks.

Its weights depend on the variance of all its scores, so no chunk can be pooled until every one has been
scored. Only scores and evidence are kept, a few floats an instance, and the host pools them in float64.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mipl_runtime._internal.bags import Rows
from mipl_runtime._internal.base import Mask, Tensors
from mipl_runtime._internal.model import VARIANCE_FLOOR, ModelFile

Run = Callable[[tuple[str, ...], Iterable[Tensors]], Iterator[Tensors]]
Doubles = NDArray[np.float64]


class StreamedBag(NamedTuple):
    probabilities: Doubles  # [k]
    posterior: Doubles  # [k]
    attention: Doubles  # [n, H]


@np.errstate(invalid="ignore", over="ignore")  # the caller reports a result that is not finite
def stream_bag(
    model: ModelFile, run: Run, instances: Rows, candidates: Mask | None, budget: int
) -> StreamedBag:
    architecture, weights = model.architecture, model.weights
    chunks = [slice(start, start + budget) for start in range(0, len(instances), budget)]

    def encode(*outputs: str) -> Iterator[tuple[Tensors, slice]]:
        return zip(
            run(outputs, ({"instances": np.asarray(instances[chunk])} for chunk in chunks)),
            chunks,
            strict=True,
        )

    scores = np.empty((len(instances), architecture.head_count))
    evidence = np.empty((len(instances), architecture.class_count), np.float32)
    for results, chunk in encode("scores", "evidence"):
        scores[chunk], evidence[chunk] = results["scores"], results["evidence"]
    if architecture.standardize:
        scores -= scores.mean(axis=0)
        scores /= np.sqrt(scores.var(axis=0, ddof=1) + VARIANCE_FLOOR)
    attention = _softmax(scores / weights["temperature"])
    logits = (
        sum((attention[chunk] * evidence[chunk]).sum(axis=0) for chunk in chunks) + weights["classifier.bias"]
    )
    if architecture.bounded_logits:
        logits = 1 / (1 + np.exp(-logits))
    probabilities = _softmax(logits)
    if candidates is None or candidates.all():
        return StreamedBag(probabilities, probabilities, attention)

    latent = logits
    if architecture.heads == "shared":  # embeddings are too wide to keep, so they take a second pass
        latent = sum(attention[chunk, 0] @ results["embeddings"] for results, chunk in encode("embeddings"))
    hidden = (
        weights["posterior.0.weight"] @ np.concatenate([latent, candidates]) + weights["posterior.0.bias"]
    )
    correction = weights["posterior.1.weight"] @ np.maximum(hidden, 0) + weights["posterior.1.bias"]
    return StreamedBag(probabilities, _softmax(np.where(candidates, logits + correction, -np.inf)), attention)


def _softmax(logits: NDArray[Any]) -> Doubles:
    powers: Doubles = np.exp(logits - logits.max(axis=0))
    powers /= powers.sum(axis=0)
    return powers
