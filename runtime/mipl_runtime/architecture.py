"""The sizes and choices that fix a model's shape. Checkpoints and model files both record them."""

from dataclasses import dataclass
from typing import Literal

Encoder = Literal["features", "image"]
Heads = Literal["shared", "class"]

IMAGE_SIDE = 28
VARIANCE_FLOOR = 1e-4  # under the root when scores are standardised; a smaller one magnifies rounding


@dataclass(frozen=True)
class Architecture:
    width: int  # d, the features of an instance
    class_count: int  # k
    encoder: Encoder = "features"
    layers: int = 1  # dense layers in the encoder
    embedding_width: int = 128  # l
    attention_width: int = 64
    heads: Heads = "shared"  # one attention head, or one for each class
    standardize: bool = True

    @property
    def head_count(self) -> int:
        return 1 if self.heads == "shared" else self.class_count

    @property
    def latent_width(self) -> int:
        """The width of z: a shared head pools embeddings, and class-wise heads pool one logit each."""
        return self.embedding_width if self.heads == "shared" else self.class_count
