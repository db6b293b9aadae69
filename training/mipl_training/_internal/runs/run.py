"""One training run, from bags to a finished folder."""

import hashlib
import shlex
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from mipl_runtime._internal.answers import answer, write_results
from mipl_runtime._internal.bags import Bags
from mipl_runtime._internal.base import InputError, say
from mipl_runtime._internal.model import calibration_scores
from mipl_training._internal.datasets import Parts
from mipl_training._internal.fitting import Checkpoint, Trainer, finished_checkpoint, load_checkpoint
from mipl_training._internal.methods import Settings, option_name
from mipl_training._internal.runs import folder as run_folder
from mipl_training._internal.runs import metrics
from mipl_training._internal.steps import Ranks

_SAVE_SECONDS = 1.0  # a kill costs at most this much work, or one epoch


def fingerprint(bags: Bags, *, labels: bool = False) -> str:
    """Of everything about the bags that training sees, and on request of their true labels."""
    digest = hashlib.sha256(repr((bags.instances.shape, bags.class_names())).encode())
    digest.update(bags.store.identity())
    for array in (bags.offsets, bags.candidates, bags.groups, bags.labels if labels else None):
        if array is not None:
            digest.update(repr(array.tolist()).encode() if array.dtype == object else array.tobytes())
    return digest.hexdigest()


def start_trainer(training: Bags, settings: Settings, device: torch.device, ranks: Ranks) -> Trainer:
    _check_alike(ranks, training, settings, 0)
    return Trainer(training, settings, device, ranks)


def resume_trainer(
    folder: Path, training: Bags, chosen: dict[str, Any], device: torch.device, ranks: Ranks
) -> Trainer:
    """The run keeps the settings that it started with. `chosen` may repeat them, but not change them."""
    stopped = load_checkpoint(folder / run_folder.UNFINISHED)
    progress = stopped.progress or {}
    if progress.get("bags") != fingerprint(training):
        raise InputError(
            f"{folder}: this run started on other bags: give the same data, --split, --test and --calibrate"
        )
    started = asdict(stopped.model.settings) | {"device": progress["device"]}
    for name, value in (chosen | {"device": device.type}).items():
        if name not in started:
            raise InputError(f"{folder}: {started['method']} has no {option_name(name)}")
        if started[name] != value:
            raise InputError(f"{folder}: this run started with {name} {started[name]}, not {value}")
    _check_alike(ranks, training, stopped.model.settings, len(progress["losses"]))
    trainer = Trainer(training, stopped.model.settings, device, ranks)
    trainer.restore(stopped.model.state_dict(), progress)
    return trainer


def complete_run(trainer: Trainer, parts: Parts, folder: Path, record: dict[str, Any]) -> metrics.Scores:
    """Train to the last epoch, fill the folder, and return the test scores. `record` opens metrics.json."""
    training, test, calibration = parts
    try:
        _train(trainer, training, folder / run_folder.UNFINISHED)
    except KeyboardInterrupt:
        say(f"stopped: to go on, repeat the command with --resume --out {shlex.quote(str(folder))}")
        raise
    checkpoint = finished_checkpoint(trainer.model, training)
    if calibration is not None:
        probabilities = answer(checkpoint.predict, calibration).prediction.probabilities
        checkpoint = replace(checkpoint, calibration=calibration_scores(probabilities, calibration))
    checkpoint.save(folder / run_folder.MODEL_NAME)

    columns = answer(checkpoint.predict, training).columns(checkpoint.classes)
    write_results(folder / run_folder.DISAMBIGUATION, columns, checkpoint.classes)
    if doubted := int(columns["doubted"].sum()):
        say(f"the model believes no candidate of {doubted:,} training bags: see {run_folder.DISAMBIGUATION}")
    scores: metrics.Scores = dict.fromkeys(metrics.SCORE_NAMES)
    if test is not None:
        test.save(folder / run_folder.BAGS)
        scores = metrics.score_predictions(answer(checkpoint.predict, test).prediction.probabilities, test)
    record = record | {
        **{f"{name}_bags": len(bags or ()) for name, bags in parts._asdict().items()},
        **scores,
        "seconds": trainer.seconds,
        "settings": asdict(trainer.settings),
        "losses": trainer.losses,
    }
    run_folder.write_json(folder / run_folder.METRICS, record)
    (folder / run_folder.UNFINISHED).unlink()
    return scores


def _check_alike(ranks: Ranks, training: Bags, settings: Settings, epoch: int) -> None:
    if ranks.size > 1:
        ranks.check_alike(bags=fingerprint(training), settings=settings, progress=epoch)


def _train(trainer: Trainer, training: Bags, path: Path) -> None:
    bags = fingerprint(training)

    def save() -> float:
        progress = trainer.progress() | {"bags": bags, "device": trainer.model.device.type}
        Checkpoint(trainer.model, training.class_names(), progress=progress).save(path)
        return time.monotonic()

    saved = save()
    with tqdm(total=trainer.settings.epochs, initial=trainer.epoch, unit="epoch", mininterval=0.5) as bar:
        while not trainer.finished:
            trainer.start_epoch()
            bar.set_postfix(loss=f"{trainer.finish_epoch():.3f}", refresh=False)
            bar.update()
            if time.monotonic() - saved > _SAVE_SECONDS:
                saved = save()
