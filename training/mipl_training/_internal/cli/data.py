"""`mipl-data`."""

import json
import os
import shlex
import warnings
from dataclasses import fields, replace
from itertools import count
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from mipl_runtime._internal.backends import DeviceName
from mipl_runtime._internal.bags import Bags
from mipl_runtime._internal.base import (
    InputError,
    aligned,
    check_replaceable,
    holds_arrays,
    naming,
    printable,
    say,
    write_file,
)
from mipl_runtime._internal.cli import (
    DATA_HELP,
    Argument,
    CommandReadOptions,
    Option,
    OptionGroup,
    run_commands,
)
from mipl_runtime._internal.imaging import GENERATORS, GeneratorName, make_generator
from mipl_runtime._internal.io import Kind, open_input, read_bags
from mipl_runtime._internal.model import find_outliers
from mipl_runtime._internal.sheets import UnsettledError
from mipl_training._internal.cli.example import example
from mipl_training._internal.cli.extract import extract
from mipl_training._internal.datasets import (
    KATHER_SETS,
    OFFICIAL_SETS,
    Recipe,
    Simulation,
    annotate_images,
    benchmark_bags,
    data_folder,
    describe_bags,
    diagnose,
    image_bags,
    kather_status,
    official_status,
    open_dataset,
    read_instances,
    simulate_candidates,
)

_TAKE_SETTINGS: dict[str, type[Any]] = {**GENERATORS, "instances": Recipe}
_SETTINGS_HELP = "\n".join(
    f"{name}: {', '.join(f'{entry.name}={entry.default}' for entry in fields(kind) if entry.default != '')}"
    for name, kind in _TAKE_SETTINGS.items()
)


def _list_sets() -> None:
    """Show the named data sets, and which are at hand. Downloads nothing.

    Example: mipl-data list
    """
    rows = [("name", "here", "content"), ("digits", "ready", "500 bags of digits, simulated candidates")]
    for name, entry in OFFICIAL_SETS.items():
        content = "{:,} bags, {:,} instances, {} features, {} classes".format(*entry.shape)
        rows.append((name, official_status(name) or "no", f"official: {content}"))
    for name in KATHER_SETS:
        rows.append((name, kather_status(name) or "no", "Kather 2016 tiles, simulated candidates"))
    print(aligned(rows))
    say(f"a set that is not here is downloaded into {data_folder().absolute()} on first use")


def inspect(
    data: Annotated[str, Argument(help=f"{DATA_HELP} It may also be a named set.")],
    *,
    read_options: Annotated[CommandReadOptions, OptionGroup(without=["skip_bad"])],
) -> None:
    """Describe bags, say how their sheets were read, and list every problem. Exits with 2 if a bag cannot be used.

    If a sheet needs a class map, this writes a draft of one into the current folder.

    Example: mipl-data inspect digits
    """
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        try:
            bags = open_dataset(data, replace(read_options, skip_bad=True)).bags
        except InputError as error:
            for warning in caught or ():  # they may well explain the error
                say(f"warning: {warning.message}")
            if isinstance(error, UnsettledError):
                draft = _write_draft(error.draft)
                raise InputError(
                    f"{error.causes}. Wrote {draft}: check the rows that have a note, then give --class-map {draft}"
                ) from None
            raise
    outliers = find_outliers(bags) if len(bags) else {}
    problems = [
        *(f"bag {entry.id!r} cannot be used: {entry.reason}" for entry in bags.skipped),
        *(f"bag {str(bags.ids[bag])!r} cannot be trained on: it {why}" for bag, why in outliers.items()),
        *(getattr(warning.message, "in_full", str(warning.message)) for warning in caught or ()),
        *diagnose(bags),
    ]
    sheets = [("sheet", str(schema)) for schema in bags.schemas]
    print(aligned([*describe_bags(bags).items(), *sheets, ("problems", str(len(problems) or "none"))]))
    for problem in problems:
        print(printable(f"- {problem}"))
    if bags.skipped or outliers:
        raise SystemExit(2)


