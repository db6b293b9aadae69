from .class_names import UnsettledError, read_class_map
from .grid import as_text, parsing, read_text
from .header import (
    ID,
    LONE_LABEL,
    READER,
    SITE,
    TextTable,
    describes_bag,
    find_header,
    gives_labels,
    is_called,
)
from .joining import SheetRows
from .labelling import Entry, Sheet, label_bags
from .matching import Matcher
from .names import find_column, name_key, require_column, usual_spellings, warn_of
from .options import WORKBOOKS, PublishedSplit, ReadOptions, file_and_worksheet
from .roles import FLAGS
from .sheet import interpret, read_sheet
from .split_sheet import lacks_features, sides_of

__all__ = [
    "FLAGS",
    "ID",
    "LONE_LABEL",
    "READER",
    "SITE",
    "WORKBOOKS",
    "Entry",
    "Matcher",
    "PublishedSplit",
    "ReadOptions",
    "Sheet",
    "SheetRows",
    "TextTable",
    "UnsettledError",
    "as_text",
    "describes_bag",
    "file_and_worksheet",
    "find_column",
    "find_header",
    "gives_labels",
    "interpret",
    "is_called",
    "label_bags",
    "lacks_features",
    "name_key",
    "parsing",
    "read_class_map",
    "read_sheet",
    "read_text",
    "require_column",
    "sides_of",
    "usual_spellings",
    "warn_of",
]
