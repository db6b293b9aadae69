"""The tutorial's commands, as they are written. They download ResNet-18 on first use."""

import pandas
import pytest

from docs.pictures import run_tutorial
from tests.edge.building import sharing_make_flags


@pytest.mark.slow
def test_the_tutorial_ends_with_the_right_grades(tmp_path, monkeypatch):
    monkeypatch.setenv("MAKEFLAGS", sharing_make_flags())
    printed = run_tutorial(tmp_path)
    assert printed.splitlines()[-1] == "class: high"
    assert "warning:" not in printed

    truth = pandas.read_excel(tmp_path / "example/readings.xlsx").set_index("Slide")["Consensus"]
    held_out = pandas.read_csv(tmp_path / "study/predictions.csv").set_index("id")["label"]
    assert (held_out[truth.index] == truth).mean() > 0.7

    new = pandas.read_excel(tmp_path / "example/new/readings.xlsx").set_index("Slide")["Consensus"]
    (row,) = pandas.read_csv(tmp_path / "new.csv").itertuples()
    assert row.label == new[row.id]
