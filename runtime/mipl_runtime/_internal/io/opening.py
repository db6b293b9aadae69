"""The one place that tells what an input is. Nothing but names and headers is read here."""

from collections import Counter
from collections.abc import Sequence
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from mipl_runtime._internal.bags import is_feature_file
from mipl_runtime._internal.base import InputError, naming, open_file
from mipl_runtime._internal.imaging import SLIDE_SUFFIXES
from mipl_runtime._internal.io import layouts
from mipl_runtime._internal.io.images import IMAGES, UNREAD_IMAGES, find_images
from mipl_runtime._internal.sheets import ReadOptions

_BAG_FILES = (".npz", ".mat")
_FOLDER_TABLES = (".csv", ".tsv", ".parquet")
TABLES = (*_FOLDER_TABLES, ".txt", ".gz", ".data", ".dat", ".tab")

_AS_TABLE = "save a row for each instance, with a column that names its bag, by pandas's to_parquet"
_AS_ARRAYS = "save each bag's [n, d] array with numpy.save"
_WHOLE_SLIDE = (
    "is a whole slide: run `mipl-data extract` first. A model takes slides themselves only if its features came "
    "from that command, and with no other input beside them"
)
_OTHER_FORMATS = {
    suffix: f"is {name}, which is not read: {remedy}"
    for suffixes, name, remedy in (
        (".h5ad .h5mu .loom", "an AnnData or Loom file", f"{_AS_TABLE}, starting from anndata's to_df()"),
        (".zarr", "a Zarr store, such as LazySlide's", _AS_ARRAYS),
        (".rds .rdata .rda", "an R object", "save a row for each instance, with its bag, by write.csv"),
        (".pkl .pickle .joblib", "a Python pickle", _AS_ARRAYS),
        (".safetensors .pth .tfrecord .tfrecords", "another library's file of tensors", _AS_ARRAYS),
        (".arrow .feather .json .jsonl .arff", "an Arrow, JSON or ARFF table", _AS_TABLE),
        (".xlsx .xlsm .xls .ods", "a workbook", "give a sheet to --labels, and save instances as CSV"),
        (".zip .tar .7z .rar", "an archive", "unpack it"),
    )
    for suffix in suffixes.split()
}


class Kind(Enum):
    BAG_FILES = "bag files"  # each holds many bags, with ids of its own
    FEATURE_FILES = "feature files"  # each is one slide's
    TABLES = "tables"  # one, or a folder of shards or of one for each bag
    IMAGES = "images"
    SLIDES = "whole slides"  # its files are the paths as given, which extraction searches


class Input(NamedTuple):
    name: str  # for messages
    kind: Kind
    files: dict[str, Path]  # by id, where each file is a bag
    folder: Path | None = None  # if one was given


def open_input(
    paths: Path | Sequence[Path], options: ReadOptions | None = None, *, takes: Kind | None = None
) -> Input:
    """A folder or any number of files. Several bag files or tables are `BAG_FILES`: open each again to read it.

    Pictures beside bag files may well be plots, so they count only for one who `takes` images or slides.
    """
    paths, options = [paths] if isinstance(paths, Path) else paths, options or ReadOptions()
    path = paths[0]
    name = f"{path} and {len(paths) - 1:,} more" if paths[1:] else str(path)
    if takes is Kind.SLIDES and all(map(_may_be_slides, paths)):
        return Input(name, Kind.SLIDES, {str(file): file for file in paths})
    if slide := next((file for file in paths if file.suffix.lower() in SLIDE_SUFFIXES), None):
        raise InputError(f"{slide}: {_WHOLE_SLIDE}")
    if path.is_dir() and not paths[1:]:
        with naming(name):
            return _open_folder(path, options, takes is Kind.IMAGES)
    for file in paths:
        if paths[1:] and not file.is_file():  # a mistyped name should stop the command now
            raise InputError(f"{file}: is missing or is a folder: give one folder, or any number of files")
    if not paths[1:]:
        open_file(path).close()
    if all(file.suffix.lower() in IMAGES for file in paths):
        return Input(name, Kind.IMAGES, {str(file) if paths[1:] else file.name: file for file in paths})
    with naming(name):
        if all(map(is_feature_file, paths)):
            return Input(name, Kind.FEATURE_FILES, layouts.by_name(paths))
        if paths[1:] or (suffix := path.suffix.lower()) in _BAG_FILES:
            return Input(name, Kind.BAG_FILES, {str(file): file for file in paths})
        if suffix in _OTHER_FORMATS:
            raise InputError(_OTHER_FORMATS[suffix])
        if options.bag_column:
            return Input(name, Kind.TABLES, {path.stem: path})
        if suffix in TABLES:
            raise InputError("is a table: say which column names the bag, with --bag-column")
        raise InputError("is no .npz, .mat, .h5, .npy or .pt file: if it is a table, give --bag-column")


