"""How cells are spelt where everything is text: in CSV, and on a terminal."""

import pyarrow as pa
import pyarrow.compute as pc

_FORMULA = r"^([\s\v\x1c-\x1f\x85\pZ]*[=+\-@]|[\t\r])"
_NUMBER = r"^[+-]?\d+(\.\d+)?$"


def joined(cells: pa.Array) -> pa.Array:
    """Lists as text, parted by semicolons. A member that has one is quoted, as a cell with a comma is in CSV."""
    if not pa.types.is_list(cells.type):
        return cells
    members = cells.values.cast(pa.string())
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(members, '"', '""'), '"', "")
    members = pc.if_else(pc.match_substring_regex(members, '^"|;'), quoted, members)
    return pc.binary_join(pa.ListArray.from_arrays(cells.offsets, members, mask=cells.is_null()), ";")


def for_csv(cells: pa.Array) -> pa.Array:
    """Flags are True and False, and text that a spreadsheet would run as a formula gets an apostrophe in front."""
    if pa.types.is_boolean(cells.type):
        return pc.if_else(cells, "True", "False")
    cells = joined(cells)
    if not pa.types.is_string(cells.type) or not _any_match(cells, _FORMULA):
        return cells
    formula = pc.and_not(pc.match_substring_regex(cells, _FORMULA), pc.match_substring_regex(cells, _NUMBER))
    return pc.if_else(formula, pc.binary_join_element_wise("'", cells, ""), cells)


def needs_quotes(cells: pa.Array) -> bool:
    return bool(pa.types.is_string(cells.type)) and _any_match(cells, '[,"\r\n]')


def _any_match(texts: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(texts, pattern)).as_py())
