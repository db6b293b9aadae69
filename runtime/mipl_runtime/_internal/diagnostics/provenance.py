"""How a model's training bags were made, and bringing other bags into the same form, or refusing them.

Many extractors, scales and orders of columns give features of one width, so nothing else would notice.
"""

import re
import shlex
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from mipl_runtime._internal.bags import Bags, ModelClasses, merge_groups, plain
from mipl_runtime._internal.base import BagError, InputError

_COLUMNS = "columns "  # a table's extractor is this, then its features' names

_UNKNOWN = "unknown"
_PREFIX = "features."  # of its entries among a model's texts
_SCALE_TOLERANCE = 1.2  # tiles of 224 and of 256 pixels pass at one magnification; the next is twice as fine
_CODE_HASH = re.compile(r"-[0-9a-f]{8}$")  # which STAMP puts after an extractor's name


@dataclass(frozen=True)
class Provenance:
    """The fields are those of `Bags`. What either side does not declare cannot be compared."""

    width: int
    generator: str | None = None
    extractor: str | None = None
    columns: tuple[str, ...] = ()
    excluded: tuple[str, ...] = ()  # by number, of features that have no names
    bag_by: str | None = None
    tile_microns: float | None = None

    @classmethod
    def of(cls, bags: Bags) -> Self:
        return cls(
            bags.width,
            bags.generator,
            _named_extractor(bags.extractor),
            bags.columns or _listed_columns(bags.extractor),
            bags.excluded if bags.columns is None and all(map(str.isdecimal, bags.excluded)) else (),
            "group" if bags.bag_by == "group" else None,
            bags.tile_microns,
        )

    @classmethod
    def stored_in(
        cls, width: int, generator: str | None, extractor: str | None, texts: Mapping[str, Sequence[str]]
    ) -> Self:
        """From a checkpoint or a model file. A model of the first release lists its columns as its extractor."""
        columns, excluded, bag_by, scale = (
            tuple(texts.get(_PREFIX + name, ())) for name in ("columns", "excluded", "bag_by", "tile_microns")
        )
        try:
            microns = float(scale[0]) if scale else None
        except ValueError:
            raise InputError("is damaged: the size of its tiles is not a number") from None
        columns, grouping = columns or _listed_columns(extractor), next(iter(bag_by), None)
        return cls(width, generator, _named_extractor(extractor), columns, excluded, grouping, microns)

    @property
    def texts(self) -> dict[str, tuple[str, ...]]:
        texts = {
            "columns": self.columns,
            "excluded": self.excluded,
            "bag_by": (self.bag_by,) if self.bag_by else (),
            "tile_microns": (repr(self.tile_microns),) if self.tile_microns else (),
        }
        return {_PREFIX + name: values for name, values in texts.items() if values}

    def classes(self, names: Sequence[str]) -> ModelClasses:
        """The model's class names, by which `Bags.with_classes` calls `adapt`."""
        classes = ModelClasses(names)
        classes.adapt = self.adapt
        return classes

    def adapt(self, bags: Bags) -> Bags:
        """With the model's columns in its order, and a bag for each patient if it had that. Twice is as once."""
        if not len(bags):
            return bags
        self._check_source(Provenance.of(bags))
        if self.columns:
            listed = _listed_columns(bags.extractor)
            if bags.columns is None and len(listed) == bags.width:
                bags = replace(bags, columns=listed)
            bags = bags.with_columns(self.columns)
        elif self.excluded and (bags.excluded or bags.width == self.width + len(self.excluded)):
            bags = bags.without_columns(self.excluded)
        return merge_groups(bags) if self.bag_by and bags.bag_by is None else bags

    def _check_source(self, other: "Provenance") -> None:
        """Refuse features that are known to come from another generator, extractor or scale."""
        if other.generator and self.generator and other.generator != self.generator:
            from mipl_runtime._internal.imaging import check_same_generator

            check_same_generator(other.generator, self.generator)
        if cause := self._source_differs(other):
            raise InputError(cause)
        if unconfirmed := self.unconfirmed_source(other):
            warnings.warn(unconfirmed, stacklevel=1)

    def unconfirmed_source(self, other: "Provenance") -> str | None:
        """With the remedy, if only one side records a generator and the other does not name that source."""
        ours, theirs = (_source_name(one.generator, one.extractor) for one in (self, other))
        if bool(self.generator) == bool(other.generator) or _key(ours) == _key(theirs):
            return None
        known, unknown = ("these", "the model's") if other.generator else ("the model's", "these")
        return (
            f"{known} bags came from the generator {other.generator or self.generator:.300}, but {unknown} bags do "
            "not say how they were made: the results hold only if it was the same way, which "
            f"--alias {shlex.quote(f'{theirs:.200}={ours:.200}')} declares"
        )

    def _source_differs(self, other: "Provenance") -> str | None:
        """How the `other` features' extractor or scale differs from these, with the remedy."""
        if other.extractor and self.extractor and _key(other.extractor) != _key(self.extractor):
            theirs, ours = other.extractor[:200], self.extractor[:200]
            alias = shlex.quote(f"{theirs}={ours}")
            return (
                f"has features from {theirs!r}, but the training bags' came from {ours!r}: extract them with "
                f"that, or if these are two names for one extractor give --alias {alias}"
            )
        if other.tile_microns and self.tile_microns:
            low, high = sorted((other.tile_microns, self.tile_microns))
            if high > _SCALE_TOLERANCE * low:
                theirs, ours = _scale_name(other.tile_microns), _scale_name(self.tile_microns)
                return (
                    f"has tiles of {theirs}, but the training bags' were {ours}: extract them at that scale, "
                    f"or if the files declare it wrongly give --alias {theirs}={ours}"
                )
        return None

    def mismatch(self, other: "Provenance") -> str | None:
        """Why two models cannot be given the same features."""
        if self.width != other.width:
            return f"they take {self.width} and {other.width} features"
        for ours, theirs, cause in (
            (self.generator, other.generator, "their bags come from different generators"),
            (
                list(map(plain, self.columns)),
                list(map(plain, other.columns)),
                "they take different columns, or the same in another order",
            ),
            (set(self.excluded), set(other.excluded), "they leave out different columns"),
        ):
            if ours and theirs and ours != theirs:
                return cause
        if self._source_differs(other):
            return "their features come from different extractors, or from tiles of different sizes"
        return None

    def naming_column(self, error: BagError) -> BagError:
        """With the name of the feature that it gives by number, if the features have names."""
        found = re.search(r"feature (\d+)", error.cause)
        if found is None or int(found[1]) >= len(self.columns):
            return error
        named = f"column {self.columns[int(found[1])][:80]!r}"
        return BagError(error.bag, error.cause.replace(found[0], named, 1))


