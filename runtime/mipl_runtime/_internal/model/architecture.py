"""The sizes and choices that fix a model's shape. Checkpoints and model files both record them."""

from dataclasses import dataclass
from typing import Any, Literal

Encoder = Literal["features", "image"]
Heads = Literal["shared", "class"]
Scorer = Literal["gated", "tied", "linear"]

IMAGE_SIDE = 28
VARIANCE_FLOOR = 1e-4  # under the root when scores are standardised; a smaller one magnifies rounding


@dataclass(frozen=True)
class Architecture:
    width: int  # d, the features of an instance
    class_count: int  # k
    channels: tuple[int, ...] = ()  # of the two convolutions, if instances are images
    layers: tuple[int, ...] = (128,)  # the widths of the encoder's dense layers
    scorer: Scorer = "gated"
    attention_width: int = 64
    heads: Heads = "shared"  # one attention head, or one for each class
    standardize: bool = True
    sigmoid_weights: bool = False  # weights in proportion to sigmoid(score), not exp(score)
    bounded_logits: bool = False  # a sigmoid before the classes' softmax

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Architecture":
        fields = fields | {name: tuple(fields[name]) for name in ("channels", "layers")}
        return cls(**fields)

    @property
    def embedding_width(self) -> int:
        """l."""
        return self.layers[-1]

    @property
    def head_count(self) -> int:
        return 1 if self.heads == "shared" else self.class_count

    @property
    def latent_width(self) -> int:
        """The width of z: a shared head pools embeddings, and class-wise heads pool one logit each."""
        return self.embedding_width if self.heads == "shared" else self.class_count
