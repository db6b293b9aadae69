"""Where a run begins: afresh, from a trained model, or where it stopped."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from mipl_runtime._internal.bags import Bags, quoted
from mipl_runtime._internal.base import InputError, file_sha256, naming
from mipl_runtime._internal.diagnostics import TrainingFingerprints
from mipl_training._internal.datasets import Parts, in_grade_order
from mipl_training._internal.fitting import Checkpoint, load_checkpoint, settings_after
from mipl_training._internal.methods import Settings, option_name
from mipl_training._internal.runs.folder import UNFINISHED
from mipl_training._internal.runs.identity import fingerprint


class Initial(NamedTuple):
    """The model that `--init` names."""

    path: Path
    checkpoint: Checkpoint
    sha256: str

    @staticmethod
    def load(path: Path) -> "Initial":
        return Initial(path, load_checkpoint(path), file_sha256(path))

    @property
    def record(self) -> dict[str, str]:
        return {"path": str(self.path), "sha256": self.sha256}

    def align(self, parts: Parts, data: str, *, ordinal: bool | None) -> Parts:
        """For fine-tuning: in the model's order of classes, if the bags have just its classes.

        `ordinal` is the option, by which `parts` are already in the order of their grades.
        """
        training, classes = parts.training, self.checkpoint.classes
        names, was_ordinal = training.class_names(), self.checkpoint.model.settings.ordinal
        if len(names) == len(classes) and (training.classes is None or set(names) == set(classes)):
            if ordinal and not was_ordinal and training.classes is not None and names != classes:
                raise InputError(
                    f"{self.path}: has its classes in the order {quoted(classes)}, which is not that of the grades: "
                    "train it again with --ordinal"
                )
            return self.with_its_classes(parts, data)
        parts = self._with_its_features(parts, data)
        if was_ordinal and ordinal is None:
            order = in_grade_order(training, data).class_names()
            return parts.map(lambda bags: bags.with_classes(order))
        return parts

    def with_its_classes(self, parts: Parts, data: str) -> Parts:
        training, classes = parts.training, self.checkpoint.classes
        parts = self._with_its_features(parts, data)
        with naming(self.path):
            if training.classes is None and training.class_names() not in (classes, ()):
                raise InputError(
                    f"has the classes {quoted(classes)}, but those of the bags have no names, so they could only be "
                    "matched by position: name them with `classes` in the bag file, or in a sheet"
                )
            return parts.map(lambda bags: bags.with_classes(classes))

    def _with_its_features(self, parts: Parts, data: str) -> Parts:
        with naming(data):
            return parts.map(self.checkpoint.provenance.adapt)


class Start(NamedTuple):
    settings: Settings
    initial: Checkpoint | None = None
    stopped: Checkpoint | None = None
    init_record: dict[str, str] | None = None  # the path and hash of the initial model, even once resumed

    @property
    def seen(self) -> TrainingFingerprints | None:
        """What the initial model learned from, which an unfinished run carries along."""
        earlier = self.initial or self.stopped
        return earlier.trained_on if earlier and self.init_record else None


def fine_tuning_start(initial: Initial, training: Bags, data: str, chosen: dict[str, Any]) -> Start:
    with naming(initial.path):
        settings = settings_after(initial.checkpoint, training, data, chosen)
    return Start(settings, initial.checkpoint, init_record=initial.record)


def resumed_start(
    folder: Path, training: Bags, chosen: dict[str, Any], initial: Initial | None = None
) -> Start:
    """The run keeps what it started with, except its device. `chosen` and `initial` may only repeat that."""
    stopped = load_checkpoint(folder / UNFINISHED)
    progress = stopped.progress or {}
    init_record = progress.get("init")
    with naming(folder):
        if initial is not None and initial.sha256 != (init_record or {}).get("sha256"):
            raise InputError(f"this run did not start from {initial.path}")
        readings = getattr(stopped.model.settings, "readers", False)
        forms = (fingerprint(training, readings=readings, by_file_names=old) for old in (False, True))
        if not any(form == progress.get("bags") for form in forms):
            raise InputError(
                "this run started on other bags: give the same data, --split, --test, --calibrate, --ordinal and --init"
            )
        started = asdict(stopped.model.settings)
        for name, value in chosen.items():
            if name not in started:
                raise InputError(f"{started['method']} has no {option_name(name)}")
            if started[name] != value:
                raise InputError(f"this run started with {name} {started[name]}, not {value}")
    return Start(stopped.model.settings, stopped=stopped, init_record=init_record)
