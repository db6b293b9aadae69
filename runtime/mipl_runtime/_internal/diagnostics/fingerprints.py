"""Fingerprints of bags' features, by which a bag is known again under any id.

A fingerprint is exact, but features get rounded: by a copy in float16, or by an encoder on another device. So a
slide with wide features also has a sketch: a few projections of its mean instance. Narrow features come in many
small bags, whose sketches would outweigh the model and give their means away. Their fingerprints are taken in float16.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mipl_runtime._internal.bags import Bags, Instances, in_pieces
from mipl_runtime._internal.base import Floats, Indices, InputError, Mask, counted, piece_rows

Fingerprints = NDArray[np.uint64]

# Among a model's arrays.
_STORED, _SKETCHES, _COMPLETE = "training.fingerprints", "training.sketches", "training.complete"
_PRECISIONS = "training.precisions"
# Of each fingerprint in a model's file. A million bags against a million match by chance one time in 300.
_STORED_BYTES = 6
_STORED_BITS = np.uint64(2 ** (8 * _STORED_BYTES) - 1)
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_CACHED_VALUES = 1 << 16
_SKETCHED_WIDTH, _PROJECTIONS = 256, 8
# A sketch matches if it is this much nearer than the next nearest. However densely the training slides lie, the
# chance of that is about the ratio to the power of the projections.
_NEAREST_RATIO = 0.05
_ROUNDING = 0.01  # the most by which it may differ, as a share of its length
_DISTINCT = 0.999  # the share of the bags that float16 must tell apart
_NO_SKETCHES = np.empty((0, _PROJECTIONS), np.float32)


def fingerprint_bags(bags: Bags) -> Fingerprints:
    """[B]. Bags with the same float32 instances, in any order, have the same. It reads every instance once."""
    return _summarise(bags.instances, bags.offsets)[0]


def find_copies(bags: Bags) -> tuple[Indices, Indices]:
    """Pairs of positions, which link each bag with those that are identical to it, or are so but for rounding."""
    is_wide = bags.width >= _SKETCHED_WIDTH
    exact, sketches = _summarise(bags.instances, bags.offsets, sketch=is_wide)
    distinct, firsts, kinds = np.unique(exact, return_index=True, return_inverse=True)
    if is_wide and len(bags):
        from scipy.spatial import KDTree

        # A slide may have several copies, so they are measured against its fourth nearest neighbour.
        distances, nearest = KDTree(own := sketches[firsts]).query(own, k=5, eps=1)
        most = np.minimum(_NEAREST_RATIO * distances[:, -1], _ROUNDING * np.linalg.norm(own, axis=1))
        near = distances < most[:, None]
        ones, others = firsts[near.nonzero()[0]], firsts[nearest[near]]
    else:
        halved = _summarise(bags.instances, bags.offsets, 16)[0]
        ones = np.flatnonzero(np.isin(halved, distinct))
        others = firsts[distinct.searchsorted(halved[ones])]
    alike = np.diff(bags.offsets)[ones] == np.diff(bags.offsets)[others]
    return np.r_[: len(bags), ones[alike]], np.r_[firsts[kinds], others[alike]]


@dataclass(frozen=True, eq=False)
class TrainingFingerprints:
    """Of the bags that a model has learned anything from, and of their slides. They hold no id."""

    values: Fingerprints  # sorted, distinct and cut to the stored bits
    complete: bool = True  # false if the model began as one that kept none
    sketches: Floats = field(default_factory=_NO_SKETCHES.copy)  # distinct
    precisions: tuple[int, ...] = (32,)  # the bits of the floats that `values` were made from

    @classmethod
    def of(cls, bags: Bags) -> Self:
        whole = bags, slice(0, len(bags)), bags.instances
        *exact, sketches = _of_slides_and_bags(*whole, 32)
        values = np.union1d(*exact)
        if bags.width < _SKETCHED_WIDTH:
            halved = np.union1d(*_of_slides_and_bags(*whole, 16)[:2])
            originals = np.setdiff1d(values, halved)  # a bag's own copy in float16 is no other bag
            if len(halved) >= _DISTINCT * len(originals):  # or float16 would mistake new bags for these, too
                return cls(halved, precisions=(16,))
        return cls(values, sketches=np.unique(sketches, axis=0))

    @classmethod
    def stored_in(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        """From a checkpoint's or a model file's arrays. A model from an earlier release has none."""
        if _STORED not in arrays:
            return cls(np.empty(0, np.uint64), complete=False)
        stored, sketches = arrays[_STORED], arrays.get(_SKETCHES, _NO_SKETCHES)
        shapes = (*stored.shape[1:], *sketches.shape[1:])
        precisions = tuple(np.ravel(arrays.get(_PRECISIONS, 32)).tolist())
        fits = shapes == (_STORED_BYTES, _PROJECTIONS) and set(precisions) <= {16, 32}
        if stored.dtype != np.int8 or not fits or _COMPLETE not in arrays:
            raise InputError("is damaged: the fingerprints of its training bags cannot be read")
        padded = np.zeros((len(stored), 8), np.int8)
        padded[:, :_STORED_BYTES] = stored
        return cls(padded.view("<u8")[:, 0], bool(arrays[_COMPLETE].all()), sketches, precisions)

    @property
    def arrays(self) -> dict[str, NDArray[Any]]:
        stored = self.values.astype("<u8").view(np.int8).reshape(-1, 8)[:, :_STORED_BYTES]
        arrays = {_STORED: np.ascontiguousarray(stored), _COMPLETE: np.array([self.complete], np.int8)}
        arrays[_PRECISIONS] = np.array(self.precisions, np.int8)
        return arrays | {_SKETCHES: self.sketches} if len(self.sketches) else arrays

    def __or__(self, other: Self) -> Self:
        sketches = np.unique(np.concatenate([self.sketches, other.sketches]), axis=0)
        precisions = {bits for one in (self, other) if len(one.values) for bits in one.precisions}
        values, complete = np.union1d(self.values, other.values), self.complete and other.complete
        return type(self)(values, complete, sketches, tuple(sorted(precisions)))

    def find(self, bags: Bags) -> Mask:
        """[B]: the bags that are among these, or that have a slide which is."""
        return self.find_in_chunk(bags, slice(0, len(bags)), bags.instances)

    def find_in_chunk(self, bags: Bags, chunk: slice, instances: Instances) -> Mask:
        """As `find`, for a run of bags whose `instances` have been read already."""
        found = np.zeros(chunk.stop - chunk.start, np.bool_)
        for bits in self.precisions if len(self.values) else ():
            slides, whole, sketches = _of_slides_and_bags(bags, chunk, instances, bits)
            known = self._holds(slides)
            if len(sketches) and len(self.sketches) > 1:
                known |= self._holds_nearly(sketches)
            found |= self._holds(whole)
            found[_slides_in(bags, chunk)[1][known]] = True
        return found

    def _holds_nearly(self, wanted: Floats) -> Mask:
        centre = self.sketches.mean(axis=0, dtype=np.float64)
        held, found = self.sketches - centre, np.empty(len(wanted), np.bool_)
        lengths, step = (held**2).sum(axis=1), piece_rows(len(held))
        for start in range(0, len(wanted), step):
            own = wanted[start : start + step].astype(np.float64)
            squares = lengths - 2 * (own - centre) @ held.T + ((own - centre) ** 2).sum(axis=1, keepdims=True)
            nearest, second = np.partition(squares, 1, axis=1)[:, :2].T
            most = np.minimum(_NEAREST_RATIO**2 * second, _ROUNDING**2 * (own**2).sum(axis=1))
            found[start : start + step] = nearest < most
        return found

    def _holds(self, wanted: Fingerprints) -> Mask:
        held: Mask = self.values.take(self.values.searchsorted(wanted), mode="clip") == wanted
        return held


def with_their_groups(chosen: Mask, groups: NDArray[Any] | None) -> Mask:
    """[B]: the `chosen` bags, and all others of their patients. A bag with no group stands alone."""
    if groups is None or not chosen.any():
        return chosen
    named = set(groups[chosen].tolist()) - {""}
    return chosen | np.fromiter((group in named for group in groups.tolist()), np.bool_, len(groups))


def describe_unscored(found: Mask, unscored: Mask, complete: bool) -> str:
    """A sentence for beside the scores. `found` are the training bags, and `unscored` adds their patients'."""
    count, others = int(found.sum()), int(unscored.sum() - found.sum())
    unknown = (
        "A model from an earlier release does not record its training bags, "
        "so these scores are too high if it was trained on any of these patients."
    )
    if not count:
        return "None of these bags was used to train the model." if complete else unknown
    patients = f", and {others:,} more of the same patients" if others else ""
    bags = f"{count:,} of the {counted(len(found), 'bag')}"
    sentence = f"Predicted but not scored: {bags}, which the model was trained on{patients}."
    return sentence if complete else f"{sentence} {unknown}"


