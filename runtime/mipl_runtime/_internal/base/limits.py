"""The largest inputs that are read. Headers are held to these before anything is allocated."""

import math
import os
from collections.abc import Sequence

from mipl_ext.errors import InputError

MAX_WIDTH = 1 << 16
MAX_BAG_SIZE = 1 << 24
MAX_CLASSES = 1 << 12
MAX_ARRAY_BYTES = 32 << 30


def check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(f"has {count:,} {what}, and the limit is {limit:,}")


def check_declared(shape: Sequence[int], item_size: int, *, held: bool) -> None:
    """An array that will be `held` whole must also fit in this machine's memory."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if held else MAX_ARRAY_BYTES
    size, limit = math.prod(shape) * max(item_size, 1), min(memory, MAX_ARRAY_BYTES)
    if size > limit:
        raise InputError(
            f"declares shape {list(shape)}, or {size / 2**30:,.0f} GiB, and the limit here is {limit / 2**30:.0f} GiB"
        )
