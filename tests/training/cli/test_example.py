"""`mipl-data example`."""

from pathlib import Path

import numpy as np
import openslide
import pandas


def test_the_same_seed_gives_slides_whose_nuclei_follow_the_consensus(command, monkeypatch):
    monkeypatch.setattr("mipl_training._internal.datasets.example._IMAGES_PER_GRADE", 1)
    for folder in ("a", "b"):
        assert command("mipl-data", "example", folder, "--patients", 3).code == 0
    sheet = pandas.read_excel("a/readings.xlsx")
    dark = {}
    for name, grade in zip(sheet["Slide"], sheet["Consensus"], strict=True):
        assert Path(f"a/slides/{name}.tif").read_bytes() == Path(f"b/slides/{name}.tif").read_bytes()
        with openslide.OpenSlide(f"a/slides/{name}.tif") as slide:
            assert float(slide.properties["openslide.mpp-x"]) == 1
            red = np.asarray(slide.get_thumbnail(slide.dimensions))[..., 0]
        dark.setdefault(grade, []).append((red < 150).mean())
    assert np.mean(dark["benign"]) < np.mean(dark["low"]) < np.mean(dark["high"])


def test_a_folder_with_files_is_left_alone(command):
    Path("study").mkdir()
    Path("study/readings.xlsx").write_text("mine")
    assert "study: already exists" in command("mipl-data", "example", "study").refusal()
    assert Path("study/readings.xlsx").read_text() == "mine"