def _may_be_slides(path: Path) -> bool:
    if not path.is_dir():
        return path.suffix.lower() in (*SLIDE_SUFFIXES, *IMAGES)
    return not any(path.glob("*.npz")) and _holds_pictures(path, list(layouts.walk(path, [])))


def _holds_pictures(folder: Path, files: Sequence[Path]) -> bool:
    """Feature files near its top, or in a folder that is named for them, make it a cohort with previews."""
    return any(file.suffix.lower() in (*IMAGES, *UNREAD_IMAGES) for file in files) and not any(
        folder in file.parents[:2] or layouts.TOOL_FOLDER.fullmatch(file.parent.name)
        for file in filter(layouts.holds_features, files)
    )


def _open_folder(folder: Path, options: ReadOptions, takes_images: bool) -> Input:
    name, files = str(folder), sorted(layouts.walk(folder), key=lambda file: file.parts)
    features = list(filter(layouts.holds_features, files))
    stored = [file for file in files if file.suffix.lower() in _BAG_FILES]
    # Some cohorts keep each slide's coordinates in an .npz beside its features.
    is_cohort = options.bag_column or layouts.in_usual_place(folder, features)
    listed = [] if is_cohort else [file for file in stored if file.parent == folder]
    if (takes_images or not (listed or features)) and _holds_pictures(folder, files):
        if len(images := find_images(folder, files)) <= len(listed):
            raise InputError("holds both bag files and pictures: list the files that you mean")
        return Input(name, Kind.IMAGES, {image: folder / image for image in images}, folder)
    if listed:
        inner = (file for file in {*stored, *features} - {*listed} if file.parent.name != "index")
        layouts.warn_left_out(folder, inner, "they are in sub-folders, and were not listed")
        return Input(name, Kind.BAG_FILES, {str(file): file for file in listed}, folder)
    if features:
        return Input(name, Kind.FEATURE_FILES, layouts.find_cohort(folder, features), folder)
    sheets = {file.resolve() for file in options.files()}
    if not (others := [file for file in files if file.resolve() not in sheets]):
        raise InputError("is empty")
    parts = (part for file in others for part in file.relative_to(folder).parts)
    if store := next((part for part in (folder.name, *parts) if part.lower().endswith(".zarr")), None):
        raise InputError(f"{store} {_OTHER_FORMATS['.zarr']}")
    if tables := [file for file in others if file.name.lower().removesuffix(".gz").endswith(_FOLDER_TABLES)]:
        by_bag = {str(file): file for file in tables} if options.bag_column else layouts.by_id(folder, tables)
        return Input(name, Kind.TABLES, by_bag, folder)
    suffix, count = Counter(file.suffix.lower() for file in others).most_common(1)[0]
    remedy = f"each {_OTHER_FORMATS[suffix]}" if suffix in _OTHER_FORMATS else _AS_ARRAYS
    raise InputError(f"holds no .h5, .npy or .pt files: it has {count:,} {suffix} files: {remedy}")
