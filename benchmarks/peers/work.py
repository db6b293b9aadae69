"""What a peer is asked to do."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mipl_runtime import Bags
from mipl_runtime._internal.bags import Batch, chunk_bags
from mipl_runtime._internal.base import Floats, Tensors
from mipl_runtime._internal.model import ModelFile, Weights

Peer = Callable[
    [], list[Any]
]  # for each batch, the posterior if there are candidates, and else the probabilities

CACHED_INSTANCES = 4096


def folded_weights(model: ModelFile, *, posterior: bool) -> dict[str, Floats]:
    """With the scaling folded into the encoder, and both gates as one layer, `gate`."""
    weights, first = dict(model.weights), Weights.encoder(0)
    weights[first.weight] = weights[first.weight] * weights.pop(Weights.SCALE)
    weights[first.bias] = weights[first.bias] - weights[first.weight] @ weights.pop(Weights.MEAN)
    gates = Weights.TANH, Weights.SIGMOID
    weights["gate.weight"] = np.concatenate([weights.pop(gate.weight) for gate in gates])
    weights["gate.bias"] = np.concatenate([weights.pop(gate.bias) for gate in gates])
    return {name: array for name, array in weights.items() if posterior or "posterior" not in name}


@dataclass(frozen=True)
class Work:
    model: ModelFile  # in fp32
    bags: Bags
    device: str = "cpu"
    candidates: bool = False

    def batches(self, budget: int | None = None) -> list[Tensors]:
        """The graph's inputs, for at most `budget` instances at a time."""
        bags, batches = self.bags, []
        for chunk, rows in chunk_bags(bags.offsets, budget or len(bags.instances)):
            batch = Batch(chunk, rows, bags.offsets[chunk.start : chunk.stop + 1] - rows.start)
            inputs: Tensors = {"instances": np.asarray(bags.instances[rows]), "rows": batch.rows()}
            if self.candidates:
                assert bags.candidates is not None
                inputs["candidates"] = bags.candidates[chunk]
            batches.append(inputs)
        return batches

    @property
    def gains_from_chunks(self) -> bool:
        return self.device == "cpu" and len(self.bags.instances) > CACHED_INSTANCES
