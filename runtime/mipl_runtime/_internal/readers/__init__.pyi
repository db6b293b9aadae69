from .folder import list_feature_files
from .images import find_images, generate_bags, holds_images, locate_images, read_images
from .mat import read_variables
from .npz import read_arrays
from .options import Reading
from .reading import BAG_FILES, accept_bags, find_bags, read_bags, read_source
from .roles import refuse_non_features
from .screening import Problems, kept_positions, no_bags, pack, reason, screen, skip
from .sheet import Entry, annotate, check_learnable, read_sheet
from .tables import as_features, read_text_table, require_column

__all__ = [
    "BAG_FILES",
    "Entry",
    "Problems",
    "Reading",
    "accept_bags",
    "annotate",
    "as_features",
    "check_learnable",
    "find_bags",
    "find_images",
    "generate_bags",
    "holds_images",
    "kept_positions",
    "list_feature_files",
    "locate_images",
    "no_bags",
    "pack",
    "read_arrays",
    "read_bags",
    "read_images",
    "read_sheet",
    "read_source",
    "read_text_table",
    "read_variables",
    "reason",
    "refuse_non_features",
    "require_column",
    "screen",
    "skip",
]
