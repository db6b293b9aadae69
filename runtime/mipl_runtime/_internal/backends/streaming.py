"""A bag that is larger than the instance budget, sent through the graph's encoder in chunks.

Its weights depend on the variance of all its scores, so no chunk can be pooled until every one has been
scored. Only scores and evidence are kept, a few floats an instance. The rest of the graph then runs on those,
on the CPU and in float64.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cache

import numpy as np

from mipl_runtime._internal.backends.onnxruntime import CpuSession
from mipl_runtime._internal.bags import Instances
from mipl_runtime._internal.base import Mask, Tensors
from mipl_runtime._internal.model import ModelFile

Execute = Callable[[tuple[str, ...], Iterable[Tensors]], Iterator[Tensors]]

_KEPT = ("scores", "evidence")


class Streamer:
    def __init__(self, model: ModelFile, budget: int) -> None:
        self._architecture = model.architecture
        self._budget = budget
        self._tail = cache(lambda outputs, given: CpuSession(model.tail(outputs, given)))

    def predict(self, run: Execute, instances: Instances, candidates: Mask | None) -> Tensors:
        """One bag's probabilities [k] and attention [n, H], and with candidates its posterior [k]."""
        count = len(instances)
        chunks = [slice(start, start + self._budget) for start in range(0, count, self._budget)]

        def encode(*outputs: str) -> Iterator[tuple[Tensors, slice]]:
            batches = ({"instances": np.asarray(instances[chunk])} for chunk in chunks)
            return zip(run(outputs, batches), chunks, strict=True)

        known: Tensors = {
            "scores": np.empty((count, self._architecture.head_count)),
            "evidence": np.empty((count, self._architecture.class_count)),
            "rows": np.arange(count, dtype=np.int32)[None],
        }
        for encoded, chunk in encode(*_KEPT):
            for name in _KEPT:
                known[name][chunk] = encoded[name]
        results = self._finish(("probabilities", "attention"), _KEPT, known)
        if candidates is None:
            return results

        known["candidates"] = candidates[None]
        given: tuple[str, ...] = _KEPT
        # Embeddings are too wide to keep, so they take a second pass.
        if self._architecture.heads == "shared":
            latent = np.zeros((1, self._architecture.embedding_width))
            with np.errstate(invalid="ignore", over="ignore"):  # the caller reports what is not finite
                for encoded, chunk in encode("embeddings"):
                    latent += results["attention"][chunk, 0] @ encoded["embeddings"]
            known["latent"], given = latent, (*_KEPT, "latent")
        return results | self._finish(("posterior",), given, known)

    def _finish(self, outputs: tuple[str, ...], given: tuple[str, ...], known: Tensors) -> Tensors:
        results = self._tail(outputs, given).run(outputs, known)
        return {name: of_one_bag[0] for name, of_one_bag in results.items()}
