"""The settings of promipl and promipl-plus, and how their defaults follow from the training bags."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Self

from mipl_runtime._internal.model import Architecture, Heads
from mipl_training._internal.methods.settings import (
    CHANNELS,
    NOT_NEGATIVE,
    POSITIVE,
    UNDER_ONE,
    AttentionSettings,
    AttentionWidth,
    EmbeddingWidth,
    EntropyWeight,
    MinTemperature,
    Readers,
    ReconstructionWeight,
    Rule,
    SettingValues,
    Standardising,
    Survey,
    at_most,
)

_SPARE_INSTANCES = 16  # in the mean bag; a smaller one needs all its instances
_SAMPLE_BASE = 4  # a step takes the root of this times the mean size: 20 of 100 instances, 200 of 10,000
_MANY_CANDIDATES = 1.75  # in the mean bag
_LARGE_BAG = 100  # instances
_AMPLE_BAGS_PER_FEATURE = 256  # with more, it is likelier to learn too little
_VALIDATION_SHARE = 0.15


def _quick_step_size(data: Survey) -> int:
    """Up to twice the usual size for thousands of bags, since a step of 64 small ones is nearly all overhead."""
    return max(data.step_size, min(128, math.ceil(data.bag_count / 24)))


def _last_temperature(data: Survey) -> float:
    """For standardised scores."""
    return 0.35 if data.sizes.mean() >= _LARGE_BAG else 0.5


def _instance_dropout(data: Survey) -> float:
    """The larger the bags, the more they can spare: a step keeps half of 64, and a quarter of 256 or more."""
    kept = math.sqrt(_SPARE_INSTANCES / data.sizes.mean())
    return round(min(max(1 - kept, 0.0), 0.75), 2)


@dataclass(frozen=True, kw_only=True)
class PromiplSettings(AttentionSettings):
    model = "promipl.Promipl"

    layers: Annotated[
        int,
        "The number of dense layers in the encoder, 1 or 2. Default: 1, or 2 with eight bags for each feature.",
        POSITIVE,
        Rule("1 or 2", lambda value: value <= 2),
    ] = 1
    embedding_width: EmbeddingWidth = 128
    attention_width: AttentionWidth = 64
    heads: Annotated[
        Heads,
        "Whether the classes share one attention map, or each has its own. Default: chosen for the bags.",
    ] = "shared"
    standardize: Annotated[
        bool, "Standardise the attention scores within each bag. Default: chosen for the bags."
    ] = True
    min_temperature: MinTemperature = 0.5
    entropy_weight: EntropyWeight = 1.0
    reconstruction_weight: ReconstructionWeight = 1.0
    readers: Readers = False
    fairness_weight: Annotated[
        float,
        "The weight of the pull towards every false label being equally likely. Default: 1.",
        NOT_NEGATIVE,
    ] = 0.0
    instance_dropout: Annotated[
        float,
        "The share of a bag's instances that each step leaves out. Default: more for larger bags, and 0 "
        "up to 16 instances.",
        NOT_NEGATIVE,
        UNDER_ONE,
    ] = 0.0
    withheld: Annotated[
        float,
        "The share of the training bags that first serve as validation bags, on which the probabilities are "
        "calibrated. Default: 0.15, or 0 for promipl on images.",
        NOT_NEGATIVE,
        at_most(0.5),
    ] = 0.0
    annealing: Annotated[
        bool,
        "Start the attention's temperature at 5 and let it fall. Default: on where the scores are standardised.",
    ] = True
    standardize_logits: Annotated[
        Standardising,
        "When training standardises each class's logit over the bags, which keeps a run off false labels but "
        "hinders middle grades. Default: never for promipl, "
        "unless the bags have many false labels or are images.",
    ] = "always"
    kept_instances: Annotated[
        int,
        "How many telling instances of each bag a linear probe finds, which no step leaves out. "
        "Default: 8 for promipl where few instances tell the class, and else 0.",
        NOT_NEGATIVE,
        at_most(1000),
    ] = 0
    feature_noise: Annotated[
        float,
        "The noise that training adds to each feature, as a share of the features' deviation along their main "
        "directions. Default: up to 0.33 for promipl with under eight bags for each feature, and else 0.",
        NOT_NEGATIVE,
    ] = 0.0
    bag_noise: Annotated[
        float,
        "How far training moves all of a bag's instances together, as another stain would, as a share of their "
        "spread. Default: 0.25 for promipl on few bags "
        "where many instances tell the class, and else 0.",
        NOT_NEGATIVE,
    ] = 0.0
    wrong_labels: Annotated[
        float,
        "The share of the bags whose candidates are presumed to be random. Default: 0.05 for promipl on "
        "features, or 0 with many false labels.",
        NOT_NEGATIVE,
        at_most(0.5),
    ] = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.kept_instances and self.standardize:
            raise self.refusal("kept_instances", "0 with --standardize, whose statistics need an even sample")

    @property
    def samples_bags(self) -> bool:
        """Whether a step reads only its sample of each bag. The form that always standardises its logits reads
        them whole and then drops instances, by draws that its stopped runs must be able to go on with."""
        return self.instance_dropout > 0 and (self.kept_instances > 0 or self.standardize_logits != "always")

    @classmethod
    def choose(cls, data: Survey, chosen: Mapping[str, Any]) -> Self:
        """The defaults that go with a named setting follow it."""
        if data.image or chosen["method"] != "promipl":
            return super().choose(data, chosen)
        follows: SettingValues = {}
        if chosen.get("standardize"):
            follows = {"kept_instances": 0, "annealing": True, "min_temperature": _last_temperature(data)}
        elif chosen.get("kept_instances") or "standardize" in chosen:
            follows = {"standardize": False, "annealing": False, "min_temperature": 1.0}
        if (follows | dict(chosen)).get("kept_instances") == 0:
            follows["instance_dropout"] = _instance_dropout(
                data
            )  # a smaller sample would often lose the lesion
        if chosen.get("ordinal") and not data.has_few_bags and data.candidate_count > _MANY_CANDIDATES:
            follows["standardize_logits"] = "early"  # or a middle grade could never win
        return super().choose(data, follows | dict(chosen))

    def reasons(self) -> list[str]:
        """Whole sentences on the settings that differ most between sets of bags, and what each is for."""
        maps = "one attention map" if self.heads == "shared" else "an attention map for each class"
        said = [f"The network has {('one dense layer', 'two dense layers')[self.layers - 1]} and {maps}."]
        taken = f"Each step took about {1 - self.instance_dropout:.0%} of a bag"
        if self.samples_bags and self.kept_instances:
            said.append(
                f"{taken}, always with its most telling instances, which suits a class told by very few."
            )
        elif self.samples_bags:
            said.append(f"{taken} at random, which suits a class told by many instances.")
        if self.standardize:
            said.append(
                "Attention goes to what stands out in its own bag, which resists unfamiliar background."
            )
        if self.standardize_logits != "never":
            said.append("The logits were standardised, which keeps a run off false labels.")
        if self.feature_noise or self.bag_noise:
            said.append(
                "The features got noise, since few bags of many features are easily learned by heart."
            )
        return said

    @classmethod
    def defaults(cls, data: Survey) -> SettingValues:
        """docs/method.md gives the reason for each choice."""
        if data.image:
            return cls._standardised_defaults(data)
        mean_size = data.sizes.mean()
        extent = data.extent() if mean_size > _SPARE_INSTANCES else None
        ambiguous = data.candidate_count > _MANY_CANDIDATES and not data.has_votes
        if (
            extent == "unclear" and data.bag_count < data.width / 2
        ):  # too few for free scores to find their way
            return cls._standardised_defaults(data)
        if ambiguous and extent == "patchy" and data.has_few_bags:
            return cls._standardised_defaults(data) | {"standardize_logits": "early", "weight_decay": 2.0}
        values: SettingValues = {
            "standardize": False,
            "annealing": False,
            "min_temperature": 1.0,
            "standardize_logits": "early" if ambiguous else "never",
            "wrong_labels": 0.0 if ambiguous else 0.05,
            "fairness_weight": 1.0,
            "withheld": _VALIDATION_SHARE,
            "batch_size": _quick_step_size(data),
            "weight_decay": 0.3,
            "instance_dropout": _instance_dropout(data),
        }
        is_small = extent not in (None, "wide")
        if is_small:
            kept_share = math.sqrt(_SAMPLE_BASE / mean_size)
            values |= {"kept_instances": 8, "instance_dropout": min(round(1 - kept_share, 3), 0.999)}
        if data.has_few_bags:
            return values | {
                "epochs": 100 if ambiguous or extent in ("focal", "patchy") else 50,
                "learning_rate": 3e-3,
                "weight_decay": 1.0,
                "dropout": 0.4,
                "feature_noise": 0.33 if is_small else 0.15,
                # More would hide a class that every instance tells faintly, as the parts of one tile do.
                "bag_noise": 0.25 if extent == "wide" else 0.0,
            }
        if ambiguous and extent != "wide":
            values["standardize_logits"] = "always"
        dropout = 0.1 if data.bag_count >= _AMPLE_BAGS_PER_FEATURE * data.width else 0.3
        return values | {
            "epochs": 100,
            "learning_rate": 1e-2,
            "dropout": dropout,
            "layers": 2,
            "heads": "class",
        }

    @classmethod
    def _standardised_defaults(cls, data: Survey) -> SettingValues:
        """The form with standardised scores and logits, which images and promipl-plus take."""
        if data.image:
            return {
                "epochs": 30,
                "batch_size": 25,
                "learning_rate": 2e-3,
                "weight_decay": 0.01,
                "dropout": 0.2,
                "fairness_weight": 1.0,
            }
        return {
            "epochs": 100,
            "batch_size": _quick_step_size(data),
            "learning_rate": 3e-3,
            "weight_decay": 1.0 if data.has_few_bags else 0.3,
            "dropout": 0.4,
            "min_temperature": _last_temperature(data),
            "fairness_weight": 1.0,
            "instance_dropout": _instance_dropout(data),
            "withheld": _VALIDATION_SHARE,
        }

    def architecture(self, width: int, class_count: int) -> Architecture:
        return Architecture(
            width,
            class_count,
            channels=CHANNELS if self.encoder == "image" else (),
            layers=(self.embedding_width,) * self.layers,
            attention_width=self.attention_width,
            heads=self.heads,
            standardize=self.standardize,
        )


@dataclass(frozen=True, kw_only=True)
class PromiplPlusSettings(PromiplSettings):
    model = "promipl_plus.PromiplPlus"

    sharpening_weight: Annotated[
        float,
        "The weight of promipl-plus's pull towards its own sharpened posteriors. Default: 1 on images, else 0.",
        NOT_NEGATIVE,
    ] = 0.0
    shift: Annotated[
        int,
        "The most pixels by which promipl-plus moves a training image as it distorts it. With 0 it does "
        "neither. Default: 2 on images.",
        NOT_NEGATIVE,
        at_most(8),
    ] = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.shift and self.encoder != "image":
            raise self.refusal("shift", "0 without the image encoder")

    @classmethod
    def defaults(cls, data: Survey) -> SettingValues:
        if data.image:
            return cls._standardised_defaults(data) | {
                "epochs": 80,
                "batch_size": 35,
                "dropout": 0.3,
                "min_temperature": 1.5,
                "shift": 2,
                "reconstruction_weight": 0.0,
                "sharpening_weight": 1.0,
                "withheld": _VALIDATION_SHARE,
            }
        # Scores that are relative to their bag resist unfamiliar background, but need a bag of some size.
        attention = {"heads": "class", "standardize": bool(data.sizes.mean() >= _SPARE_INSTANCES)}
        if data.has_few_bags:
            return cls._standardised_defaults(data) | attention
        deeper = {"layers": 2, "batch_size": data.step_size, "learning_rate": 1e-2, "dropout": 0.25}
        return cls._standardised_defaults(data) | attention | deeper
