"""The generators' settings, and the JSON text in which they travel with bags and models.

That text comes from files that anyone may have written. So every number has a range that bounds time and
memory, and the only encoder that is ever loaded by the name in it is one from a fixed registry.
"""

import json
import re
from dataclasses import asdict, dataclass, field, fields
from typing import Any, ClassVar, Literal

from mipl_runtime._internal.base import InputError

GeneratorName = Literal["row", "sbn", "kmeans", "sift", "timm"]

REGISTRY_NAME = r"[a-z0-9_]{1,80}(\.[A-Za-z0-9_-]{1,80})?"
_COLOUR = ",".join([r"\d{0,3}\.?\d{1,17}"] * 3)
_COLOUR_RULE = "three numbers for red, green and blue, such as 0.5,0.5,0.5"


def _number(default: float, low: float, high: float) -> Any:
    types, noun = ((int,), "a whole number") if isinstance(default, int) else ((int, float), "a number")
    rule = f"{noun} from {low} to {high}"
    return field(
        default=default, metadata={"rule": rule, "holds": lambda x: type(x) in types and low <= x <= high}
    )


def _text(default: str, pattern: str, rule: str, *, optional: bool = False) -> Any:
    """An `optional` text is left out of the JSON while it is empty."""

    def holds(value: object) -> bool:
        return type(value) is str and bool((optional and not value) or re.fullmatch(pattern, value))

    return field(default=default, metadata={"rule": rule, "holds": holds, "optional": optional})


@dataclass(frozen=True)
class Generator:
    name: ClassVar[str]

    def __post_init__(self) -> None:
        for setting in fields(self):
            if not setting.metadata["holds"](value := getattr(self, setting.name)):
                raise InputError(
                    f"the {self.name} generator's {setting.name} must be {setting.metadata['rule']}, "
                    f"not {value!r:.80}"
                )

    def to_json(self) -> str:
        unset = {
            one.name for one in fields(self) if one.metadata.get("optional") and not getattr(self, one.name)
        }
        return json.dumps({"name": self.name} | {k: v for k, v in asdict(self).items() if k not in unset})


@dataclass(frozen=True)
class Row(Generator):
    """`size` instances of 9 values: a row's mean colour, and its differences from the rows beside it."""

    name = "row"
    size: int = _number(8, 1, 1024)


@dataclass(frozen=True)
class Sbn(Generator):
    """Single blob with neighbours: (`size` - 5) ** 2 instances of 15 values."""

    name = "sbn"
    size: int = _number(8, 6, 128)


@dataclass(frozen=True)
class KMeansSeg(Generator):
    """An instance of 6 values, colour and texture, for each segment that k-means finds."""

    name = "kmeans"
    min_segments: int = _number(3, 1, 64)
    max_segments: int = _number(6, 1, 64)
    distortion: float = _number(0.0055, 0, 10)  # the mean squared distance that needs no more segments
    max_side: int = _number(512, 4, 2048)  # a larger image is shrunk to this

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_segments > self.max_segments:
            raise InputError("the kmeans generator's min_segments is above its max_segments")


@dataclass(frozen=True)
class Sift(Generator):
    """`grid` ** 2 instances of 128 values: the SIFT descriptors of patches that tile the image."""

    name = "sift"
    grid: int = _number(5, 1, 32)
    patch_size: int = _number(40, 8, 128)


@dataclass(frozen=True)
class Timm(Generator):
    """`grid` ** 2 instances: what a pretrained network makes of patches that tile the image."""

    name = "timm"
    encoder: str = _text(
        "resnet34.a1_in1k",
        REGISTRY_NAME,
        "a name from timm.list_pretrained(), such as resnet34.a1_in1k",
    )
    grid: int = _number(3, 1, 16)
    patch_size: int = _number(224, 16, 518)
    output: str = _text("logits", "logits|features", "logits or features")
    weights_sha256: str = _text("", "([0-9a-f]{64})?", "a SHA-256 in hexadecimal")  # filled in on first use
    mean: str = _text("", _COLOUR, _COLOUR_RULE, optional=True)  # by default, the encoder's own
    std: str = _text("", _COLOUR, _COLOUR_RULE, optional=True)


@dataclass(frozen=True)
class Tiling(Generator):
    """What `mipl-data extract` did: an instance for each tile of tissue in a whole slide."""

    name = "slides"
    encoder: str = _text("", r"[\w.:/+-]{1,200}", "an encoder's name")  # only a label, unless a REGISTRY_NAME
    weights_sha256: str = _text("", "[0-9a-f]{64}", "a SHA-256 in hexadecimal")
    tile_microns: float = _number(128.0, 4, 100_000)
    tile_pixels: int = _number(224, 16, 2048)
    mean: str = _text("", _COLOUR, _COLOUR_RULE)
    std: str = _text("", _COLOUR, _COLOUR_RULE)


GENERATORS: dict[str, type[Generator]] = {kind.name: kind for kind in (Row, Sbn, KMeansSeg, Sift, Timm)}


def make_generator(name: object, settings: dict[str, Any]) -> Generator:
    """The generator `name`, with its defaults overridden by `settings`."""
    kinds = GENERATORS | {Tiling.name: Tiling}
    if not isinstance(name, str) or name not in kinds:
        raise InputError(f"the generator {name!r:.80} is not one of {', '.join(GENERATORS)}")
    known = [setting.name for setting in fields(kinds[name])]
    if unknown := [setting for setting in settings if setting not in known]:
        raise InputError(f"the {name} generator has no setting {unknown[0]!r:.80}, only {', '.join(known)}")
    return kinds[name](**settings)


def parse_generator(text: str) -> Generator:
    """The inverse of `to_json`. Every setting must be there: a default is no record of what was used."""
    settings = _parse(text)
    generator = make_generator(
        settings.get("name"), {key: settings[key] for key in settings.keys() - {"name"}}
    )
    if missing := [name for name in _parse(generator.to_json()) if name not in settings]:
        raise InputError(f"the {generator.name} generator's settings lack {missing[0]}")
    return generator


def check_same_generator(of_bags: str, of_model: str) -> None:
    """Features of one width from other settings would be classified without complaint, and wrongly."""
    name, ours, theirs = first_difference(of_bags, of_model)
    if name is None:
        return
    if _parse(of_model).get("name") == Tiling.name:
        remedy = "extract them with the model's settings, or give mipl-infer the slides"
    else:
        remedy = "build them with the model's settings, or give mipl-infer the images"
    raise InputError(
        f"these bags were made with generator {name} {ours!r:.80}, but the model's with {theirs!r:.80}: {remedy}"
    )


def first_difference(one: str, other: str) -> tuple[str | None, object, object]:
    """A setting in which two generators' JSON texts differ, and its value in each."""
    ours, theirs = _parse(one), _parse(other)
    for name in ("name", *theirs, *ours):
        if ours.get(name) != theirs.get(name):
            return name, ours.get(name), theirs.get(name)
    return None, None, None


def _parse(text: str) -> dict[str, Any]:
    try:
        settings = json.loads(text)
    except (ValueError, TypeError, RecursionError):
        settings = None
    if not isinstance(settings, dict):
        raise InputError(f"the generator's settings are not a JSON object: {text!r:.80}")
    return settings
