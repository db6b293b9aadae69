"""`model.mipl` from Python: what export writes, what it refuses, and what opening it gives."""

import contextlib
import json
import pickle
import struct
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from mipl_ext import _cpu
from mipl_runtime import Classifier, InputError, read_bags
from mipl_runtime._internal.model import ModelFile
from tests.support import make_bags

FIXTURES = Path(__file__).parents[2] / "fixtures"
BAGS = make_bags(30, seed=5, sizes=(1, 130))
TYPES = ["text", "?", "i1", "u1", "<i4", "<i8", "<f2", "<f4", "<f8"]


def read_as_documented(content):
    """A second reader, written from docs/edge.md."""
    magic, version, checksum, size = struct.unpack_from("<8sIIQ", content)
    assert (magic, version, size) == (b"\x89MIPL\r\n\x1a", 1, len(content))
    assert checksum == zlib.crc32(content[16:])
    entries, at = {}, 24
    while at < size:
        kind, axes, length = struct.unpack_from("<BBH", content, at)
        name, *shape = struct.unpack_from(f"<{length}s{axes}I", content, at + 4)
        at = -(-(at + 4 + length + 4 * axes) // 8) * 8
        array = np.frombuffer(content, TYPES[kind] if kind else "u1", np.prod(shape, dtype=int), at)
        entries[name.decode()] = array.reshape(shape) if kind else array.tobytes().decode().split("\0")[:-1]
        at = -(-(at + array.nbytes) // 8) * 8
    return entries


@pytest.fixture
def flat(exported, tmp_path):
    """The paths of a model as .onnx and as .mipl, the second with any fields changed."""

    def write(name="six-feature", precision="fp32", **changes):
        _, graph_path = exported(name, precision)
        path = tmp_path / "model.mipl"
        path.write_bytes(replace(ModelFile.read(graph_path), proto=None, **changes).to_bytes())
        return graph_path, path

    return write


def results_of(classifier):
    result = classifier.predict(BAGS.instances, BAGS.offsets, candidates=BAGS.candidates, attention=True)
    return np.concatenate(
        [array.ravel() for array in (result.probabilities, result.posterior, result.attention)]
    )


@pytest.mark.parametrize("name", ["six-feature", "two-layers", "class-wise"])
def test_it_gives_the_bits_of_model_onnx(flat, name):
    graph_path, path = flat(name)
    classifier = Classifier.load(path)
    assert classifier.backends == {"cpu": "native"}
    assert_array_equal(results_of(classifier), results_of(Classifier.load(graph_path, backend="native")))
    assert_array_equal(results_of(pickle.loads(pickle.dumps(classifier))), results_of(classifier))


@pytest.mark.parametrize(("name", "slack"), [("promipl", 1e-5), ("int8", 1e-3)])
def test_a_stored_file_gives_what_it_gave(name, slack):
    """Never regenerate these. In int8, another CPU's last bit can tip the rounding of an activation."""
    bags = read_bags(FIXTURES / "v1" / "bags.npz")
    classifier = Classifier.load(FIXTURES / "v2" / f"{name}.mipl")
    result = classifier.predict(bags.instances, bags.offsets, candidates=bags.candidates, novelty=True)
    for field, expected in json.loads((FIXTURES / "v2" / "mipl.json").read_text())[name].items():
        np.testing.assert_allclose(getattr(result, field), expected, rtol=0, atol=slack)


def test_the_file_is_as_documented_and_keeps_everything(flat):
    changes = {
        "classes": ("", "débris", "a,b\n", "=1"),
        "generator": None,
        "extractor": "",
        "calibration": (0.1, 1 / 3),
        "arrays": {"topic.levels": np.int8([[1, -2, 3]]).T[::-1], "topic.none": np.zeros((0, 2), "f2")},
        "texts": {"topic.names": ("Ann", ""), "topic.nobody": ()},
    }
    graph_path, path = flat(**changes)
    source, model = ModelFile.read(graph_path), ModelFile.read(path)
    np.testing.assert_equal({name: getattr(model, name) for name in changes}, changes)
    np.testing.assert_equal(model.weights, source.weights)
    np.testing.assert_equal(vars(model.probes), vars(source.probes))
    assert model.architecture == source.architecture
    assert model.to_bytes() == path.read_bytes()

    entries = read_as_documented(path.read_bytes())
    assert entries["classes"] == list(changes["classes"])
    assert entries["architecture.layers"].tolist() == list(source.architecture.layers)
    assert entries["topic.levels"].tolist() == [[3], [-2], [1]]
    assert_array_equal(entries["weights.encoder.0.weight"], source.weights["encoder.0.weight"])


def test_a_cpu_runs_an_fp16_file_in_fp32(exported, flat):
    exact = results_of(Classifier.load(exported()[1]))
    classifier = Classifier.load(flat(precision="fp16")[1])
    assert classifier.precision == "fp16"
    assert np.abs(results_of(classifier) - exact).mean() < 1e-3


def test_a_backend_that_needs_the_graph_says_so(flat):
    with pytest.raises(InputError, match=r"has no graph.*export model\.onnx"):
        Classifier.load(flat()[1], backend="onnxruntime")


def test_a_name_that_c_cannot_hold_is_refused(flat):
    with pytest.raises(InputError, match="NUL"):
        flat(classes=("a\0b", "c", "d", "e"))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda content: b"", "is empty"),
        (lambda content: content[:10], "is cut off"),
        (lambda content: content[:-8], "is cut off: it has"),
        (lambda content: content + bytes(8), "is damaged: it has"),
        (lambda content: b"PK" + content, r"is not a model\.mipl"),
        (lambda content: content[:8] + b"\2" + content[9:], "version 2 of the format, which needs a newer"),
        (lambda content: content.replace(b"stroma", b"Stroma"), "checksum"),
    ],
)
def test_a_damaged_file_is_named(flat, spoil, message):
    _, path = flat()
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(InputError, match=rf"model\.mipl: .*{message}"):
        Classifier.load(path)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("weights.classifier.weight", lambda weight: weight[::-1].copy(), "probe bags"),
        ("probes.offsets", lambda offsets: offsets << 30, "too many instances"),
        ("architecture.width", lambda width: np.array(7), "do not fit"),
        ("classes", lambda names: names + b"more\0", "classes"),
    ],
)
def test_a_valid_checksum_is_not_enough(flat, name, change, message):
    _, path = flat()
    entries = _cpu.parse_model_file(path.read_bytes())
    path.write_bytes(_cpu.serialise_model_file(entries | {name: change(entries[name])}))
    with pytest.raises(InputError, match=message):
        Classifier.load(path)


