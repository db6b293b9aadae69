"""PyTorch, eager and compiled. Without candidates it pools k logits an instance, and not l features."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from benchmarks.peers.work import CACHED_INSTANCES, Peer, Work, folded_weights
from mipl_runtime._internal.model import VARIANCE_FLOOR


def _forward(
    weights: dict[str, Tensor],
    standardize: bool,
    instances: Tensor,
    rows: Tensor,
    candidates: Tensor | None = None,
) -> list[Tensor]:
    def layer(name: str, inputs: Tensor) -> Tensor:
        return linear(inputs, weights[f"{name}.weight"], weights.get(f"{name}.bias"))

    hidden = layer("encoder.0", instances).relu_()
    if "encoder.1.weight" in weights:
        hidden = layer("encoder.1", hidden).relu_()
    content, gate = layer("gate", hidden).chunk(2, dim=1)
    scores = layer("attention.score", content.tanh() * gate.sigmoid())[rows]  # [B, M, H]
    present = (rows >= 0)[:, :, None]
    if standardize:
        size = present.sum(dim=1, keepdim=True)
        scores = (scores - (scores * present).sum(dim=1, keepdim=True) / size) * present
        variance = scores.square().sum(dim=1, keepdim=True) / (size - 1).clamp_min(1)
        scores = scores * (variance + VARIANCE_FLOOR).rsqrt()
    attention = torch.where(present, scores / weights["temperature"], -1e30).softmax(dim=1)
    if candidates is None:
        return [(attention * layer("classifier", hidden)[rows]).sum(dim=1).softmax(dim=1)]

    pooled = (attention * hidden[rows]).sum(dim=1)  # the benchmarks give candidates to shared heads only
    logits = layer("classifier", pooled)
    correction = layer("posterior.1", layer("posterior.0", torch.cat([pooled, candidates], dim=1)).relu_())
    corrected = logits + correction * ~candidates.all(dim=1, keepdim=True)
    return [logits.softmax(dim=1), torch.where(candidates, corrected, -1e30).softmax(dim=1)]


def torch_peers(work: Work, *, resident: bool) -> dict[str, Peer]:
    """With `resident`, input and output stay on the device. Else they start and end as NumPy arrays."""
    device = work.device
    arrays = folded_weights(work.model, posterior=work.candidates)
    weights = {name: torch.tensor(array, device=device) for name, array in arrays.items()}
    eager = partial(_forward, weights, work.model.architecture.standardize)

    def place(budget: int | None) -> list[list[Tensor]]:
        batches = [batch | {"rows": batch["rows"].astype("int64")} for batch in work.batches(budget)]
        home = device if resident else "cpu"
        return [[torch.from_numpy(array).to(home) for array in batch.values()] for batch in batches]

    @torch.inference_mode()
    def run(forward: Callable[..., list[Tensor]], batches: list[list[Tensor]]) -> list[Any]:
        results = [forward(*(tensor.to(device) for tensor in batch)) for batch in batches]
        if resident:
            torch.cuda.synchronize()
            return [outputs[-1] for outputs in results]
        on_host = [[output.cpu().numpy() for output in outputs] for outputs in results]
        return [outputs[-1] for outputs in on_host]

    torch.compiler.reset()
    whole = place(None)
    peers: dict[str, Peer] = {"PyTorch, whole": partial(run, eager, whole)}
    if work.gains_from_chunks:
        chunks = place(CACHED_INSTANCES)
        peers["PyTorch, in chunks"] = partial(run, eager, chunks)
        # A function of its own, or the whole batch would find this code for any shape, and use it.
        any_shape = torch.compile(lambda *batch: eager(*batch), fullgraph=True, dynamic=True)
        peers["torch.compile, in chunks"] = partial(run, any_shape, chunks)
    for mode in ("default",) if device == "cpu" else ("default", "reduce-overhead"):
        compiled = torch.compile(eager, fullgraph=True, dynamic=False, mode=mode)
        peers[f"torch.compile, {mode}"] = partial(run, compiled, whole)
    return peers
