import subprocess
from pathlib import Path

import pytest


@pytest.mark.parametrize("target", ["install", "test", "asan"])
def test_no_dependency_is_built_without_its_own_build_tools(target):
    """TensorRT's packages come as source, and a wheel in pip's cache would hide the failure."""
    commands = subprocess.check_output(
        ["make", "--dry-run", "--always-make", target], cwd=Path(__file__).parents[1], text=True
    ).splitlines()
    unisolated = [command for command in commands if "--no-build-isolation" in command]
    assert unisolated
    assert all("--no-deps" in command for command in unisolated)
