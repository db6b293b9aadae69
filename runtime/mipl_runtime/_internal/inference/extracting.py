"""Extracting the features of many slides into a folder, here or on a Ray cluster."""

import math
import time
import warnings
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from mipl_runtime._internal.bags import quoted
from mipl_runtime._internal.base import InputError, counted, make_folder, map_ahead, needing, open_file, say
from mipl_runtime._internal.imaging import (
    PICTURE_SUFFIXES,
    SLIDE_SUFFIXES,
    TIFF_SUFFIXES,
    SlideError,
    Tiling,
    first_difference,
    open_scan,
)
from mipl_runtime._internal.io import walk

with needing("images"):
    from tqdm import tqdm

    from mipl_runtime._internal.imaging import (
        THUMBNAILS,
        Encoder,
        OpenEncoder,
        SlideJob,
        encode_slide,
        stored_tiling,
        survey_slide,
    )

if TYPE_CHECKING:
    from mipl_runtime._internal.imaging import Tissue

SlideResult = tuple[SlideJob, int | SlideError]  # the number of its tiles, or why it has none


@dataclass(frozen=True)
class Extractor:
    open_encoder: OpenEncoder
    tile_microns: float
    device: str = "auto"
    slide_mpp: float | None = None  # for slides that give no believable pixel size
    ray: str | None = None
    workers: int | None = None

    def tiling(self, encoder: Encoder) -> Tiling:
        return Tiling(tile_microns=self.tile_microns, **encoder.identity._asdict())


@dataclass
class Extracted:
    files: dict[str, Path] = field(default_factory=dict)  # by the slide's name, new or not
    failures: dict[str, str] = field(default_factory=dict)
    tiling: Tiling | None = None


def list_slides(paths: Sequence[Path], output: Path | None = None) -> dict[str, Path]:
    """By name: a file's without its suffix, after its path within the folder that was given."""
    slides: dict[str, Path] = {}
    for given in paths:
        if not given.is_dir():
            open_file(given).close()
        for path in _slides_in(given, output) if given.is_dir() else [given]:
            place = path.relative_to(given) if given.is_dir() else Path(path.name)
            name = place.with_suffix("").as_posix().removesuffix(".ome")
            if slides.setdefault(name, path) != path:
                raise InputError(
                    f"{slides[name]} and {path} would share the feature file {name}.h5: rename one"
                )
    return slides


def _slides_in(folder: Path, output: Path | None) -> list[Path]:
    """Plain pictures count only where there are no slides, beside which they are labels and previews."""
    ours = None if output is None else (output / THUMBNAILS).resolve()
    files = sorted(file for file in walk(folder) if ours not in file.resolve().parents)
    slides = [file for file in files if file.suffix.lower() in SLIDE_SUFFIXES + TIFF_SUFFIXES]
    pictures = [file for file in files if file.suffix.lower() in PICTURE_SUFFIXES]
    stems = tuple(slide.name.partition(".")[0] for slide in slides)
    if slides and (others := [file.name for file in pictures if not file.name.startswith(stems)]):
        say(f"plain pictures beside slides are left out, unless you name their files: {quoted(others)}")
    if not (slides := slides or pictures):
        raise InputError(f"{folder}: holds no slides, such as .svs, .ndpi, .mrxs or .tiff files")
    return list({_series(path): path for path in reversed(slides)}.values())[::-1]


def _series(path: Path) -> object:
    """A DICOM slide is a file for each level, and any of them opens it all."""
    if path.suffix.lower() == ".dcm":
        try:
            with open_scan(path) as scan:
                return scan.series or path
        except SlideError:  # reported with the other bad slides
            pass
    return path