def _write_draft(text: str) -> Path:
    """Under the first name that is free, or that holds this very draft. Excel needs the mark to see UTF-8."""
    content = text.encode("utf-8-sig")
    paths = (Path(f"class-map{f'-{number}' if number > 1 else ''}.csv") for number in count(1))
    for path in paths:
        if path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content:
            break
        if not os.path.lexists(path):
            write_file(path, content)
            break
    return path


def build(
    source: Annotated[
        Path,
        Argument(help="The source is a folder of images, labelled instances (.csv, .npz) or a bag file."),
    ],
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            help="The bags are written to this .npz file. Default: the source's name and what was done to it.",
            panel="Output",
        ),
    ] = None,
    generator: Annotated[
        GeneratorName | None,
        Option(help="This generator turns each image into a bag. Default: kmeans.", panel="Images"),
    ] = None,
    group_pattern: Annotated[
        str | None,
        Option(
            help="This regular expression finds the slide or patient in each image's path. Default: no groups.",
            panel="Images",
        ),
    ] = None,
    reserved: Annotated[
        str | None,
        Option(
            help="When bags are made of labelled instances, these classes only fill them, such as 1,3,5,7,9. "
            "Such a source needs the option, so it has no default.",
            panel="Simulation",
        ),
    ] = None,
    exclude: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="This class folder, or this column of instances, is left out. Repeat it for more. Default: none is.",
            panel="Images",
        ),
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="NAME=VALUE",
            help="This changes one setting of the generator, or of bags of instances. Repeat it for more. "
            f"The defaults are\n\n\b\n{_SETTINGS_HELP}",
            panel="Images",
        ),
    ] = None,
    simulate: Annotated[
        Simulation | None,
        Option(
            help="False labels are added evenly, or where a weak classifier is confused. "
            "Default: uniform with --false-labels or --reserved, and otherwise none.",
            panel="Simulation",
        ),
    ] = None,
    false_labels: Annotated[
        float | None,
        Option(help="A bag gets this many false labels on average. Default: 1.", panel="Simulation"),
    ] = None,
    seed: Annotated[
        int,
        Option(
            min=0, help="The same seed gives the same candidates and bags. Default: 0.", panel="Simulation"
        ),
    ] = 0,
    jobs: Annotated[
        int | None,
        Option(min=1, help="This many threads read the images. Default: one for each core.", panel="Images"),
    ] = None,
    device: Annotated[
        DeviceName | None,
        Option(help="The timm generator runs on this device. Default: auto.", panel="Images"),
    ] = None,
    *,
    read_options: Annotated[
        CommandReadOptions, OptionGroup(without=["bag_column", "exclude", "alias", "skip_bad"])
    ],
) -> None:
    """Make a bag file. The source is images, labelled instances, or bags that need new candidates.

    \b
    Example, where tiles/ has a folder of images for each class:
    mipl-data build tiles/ --generator kmeans --simulate confusion -o tiles.npz
    """
    if not source.exists():
        raise InputError(f"{source}: no such file or folder")
    chosen = _parse_settings(settings or [])
    if simulate is None and (false_labels is not None or reserved is not None):
        simulate = "uniform"
    # A table here has an instance in each row, under its label.
    found = open_input(source, replace(read_options, bag_column="label"), takes=Kind.IMAGES)
    if found.folder:
        if found.kind is not Kind.IMAGES:
            raise InputError(
                f"{source}: holds no images, but {found.kind.value}, which every command reads as they are"
            )
        _refuse("a folder of images", reserved=reserved)
        name = generator or "kmeans"
        if name != "timm":
            _refuse(f"the {name} generator", device=device)
        else:
            _refuse("the timm generator", jobs=jobs)
        maker = make_generator(name, chosen)
        output = _check_output(output, source, name)
        sheet = annotate_images(source, read_options, exclude or [], group_pattern, list(found.files))
        if simulate and any(entry.label is None for entry in sheet.entries.values()):
            raise InputError("--simulate needs true labels: class folders, or a column named label")
        bags = image_bags(source, sheet, maker, jobs, device or "auto", read_options.bag_by)
    else:
        _refuse(
            "a file",
            generator=generator,
            group_pattern=group_pattern,
            jobs=jobs,
            device=device,
        )
        if options := read_options.given():
            raise InputError(f"{options[0]} does not apply to a file")
        output = _check_output(output, source, "bags")
        if reserved is not None:
            bags = _from_instances(source, reserved, exclude or [], chosen, seed)
        elif simulate and found.kind is Kind.BAG_FILES:
            _refuse("a bag file", exclude=exclude, set=settings)
            bags = read_bags(source)
        else:
            raise InputError(
                f"{source}: give --reserved if it holds labelled instances, or --simulate if bags"
            )
    if simulate:
        bags = simulate_candidates(bags, simulate, 1 if false_labels is None else false_labels, seed)
    bags.save(output)
    _report(bags, output, simulate)


