from .images import find_images, generate_bags, holds_images, locate_images, read_images
from .labelling import Entry, Sheet, label_bags
from .layouts import list_bag_files
from .mat import read_variables
from .matching import Matcher
from .names import require_column, warn_of
from .npz import read_arrays
from .options import PublishedSplit, Reading
from .reading import accept_bags, find_bags, is_sheet, read_bags, read_source, read_with_sides
from .roles import refuse_non_features
from .screening import Problems, kept_positions, no_bags, pack, reason, screen, skip
from .sheet import read_sheet
from .tables import as_features, read_text_table

__all__ = [
    "Entry",
    "Matcher",
    "Problems",
    "PublishedSplit",
    "Reading",
    "Sheet",
    "accept_bags",
    "as_features",
    "find_bags",
    "find_images",
    "generate_bags",
    "holds_images",
    "is_sheet",
    "kept_positions",
    "label_bags",
    "list_bag_files",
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
    "read_with_sides",
    "reason",
    "refuse_non_features",
    "require_column",
    "screen",
    "skip",
    "warn_of",
]
