"""The methods by name, with the settings of those that promipl is compared with. docs/methods.md gives their sources.

To add a method, write its `Model` in a module of this folder, and its settings here. The commands take their
options from these fields.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

from mipl_runtime._internal.base import InputError
from mipl_runtime._internal.model import Architecture
from mipl_training._internal.methods.promipl_settings import PromiplPlusSettings, PromiplSettings
from mipl_training._internal.methods.settings import (
    CHANNELS,
    NOT_NEGATIVE,
    POSITIVE,
    AttentionSettings,
    AttentionWidth,
    EmbeddingWidth,
    EntropyWeight,
    GradientSettings,
    MinTemperature,
    PresetSettings,
    Readers,
    ReconstructionWeight,
    Settings,
    SettingValues,
    Survey,
    WeightDecay,
)

InhibitionWeight = Annotated[
    float,
    "The weight of elimipl's and lws's penalty on classes that are not candidates. Default: the published one.",
    NOT_NEGATIVE,
]

_RELEASED_CHANNELS = (20, 50)
_STANDARDISED_BAGS = 16  # the fewest that fastmipl can standardise across


@dataclass(frozen=True, kw_only=True)
class AbmilSettings(AttentionSettings):
    model = "abmil.Abmil"

    embedding_width: EmbeddingWidth = 128
    attention_width: AttentionWidth = 64
    readers: Readers = False

    @classmethod
    def defaults(cls, data: Survey) -> SettingValues:
        return {
            "epochs": 30 if data.image else 50,
            "batch_size": data.step_size,
            "learning_rate": 3e-3,
            "weight_decay": 2.0 if data.has_few_bags and not data.image else 0.3,
            "dropout": 0.25,
        }

    def architecture(self, width: int, class_count: int) -> Architecture:
        return Architecture(
            width,
            class_count,
            channels=CHANNELS if self.encoder == "image" else (),
            layers=(self.embedding_width,),
            attention_width=self.attention_width,
            standardize=False,
        )


@dataclass(frozen=True, kw_only=True)
class ReleasedSettings(AttentionSettings, PresetSettings):
    """What DEMIPL and its successors share. They were published with one bag a step."""

    embedding_width: EmbeddingWidth

    @classmethod
    def defaults(cls, data: Survey) -> SettingValues:
        embedding_width = 512 if data.family == "crc" else 128
        return {"epochs": 100, "batch_size": 16, "learning_rate": 0.01, "embedding_width": embedding_width}

    def architecture(self, width: int, class_count: int) -> Architecture:
        return Architecture(
            width,
            class_count,
            channels=_RELEASED_CHANNELS if self.encoder == "image" else (),
            layers=(self.embedding_width,),
            scorer="tied",
            attention_width=128,
            bounded_logits=True,
        )


@dataclass(frozen=True, kw_only=True)
class AnnealedSettings(ReleasedSettings):
    """Of those among them whose temperature falls."""

    min_temperature: MinTemperature

    @classmethod
    def defaults(cls, data: Survey) -> SettingValues:
        return super().defaults(data) | {"min_temperature": 0.5 if data.family == "crc" else 0.1}


@dataclass(frozen=True, kw_only=True)
class PromiplPaperSettings(AnnealedSettings):
    model = "promipl_paper.PromiplPaper"

    entropy_weight: EntropyWeight = 1.0
    reconstruction_weight: ReconstructionWeight = 1.0

    @classmethod
    def defaults(cls, data: Survey) -> SettingValues:
        values = super().defaults(data) | {
            "epochs": {"birdsong": 200, "sival": 200, "crc": 300}.get(data.family, 100),
            "min_temperature": {"birdsong": 0.05, "sival": 0.05, "crc": 0.5}.get(data.family, 5.0),
        }
        if data.family == "mnist":
            values["learning_rate"] = data.by_false_labels(mnist=(0.005, 0.005, 0.0085))
        return values


@dataclass(frozen=True, kw_only=True)
class DemiplSettings(ReleasedSettings):
    model = "released.Demipl"

    entropy_weight: EntropyWeight = 1e-3

    @classmethod
    def defaults(cls, data: Survey) -> SettingValues:
        values = super().defaults(data) | {"epochs": 200 if data.family in ("sival", "crc") else 100}
        if data.family == "mnist":
            values |= {
                "embedding_width": 500,
                "learning_rate": data.by_false_labels(mnist=(0.01, 0.01, 0.05)),
            }
        return values

    def architecture(self, width: int, class_count: int) -> Architecture:
        return replace(super().architecture(width, class_count), standardize=False, sigmoid_weights=True)


@dataclass(frozen=True, kw_only=True)
class ElimiplSettings(ReleasedSettings):
    model = "released.Elimipl"

    sparsity_weight: Annotated[
        float, "The weight of elimipl's penalty on the candidates. Default: the published one.", NOT_NEGATIVE
    ]
    inhibition_weight: InhibitionWeight

    @classmethod
    def defaults(cls, data: Survey) -> SettingValues:
        even, rising, tens = (0.01, 0.01, 0.01), (0.01, 0.01, 0.05), (10.0, 10.0, 10.0)
        return super().defaults(data) | {
            "learning_rate": data.by_false_labels(
                mnist=(0.05, 0.05, 0.05), fmnist=rising, birdsong=even, sival=rising, crc=even
            ),
            "sparsity_weight": data.by_false_labels(
                mnist=(1.0, 1.0, 0.1), fmnist=(1.0, 1.0, 1.0), birdsong=tens, sival=tens, crc=tens
            ),
            "inhibition_weight": {"mnist": 0.1, "fmnist": 0.5}.get(data.family, 10.0),
        }

    def architecture(self, width: int, class_count: int) -> Architecture:
        return replace(super().architecture(width, class_count), standardize=False)


@dataclass(frozen=True, kw_only=True)
class MiplmaSettings(AnnealedSettings):
    model = "released.Miplma"

    margin_weight: Annotated[
        float, "The weight of miplma's margin loss. Default: the published one.", NOT_NEGATIVE
    ] = 1.0

    @classmethod
    def defaults(cls, data: Survey) -> SettingValues:
        values = super().defaults(data) | {"epochs": 200 if data.family == "crc" else 100}
        if data.family == "mnist":
            values["margin_weight"] = data.by_false_labels(mnist=(0.05, 0.1, 0.01))
        return values


@dataclass(frozen=True, kw_only=True)
class CdlSettings(AnnealedSettings):
    model = "released.Cdl"

    def architecture(self, width: int, class_count: int) -> Architecture:
        return replace(super().architecture(width, class_count), bounded_logits=False)


@dataclass(frozen=True, kw_only=True)
class FastmiplSettings(AttentionSettings, PresetSettings):
    model = "fastmipl.Fastmipl"
    step_bytes = 8 << 30  # it was published with all of a benchmark's bags in one step

    draws: Annotated[
        int,
        "How many times fastmipl draws its weights at each step. Default: the published number.",
        POSITIVE,
    ]

    @classmethod
    def defaults(cls, data: Survey) -> SettingValues:
        slow = (5e-4, 5e-4, 5e-4)
        return {
            "epochs": 200 if data.family.endswith("mnist") else 500,
            "batch_size": data.bag_count,
            "learning_rate": data.by_false_labels(
                mnist=slow,
                fmnist=slow,
                birdsong=(1e-3, 2e-3, 5e-3),
                sival=(2e-3, 5e-3, 5e-3),
                crc=(1e-3, 1e-3, 1e-3),
            ),
            "draws": data.by_false_labels(
                mnist=(40, 30, 50),
                fmnist=(30, 40, 20),
                birdsong=(10, 20, 30),
                sival=(30, 20, 30),
                crc=(10, 10, 10),
            ),
        }

    @classmethod
    def choose(cls, data: Survey, chosen: Mapping[str, Any]) -> Self:
        settings = super().choose(data, chosen)
        if settings.batch_size < min(_STANDARDISED_BAGS, data.bag_count):
            raise InputError(
                f"fastmipl standardises across a step's bags, so it needs {_STANDARDISED_BAGS}: "
                "raise --batch-size, with --sample-instances"
            )
        return settings

    def architecture(self, width: int, class_count: int) -> Architecture:
        image = self.encoder == "image"
        for_features = {"sival": (512, 1024, 256), "crc-sift": (1024, 512, 64)}.get(self.preset, (512, 256))
        return Architecture(
            width,
            class_count,
            channels=_RELEASED_CHANNELS if image else (),
            layers=(256, 128) if image else for_features,
            scorer="linear",
            attention_width=0,
            heads="class",
            standardize=False,
        )


@dataclass(frozen=True, kw_only=True)
class MiplgpSettings(GradientSettings, PresetSettings):
    model = "miplgp.Miplgp"

    inducing_points: Annotated[
        int,
        "The number of points through which miplgp conditions on its training instances. Default: 1000.",
        POSITIVE,
    ] = 1000

    @classmethod
    def defaults(cls, data: Survey) -> SettingValues:
        # A step is an exact GP on about 600 instances.
        batch_size = max(1, 600 * data.bag_count // int(data.sizes.sum()))
        steps = 500 if data.family.endswith("mnist") else 50
        epochs = max(1, round(steps * batch_size / data.bag_count))
        return {"epochs": epochs, "batch_size": batch_size, "learning_rate": 0.1}


@dataclass(frozen=True, kw_only=True)
class LinearSettings(GradientSettings, PresetSettings):
    weight_decay: WeightDecay


class ProdenSettings(LinearSettings):
    model = "linear.Proden"

    @classmethod
    def defaults(cls, data: Survey) -> SettingValues:
        if data.image:
            return {"epochs": 500, "batch_size": 256, "learning_rate": 1e-3, "weight_decay": 1e-5}
        return {"epochs": 500, "batch_size": 100, "learning_rate": 1e-2, "weight_decay": 1e-4}


class RcSettings(LinearSettings):
    model = "linear.Rc"

    @classmethod
    def defaults(cls, data: Survey) -> SettingValues:
        return {"epochs": 250, "batch_size": 256, "learning_rate": 1e-3, "weight_decay": 1e-5}


@dataclass(frozen=True, kw_only=True)
class LwsSettings(LinearSettings):
    model = "linear.Lws"

    inhibition_weight: InhibitionWeight = 1.0

    @classmethod
    def defaults(cls, data: Survey) -> SettingValues:
        return {"epochs": 250, "batch_size": 256, "learning_rate": 0.1, "weight_decay": 1e-3}


class CavlSettings(LinearSettings):
    model = "linear.Cavl"

    @classmethod
    def defaults(cls, data: Survey) -> SettingValues:
        return {"epochs": 250, "batch_size": 64, "learning_rate": 1e-3, "weight_decay": 1e-3}


class PlAggdSettings(PresetSettings):
    model = "pl_aggd.PlAggd"

    @classmethod
    def defaults(cls, data: Survey) -> SettingValues:
        return {"epochs": 10}


# The partial-label baselines see a bag as one vector, and their names end with how it is made.
_REDUCED: dict[str, type[Settings]] = {
    "proden": ProdenSettings,
    "rc": RcSettings,
    "lws": LwsSettings,
    "cavl": CavlSettings,
    "pl-aggd": PlAggdSettings,
}
METHODS: dict[str, type[Settings]] = {
    "promipl": PromiplSettings,
    "promipl-plus": PromiplPlusSettings,
    "abmil": AbmilSettings,
    "promipl-paper": PromiplPaperSettings,
    "demipl": DemiplSettings,
    "elimipl": ElimiplSettings,
    "miplma": MiplmaSettings,
    "cdl": CdlSettings,
    "fastmipl": FastmiplSettings,
    "miplgp": MiplgpSettings,
    **{f"{name}-{reduction}": kind for name, kind in _REDUCED.items() for reduction in ("mean", "maxmin")},
}
