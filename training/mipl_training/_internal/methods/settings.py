"""What every method's settings are made of. `catalogue.py` lists each method's own. None needs torch."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self, get_args, get_origin, get_type_hints

import numpy as np

from mipl_runtime._internal.base import Indices, InputError
from mipl_runtime._internal.model import Architecture, Encoder

Preset = Literal["mnist", "fmnist", "birdsong", "sival", "crc", "crc-sift"]
# What tells a bag's class: a few instances, a minority of them, or much of the bag. It is unclear if
# a linear probe finds nothing that holds on other bags.
Extent = Literal["focal", "patchy", "wide", "unclear"]
Standardising = Literal["always", "early", "never"]
SettingValues = dict[str, Any]  # settings by name

CHANNELS = (16, 32)  # of the image encoder's two convolutions
_BAGS_PER_FEATURE = 8  # with fewer, a model readily learns its bags by heart


class Rule(NamedTuple):
    wording: str  # completes "must be"
    holds: Callable[[Any], bool]


POSITIVE = Rule("a positive number", lambda value: 0 < value < math.inf)
NOT_NEGATIVE = Rule("a number, 0 or more", lambda value: 0 <= value < math.inf)
UNDER_ONE = Rule("under 1", lambda value: value < 1)


def at_most(limit: float) -> Rule:
    return Rule(f"at most {limit}", lambda value: value <= limit)


class Setting(NamedTuple):
    """A field that is written `Annotated[kind, help, *rules]`. A number needs at least one rule."""

    kind: Any
    help: str
    rules: tuple[Rule, ...]

    def parse(self, text: str) -> Any:
        """Raises KeyError or ValueError for text that is not of this kind."""
        if self.kind is bool:
            return {"true": True, "false": False}[text]
        return self.kind(text) if self.kind in (int, float) else text

    def broken_rule(self, value: object) -> str | None:
        if get_origin(self.kind) is Literal:
            choices = get_args(self.kind)
            return None if value in choices else f"one of {', '.join(choices)}"
        if self.kind is bool:
            return None if isinstance(value, bool) else "a bool"
        if type(value) not in (int, self.kind):
            return "a whole number" if isinstance(value, float) else self.rules[0].wording
        return next((rule.wording for rule in self.rules if not rule.holds(value)), None)


class Survey(NamedTuple):
    """The facts of the training bags that defaults may depend on. True labels are not among them."""

    sizes: Indices  # [B]
    width: int
    class_count: int
    false_labels: int  # r: the mean number for a bag, brought within 1 to 3
    encoder: Encoder
    preset: Preset
    candidate_count: float  # in the mean bag
    extent: Callable[[], Extent]  # measured only when it is asked for
    has_votes: bool  # whether the sheet says what each of several readers said

    @property
    def bag_count(self) -> int:
        return len(self.sizes)

    @property
    def has_few_bags(self) -> bool:
        return self.bag_count < _BAGS_PER_FEATURE * self.width

    @property
    def step_size(self) -> int:
        """64 bags, or fewer for a small set, which would otherwise get too few steps."""
        return min(64, max(16, self.bag_count // 8))

    @property
    def image(self) -> bool:
        return self.encoder == "image"

    @property
    def family(self) -> str:
        """The preset, with crc-sift as crc."""
        return self.preset.removesuffix("-sift")

    def by_false_labels(self, **rows: tuple[float, float, float]) -> Any:
        """The entry of a published table, which has a row for each family and a column for each r."""
        return rows[self.family][self.false_labels - 1]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A method has the fields of its subclass. Any other is refused, so that none is silently ignored.

    A checkpoint from before a field was added gets the field's own default. So a new field's default keeps
    the earlier behaviour, and `defaults` gives the value for new runs.
    """

    model: ClassVar[str]  # "module.Class" in this folder; by name, so that it is imported only when used

    method: str
    seed: Annotated[
        int,
        "The seed of the starting weights, the noise and the order of bags, but not of the splits. Default: 0.",
        NOT_NEGATIVE,
        Rule("under 2**32", lambda value: value < 2**32),
    ] = 0
    epochs: Annotated[
        int,
        "How many times training passes over the bags. Default: 50 or 100 for promipl, or 30 on images.",
        POSITIVE,
    ]
    ordinal: Annotated[
        bool,
        "Treat the classes as grades, in the order of the class map, the bag file or a natural sort. Readers "
        "are then expected to confuse neighbouring grades. Default: off.",
    ] = False

    def __post_init__(self) -> None:
        for name, setting in settings_of(type(self)).items():
            if rule := setting.broken_rule(getattr(self, name)):
                raise self.refusal(name, rule)

    def refusal(self, name: str, rule: str) -> InputError:
        return InputError(f"{option_name(name)} must be {rule}, not {getattr(self, name)!r}")

    @classmethod
    def defaults(cls, data: Survey) -> SettingValues:
        """For the fields that have no default of their own, or another on these bags."""
        raise NotImplementedError

    @classmethod
    def choose(cls, data: Survey, chosen: Mapping[str, Any]) -> Self:
        """The defaults for `data`, then `chosen`, which names the method."""
        own = settings_of(cls)
        if foreign := [name for name in chosen if name not in own and name != "method"]:
            raise InputError(f"{chosen['method']} has no {option_name(foreign[0])}")
        surveyed: SettingValues = {name: getattr(data, name) for name in ("encoder", "preset") if name in own}
        if "readers" in own:
            surveyed["readers"] = data.has_votes
        return cls(**surveyed | cls.defaults(data) | dict(chosen))

    def architecture(self, width: int, class_count: int) -> Architecture:
        return Architecture(width, class_count)


