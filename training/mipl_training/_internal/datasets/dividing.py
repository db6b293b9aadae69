"""Which bags a run trains on, tests on and calibrates on."""

from pathlib import Path

from mipl_runtime._internal.bags import check_provenance
from mipl_runtime._internal.base import InputError, naming
from mipl_runtime._internal.cli import report_skipped
from mipl_runtime._internal.readers import Reading, read_source, screen
from mipl_training._internal.datasets.dataset import Parts, check_apart, draw_split
from mipl_training._internal.datasets.opening import open_dataset


def divide(
    data: str,
    reading: Reading,
    *,
    split: str | None,
    split_column: str | None,
    test: Path | None,
    calibrate: float | None,
) -> tuple[Parts, str]:
    """By the options of `mipl-train`. The text names the split, for messages and the run's record."""
    split = split or ("1" if test is None else "all")
    if split_column or (split != "all" and not (split.isdecimal() and int(split) > 0)):
        raise InputError(f"--split must be a number from 1, or all, not {split_column or split!r}")
    if calibrate is not None and not 0 < calibrate < 1:
        raise InputError(f"--calibrate must lie between 0 and 1, such as 0.2, not {calibrate}")
    dataset = open_dataset(data, reading)
    report_skipped(dataset.bags.skipped)
    training, held_out = (dataset.bags, None) if split == "all" else dataset.split(int(split))
    if test is not None:
        held_out = read_source(test, reading)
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
        if bags and not reading.skip_bad and (bad := screen(bags, {}).skipped):
            raise InputError(bad[0].reason)
    return Parts(training, held_out, calibration), split
