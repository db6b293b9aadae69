"""The options of `mipl-infer`, by what they decide."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from mipl_runtime._internal.cli.model_options import Backend, Device, MaxInstances
from mipl_runtime._internal.cli.parameters import Option
from mipl_runtime._internal.cli.read_options import SlideMpp


def _run_doctor() -> None:
    from mipl_runtime._internal.backends import doctor_report

    print(doctor_report())


@dataclass(frozen=True)
class OutputOptions:
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            help="Write a row for each bag to this .csv, .jsonl, .parquet or .npz file. Default: standard output.",
            panel="Output",
        ),
    ] = None
    coverage: Annotated[
        float | None,
        Option(
            help="Add label sets that hold the true class for this share of bags, such as 0.9. The model must "
            "have been trained with --calibrate. Default: no label sets.",
            panel="Output",
        ),
    ] = None
    novelty: Annotated[
        bool,
        Option(
            help="Add how unlike the training bags each bag is, from 0 to 1. "
            "Default: only the column `unfamiliar`, which marks those above 0.995.",
            panel="Output",
        ),
    ] = False
    report: Annotated[
        Path | None,
        Option(
            help="Write an .html report with the predicted classes, the likeness to the training bags, and the "
            "scores if there are labels. Default: no report.",
            panel="Output",
        ),
    ] = None
    explain: Annotated[
        bool,
        Option(
            help="Add each bag's most attended instances, and write heat maps, GeoJSON and a row for each "
            "instance. Default: off.",
            panel="Output",
        ),
    ] = False
    heat_maps: Annotated[
        Path | None,
        Option(help="Put the files of --explain in this folder. Default: heat-maps.", panel="Output"),
    ] = None


@dataclass(frozen=True)
class SlideOptions:
    slides: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="Show the tissue of the slides or images in this folder, in the heat maps and the report. "
            "Default: only when BAGS are slides.",
            panel="Slides",
        ),
    ] = None
    slide_mpp: SlideMpp = None
    features: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="Keep whole slides' features and thumbnails in this folder, and do not encode again the slides "
            "that it has. Default: they are deleted.",
            panel="Slides",
        ),
    ] = None


@dataclass(frozen=True)
class BackendOptions:
    backend: Backend = "auto"
    device: Device = "auto"
    max_instances: MaxInstances = None
    ray: Annotated[
        str | None,
        Option(
            metavar="ADDRESS|local",
            help="Share the work out on this Ray cluster, or on a local one. Default: this process does it all.",
            panel="Backend",
        ),
    ] = None
    workers: Annotated[
        int | None,
        Option(
            min=1,
            help="Start this many Ray workers. Default: one for each GPU, or else one for each CPU.",
            panel="Backend",
        ),
    ] = None
    doctor: Annotated[
        bool,
        Option(
            action=_run_doctor,
            help="Show which backends work here, with the remedy for the others, and exit.",
            panel="Backend",
        ),
    ] = False
