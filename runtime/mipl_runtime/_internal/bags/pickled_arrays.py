"""NumPy arrays within a file of `torch.save`, read without running anything that the file names."""

from typing import Any

import numpy as np


class Pickled:
    """Stands in for NumPy's array and dtype, whose own unpickling would trust the file with pointers."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


STAND_INS: list[Any] = [
    (Pickled, name)
    for name in (
        "numpy.ndarray",
        "numpy.dtype",
        "numpy.core.multiarray._reconstruct",
        "numpy._core.multiarray._reconstruct",
    )
]


def rebuilt(value: Any) -> Any:
    if not isinstance(value, Pickled):
        return value
    _, shape, pickled_type, in_fortran_order, content = value.state
    dtype = np.dtype(pickled_type.arguments[0]).newbyteorder(pickled_type.state[1])
    if dtype.kind not in "biuf":
        return np.empty(1, np.str_).reshape((1,) * len(shape))  # refused only if it is used
    return np.frombuffer(content, dtype).reshape(shape, order="F" if in_fortran_order else "C")