def test_any_entry_of_another_kind_is_refused_or_harmless(flat):
    _, path = flat("two-layers")
    entries, expected = _cpu.parse_model_file(path.read_bytes()), results_of(Classifier.load(path))
    for name in entries:
        for other in (None, b"", b"\xff\0", np.array(-1), np.zeros((0, 3), "f4")):
            changed = {key: value for key, value in (entries | {name: other}).items() if value is not None}
            path.write_bytes(_cpu.serialise_model_file(changed))
            with contextlib.suppress(InputError):
                assert_array_equal(results_of(Classifier.load(path)), expected)


def test_export_and_infer(exported, command, tmp_path):
    checkpoint, graph_path = exported()
    checkpoint.save(tmp_path / "model.pt")
    BAGS.save(tmp_path / "bags.npz")
    done = command("mipl-export", "model.pt", "-o", "model.mipl")
    assert done.code == 0
    assert "native on cpu: largest difference from PyTorch" in done.err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bags.npz", "model.mipl", "model.pt"]
    inferred = command("mipl-infer", "bags.npz", "--model", "model.mipl")
    assert len(inferred.out.splitlines()) == len(BAGS) + 1
    assert inferred.out == command("mipl-infer", "bags.npz", "--model", graph_path).out
    assert "needs a .onnx" in command("mipl-export", "model.pt", "-o", "x.mipl", "--tensorrt").refusal()


@pytest.mark.parametrize(
    ("name", "reason"), [("image", "it has convolutions"), ("demipl", "is not PROMIPL's")]
)
def test_a_model_that_the_library_does_not_cover_is_refused_at_export(
    exported, command, tmp_path, name, reason
):
    exported(name)[0].save(tmp_path / "model.pt")
    line = command("mipl-export", "model.pt", "-o", "model.mipl").refusal()
    assert reason in line
    assert "export model.onnx" in line
    assert not (tmp_path / "model.mipl").exists()
