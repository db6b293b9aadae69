import json

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper

from mipl_runtime import Classifier, InputError
from mipl_runtime._internal.model import ModelFile
from tests.support import make_bags


def test_a_cut_off_file_is_refused_wherever_it_ends(exported):
    content = exported()[1].read_bytes()

    @given(st.integers(0, len(content) - 1))
    def check(length):
        with pytest.raises(InputError, match="is cut off"):
            ModelFile.from_bytes(content[:length])

    check()


def test_a_changed_byte_is_refused_or_harmless(exported, tmp_path):
    checkpoint, path = exported("two-layers")
    content, bags = path.read_bytes(), make_bags(50)
    expected = checkpoint.predict(bags.instances, bags.offsets).probabilities

    @given(st.integers(0, len(content) - 1), st.integers(1, 255))
    def check(position, flip):
        changed = bytearray(content)
        changed[position] ^= flip
        (tmp_path / "model.onnx").write_bytes(changed)
        try:
            classifier = Classifier.load(tmp_path / "model.onnx", device="cpu", backend="native")
        except InputError:
            return
        assert classifier.classes == checkpoint.classes
        assert np.abs(classifier.predict(bags.instances, bags.offsets).probabilities - expected).max() < 1e-5

    check()


def test_foreign_files_are_named(exported, tmp_path):
    checkpoint, path = exported()
    checkpoint.save(tmp_path / "model.pt")
    (tmp_path / "page.onnx").write_text("<html>Sign in</html>")
    onnx.save(helper.make_model(helper.make_graph([], "other", [], [])), tmp_path / "other.onnx")
    newer = onnx.load(path)
    newer.metadata_props[0].value = json.dumps(json.loads(newer.metadata_props[0].value) | {"version": 3})
    onnx.save(newer, tmp_path / "newer.onnx")
    onnx.save(onnx.load(path), tmp_path / "parted.onnx", save_as_external_data=True)
    for name, cause in {
        "model.pt": "run mipl-export",
        "page.onnx": "not an ONNX model",
        "other.onnx": "not a model that mipl-export wrote",
        "newer.onnx": "version 3, which needs a newer promipl",
        "parted.onnx": "keeps its weights in other files",
        "absent.onnx": "No such file",
    }.items():
        with pytest.raises(InputError, match=f"{name}: .*{cause}"):
            Classifier.load(tmp_path / name)