def _parse_settings(pairs: list[str]) -> dict[str, Any]:
    chosen = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals:
            raise InputError(f"--set takes NAME=VALUE, not {pair!r}")
        try:
            value = json.loads(text)
        except ValueError:
            value = text
        chosen[name.replace("-", "_")] = value
    return chosen


def _refuse(subject: str, **options: object) -> None:
    if given := [name for name, value in options.items() if value is not None]:
        raise InputError(f"--{given[0].replace('_', '-')} does not apply to {subject}")


def _check_output(output: Path | None, source: Path, tag: str) -> Path:
    """Before the work, which may take minutes."""
    output = output or Path(f"{source.resolve().stem}-{tag}.npz")
    if output.suffix.lower() != ".npz":
        raise InputError(f"{output}: a bag file is named .npz")
    if output.is_symlink():
        raise InputError(
            f"{output}: is a link, and writing would replace {output.resolve()}: give another -o"
        )
    check_replaceable(output, "a bag file", holds_arrays("version", "ids"), inputs=[source])
    return output


def _from_instances(
    source: Path, reserved: str, exclude: list[str], chosen: dict[str, Any], seed: int
) -> Bags:
    known = [entry.name for entry in fields(Recipe)]
    if unknown := [name for name in chosen if name not in known]:
        raise InputError(f"bags of instances have no setting {unknown[0]!r}, only {', '.join(known)}")
    recipe = Recipe(**chosen)
    instances, labels = read_instances(source, exclude)
    names = [name.strip() for name in reserved.split(",")]
    with naming(source):
        # A stream of its own, since the candidates are drawn from `seed` too.
        return benchmark_bags(instances, labels, names, recipe, np.random.default_rng([seed, 1]))


def _report(bags: Bags, output: Path, simulation: str | None) -> None:
    sizes = np.diff(bags.offsets)
    size = (
        f"{sizes[0]}" if np.ptp(sizes) == 0 else f"{sizes.min()} to {sizes.max()} (mean {sizes.mean():.2f})"
    )
    groups = "" if bags.groups is None else f", in {len(np.unique(bags.groups)):,} groups"
    say(f"wrote {output}: {len(bags):,} bags of {size} instances with {bags.width} features{groups}")
    for schema in bags.schemas:
        say(f"read {schema}")
    if bags.candidates is None:
        say("they have no candidates: to train on them, sort the images into class folders or give --labels")
        return
    names = bags.class_names()
    say(f"{len(names)} classes: {', '.join(names[:30])}{', ...' if len(names) > 30 else ''}")
    mean = bags.candidates.sum(axis=1).mean()
    say(f"{mean:.2f} candidates a bag{f', simulated ({simulation})' if simulation else ''}")
    say(f"next: mipl-train {shlex.quote(str(output))}")


def main() -> None:
    run_commands(
        "Inspect bags, make them from slides or images, and list the named data sets.\n\n"
        "Example: mipl-data inspect digits",
        {"list": _list_sets, "inspect": inspect, "build": build, "extract": extract, "example": example},
    )
