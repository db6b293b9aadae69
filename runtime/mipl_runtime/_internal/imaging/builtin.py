"""The paper's generators, which the C++ core runs for Python and for libmipl alike."""

from collections import abc
from contextlib import closing
from itertools import chain
from pathlib import Path

from mipl_ext import _cpu
from mipl_runtime._internal.base import Floats, InputError, map_ahead
from mipl_runtime._internal.imaging.pixels import ignoring_metadata, read_image
from mipl_runtime._internal.imaging.settings import Generator

Placed = tuple[Floats, Floats]  # instances [n, d], and coords [n, 2] in pixels

_IMAGES_PER_TASK = 16


def builtin_bags(
    paths: abc.Sequence[Path], generator: Generator, jobs: int | None
) -> abc.Generator[Placed | InputError, None, None]:
    """A bag for each image, in order, made on `jobs` threads.

    An error is given, not raised, so that the one reported is the first in order and not in time.
    """
    generate = _cpu.Generator(generator.to_json())
    threads = min(jobs if jobs and jobs > 0 else _cpu.available_threads(), len(paths))

    def bag_of(path: Path) -> Placed | InputError:
        try:
            return generate(read_image(path))
        except InputError as error:
            return error
        except ValueError as error:
            return InputError(f"{path}: {error}")

    with ignoring_metadata():
        if threads <= 1:
            yield from map(bag_of, paths)
            return
        step = min(_IMAGES_PER_TASK, len(paths) // threads)
        tasks = (paths[first : first + step] for first in range(0, len(paths), step))
        with closing(map_ahead(lambda task: list(map(bag_of, task)), tasks, threads)) as made:
            yield from chain.from_iterable(made)
