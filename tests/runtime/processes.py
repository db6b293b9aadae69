"""Watching and waiting for the processes that a test starts."""

import time
from contextlib import suppress
from pathlib import Path


def alive(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def descendants(process):
    children = []
    with suppress(OSError):  # a process or a thread may end meanwhile
        for task in Path(f"/proc/{process}/task").iterdir():
            with suppress(OSError):
                children += (task / "children").read_text().split()
    return children + [later for child in children for later in descendants(child)]


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
