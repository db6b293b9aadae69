"""`Bags`, rows that stay on disk, and batches of bags."""

from mipl_runtime._internal.bags.array_files import blaming_damage, open_hdf5, open_npz
from mipl_runtime._internal.bags.arrays import STORED_ARRAYS, UNKNOWN, from_stored, naming_bags
from mipl_runtime._internal.bags.batching import (
    MAX_PADDING,
    Batch,
    Profile,
    batch_profiles,
    chunk_bags,
    plan_batches,
)
from mipl_runtime._internal.bags.collection import Bags, ModelClasses, Skipped, assemble, check_each_bag
from mipl_runtime._internal.bags.disk_rows import FileRows
from mipl_runtime._internal.bags.feature_file import is_feature_file, open_features
from mipl_runtime._internal.bags.grades import natural_order
from mipl_runtime._internal.bags.patients import (
    barcode_patient,
    by_slide,
    group_by_barcode,
    keep_slides,
    merge_groups,
)
from mipl_runtime._internal.bags.readings import Readings, unite_readings
from mipl_runtime._internal.bags.schema import SheetSchema
from mipl_runtime._internal.bags.slides import Tiles, bag_offsets
from mipl_runtime._internal.bags.store import Instances, in_pieces, is_on_disk, steady_columns, store_of
from mipl_runtime._internal.bags.texts import as_texts, check_distinct_names, clean, fold, plain, quoted
from mipl_runtime._internal.bags.tile_files import MICRONS_AT_1X, read_tile_microns

__all__ = [
    "MAX_PADDING",
    "MICRONS_AT_1X",
    "STORED_ARRAYS",
    "UNKNOWN",
    "Bags",
    "Batch",
    "FileRows",
    "Instances",
    "ModelClasses",
    "Profile",
    "Readings",
    "SheetSchema",
    "Skipped",
    "Tiles",
    "as_texts",
    "assemble",
    "bag_offsets",
    "barcode_patient",
    "batch_profiles",
    "blaming_damage",
    "by_slide",
    "check_distinct_names",
    "check_each_bag",
    "chunk_bags",
    "clean",
    "fold",
    "from_stored",
    "group_by_barcode",
    "in_pieces",
    "is_feature_file",
    "is_on_disk",
    "keep_slides",
    "merge_groups",
    "naming_bags",
    "natural_order",
    "open_features",
    "open_hdf5",
    "open_npz",
    "plain",
    "plan_batches",
    "quoted",
    "read_tile_microns",
    "steady_columns",
    "store_of",
    "unite_readings",
]
