"""What a model's file says of it, whatever the file's format."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from numpy.typing import NDArray

from mipl_runtime._internal.base import InputError
from mipl_runtime._internal.diagnostics import Provenance
from mipl_runtime._internal.imaging import check_image_probes
from mipl_runtime._internal.model.architecture import Architecture
from mipl_runtime._internal.model.conformal import CLASS_ORDER
from mipl_runtime._internal.model.schema import PRECISIONS, Precision


@dataclass(frozen=True, eq=False, kw_only=True)
class Description:
    architecture: Architecture
    classes: tuple[str, ...]
    precision: Precision
    checkpoint_sha256: str
    generator: str | None  # how the training bags were made from images, if they were
    extractor: str | None  # what their features came from, if their files said
    calibration: tuple[float, ...]  # sorted conformal scores, if bags were set aside for them
    # What only some models have, under names that begin with its topic, such as "novelty.mean".
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)
    texts: dict[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def width(self) -> int:
        return self.architecture.width

    @property
    def provenance(self) -> Provenance:
        return Provenance.stored_in(self.width, self.generator, self.extractor, self.texts)

    @property
    def ordinal(self) -> bool:
        """Whether the classes are grades, in their order."""
        return self.texts.get(CLASS_ORDER) == ("ordinal",)

    def __post_init__(self) -> None:
        valid = {
            "classes": len(self.classes) == self.architecture.class_count,
            "precision": isinstance(self.precision, str) and self.precision in PRECISIONS,
            "checkpoint_sha256": isinstance(self.checkpoint_sha256, str),
            "generator": isinstance(self.generator, str | None),
            "extractor": isinstance(self.extractor, str | None),
        }
        for name, is_valid in valid.items():
            if not is_valid:
                raise InputError(
                    f"is damaged, or was edited: its {name} cannot be {getattr(self, name)!r:.80}"
                )
        check_image_probes(self.generator, self.arrays)


class _Served(Protocol):
    @property
    def classes(self) -> tuple[str, ...]: ...
    @property
    def provenance(self) -> Provenance: ...


def check_successor(old: _Served, new: _Served) -> None:
    """Refuse to serve `new` to the clients of `old`, if their features or their labels would change meaning."""
    if new.classes != old.classes:
        what = "its classes in another order" if set(new.classes) == set(old.classes) else "other classes"
        raise InputError(f"the new model has {what}, so clients would misread its labels")
    if cause := old.provenance.mismatch(new.provenance):
        raise InputError(
            f"the new model does not take the features that clients send to the old one: {cause}"
        )
