import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper

from mipl_runtime import Classifier, InputError, read_bags
from mipl_runtime._internal.model import ModelFile

RELEASED = Path(__file__).parents[2] / "fixtures/v1/promipl.onnx"


def test_a_cut_off_file_is_refused_wherever_it_ends(exported):
    content = exported()[1].read_bytes()

    @given(st.integers(0, len(content) - 1))
    def check(length):
        with pytest.raises(InputError, match="is cut off"):
            ModelFile.from_bytes(content[:length])

    check()


def flipped(content, position, flip):
    changed = bytearray(content)
    changed[position] ^= flip
    return bytes(changed)


def places_outside_weights(content):
    """Where a flip matters most, and a uniform choice seldom lands."""
    outside = np.ones(len(content), bool)
    for tensor in onnx.load_model_from_string(content).graph.initializer:
        if len(tensor.raw_data) > 64:
            start = content.index(tensor.raw_data)
            outside[start + 8 : start + len(tensor.raw_data) - 8] = False
    return np.flatnonzero(outside)


def test_every_flipped_bit_is_refused(exported):
    content, random = exported("two-layers")[1].read_bytes(), np.random.default_rng(0)
    places = np.r_[random.choice(places_outside_weights(content), 600), random.choice(len(content), 100)]
    for position in places:
        with pytest.raises(InputError, match=r"^[^\n]+$"):
            ModelFile.from_bytes(flipped(content, position, 1 << random.integers(8)))


@pytest.mark.parametrize("backend", ["native", "onnxruntime"])
def test_a_flipped_bit_of_version_1_is_refused_or_harmless(tmp_path, backend):
    """Its checksum leaves out the graph and most of the description."""
    content, random = RELEASED.read_bytes(), np.random.default_rng(1)
    bags, original = read_bags(RELEASED.with_name("bags.npz")), Classifier.load(RELEASED)
    expected = original.predict(bags.instances, bags.offsets, candidates=bags.candidates)
    places = places_outside_weights(content)
    for position in random.choice(places[places < content.index(b"promipl.probes") + 100], 60):
        (tmp_path / "model.onnx").write_bytes(flipped(content, position, 1 << random.integers(8)))
        try:
            classifier = Classifier.load(tmp_path / "model.onnx", backend=backend)
        except InputError:
            continue
        assert classifier.classes == original.classes
        result = classifier.predict(bags.instances, bags.offsets, candidates=bags.candidates)
        assert np.abs(result.posterior - expected.posterior).max() < 1e-4


EDITS = [
    *({"precision": value} for value in ("fp16", "fp64", "int8", None, 32, ["fp32"])),
    *({"version": value} for value in (0, "1", None, 1.5)),
    *({"architecture": value} for value in (None, {}, {"width": 7}, {"heads": "all"}, {"scorer": 1})),
    *({name: value} for name in ("generator", "extractor", "checkpoint_sha256") for value in (3, {})),
    {"classes": list("abcd")},
    {"calibration": [0.5]},
]


@pytest.mark.parametrize("version", [1, 2])
def test_edited_metadata_is_refused(exported, tmp_path, version):
    model = onnx.load(RELEASED if version == 1 else exported()[1])
    fields = json.loads(model.metadata_props[0].value)
    without_one = (
        {name: fields[name] for name in fields if name != lost} for lost in fields.keys() - {"cuts"}
    )
    edited = [fields | edit for edit in EDITS]
    for changed in edited:
        if changed["architecture"]:
            changed["architecture"] = fields["architecture"] | changed["architecture"]
    for changed in [*edited, *without_one, [], None, fields | {"version": 3 - version}]:
        model.metadata_props[0].value = json.dumps(changed)
        onnx.save(model, tmp_path / "model.onnx")
        with pytest.raises(InputError, match=r"model\.onnx: .*(damaged|edited)"):
            Classifier.load(tmp_path / "model.onnx")


def test_named_arrays_and_texts_travel_and_onnx_may_save_the_file_again(exported):
    arrays, texts = {"topic.values": np.float16([[1, 2]])}, {"topic.names": ("é", "")}
    content = replace(ModelFile.read(exported()[1]), arrays=arrays, texts=texts).to_bytes()
    model = ModelFile.from_bytes(onnx.load_model_from_string(content).SerializeToString())
    assert model.texts == texts
    np.testing.assert_array_equal(model.arrays["topic.values"], arrays["topic.values"], strict=True)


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
