"""`mipl-train`."""

import os
import shlex
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from mipl_runtime._internal.base import InputError, holding, naming, say
from mipl_runtime._internal.cli import (
    DATA_HELP,
    Argument,
    CommandReadOptions,
    Option,
    OptionGroup,
    Version,
    run_command,
)
from mipl_runtime._internal.model import CalibrationKind
from mipl_training._internal.cli.options import Device, SettingsOptions, chosen_settings
from mipl_training._internal.datasets import divide
from mipl_training._internal.methods import ATTENTION_METHODS, METHODS, option_name, resolve_settings
from mipl_training._internal.runs import MODEL_NAME, fresh_folder, link_newest, unfinished_folder

if TYPE_CHECKING:
    from mipl_training._internal.runs import HeldOutScores


def train(
    data: Annotated[
        str,
        Argument(help=f"{DATA_HELP} The name of a data set works too. Default: digits."),
    ] = "digits",
    method: Annotated[
        str | None,
        Option(help=f"The method to train, one of {', '.join(METHODS)}. Default: promipl.", panel="Model"),
    ] = None,
    split: Annotated[
        str | None,
        Option(
            help="Which bags to hold out for testing: the number of a 70/30 split, a sheet with a published split, "
            "or all to train on every bag. Default: 1, or all with --test or --recalibrate.",
            panel="Splits",
        ),
    ] = None,
    split_column: Annotated[
        str | None,
        Option(
            metavar="COLUMN",
            help="Take the split from this column of the sheet, which says train and test, or names folds. "
            "Default: a split is drawn.",
            panel="Splits",
        ),
    ] = None,
    test: Annotated[
        Path | None,
        Option(
            help="Score the model on these bags, or on those that this sheet lists. "
            "Default: on those that --split holds out.",
            panel="Splits",
        ),
    ] = None,
    calibrate: Annotated[
        float | None,
        Option(
            help="Set this share of the training bags aside, such as 0.2, so that mipl-infer --coverage can give "
            "label sets. Default: none are set aside.",
            panel="Splits",
        ),
    ] = None,
    calibrate_on: Annotated[
        CalibrationKind | None,
        Option(
            help="What label sets are calibrated on. With no true labels, posterior gives smaller sets than strict, "
            "and promises less. Default: strict.",
            panel="Splits",
        ),
    ] = None,
    init: Annotated[
        Path | None,
        Option(
            help="Fine-tune this model.pt, whose method and settings become the defaults. "
            "Default: start from random weights.",
            panel="Model",
        ),
    ] = None,
    recalibrate: Annotated[
        bool,
        Option(
            help="Keep the network of --init's model, and refit only its temperature, class shares, label sets and "
            "familiar bags to a few local readings. Default: off.",
            panel="Model",
        ),
    ] = False,
    device: Device = "auto",
    out: Annotated[
        Path | None,
        Option(help="Write the run to this folder. Default: a new folder under runs/.", panel="Output"),
    ] = None,
    resume: Annotated[
        bool, Option(help="Go on with a run that was stopped. Default: start a new run.", panel="Training")
    ] = False,
    version: Version = False,
    *,
    read_options: Annotated[CommandReadOptions, OptionGroup()],
    options: Annotated[SettingsOptions, OptionGroup()],
) -> None:
    """Train a model from bags and their candidate sets. docs/method.md explains the default method.

    Example: mipl-train digits --epochs 50

    On several processes: torchrun --nproc-per-node 2 --no-python mipl-train digits
    """
    chosen = chosen_settings(options) | ({} if method is None else {"method": method})
    if recalibrate:
        # The readers and the order of grades are the model's, so repeating its options does no harm.
        given = [option_name(name) for name in chosen if name not in ("ordinal", "readers")]
        _check_recalibration(
            init, [*given, *["--resume"] * resume, *["--calibrate"] * (calibrate is not None)]
        )
        split = split or (None if test or split_column else "all")
    elif calibrate_on is not None and calibrate is None:
        raise InputError("--calibrate-on goes with --calibrate, such as --calibrate 0.2")
    ordinal: bool | None = options.ordinal
    parts, split = divide(
        data,
        read_options,
        split=split,
        split_column=split_column,
        test=test,
        calibrate=calibrate,
        ordinal=bool(ordinal) and not recalibrate,
    )
    if resume:
        folder = unfinished_folder(data, out)
    elif init is None:  # a mistake is refused without the wait for torch
        with naming(data):
            settings = resolve_settings(parts.training, data, **chosen)

    from mipl_training._internal import runs
    from mipl_training._internal.fitting import keep_freed_memory
    from mipl_training._internal.steps import joined_ranks

    keep_freed_memory()
    record = {"data": data, "split": split, "test": test and str(test)}
    initial = None if init is None else runs.Initial.load(init)
    if initial is not None and recalibrate:
        parts = initial.with_its_classes(parts, data)
        with fresh_folder(data, out) as folder:
            scores = runs.recalibrate(initial, parts, data, calibrate_on or "strict", folder, record)
        _conclude(f"the run is in {folder}", scores, folder, link=out is None, exportable=True)
        return
    if initial is not None:
        parts = initial.align(parts, data, ordinal=ordinal)
    with joined_ranks(with_gpus=device != "cpu") as ranks, ExitStack() as held:
        if ranks.own == 0:  # the first rank alone speaks and writes
            folder = held.enter_context(holding(folder) if resume else fresh_folder(data, out))
        if resume:
            start = runs.resumed_start(folder, parts.training, chosen, initial)
        elif initial is not None:
            start = runs.fine_tuning_start(initial, parts.training, data, chosen)
        else:
            start = runs.Start(settings)
        run = runs.Run(data, parts, start, device, ranks)
        if ranks.own > 0:
            run.assist()
            return
        run.announce(split)
        finished = run.complete(folder, record, calibrate_on or "strict")
    done = f"trained in {finished.seconds:.1f} s; the run is in {folder}"
    _conclude(
        done, finished.scores, folder, link=out is None, exportable=start.settings.method in ATTENTION_METHODS
    )


def _check_recalibration(init: Path | None, others: list[str]) -> None:
    if init is None:
        raise InputError("--recalibrate needs --init, the model.pt to recalibrate")
    if others:
        raise InputError(
            f"--recalibrate trains nothing and calibrates on every bag, so {others[0]} does not apply"
        )
    if os.environ.get("WORLD_SIZE", "1") != "1":
        raise InputError("--recalibrate runs in one process only: run it without torchrun")


def _conclude(done: str, scores: "HeldOutScores", folder: Path, *, link: bool, exportable: bool) -> None:
    for line in (done, *scores.describe()):
        say(line)
    if link:
        model = MODEL_NAME if MODEL_NAME in link_newest(folder) else shlex.quote(str(folder / MODEL_NAME))
        if exportable:
            say(f"next: mipl-export {model}")


def main() -> None:
    run_command(train)
