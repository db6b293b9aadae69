"""The examples of the manual's pages on input print what those pages show."""

import re
import shlex
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[3] / "docs"
DESCRIBED = {  # in words only
    "slides.csv": "slide,patient\nbx1,P1\nbx2,P1\nbx3,P2\nbx4,P2\nbx5,P3\nbx6,P4\n",
    "patients.csv": "patient,diagnosis\nP1,tumour\nP2,stroma\nP3,stroma\nP4,tumour\n",
}


@pytest.mark.parametrize("name", ["your-own-files.md", "data.md"])
def test_each_command_prints_what_is_shown_under_it(command, monkeypatch, name):
    monkeypatch.delenv("MIPL_DATA", raising=False)
    page = (DOCS / name).read_text("utf-8")
    saved = re.findall(r"Save this \w+ as `(\S+)`.*?```csv\n(.*?)```", page, re.S)
    for file, text in [*saved, *DESCRIBED.items()]:
        Path(file).write_text(text)
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], {})
    examples = re.findall(r"```sh\n(.*?)\n```(?:\n\n```text\n(.*?)```)?", page, re.S)
    assert examples
    for line, shown in examples:
        finished = command(*shlex.split(line))
        assert finished.code == (2 if shown.startswith("error") else 0), line
        for part in shown.split("...\n"):
            assert " ".join(part.split()) in " ".join((finished.out + finished.err).split()), line
