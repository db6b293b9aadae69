"""Everything that a run can be told, and the defaults."""

import math
from dataclasses import dataclass, replace
from typing import Any

from mipl_runtime.architecture import IMAGE_SIDE, Architecture, Encoder, Heads
from mipl_runtime.errors import InputError

METHODS = ("promipl",)

_START_TEMPERATURE = 5.0
_TEMPERATURE_FALL = 0.95
_FULL_EPOCHS = 100


@dataclass(frozen=True)
class Settings:
    method: str = "promipl"
    seed: int = 0
    encoder: Encoder = "features"
    layers: int = 1
    embedding_width: int = 128
    attention_width: int = 64
    heads: Heads = "shared"
    standardize: bool = True
    epochs: int = 100
    batch_size: int = 64
    learning_rate: float = 3e-3
    weight_decay: float = 1e-2
    dropout: float = 0.2
    min_temperature: float = 0.5
    warm_up: float = 0.3  # the share of epochs before the logits' scale and bias are learned
    entropy_weight: float = 1.0
    reconstruction_weight: float = 1.0

    def __post_init__(self) -> None:
        rules = {
            "method": (self.method in METHODS, f"one of {', '.join(METHODS)}"),
            "seed": (0 <= self.seed < 2**32, "from 0 to 4294967295"),
            "layers": (self.layers in (1, 2), "1 or 2"),
            "dropout": (0 <= self.dropout < 1, "at least 0 and under 1"),
        }
        for name in (
            "embedding_width",
            "attention_width",
            "epochs",
            "batch_size",
            "learning_rate",
            "min_temperature",
        ):
            rules[name] = (0 < getattr(self, name) < math.inf, "positive")
        for name in ("weight_decay", "entropy_weight", "reconstruction_weight"):
            rules[name] = (0 <= getattr(self, name) < math.inf, "0 or more")
        for name, (holds, rule) in rules.items():
            if not holds:
                raise InputError(f"--{name.replace('_', '-')} must be {rule}, not {getattr(self, name)!r}")

    @classmethod
    def for_width(cls, width: int, **chosen: Any) -> "Settings":
        """The defaults of the encoder that suits instances of this width, overridden by `chosen`."""
        image_width = IMAGE_SIDE**2
        encoder = chosen.get("encoder", "image" if width == image_width else "features")
        if encoder == "image" and width != image_width:
            raise InputError(f"the image encoder takes {image_width} pixels an instance, not {width}")
        return replace(_DEFAULTS[encoder], **chosen)

    def architecture(self, width: int, class_count: int) -> Architecture:
        sizes = (self.layers, self.embedding_width, self.attention_width)
        return Architecture(width, class_count, self.encoder, *sizes, self.heads, self.standardize)

    def temperature_at(self, epoch: int) -> float:
        """Eq. 3: from 5, down 5% an epoch. A run of under 100 epochs passes through the same fall faster."""
        elapsed = epoch * max(1, _FULL_EPOCHS / self.epochs)
        return max(self.min_temperature, _START_TEMPERATURE * math.pow(_TEMPERATURE_FALL, elapsed))

    def learning_rate_at(self, epoch: int) -> float:
        return self.learning_rate * (1 + math.cos(math.pi * epoch / self.epochs)) / 2


_DEFAULTS = {
    "features": Settings(),
    "image": Settings(encoder="image", epochs=30, batch_size=25, learning_rate=2e-3),
}
