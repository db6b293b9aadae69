"""`mipl-train`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from mipl_runtime._internal.bags import FileRows, check_provenance
from mipl_runtime._internal.base import InputError, naming, say
from mipl_runtime._internal.cli import DATA_HELP, Version, report_skipped, run_command, with_reading
from mipl_runtime._internal.readers import read_bags, screen
from mipl_training._internal.cli.options import Device, with_settings
from mipl_training._internal.datasets import Parts, check_apart, draw_split, open_dataset
from mipl_training._internal.methods import ATTENTION_METHODS, METHODS, resolve_settings
from mipl_training._internal.runs import (
    MODEL_NAME,
    claim_folder,
    describe_scores,
    link_newest,
    new_folder,
    unfinished_folder,
)


@with_settings
@with_reading
def train(
    data: Annotated[str, typer.Argument(help=f"{DATA_HELP} Or a named set.")] = "digits",
    method: Annotated[
        str | None,
        typer.Option(help=f"One of {', '.join(METHODS)}. By default promipl.", show_default=False),
    ] = None,
    split: Annotated[
        str | None,
        typer.Option(help="A split's number, or all to hold nothing out. By default 1; all with --test."),
    ] = None,
    test: Annotated[Path | None, typer.Option(help="Your own test bags.")] = None,
    calibrate: Annotated[
        float | None,
        typer.Option(help="Set this share of the training bags aside, for mipl-infer --coverage."),
    ] = None,
    device: Device = "auto",
    out: Annotated[
        Path | None, typer.Option(help="The run's folder. By default a new one under runs/.")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with a run that was stopped.")] = False,
    version: Version = False,
    *,
    reading: dict[str, Any],
    chosen: dict[str, Any],
) -> None:
    """Train a model from bags and their candidate sets. docs/methods.md lists the defaults.

    Example: mipl-train digits --epochs 50

    On several processes: torchrun --nproc-per-node 2 --no-python mipl-train digits
    """
    split = split or ("1" if test is None else "all")
    chosen = chosen if method is None else chosen | {"method": method}
    parts = _divide(data, split, test, calibrate, reading)
    training, held_out = parts.training, parts.test
    if resume:
        folder = unfinished_folder(data, out)
    else:
        with naming(data):
            settings = resolve_settings(training, data, **chosen)

    from mipl_training._internal.fitting import choose_device, describe_device, keep_freed_memory
    from mipl_training._internal.runs import complete_run, resume_trainer, start_trainer
    from mipl_training._internal.steps import joined_ranks

    keep_freed_memory()
    with joined_ranks(choose_device(device)) as (place, target):
        if resume:
            trainer = resume_trainer(folder, training, chosen, target, place)
        else:
            with naming(data):
                trainer = start_trainer(training, settings, target, place)
        if place.own > 0:  # the first rank alone speaks and writes
            trainer.run()
            return
        if not resume:
            folder = new_folder(data) if out is None else claim_folder(out)
        method = trainer.settings.method
        where = describe_device(target) + (f", {place.size} ranks," if place.size > 1 else "")
        say(f"training {method} on {where} with {len(training):,} bags of {data}, split {split}")
        if trainer.model.architecture.channels:
            say("instances are taken as 28 x 28 images; if they are not, give --encoder features")
        record = {
            "data": data,
            "split": split,
            "test": test and str(test),
            "device": describe_device(target),
        }
        scores = complete_run(trainer, parts, folder, record | {"ranks": place.size})
    say(f"trained in {trainer.seconds:.1f} s; the run is in {folder}")
    if held_out is not None:
        say(f"{len(held_out):,} held-out bags: {describe_scores(scores)}")
    if out is None and MODEL_NAME in link_newest(folder) and method in ATTENTION_METHODS:
        say(f"next: mipl-export {MODEL_NAME}")


def _divide(
    data: str, split: str, test: Path | None, calibrate: float | None, reading: dict[str, Any]
) -> Parts:
    if split != "all" and not (split.isdecimal() and int(split) > 0):
        raise InputError(f"--split must be a number from 1, or all, not {split!r}")
    if calibrate is not None and not 0 < calibrate < 1:
        raise InputError(f"--calibrate must lie between 0 and 1, such as 0.2, not {calibrate}")
    dataset = open_dataset(data, **reading)
    report_skipped(dataset.bags.skipped)
    training, held_out = (dataset.bags, None) if split == "all" else dataset.split(int(split))
    if test is not None:
        held_out = read_bags(test, **reading)
        report_skipped(held_out.skipped)
        with naming(test):
            if held_out.width != training.width:
                raise InputError(
                    f"instances have {held_out.width} features, but those of {data} have {training.width}"
                )
            check_provenance(held_out, training.generator, training.extractor)
            held_out = held_out.with_classes(training.class_names())
            check_apart(training, held_out)
    calibration = None
    if calibrate is not None:
        with naming(data):
            training, calibration = map(training.select, draw_split(training, 1 - calibrate, seed=0))
    for bags in (held_out, calibration):  # a bad file should stop the run now, not once it has trained
        if (
            bags
            and isinstance(bags.instances, FileRows)
            and "skip_bad" not in reading
            and (bad := screen(bags, {}).skipped)
        ):
            raise InputError(bad[0].reason)
    return Parts(training, held_out, calibration)


def main() -> None:
    run_command(train)