@dataclass(frozen=True, kw_only=True)
class PresetSettings(Settings):
    """Of a method whose authors published settings for each benchmark."""

    preset: Annotated[
        Preset,
        "Take the method's published settings for this benchmark. Default: the one most like the data.",
    ]


@dataclass(frozen=True, kw_only=True)
class GradientSettings(Settings):
    """Of a method that descends a gradient, some bags at a step. Any other takes all the bags at once."""

    batch_size: Annotated[
        int,
        "How many bags each training step takes. Default: 16 to 128 for promipl, by the number of bags.",
        POSITIVE,
    ]
    learning_rate: Annotated[
        float,
        "The learning rate at the first epoch, from which it falls. Default: 0.003 for promipl, or 0.01 on many bags.",
        POSITIVE,
    ]


# Settings that several methods have. An option has one type and one help text.
EmbeddingWidth = Annotated[
    int, "The number of values that the encoder makes of an instance. Default: 128 for promipl.", POSITIVE
]
MinTemperature = Annotated[
    float,
    "The attention's temperature falls to this value. A lower one attends to fewer instances. "
    "Default: 1 for promipl, or 0.35 to 0.5 where the scores are standardised.",
    POSITIVE,
]
EntropyWeight = Annotated[
    float,
    "The weight of the posterior's entropy in the bound, or for demipl of the attention's. "
    "Default: 1, or 0.001 for demipl.",
    NOT_NEGATIVE,
]
ReconstructionWeight = Annotated[
    float, "The weight of the candidate set's likelihood in the bound. Default: 1 for promipl.", NOT_NEGATIVE
]
AttentionWidth = Annotated[int, "The width of the attention's gate. Default: 64.", POSITIVE]
Readers = Annotated[
    bool,
    "Count each reader's vote; promipl also learns how far to trust each reader. --no-readers unites a bag's "
    "readings into one candidate set. Default: on if the sheet says what each of several readers said.",
]
WeightDecay = Annotated[
    float,
    "How strongly the weight matrices are pulled towards zero. Default: 0.3 to 2 for promipl.",
    NOT_NEGATIVE,
]


@dataclass(frozen=True, kw_only=True)
class AttentionSettings(GradientSettings):
    """Of a method with the network that is exported: encode, score, pool, classify."""

    step_bytes: ClassVar[int] = 512 << 20  # what a step of the default size may hold

    sample_instances: Annotated[
        int,
        "Train on at most this many random instances of a bag at each step. Default: 0, for all.",
        NOT_NEGATIVE,
    ] = 0
    weight_decay: WeightDecay = 1e-4
    dropout: Annotated[
        float,
        "The share of each instance's embedding that is zeroed in training. Default: 0.1 to 0.4 for promipl.",
        NOT_NEGATIVE,
        UNDER_ONE,
    ] = 0.5
    encoder: Annotated[
        Encoder,
        "Whether an instance is a vector of features, or an image of 28 x 28 pixels. Default: image if there "
        "are 784 values and they vary as neighbouring pixels do, and otherwise features.",
    ]

    @classmethod
    def choose(cls, data: Survey, chosen: Mapping[str, Any]) -> Self:
        settings = super().choose(data, chosen)
        if "batch_size" in chosen:
            return settings
        return replace(settings, batch_size=min(settings.batch_size, settings._bags_that_fit(data)))

    def _bags_that_fit(self, data: Survey) -> int:
        """How many bags of the mean size have their input and activations within `step_bytes`."""
        architecture = self.architecture(data.width, data.class_count)
        floats = 3 * data.width + 16 * max(architecture.layers) + 8 * (architecture.head_count - 1)
        sizes = np.minimum(data.sizes, self.sample_instances or data.sizes.max())
        return max(1, int(self.step_bytes / (4 * floats * sizes.mean())))


def settings_of(kind: type[Settings]) -> dict[str, Setting]:
    """The fields that a user may choose, by name."""
    found = {}
    for name, hint in get_type_hints(kind, include_extras=True).items():
        if get_origin(hint) is Annotated:
            value_kind, text, *rules = get_args(hint)
            found[name] = Setting(value_kind, text, tuple(rules))
    return found


def option_name(setting: str) -> str:
    return "--" + setting.replace("_", "-")
