"""The public surface: what docs/api.md promises, and the commands' options."""

import ast
import importlib
import inspect
import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support import COMMANDS

ROOT = Path(__file__).parents[1]
SECTIONS = dict(re.findall(r"^## `(\S+)`\n(.*?)(?=^## )", (ROOT / "docs/api.md").read_text(), re.S | re.M))
# Add to this file; never take from it.
OPTIONS = json.loads((ROOT / "tests/fixtures/options.json").read_text())


def written(function):
    """Its parameters as the page has them: without types, and without self."""
    parameters = inspect.signature(function).parameters.values()
    plain = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(plain))


@pytest.mark.parametrize("name", ["mipl_runtime", "mipl_runtime.generators", "mipl_training", "mipl_ext.ops"])
def test_the_api_page_has_every_public_name_with_its_true_signature(name):
    module, page = importlib.import_module(name), SECTIONS[name]
    assert [public for public in module.__all__ if f"`{public}" not in page] == []
    owners = [module, *(getattr(module, public) for public in module.__all__)]
    calls = re.findall(r"`(?!len\()(?:(\w+)\.)?(\w+)(\([^`]*\))`", page)
    assert calls
    for owner, function, parameters in calls:
        places = [getattr(module, owner)] if owner else owners
        found = next(getattr(place, function) for place in places if hasattr(place, function))
        ours, documented = (ast.dump(ast.parse(f"def f{text}: ...")) for text in (written(found), parameters))
        assert ours == documented, function


def test_the_tests_know_every_installed_command():
    scripts = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]
    assert scripts == {name: f"{module}:main" for name, module in COMMANDS.items()}
    assert {line.split()[0] for line in OPTIONS} == scripts.keys()


@pytest.mark.parametrize("line", OPTIONS)
def test_a_command_keeps_its_options_and_shows_an_example(command, line):
    finished = command(*line.split(), "--help")
    assert finished.code == 0
    assert re.search(rf"Example[^:]*:\s+{line}", finished.out)
    heads = re.findall(r"^  (-\S.*?)(?:  |$)", finished.out, re.M)
    assert sorted(re.findall(r"(?<![\w-])--?[a-z][\w-]*", " ".join(heads))) == OPTIONS[line]


@pytest.mark.parametrize("name", COMMANDS)
def test_version(command, name):
    assert re.fullmatch(r"promipl \d+\.\d+\.\d+\n", command(name, "--version").out)


def test_help_waits_for_no_heavy_library():
    program = f"import sys, {', '.join(COMMANDS.values())}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    heavy = {"torch", "onnxruntime", "pandas", "sklearn", "scipy", "ray", "uvicorn", "h5py", "matplotlib"}
    assert heavy.isdisjoint(loaded)
