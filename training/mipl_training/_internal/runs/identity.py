"""A hash by which a run knows its bags again."""

import hashlib

from mipl_runtime._internal.bags import Bags


def fingerprint(bags: Bags, *, labels: bool = False, readings: bool = False) -> str:
    """Of everything about the bags that training sees, and on request of their true labels and readings."""
    digest = hashlib.sha256(repr((bags.instances.shape, bags.class_names())).encode())
    digest.update(bags.store.identity())
    arrays = [bags.offsets, bags.candidates, bags.groups, bags.labels if labels else None]
    if readings and (said := bags.readings) is not None:
        arrays += [said.bags, said.readers, said.named, said.names]
    for array in arrays:
        if array is not None:
            digest.update(repr(array.tolist()).encode() if array.dtype == object else array.tobytes())
    return digest.hexdigest()