def extract_slides(
    slides: dict[str, Path], folder: Path, extractor: Extractor, keep_going: bool
) -> Extracted:
    """Slides that `folder` already has are left as they are. A bad one raises, unless told to `keep_going`."""
    result = Extracted()

    def fail(name: str, error: SlideError) -> None:
        if not keep_going:
            raise error
        result.failures[name] = str(error)

    jobs, other_size = [], []
    for name, path in slides.items():
        try:
            with open_scan(path) as scan:
                jobs.append(job := SlideJob(path, name, folder, scan.pixel_microns(extractor.slide_mpp)))
        except SlideError as error:
            fail(name, error)
            continue
        job.check_replaceable()
        if not math.isclose(job.pixel_microns, extractor.slide_mpp or job.pixel_microns, rel_tol=0.05):
            other_size.append(name)
    if other_size:
        say(f"--slide-mpp is only for slides with no pixel size. These keep their own: {quoted(other_size)}")
    if not jobs:
        return result

    make_folder(folder)
    encoder = extractor.open_encoder(extractor.device if extractor.ray is None else "cpu")
    result.tiling = tiling = extractor.tiling(encoder)
    _refuse_other_settings(folder, tiling)
    result.files = {job.name: job.features for job in jobs if job.is_done()}
    if result.files:
        say(f"{folder} already has the features of {len(result.files):,} of these slides")
    if not (jobs := [job for job in jobs if job.name not in result.files]):
        return result

    if extractor.ray is None:
        finished, where = extract_here(jobs, tiling, encoder), str(encoder)
    else:
        from mipl_runtime._internal.inference.extracting_on_ray import extract_on_cluster

        finished, where = extract_on_cluster(jobs, tiling, extractor), f"{tiling.encoder} on Ray"
    start, counts = time.perf_counter(), []
    with (
        closing(finished),
        tqdm(finished, "slides", len(jobs), unit="slide", leave=False, disable=None) as bar,
    ):
        for job, tiles in bar:
            if isinstance(tiles, SlideError):
                if job.features.exists():
                    warnings.warn(f"{job.features} is of an earlier {job.path}, and was left", stacklevel=1)
                fail(job.name, tiles)
            else:
                result.files[job.name] = job.features
                counts.append(tiles)
    if counts:
        rate = sum(counts) / (time.perf_counter() - start)
        say(
            f"encoded {counted(sum(counts), 'tile')} of {tiling.tile_microns:g} micrometres and "
            f"{tiling.tile_pixels} pixels from {counted(len(counts), 'slide')} by {where}: {rate:,.1f} tiles a second"
        )
    return result


def extract_here(
    jobs: Sequence[SlideJob], tiling: Tiling, encoder: Encoder, quiet: bool = False
) -> Generator[SlideResult, None, None]:
    """The next slide's tissue is found while this one's tiles are encoded."""
    with closing(map_ahead(partial(_survey, tiling), jobs, 1)) as surveys:
        for job, tissue in zip(jobs, surveys, strict=True):
            if isinstance(tissue, SlideError):
                yield job, tissue
                continue
            count = len(tissue.coords)
            try:
                with tqdm(
                    None, job.path.name[:40], count, unit="tile", leave=False, disable=quiet or None
                ) as bar:
                    encode_slide(job, tissue, tiling, encoder, bar.update)
            except SlideError as error:
                yield job, error
            else:
                yield job, count


def _survey(tiling: Tiling, job: SlideJob) -> "Tissue | SlideError":
    try:
        return survey_slide(job, tiling)
    except SlideError as error:
        return error


def _refuse_other_settings(folder: Path, tiling: Tiling) -> None:
    """One folder is one cohort, and hours of work should not be replaced for a forgotten option."""
    for path in walk(folder, []):
        if path.suffix == ".h5" and (stored := stored_tiling(path)) not in (None, tiling.to_json()):
            name, theirs, ours = first_difference(str(stored), tiling.to_json())
            raise InputError(
                f"{path} was extracted with {name} {theirs!r:.80}, and this run has {ours!r:.80}: "
                "give the same settings, or another folder"
            )
