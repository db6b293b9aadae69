"""Help in wording the exceptions of mipl_ext.errors, which bad input raises."""

from collections.abc import Iterator
from contextlib import contextmanager

from mipl_ext.errors import InputError, UnavailableError


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Put `source`, usually a path, in front of any `InputError` raised inside."""
    try:
        yield
    except InputError as error:
        kind = UnavailableError if isinstance(error, UnavailableError) else InputError
        raise kind(f"{source}: {error}") from None


def missing_extra(module: str | None, extra: str) -> str:
    return f"this needs {module}: run `pip install '.[{extra}]'` in promipl's checkout"


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Blame a failed import inside on the package's `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UnavailableError(missing_extra(error.name, extra)) from None


def first_line(error: BaseException) -> str:
    """A library's message, cut down to fit inside one of ours."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:200]


def is_out_of_memory(error: BaseException) -> bool:
    """Of the host's memory. Torch says so with a plain `RuntimeError`."""
    if isinstance(error, MemoryError):
        return True
    signs = ("DefaultCPUAllocator", "std::bad_alloc", "Storage size calculation overflowed")
    return isinstance(error, RuntimeError) and any(sign in str(error) for sign in signs)
