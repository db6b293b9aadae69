"""`mipl-train`."""

from pathlib import Path
from typing import Annotated

import typer

from mipl_runtime._internal.base import naming, say
from mipl_runtime._internal.cli import (
    DATA_HELP,
    ReadingOptions,
    Version,
    option_group,
    run_command,
)
from mipl_training._internal.cli.options import Device, SettingsOptions, chosen_settings
from mipl_training._internal.datasets import divide
from mipl_training._internal.methods import ATTENTION_METHODS, METHODS, resolve_settings
from mipl_training._internal.runs import (
    MODEL_NAME,
    claim_folder,
    describe_scores,
    link_newest,
    new_folder,
    unfinished_folder,
)


def train(
    data: Annotated[str, typer.Argument(help=f"{DATA_HELP} Or a named set.")] = "digits",
    method: Annotated[
        str | None,
        typer.Option(help=f"One of {', '.join(METHODS)}. By default promipl.", show_default=False),
    ] = None,
    split: Annotated[
        str | None,
        typer.Option(
            help="A split's number, a sheet with a published split, or all to hold nothing out. "
            "By default 1; all with --test."
        ),
    ] = None,
    split_column: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="The sheet's published split: train and test, or folds."),
    ] = None,
    test: Annotated[Path | None, typer.Option(help="Your own test bags, or a sheet that lists them.")] = None,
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
    reading: Annotated[ReadingOptions, option_group()],
    options: Annotated[SettingsOptions, option_group()],
) -> None:
    """Train a model from bags and their candidate sets. docs/methods.md lists the defaults.

    Example: mipl-train digits --epochs 50

    On several processes: torchrun --nproc-per-node 2 --no-python mipl-train digits
    """
    chosen = chosen_settings(options) | ({} if method is None else {"method": method})
    parts, split = divide(
        data, reading, split=split, split_column=split_column, test=test, calibrate=calibrate
    )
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


def main() -> None:
    run_command(train)
