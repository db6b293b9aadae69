"""`mipl-export --triton`. tests/triton has a real server read what it writes."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from mipl_export._internal import triton
from mipl_export._internal.export import convert
from mipl_runtime import Classifier, InputError
from mipl_runtime._internal.diagnostics import Provenance
from tests.support import make_bags


@pytest.fixture
def checkpoint(command, exported):
    exported()[0].save("model.pt")
    return exported()[0]


@pytest.fixture
def model(exported):
    return convert(exported()[0]).without_graph()


def contents(folder):
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("*"))


def test_each_export_adds_a_version_and_keeps_the_users_config(command, checkpoint):
    assert command("mipl-export", "model.pt", "--triton", "models").code == 0
    config = Path("models/model/config.pbtxt")
    config.write_text(edited := config.read_text().replace("count: 1", "count: 2"))
    Path("models/model/1").rename("models/model/9")
    finished = command("mipl-export", "model.pt", "--triton", "models", "--precision", "int8")
    assert finished.err.endswith("wrote models/model/10/model.mipl (int8)\n")
    assert contents("models/model") == ["10", "10/model.mipl", "9", "9/model.mipl", "config.pbtxt"]
    assert config.read_text() == edited
    bags = make_bags(5)
    found = Classifier.load("models/model/9/model.mipl").predict(bags.instances, bags.offsets)
    expected = checkpoint.predict(bags.instances, bags.offsets)
    np.testing.assert_allclose(found.probabilities, expected.probabilities, atol=1e-5)


def test_output_names_the_model_and_fp16_asks_for_a_gpu(command, checkpoint):
    assert (
        command("mipl-export", "model.pt", "--triton", "models", "-o", "colon", "--precision", "fp16").code
        == 0
    )
    assert "kind: KIND_GPU" in Path("models/colon/config.pbtxt").read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-o", "../colon"], "--output is the model's name"),
        (["-o", "model.onnx"], "--output is the model's name"),
        (["--tensorrt"], "takes no engine"),
    ],
)
def test_options_that_do_not_fit(command, checkpoint, arguments, cause):
    assert cause in command("mipl-export", "model.pt", "--triton", "models", *arguments).refusal()
    assert contents(".") == ["model.pt"]


def test_a_folder_of_other_files_is_refused(command, checkpoint):
    assert (
        "model.pt/model: cannot be made a folder"
        in command("mipl-export", "model.pt", "--triton", "model.pt").refusal()
    )
    Path("models/model/notes").mkdir(parents=True)
    assert (
        "config.pbtxt: cannot be read" in command("mipl-export", "model.pt", "--triton", "models").refusal()
    )
    assert contents("models") == ["model", "model/notes"]


def test_a_model_that_libmipl_does_not_cover_is_refused(command, exported):
    exported("demipl")[0].save("model.pt")
    assert "is not PROMIPL's" in command("mipl-export", "model.pt", "--triton", "models").refusal()
    assert contents(".") == ["model.pt"]


def test_a_version_with_other_classes_is_refused(model, tmp_path):
    triton.add_version(tmp_path / "model", model)
    with pytest.raises(InputError, match="other classes"):
        triton.add_version(tmp_path / "model", replace(model, classes=model.classes[::-1]))
    assert contents(tmp_path / "model") == ["1", "1/model.mipl", "config.pbtxt"]


def test_exports_at_one_time_each_get_a_version(model, tmp_path):
    models = [replace(model, checkpoint_sha256=str(number)) for number in range(8)]
    with ThreadPoolExecutor(8) as pool:
        paths = list(pool.map(lambda each: triton.add_version(tmp_path / "model", each), models))
    assert sorted(path.parent.name for path in paths) == list("12345678")
    assert [path.read_bytes() for path in paths] == [each.to_bytes() for each in models]
    assert not list(tmp_path.rglob(".*"))


def test_a_failed_write_leaves_no_version(model, tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    triton.add_version(tmp_path / "model", model)
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(InputError, match="No space left"):
        triton.add_version(tmp_path / "model", model)
    assert contents(tmp_path / "model") == ["1", "1/model.mipl", "config.pbtxt"]


@pytest.mark.parametrize(
    ("old", "same", "other", "cause"),
    [
        ({"extractor": "uni_v1"}, {"extractor": "UNI_v1"}, {"extractor": "resnet50"}, "different extractors"),
        ({"tile_microns": 128.0}, {"tile_microns": 112.0}, {"tile_microns": 256.0}, "different sizes"),
        ({"columns": "abcdef"}, {"columns": "ABCDEF"}, {"columns": "bacdef"}, "another order"),
        ({"extractor": "columns a, b"}, {"columns": "ab"}, {"columns": "ba"}, "another order"),
        ({"excluded": "12"}, {"excluded": "21"}, {"excluded": "13"}, "leave out different columns"),
        ({"generator": "one"}, {"bag_by": "group"}, {"generator": "two"}, "different generators"),
    ],
)
def test_a_version_for_other_features_is_refused(model, tmp_path, old, same, other, cause):
    def add(fields):
        made = Provenance(model.width, **fields)
        texts = {name: tuple(values) for name, values in made.texts.items()}
        triton.add_version(
            tmp_path, replace(model, generator=made.generator, extractor=made.extractor, texts=texts)
        )

    add(old)
    with pytest.raises(InputError, match=cause):
        add(other)
    add(same)
    assert contents(tmp_path) == ["1", "1/model.mipl", "2", "2/model.mipl", "config.pbtxt"]
