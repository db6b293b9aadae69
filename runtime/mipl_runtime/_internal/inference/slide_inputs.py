"""Whole slides as `mipl-infer`'s input: their features are extracted as the model's were, and then read as usual."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mipl_runtime._internal.backends import Classifier
from mipl_runtime._internal.base import InputError, make_folder
from mipl_runtime._internal.imaging import Tiling, parse_generator
from mipl_runtime._internal.io import read_source
from mipl_runtime._internal.sheets import ReadOptions

if TYPE_CHECKING:
    from mipl_runtime._internal.explaining import SlideFolder


class SlideInputs(NamedTuple):
    paths: Sequence[Path]  # to read the bags from
    slides: "SlideFolder"
    failures: dict[str, str]  # why each bad slide has no features, by its name


@contextmanager
def slides_as_features(
    paths: Sequence[Path],
    models: Sequence[Classifier],
    keep: Path | None,
    read_options: ReadOptions,
    **options: Any,
) -> Iterator[SlideInputs]:
    """`keep` is a folder for the features; `options` are `Extractor`'s."""
    from mipl_runtime._internal.explaining import SlideFolder
    from mipl_runtime._internal.inference.extracting import Extractor, extract_slides, list_slides

    tiling = parse_generator(models[0].generator or "")
    assert isinstance(tiling, Tiling)
    if (encoder := next(filter(None, (model.encoder for model in models)), None)) is None:
        raise InputError(
            f"{paths[0]}: the model was exported without its encoder: run mipl-export again, to .onnx"
        )
    slides = list_slides(paths, keep)
    _check_sheet(paths[0], slides, models[0], read_options)
    shared = Path.cwd() if options.get("ray") else None  # Ray's workers share this folder, and not /tmp
    with nullcontext(keep) if keep else TemporaryDirectory(prefix=".features-", dir=shared) as folder:
        extractor = Extractor(encoder, tiling.tile_microns, **options)
        extracted = extract_slides(slides, Path(folder), extractor, keep_going=read_options.skip_bad)
        if not extracted.files:
            raise InputError(f"none of the slides can be used: {next(iter(extracted.failures.values()))}")
        files = [extracted.files[name] for name in slides if name in extracted.files]
        # As a folder, slides of one name are told apart by their paths.
        nested = any("/" in name for name in slides)
        whole = nested and sum(1 for _ in Path(folder).rglob("*.h5")) == len(files)
        named = {f"{name}{path.suffix}": path for name, path in slides.items()}
        found = SlideFolder(str(paths[0]), named, extractor.slide_mpp)
        yield SlideInputs([Path(folder)] if whole else files, found, extracted.failures)


def _check_sheet(given: Path, names: Iterable[str], model: Classifier, read_options: ReadOptions) -> None:
    """On stand-ins for the feature files, so that a mistake does not cost hours of extraction."""
    with TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):  # the real files warn
        for number, name in enumerate(names):
            make_folder((path := Path(folder, f"{name}.npy")).parent)
            np.save(path, np.full((1, 1), number, np.float32))
        try:
            read_source(Path(folder), read_options, model.classes)
        except InputError as error:
            raise InputError(str(error).replace(folder, str(given))) from None
