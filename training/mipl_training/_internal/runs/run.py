"""One training run, from bags to a finished folder."""

import shlex
import time
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from mipl_runtime._internal.base import InputError, counted, naming, say
from mipl_runtime._internal.diagnostics import with_their_groups
from mipl_runtime._internal.model import CalibrationKind
from mipl_training._internal.datasets import Parts
from mipl_training._internal.fitting import (
    Checkpoint,
    Fallbacks,
    Route,
    Trainer,
    finished_checkpoint,
    load_checkpoint,
    needing_memory,
)
from mipl_training._internal.methods import AttentionSettings
from mipl_training._internal.runs import folder as run_folder
from mipl_training._internal.runs.identity import fingerprint
from mipl_training._internal.runs.results import (
    HeldOutScores,
    describe_parts,
    predict_with,
    report_readers,
    with_label_sets,
    write_model_and_predictions,
)
from mipl_training._internal.runs.start import Start
from mipl_training._internal.steps import Ranks

_SAVE_SECONDS = 1.0  # a kill costs at most this much work, or one epoch


class Finished(NamedTuple):
    scores: HeldOutScores
    seconds: float


class Run:
    """Every rank makes one, and they agree on a route. The first then calls `complete`, the others `assist`."""

    def __init__(self, data: str, parts: Parts, start: Start, device: str, ranks: Ranks) -> None:
        self._data, self._start, self._ranks = data, start, ranks
        self._parts = _calibrating_on_unseen(parts, start)
        self._bags = fingerprint(parts.training, readings=getattr(start.settings, "readers", False))
        self._route_by_epoch: list[str] = []
        ranks.check_alike(
            bags=self._bags,
            settings=start.settings,
            device=device,
            init=start.init_record and start.init_record["sha256"],
            progress=start.stopped and start.stopped.progress and len(start.stopped.progress["losses"]),
        )
        self._fallbacks = Fallbacks(device, [(parts.training, start.settings)], ranks)

    def announce(self, split: str) -> None:
        """One line says what runs, and what was passed over. Others say what may surprise."""
        settings, initial, stopped, _ = self._start
        training, fallbacks = self._parts.training, self._fallbacks
        where = fallbacks.where() + (f", {self._ranks.size} ranks," if self._ranks.size > 1 else "")
        bags = f"{len(training):,} bags of {self._data}, split {split}"
        say(f"training {settings.method} on {where} with {bags}{fallbacks.why_passed_over()}")
        if isinstance(settings, AttentionSettings) and settings.encoder == "image":
            say("instances are taken as 28 x 28 images; if they are not, give --encoder features")
        if initial is not None and initial.classes != training.class_names():
            say("the bags have other classes than --init's model, so only its encoder and attention are kept")
        if stopped and stopped.progress and stopped.progress["device"] != fallbacks.current.device.type:
            say(f"this run stopped on {stopped.progress['device']}, so from here on it draws other noise")

    def assist(self) -> None:
        self._fallbacks.run(lambda route: self._trainer(route).run())

    def complete(self, folder: Path, record: dict[str, Any], calibrate_on: CalibrationKind) -> Finished:
        """Train to the last epoch and fill the folder. `record` opens metrics.json."""
        unfinished, first_route = folder / run_folder.UNFINISHED, self._fallbacks.current

        def attempt(route: Route) -> Finished:
            if route != first_route:
                say(f"going on with {self._fallbacks.where()}")
                if unfinished.exists():
                    self._start = self._start._replace(stopped=load_checkpoint(unfinished))
            trainer = self._trainer(route)
            self._train(trainer, route, unfinished)
            with needing_memory("to score the model"):
                return self._write_results(trainer, folder, record, calibrate_on)

        try:
            finished = self._fallbacks.run(attempt)
        except KeyboardInterrupt:
            if unfinished.exists():
                say(f"stopped: to go on, repeat the command with --resume --out {shlex.quote(str(folder))}")
            raise
        except InputError:
            if not self._route_by_epoch:  # nothing is lost, and the remedy, another setting, needs a new run
                unfinished.unlink(missing_ok=True)
            raise
        unfinished.unlink()
        return finished

    def _trainer(self, route: Route) -> Trainer:
        settings, initial, stopped, _ = self._start
        with naming(self._data):
            trainer = Trainer(
                self._parts.training, settings, route.device, self._ranks, capture=route.captured
            )
        if stopped is not None:
            progress = stopped.progress or {}
            trainer.restore(stopped.model.state_dict(), progress)
            # Version 1 recorded only the device.
            self._route_by_epoch = list(progress.get("routes", [progress["device"]] * trainer.epoch))
        elif initial is not None:
            trainer.start_from(initial)
        return trainer

    def _train(self, trainer: Trainer, route: Route, path: Path) -> None:
        seen = {} if self._start.seen is None else self._start.seen.arrays

        def save() -> float:
            of_run = {"bags": self._bags, "routes": self._route_by_epoch, "init": self._start.init_record}
            classes = self._parts.training.class_names()
            Checkpoint(trainer.model, classes, progress=trainer.progress() | of_run, arrays=seen).save(path)
            return time.monotonic()

        saved = save()
        with tqdm(total=trainer.settings.epochs, initial=trainer.epoch, unit="epoch", mininterval=0.5) as bar:
            while not trainer.finished:
                trainer.start_epoch()
                bar.set_postfix(loss=f"{trainer.finish_epoch():.3f}", refresh=False)
                bar.update()
                self._route_by_epoch.append(route.name)
                if time.monotonic() - saved > _SAVE_SECONDS:
                    saved = save()

    def _write_results(
        self, trainer: Trainer, folder: Path, record: dict[str, Any], calibrate_on: CalibrationKind
    ) -> Finished:
        parts, settings, seen = self._parts, trainer.settings, self._start.seen
        checkpoint = finished_checkpoint(trainer.model, parts.training).also_trained_on(seen)
        if parts.calibration is not None:
            prediction = predict_with(checkpoint, parts.calibration).prediction
            checkpoint = with_label_sets(
                checkpoint, parts.calibration, prediction.probabilities, prediction.posterior, calibrate_on
            )
        remarks = trainer.model.remarks()
        how = "fine-tuned from another model" if self._start.init_record else "trained"
        epochs = counted(settings.epochs, "epoch")
        origin = [f"This {settings.method} model was {how} for {epochs}, with seed {settings.seed}."]
        scores, results = write_model_and_predictions(checkpoint, parts, seen, [*origin, *remarks], folder)
        report_readers(checkpoint, parts.training, results, folder / run_folder.READERS)
        for remark in remarks:
            say(remark)
        record = record | {
            **self._fallbacks.record(),
            "epochs_by_route": Counter(self._route_by_epoch),
            "ranks": self._ranks.size,
            "init": self._start.init_record,
            **describe_parts(parts),
            "calibrated_on": None if self._parts.calibration is None else calibrate_on,
            **scores.as_json(),
            "remarks": remarks,
            "learned_nothing": trainer.model.learned_nothing,
            "seconds": trainer.seconds,
            "settings": asdict(trainer.settings),
            "losses": trainer.losses,
        }
        run_folder.write_json(folder / run_folder.METRICS, record)
        return Finished(scores, trainer.seconds)


def _calibrating_on_unseen(parts: Parts, start: Start) -> Parts:
    """The initial model is too sure of the bags that it learned from, which would make label sets too small."""
    if parts.calibration is None or start.seen is None:
        return parts
    known = with_their_groups(start.seen.find(parts.calibration), parts.calibration.groups)
    if known.all():
        raise InputError(
            "--init's model has learned from every bag that --calibrate set aside, so label sets would not "
            "hold: add bags that it has not seen, or leave --calibrate out"
        )
    if known.any():
        say(
            f"{known.sum():,} of the {len(known):,} calibration bags are left out, as --init's model knows them"
        )
    return parts._replace(calibration=parts.calibration.select(~known))