def with_aliases(bags: Bags, aliases: Sequence[str]) -> Bags:
    """Each alias, THEIRS=OURS, renames the bags' extractor, one of their columns, or their scale (256um=128um)."""
    names = {}
    for alias in aliases:
        old, _, new = alias.partition("=")
        if not old.strip() or not new.strip():
            raise InputError(f"--alias takes two names, such as resnet50=resnet50_imagenet, not {alias!r}")
        names[_key(old)] = new.strip()
    if not names:
        return bags
    if source := names.get(_key(_source_name(bags.generator, _named_extractor(bags.extractor)))):
        unknown = _key(source) == _UNKNOWN
        bags = replace(bags, extractor=None, generator=None) if unknown else replace(bags, extractor=source)
    if columns := bags.columns or _listed_columns(bags.extractor):
        renamed = tuple(names.get(_key(name), name) for name in columns)
        if len(set(map(plain, renamed))) < len(set(map(plain, columns))):
            raise InputError("--alias gives two of its columns the same name")
        bags = replace(bags, columns=renamed)
    if bags.tile_microns and (scale := names.get(_key(_scale_name(bags.tile_microns)))):
        if not re.fullmatch(r"[1-9]\d*(\.\d+)?um", scale):
            raise InputError(f"--alias takes a tile's side such as 128um, not {scale!r}")
        bags = replace(bags, tile_microns=float(scale.removesuffix("um")))
    return bags


def _source_name(generator: str | None, extractor: str | None) -> str:
    """What `--alias` calls the source of some features."""
    named = re.search(r'"name": *"(\w+)"', generator or "")
    return extractor or (named[1] if named else "generator" if generator else _UNKNOWN)


def _named_extractor(extractor: str | None) -> str | None:
    return None if not extractor or extractor.startswith(_COLUMNS) else extractor


def _listed_columns(extractor: str | None) -> tuple[str, ...]:
    if extractor and extractor.startswith(_COLUMNS):
        return tuple(extractor.removeprefix(_COLUMNS).split(", "))
    return ()


def _key(name: str) -> str:
    return plain(_CODE_HASH.sub("", name))


def _scale_name(microns: float) -> str:
    return f"{microns:.4g}um"
