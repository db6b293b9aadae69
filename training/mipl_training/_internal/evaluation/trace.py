"""What the paper's Figures 3 and 4 show of a run, recorded as it trains. Nothing here feeds back into it."""

from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from mipl_ext._torch_settings import repeatable
from mipl_runtime._internal.bags import UNKNOWN, Bags
from mipl_runtime._internal.scores import score_predictions
from mipl_training._internal.fitting import Checkpoint, Trainer
from mipl_training._internal.methods import BagState
from mipl_training._internal.steps import in_chunks

_BINS = 40
_SNAPSHOTS = (0.0, 0.1, 0.4, 1.0)  # shares of the run


@runtime_checkable
class Generative(Protocol):
    def reconstruct(self, state: BagState, candidates: Tensor, label_weights: Tensor) -> Tensor: ...


class Trace:
    def __init__(self, trainer: Trainer, training: Bags, test: Bags) -> None:
        self._trainer, self._training, self._test = trainer, training, test
        self.content: dict[str, Any] = {"accuracy": [], "labels": {}}

    def observe(self) -> None:
        """Call after each epoch."""
        trainer, test = self._trainer, self._test
        if test.labels is not None:
            probabilities = Checkpoint(trainer.model, ()).predict(test.instances, test.offsets).probabilities
            self.content["accuracy"].append(score_predictions(probabilities, test)["accuracy"])
        if trainer.epoch in [max(1, round(share * trainer.settings.epochs)) for share in _SNAPSHOTS]:
            with torch.no_grad(), repeatable():
                self.content["labels"][str(trainer.epoch)] = self._label_histograms()

    def _label_histograms(self) -> dict[str, list[int]]:
        """Of every entry of the training bags' [B, k] label matrices."""
        model, bags = self._trainer.model.eval(), self._training
        assert isinstance(model, Generative)
        assert bags.candidates is not None
        predicted, reconstructed = np.empty((2, *bags.candidates.shape))
        for chunk, _, *tensors in in_chunks(bags.instances, bags.offsets, model.architecture, model.device):
            state = model(*tensors)
            candidates = torch.tensor(bags.candidates[chunk], device=model.device)
            predicted[chunk] = state.logits.softmax(dim=1).cpu().numpy()
            reconstructed[chunk] = (
                model.reconstruct(state, candidates, self._trainer.steps.label_weights[chunk]).cpu().numpy()
            )
        matrices = {
            "candidate": bags.candidates.astype(float),
            "reconstructed": reconstructed,
            "predicted": predicted,
        }
        if bags.labels is not None:
            known = bags.labels[bags.labels != UNKNOWN]
            matrices["true"] = (known[:, None] == np.arange(bags.candidates.shape[1])).astype(float)
        return {
            name: np.histogram(matrix.clip(0, 1), _BINS, (0, 1))[0].tolist()
            for name, matrix in matrices.items()
        }
