"""`mipl-eval`."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated

from mipl_runtime._internal.base import InputError, counted, holding, naming, say
from mipl_runtime._internal.cli import (
    DATA_HELP,
    Argument,
    CommandReadOptions,
    Option,
    OptionGroup,
    SlideMpp,
    Version,
    run_command,
)
from mipl_training._internal.cli.options import Device, SettingsOptions, chosen_settings
from mipl_training._internal.evaluation import Plan, default_variants, open_plan, parse_variants
from mipl_training._internal.methods import ATTENTION_METHODS, METHODS, resolve_settings

_SPLITS, _FOLDS = 10, 5
_HEAT_MAPS = "heat-maps"


def evaluate(
    data: Annotated[
        list[str],
        Argument(
            help=f"{DATA_HELP} The name of a data set, such as digits, works too. Give several to compare on each."
        ),
    ],
    method: Annotated[
        list[str] | None,
        Option(
            metavar="METHOD",
            help=f"The method to evaluate, one of {', '.join(METHODS)}. Repeat it to compare methods on the same bags. "
            "Settings after a colon apply to it alone, as in promipl:epochs=50. "
            "Default: promipl, and with folds also the baseline abmil.",
            panel="Model",
        ),
    ] = None,
    splits: Annotated[
        int | None,
        Option(
            min=1,
            help=f"Average the scores over this many 70/30 splits. Default: {_SPLITS}, unless folds are asked for.",
            panel="Splits",
        ),
    ] = None,
    folds: Annotated[
        int | None,
        Option(
            min=2,
            help="Cross-validate with this many folds, which test each bag once and keep patients whole, and write the "
            f"report of a reader study. Default: {_FOLDS} with --explain or --site-column, and otherwise no folds.",
            panel="Splits",
        ),
    ] = None,
    split_column: Annotated[
        str | None,
        Option(
            metavar="COLUMN",
            help="Take the folds from this column of the sheet, holding out each of its values in turn. "
            "The column of sites leaves one site out. Default: folds or splits are drawn.",
            panel="Splits",
        ),
    ] = None,
    device: Device = "auto",
    out: Annotated[
        Path,
        Option(
            help="Write the report, the predictions and the finished runs to this folder. Default: results.",
            panel="Output",
        ),
    ] = Path("results"),
    explain: Annotated[
        bool, Option(help="Draw heat maps of every bag, with the model that held it out.", panel="Output")
    ] = False,
    slides: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="Lay --explain's heat maps over the slides in this folder. Default: no tissue is shown.",
            panel="Slides",
        ),
    ] = None,
    slide_mpp: SlideMpp = None,
    version: Version = False,
    *,
    read_options: Annotated[CommandReadOptions, OptionGroup()],
    options: Annotated[SettingsOptions, OptionGroup()],
) -> None:
    """Train and test on repeated splits or on folds. Run the same command again to go on from where it stopped.

    Example: mipl-eval digits --method promipl --method elimipl --splits 3
    """
    ways = {"--splits": splits, "--folds": folds, "--split-column": split_column}
    given = [name for name, value in ways.items() if value is not None]
    if given[1:]:
        raise InputError(f"give {given[0]} or {given[1]}, not both")
    if not given and (explain or read_options.site_column):
        folds = _FOLDS
    shared, on_folds = chosen_settings(options), folds is not None or split_column is not None
    variants = parse_variants(method, shared) if method else default_variants(shared, folds=on_folds)
    drawn = next((variant.name for variant in variants if variant.method in ATTENTION_METHODS), None)
    if slides is not None and not explain:
        raise InputError("--slides goes with --explain")
    if slide_mpp is not None and slides is None:
        raise InputError("--slide-mpp goes with --slides")
    if explain and (splits is not None or len(set(data)) > 1 or drawn is None):
        raise InputError(
            "--explain draws each bag with the model that held it out, so it needs one data set, "
            f"folds in place of --splits, and a method with attention: {', '.join(ATTENTION_METHODS)}"
        )
    ordinal = any(variant.chosen.get("ordinal") for variant in variants)
    plans: list[Plan] = [
        open_plan(name, read_options, splits or _SPLITS, folds, split_column, ordinal=ordinal)
        for name in dict.fromkeys(data)
    ]
    cases = []
    for plan in plans:  # a mistake should stop the command now, not hours in
        bags, name = plan.dataset.bags, plan.dataset.name
        with naming(name):
            cases += [(bags, resolve_settings(bags, name, **variant.chosen)) for variant in variants]

    from mipl_runtime._internal import explaining
    from mipl_training._internal.evaluation import (
        FoldsReport,
        SplitsReport,
        evaluate_dataset,
        explain_out_of_fold,
    )
    from mipl_training._internal.fitting import Fallbacks

    failures, reported = [], False
    with holding(out), ExitStack() as held:
        report = (FoldsReport if plans[0].folds else SplitsReport)(plans, variants, out)
        destination = (
            held.enter_context(explaining.open_destination(out / _HEAT_MAPS, slides, slide_mpp))
            if explain
            else None
        )
        fallbacks = Fallbacks(device, cases)
        say(f"evaluating on {fallbacks.where()}{fallbacks.why_passed_over()}")
        for plan in plans:
            runs, failed = fallbacks.run(partial(evaluate_dataset, plan, variants, folder=out))
            failures += failed
            for failure in failed:
                say(f"warning: {failure}")
            if runs:
                print(report.add(plan, runs), end="\n\n", flush=True)
                reported = True
        if reported:
            *others, last = map(str, report.write(failures))
            say(f"wrote {', '.join(others)} and {last}")
        if destination is not None and drawn in runs:
            say(f"drawing each bag with the {drawn} model that held it out")
            explained = list(explain_out_of_fold(runs[drawn], destination))
            explaining.join_explained(destination, explained)
            for line in explaining.describe_explained(explained, out / _HEAT_MAPS):
                say(line)
    if failures:
        raise InputError(
            f"left out the methods of {counted(len(failures), 'failed run')}; the first was {failures[0]}"
        )


def main() -> None:
    run_command(evaluate)
