"""`Bags`, rows that stay on disk, batches of bags, and where their features came from."""

from mipl_runtime._internal.bags.batching import (
    MAX_PADDING,
    Batch,
    Profile,
    batch_profiles,
    chunk_bags,
    plan_batches,
)
from mipl_runtime._internal.bags.collection import (
    BAG_FILE_VERSION,
    OPTIONAL_ARRAYS,
    UNKNOWN,
    Bags,
    Skipped,
    assemble,
    check_each_bag,
    check_spelling,
    naming_bags,
)
from mipl_runtime._internal.bags.disk_rows import FileRows, Rows
from mipl_runtime._internal.bags.feature_file import FEATURE_SUFFIXES, open_features
from mipl_runtime._internal.bags.provenance import COLUMNS, check_provenance

__all__ = [
    "BAG_FILE_VERSION",
    "COLUMNS",
    "FEATURE_SUFFIXES",
    "MAX_PADDING",
    "OPTIONAL_ARRAYS",
    "UNKNOWN",
    "Bags",
    "Batch",
    "FileRows",
    "Profile",
    "Rows",
    "Skipped",
    "assemble",
    "batch_profiles",
    "check_each_bag",
    "check_provenance",
    "check_spelling",
    "chunk_bags",
    "naming_bags",
    "open_features",
    "plan_batches",
]
