"""Running GPU code in a child process, so that a crash or a poisoned CUDA context harms nothing else."""

import hashlib
import os
import pickle
import re
import shutil
import signal
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from mipl_ext.errors import InputError, UnavailableError
from mipl_runtime._internal.base import driver
from mipl_runtime._internal.base.errors import first_line
from mipl_runtime._internal.base.files import make_folder, write_file
from mipl_runtime._internal.base.remedies import REPORT

Result = TypeVar("Result")

_SECONDS = 600  # TensorRT can take minutes to build an engine
_CHILD = f"import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); import {__name__} as m; m.reply_to_parent()"
_LIBRARIES = re.compile(r"(cuda|nvidia|onnxruntime|tensorrt|torch).*\.dist-info")
_VARIABLES = ("CUDA_VISIBLE_DEVICES", "LD_LIBRARY_PATH", "PYTHONPATH")
# Causes that lie in the moment and not in the installation.
_PASSING = re.compile(
    r"memory ?(alloc|error)|out.?of.?memory|ALLOC_FAILED|allocate|busy|DevicesUnavailable|SIG(KILL|TERM|INT)|no answer",
    re.IGNORECASE,
)


class ChildResult(NamedTuple):
    result: Any
    failure: str | None
    warnings: list[str]


def run_in_subprocess(
    function: Callable[..., Result], *arguments: object, seconds: float = _SECONDS
) -> Result:
    """Call a module's function in a fresh Python. Its output is dropped, and its warnings are repeated here.

    Any exception, the child's death and a lapse of `seconds` each raise `UnavailableError`. The child uses this
    thread's GPU. If that GPU admits no second process and this one holds it, the call is made here instead.
    """
    outcome = in_child(function, arguments, seconds)
    for message in outcome.warnings:
        warnings.warn(message, stacklevel=1)
    if outcome.failure is not None:
        raise UnavailableError(outcome.failure)
    result: Result = outcome.result
    return result


def verdict(
    function: Callable[..., object], *arguments: object, key: str = "", seconds: float = _SECONDS
) -> str | None:
    """Why `run_in_subprocess` fails, or None if it does not.

    The answer is kept for this build, these libraries, this driver and this GPU. The arguments play no part
    in finding it again, so `key` must hold whatever matters about them.
    """
    facts = [function.__module__, function.__qualname__, key, *_installation(function.__module__)]
    record = cache_folder("verdicts") / hashlib.sha256(repr(facts).encode()).hexdigest()
    with suppress(OSError, UnicodeError):
        failure = record.read_text("utf-8")
        return f"{failure} (as found earlier; `mipl-infer --doctor` has it tested again)" if failure else None
    try:
        run_in_subprocess(function, *arguments, seconds=seconds)
        failure = ""
    except UnavailableError as error:
        failure = str(error)
    if not _PASSING.search(failure):
        with suppress(InputError):  # with no place to keep it, the check is only repeated
            make_folder(record.parent)
            write_file(record, failure.encode("utf-8", "replace"))
    return failure or None


def forget_verdicts() -> None:
    shutil.rmtree(cache_folder("verdicts"), ignore_errors=True)


def in_child(function: Callable[..., object], arguments: tuple[object, ...], seconds: float) -> ChildResult:
    if driver.holds_exclusive_gpu():
        return attempt(function, arguments)
    request = pickle.dumps(sys.path) + pickle.dumps((_on_gpu, (driver.current_gpu(), function, *arguments)))
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-c", _CHILD], input=request, capture_output=True, timeout=seconds
        )
    except subprocess.TimeoutExpired:
        return ChildResult(None, f"its self-test gave no answer in {seconds:g} seconds: check nvidia-smi", [])
    except OSError as error:
        return ChildResult(
            None, f"its self-test gave no answer, as Python did not start ({error.strerror})", []
        )
    if child.returncode == 0 and child.stdout:
        outcome: ChildResult = pickle.loads(child.stdout)
        return outcome
    names = {-number: number.name for number in signal.Signals}
    end = names.get(child.returncode, f"exit code {child.returncode}")
    last_words = child.stderr.decode(errors="replace").strip().splitlines()[-1:]
    cause = ": ".join([end, *last_words])[:200]
    return ChildResult(None, f"it crashed in its self-test ({cause}): {REPORT}", [])


def _on_gpu(number: int, function: Callable[..., object], *arguments: object) -> object:
    """A child starts on GPU 0, which may be another model of GPU than its parent's, or someone else's."""
    if number != 0:
        driver.use_gpu(number)
    return function(*arguments)


def attempt(
    function: Callable[..., object], arguments: tuple[object, ...], seconds: float = 0
) -> ChildResult:
    """What the child does. Only its parent can hold it to `seconds`."""
    result = failure = None
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        try:
            result = function(*arguments)
        except InputError as error:
            failure = str(error)
        except Exception as error:
            failure = f"{type(error).__name__}: {first_line(error)}"
    return ChildResult(
        result, failure, [str(entry.message) for entry in caught if entry.category is UserWarning]
    )


def reply_to_parent() -> None:
    with os.fdopen(os.dup(1), "wb") as parent:
        os.dup2(2, 1)  # whatever the libraries print must stay out of the answer
        pickle.dump(attempt(*pickle.load(sys.stdin.buffer)), parent)
    os._exit(0)  # a poisoned context can hang the libraries' own shutdown


def cache_folder(name: str) -> Path:
    """Where to keep what can be made again. The folder need not exist."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 (never raises)
    return Path(cache, "promipl", name)


def _installation(module: str) -> Iterator[object]:
    """Everything whose change could change a verdict."""
    yield driver.find_gpu()
    yield [sys.executable, *map(os.environ.get, _VARIABLES)]
    for package in sorted({"mipl_ext", "mipl_runtime", module.partition(".")[0]}):
        spec = find_spec(package)
        for folder in (spec and spec.submodule_search_locations) or ():
            code = (path for path in Path(folder).rglob("*") if path.suffix in (".py", ".so"))
            yield sorted((path.name, path.stat().st_mtime_ns) for path in code)
    installed = (path for folder in sys.path for path in Path(folder).glob("*.dist-info"))
    yield sorted({path.name for path in installed if _LIBRARIES.match(path.name)})
