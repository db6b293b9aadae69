"""`mipl-eval`."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from mipl_runtime._internal.base import InputError, naming, say
from mipl_runtime._internal.cli import (
    DATA_HELP,
    ReadingOptions,
    Version,
    option_group,
    report_skipped,
    run_command,
)
from mipl_training._internal.cli.options import Device, SettingsOptions, chosen_settings
from mipl_training._internal.datasets import open_dataset
from mipl_training._internal.evaluation import parse_variant
from mipl_training._internal.methods import METHODS, resolve_settings


def evaluate(
    data: Annotated[list[str], typer.Argument(help=f"{DATA_HELP} Or a named set. Repeatable.")],
    method: Annotated[
        list[str] | None,
        typer.Option(
            metavar="METHOD",
            help=f"One of {', '.join(METHODS)}. By default promipl. Repeat it to compare. "
            "A method may bring settings: promipl:entropy-weight=0,epochs=50.",
        ),
    ] = None,
    splits: Annotated[int, typer.Option(min=1, help="How many splits to run, from the first.")] = 10,
    device: Device = "auto",
    out: Annotated[Path, typer.Option(help="For results.json, report.html and the finished splits.")] = Path(
        "results"
    ),
    version: Version = False,
    *,
    reading: Annotated[ReadingOptions, option_group()],
    options: Annotated[SettingsOptions, option_group()],
) -> None:
    """Train and test on repeated splits. Run the same command again to go on from where it stopped.

    Example: mipl-eval digits --method promipl --method elimipl --splits 3
    """
    chosen = chosen_settings(options)
    parsed = map(parse_variant, dict.fromkeys(method or ["promipl"]))
    variants = [replace(variant, chosen=chosen | variant.chosen) for variant in parsed]
    datasets = [open_dataset(name, reading) for name in dict.fromkeys(data)]
    runs = []
    for dataset in datasets:  # a mistake should stop the command now, not hours in
        report_skipped(dataset.bags.skipped)
        dataset.split(splits)
        for variant in variants:
            with naming(dataset.name):
                runs.append((dataset.bags, resolve_settings(dataset.bags, dataset.name, **variant.chosen)))

    from mipl_training._internal.evaluation import evaluate_dataset, summarise, summary_table, write_report
    from mipl_training._internal.fitting import Routes
    from mipl_training._internal.runs import holding

    results, failures = [], []
    with holding(out):
        routes = Routes(device, runs)
        say(f"evaluating on {routes.where()}{routes.excuses()}")
        for dataset in datasets:
            records, failed = routes.run(partial(evaluate_dataset, dataset, variants, splits, folder=out))
            failures += failed
            for failure in failed:
                say(f"warning: {failure}")
            if records:
                results.append(summarise(dataset, variants, records))
                print(summary_table(results[-1]), end="\n\n", flush=True)
        if results:
            write_report(results, failures, out)
            say(f"wrote {out / 'results.json'} and {out / 'report.html'}")
    if failures:
        raise InputError(
            f"left out the methods of {len(failures):,} failed runs; the first was {failures[0]}"
        )


def main() -> None:
    run_command(evaluate)
