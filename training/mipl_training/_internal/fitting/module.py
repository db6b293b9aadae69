"""PROMIPL as a `torch.nn.Module`, for an encoder and a training loop of the user's own."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from mipl_runtime._internal.base import InputError
from mipl_training._internal.fitting.checkpoint import Checkpoint
from mipl_training._internal.methods import BagState, Promipl, PromiplSettings
from mipl_training._internal.steps import Noise

_SETTINGS = (
    "layers",
    "embedding_width",
    "attention_width",
    "heads",
    "standardize",
    "standardize_logits",
    "annealing",
    "dropout",
    "min_temperature",
    "entropy_weight",
    "reconstruction_weight",
    "fairness_weight",
)
# Logits that were standardised throughout would keep a middle grade from winning.
_DEFAULTS = {"dropout": 0.4, "fairness_weight": 1.0, "standardize_logits": "early"}
# The user's loop has its own batches and optimiser, so these two are only what a checkpoint records.
_RECORDED = {"batch_size": 1, "learning_rate": 3e-3}


class MiplOutput(NamedTuple):
    logits: Tensor  # [B, k]; their softmax is the prediction
    attention: Tensor  # [N, H]; each bag's weights sum to one in each head
    latent: Tensor  # z: [B, embedding_width], or [B, k] with a head for each class


class MiplModule(nn.Module):
    """`encoder`, then PROMIPL: dense layers, attention pooling and the classifier. Its noise follows
    `torch.manual_seed`.

    Args:
        width: The features of an instance, as `encoder` gives them.
        class_count: k.
        encoder: Takes whatever `forward` is given as instances to [N, width]. It is trained with the rest,
            unless you freeze it. By default instances are features already.
        epochs: The length of the schedule that `start_epoch` follows.
        settings: Options of `mipl-train` for the network and the loss, such as {"layers": 2}.
    """

    def __init__(
        self,
        width: int,
        class_count: int,
        *,
        encoder: Callable[[Any], Tensor] | None = None,
        epochs: int = 100,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        if width < 1 or class_count < 2:
            raise InputError(
                f"needs a feature or more and two classes or more, not {width} and {class_count}"
            )
        if foreign := [name for name in settings or () if name not in _SETTINGS]:
            raise InputError(f"MiplModule has no setting {foreign[0]!r}, only {', '.join(_SETTINGS)}")
        values = _RECORDED | _DEFAULTS | dict(settings or {})
        chosen = PromiplSettings(method="promipl", encoder="features", epochs=epochs, **values)  # type: ignore[arg-type]
        self.encoder = nn.Identity() if encoder is None else encoder
        self._promipl = Promipl(chosen.architecture(width, class_count), chosen)
        # A user's loop has no validation bags, and a state_dict from 0.1.0 has no such entry.
        self._promipl.register_buffer("validated", torch.zeros(0), persistent=False)
        self.start_epoch(epochs)

    def start_epoch(self, epoch: int) -> None:
        """Call before each epoch, from 0. The attention starts soft, and the logits' scale and the candidate
        model start fixed, which keeps a run off wrong classes. With no call, the schedule is at its end."""
        self._promipl.start_epoch(epoch)

    def fit_scaling(self, features: ArrayLike | Tensor) -> None:
        """Standardise each feature by its statistics in [N, width], as `mipl-train` does. By default none is."""
        rows = torch.as_tensor(features).detach().float().cpu()
        self._check_features(rows)
        self._promipl.encoder.scaling.fit(rows.numpy(), per_feature=True)

    def forward(self, instances: Any, offsets: ArrayLike | Tensor) -> MiplOutput:
        """Bag i is rows offsets[i] to offsets[i + 1]. In training mode z is drawn, and for the first
        30% of the epochs the logits are standardised over the call's bags."""
        features = self.encoder(instances)
        self._check_features(features)
        bounds = torch.as_tensor(offsets).cpu()
        spanning = bounds.ndim == 1 and len(bounds) > 1 and bounds[0] == 0 and bounds[-1] == len(features)
        if not spanning or (bounds.diff() < 1).any():
            raise InputError(f"offsets must have shape [B + 1], and rise from 0 to {len(features)}")
        noise = None
        if self.training:
            seed = int(torch.randint(2**31, ()))
            noise = Noise(seed, self._promipl.settings.dropout, features.device)
        # The encoder may run in half precision, but standardised scores would magnify its rounding.
        with torch.autocast(features.device.type, enabled=False):
            state = self._promipl(features.float(), bounds, noise)
        return MiplOutput(state.logits, state.attention, state.latent)

    def loss(self, output: MiplOutput, candidates: ArrayLike | Tensor) -> Tensor:
        """PROMIPL's negative bound, averaged over the bags, for candidate flags [B, k]."""
        with torch.autocast(output.logits.device.type, enabled=False):
            return -self._promipl.bound(*_with_flags(output, candidates)).mean()

    def posterior(self, output: MiplOutput, candidates: ArrayLike | Tensor) -> Tensor:
        """[B, k]: the belief in each candidate, and zero elsewhere."""
        with torch.autocast(output.logits.device.type, enabled=False):
            return self._promipl.log_posterior(*_with_flags(output, candidates)).exp()

    def to_checkpoint(self, classes: Sequence[str] | None = None) -> Checkpoint:
        """A copy of all that follows the encoder, to save and export. Its instances are the encoder's features."""
        count = self._promipl.architecture.class_count
        names = tuple(map(str, range(count) if classes is None else classes))
        if len(names) != count or len(set(names)) != count:
            raise InputError(f"classes must be {count} different names, not {list(names)}")
        return Checkpoint(copy.deepcopy(self._promipl).cpu().eval(), names)

    def _check_features(self, features: Tensor) -> None:
        width = self._promipl.architecture.width
        if not isinstance(features, Tensor) or features.ndim != 2 or features.shape[1] != width:
            found = list(features.shape) if isinstance(features, Tensor) else type(features).__name__
            raise InputError(f"features must be a tensor of shape [N, {width}], not {found}")


def _with_flags(output: MiplOutput, candidates: ArrayLike | Tensor) -> tuple[BagState, Tensor]:
    given = candidates if isinstance(candidates, Tensor) else torch.tensor(np.asarray(candidates))
    if given.shape != output.logits.shape:
        raise InputError(
            f"candidates must be flags of shape {list(output.logits.shape)}, not {list(given.shape)}"
        )
    flags = given != 0
    if (given != flags).any():
        raise InputError("candidates must be flags: 0 or 1")
    if len(empty := (~flags.any(dim=1)).nonzero()):
        raise InputError(f"bag {int(empty[0])} has no candidate")
    return BagState(output.logits, output.latent), flags.to(output.logits.device)