def _slides_in(bags: Bags, chunk: slice) -> tuple[Indices, Indices]:
    """Their offsets, and each one's bag, both counted from the chunk's start."""
    first, last, owners = chunk.start, chunk.stop, np.arange(chunk.stop - chunk.start)
    if bags.slides is not None:
        first, last = bags.slides.bags.searchsorted([first, last])
        owners = bags.slides.bags[first:last] - chunk.start
    offsets = (bags.slides or bags).offsets[first : last + 1]
    return offsets - offsets[0], owners


def _of_slides_and_bags(
    bags: Bags, chunk: slice, instances: Instances, bits: int
) -> tuple[Fingerprints, Fingerprints, Floats]:
    """Fingerprints, cut to the stored bits, and the slides' sketches."""
    offsets, owners = _slides_in(bags, chunk)
    slides, sketches = _summarise(instances, offsets, bits, sketch=bags.width >= _SKETCHED_WIDTH)
    whole = np.zeros(chunk.stop - chunk.start, np.uint64)
    np.add.at(whole, owners, slides)
    return slides & _STORED_BITS, whole & _STORED_BITS, sketches


def _summarise(
    instances: Instances, offsets: Indices, bits: int = 32, *, sketch: bool = False
) -> tuple[Fingerprints, Floats]:
    """A fingerprint sums a hash of each instance, modulo 2^64. Models store both, so neither may ever change."""
    width = instances.shape[1]
    multipliers = _mixed(np.arange(1, width + 1, dtype=np.uint64) * _GOLDEN_RATIO) | np.uint64(1)
    top_bits = multipliers[:, None] >> np.arange(64 - _PROJECTIONS, 64, dtype=np.uint64) & np.uint64(1)
    # In float64, so that a slide's sketch is the same in every fold's model.
    signs = (2.0 * top_bits - 1) / width
    sums = np.zeros(len(instances) + 1, np.uint64)
    projected = np.zeros((len(offsets) - 1 if sketch else 0, _PROJECTIONS))
    done, step = 0, max(1, _CACHED_VALUES // width)
    for piece in in_pieces(instances):
        for start in range(0, len(piece), step):
            rows = piece[start : start + step]
            rows = (_in_float16(rows) if bits == 16 else rows) + np.float32(0)  # the sum makes -0 into 0
            hashes = _mixed(rows.view(np.uint32).astype(np.uint64) @ multipliers + _GOLDEN_RATIO)
            sums[done + 1 : done + 1 + len(rows)] = hashes
            if sketch:
                owners = offsets.searchsorted(np.arange(done, done + len(rows)), side="right") - 1
                np.add.at(projected, owners, rows @ signs)
            done += len(rows)
    sketches = (projected / np.diff(offsets).clip(1)[:, None]).astype(np.float32) if sketch else _NO_SKETCHES
    return np.diff(sums.cumsum(out=sums)[offsets]), sketches


def _in_float16(rows: Floats) -> Floats:
    """What is too large for it stays as it is."""
    with np.errstate(over="ignore"):
        rounded = rows.astype(np.float16).astype(np.float32)
    return np.where(np.isinf(rounded), rows, rounded)


def _mixed(values: Fingerprints) -> Fingerprints:
    """SplitMix64's finaliser, after which every bit depends on all that came in."""
    values = (values ^ values >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return values ^ values >> np.uint64(31)
