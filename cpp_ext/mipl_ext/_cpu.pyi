"""The CPU kernels. The pooling functions trust their addresses: only `mipl_ext.ops` may call them."""

import numpy as np
from numpy.typing import NDArray

def instruction_sets() -> list[str]:
    """The sets that this CPU runs, widest first. The first is the default."""

def use_instruction_set(name: str) -> None:
    """Make later pooling calls and new models use one of `instruction_sets()`."""

def check_offsets(offsets: int, offsets_are_int64: bool, bags: int, instances: int, /) -> None:
    """Raise ValueError, naming the bag, for offsets that pooling refuses. Both passes call it themselves."""

def pool_forward(
    values: int,
    scores: int,
    offsets: int,
    offsets_are_int64: bool,
    instances: int,
    bags: int,
    heads: int,
    width: int,
    element_type: int,
    standardize: bool,
    temperature: float,
    pooled: int,
    weights: int,
    threads: int,
    /,
) -> None:
    """Fill `pooled` and `weights`. Arrays are addresses, laid out as csrc/core/pooling.h says."""

def pool_backward(
    values: int,
    scores: int,
    offsets: int,
    offsets_are_int64: bool,
    instances: int,
    bags: int,
    heads: int,
    width: int,
    element_type: int,
    standardize: bool,
    temperature: float,
    weights: int,
    grad_pooled: int,
    grad_weights: int,
    grad_values: int,
    grad_scores: int,
    threads: int,
    /,
) -> None:
    """Fill `grad_values` and `grad_scores`. A `grad_weights` of 0 stands for zeros."""

class Model:
    """The fused forward pass. One model may be called from several threads at once."""

    def __init__(
        self,
        weights: dict[str, NDArray[np.float32]],
        *,
        standardize: bool,
        max_instances: int,
        threads: int = 0,
    ) -> None: ...
    def predict(
        self,
        instances: NDArray[np.float32],
        offsets: NDArray[np.int32] | NDArray[np.int64],
        candidates: NDArray[np.bool_] | None,
        attention: bool,
        /,
    ) -> tuple[
        NDArray[np.float32], NDArray[np.int64], NDArray[np.float32] | None, NDArray[np.float32] | None
    ]:
        """Return probabilities [B, k], labels [B], posterior [B, k] and attention [N, H]."""
