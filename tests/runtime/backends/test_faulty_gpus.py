"""No command depends on a GPU that works. The GPU and its libraries are stand-ins."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from mipl_runtime import Classifier, InputError
from mipl_runtime._internal.backends import selection
from tests.runtime import stand_ins
from tests.support import make_bags

BAGS = make_bags(40, seed=3)


@pytest.fixture
def files(exported, command):
    checkpoint, path = exported()
    checkpoint.save("model.pt")
    shutil.copy(path, "given.onnx")
    BAGS.save("bags.npz")
    return checkpoint


def assert_right(result, checkpoint):
    expected = checkpoint.predict(BAGS.instances, BAGS.offsets).probabilities
    assert_allclose(result.probabilities, expected, rtol=0, atol=1e-5)


def warnings_of(finished):
    assert finished.code == 0, finished.err
    return [line for line in finished.err.splitlines() if line.startswith("warning: ")]


FAULTS = {
    "nan": "it gives NaN on the model's probe bags",
    "wrong": "it is off by 1.0e-02 on the model's probe bags",
    "attention": "its attention weights do not sum to one",
    "exception": "it failed (AttributeError: a stand-in's fault)",
    "large": "it is off by",
}


@pytest.mark.parametrize(("fault", "reason"), FAULTS.items())
def test_a_faulty_backend_leads_to_the_next(fake_gpu, files, monkeypatch, fault, reason):
    monkeypatch.setattr(selection, "measure_threshold", lambda *_: 0)
    fake_gpu.trt.fault = fault
    with pytest.warns(UserWarning, match="^running native on cpu and onnxruntime on cuda; ") as caught:
        classifier = Classifier.load("given.onnx")
    (line,) = (str(warning.message) for warning in caught)
    assert reason in line.partition("passing over tensorrt on cuda: ")[2]
    assert "overflows" not in line
    result = classifier.predict(BAGS.instances, BAGS.offsets)
    assert (result.backend, result.device) == ("onnxruntime", "cuda")
    assert_right(result, files)
    with pytest.raises(InputError, match="cannot use tensorrt on cuda"):
        Classifier.load("given.onnx", backend="tensorrt")


def test_export_drops_an_engine_that_gives_nan(fake_gpu, files, command):
    fake_gpu.trt.fault = "nan"
    assert (
        "nothing was written: tensorrt on cuda gives NaN"
        in command("mipl-export", "model.pt", "--tensorrt").refusal()
    )
    assert not Path("model.onnx").exists()
    assert "no engine: tensorrt on cuda gives NaN" in warnings_of(command("mipl-export", "model.pt"))[-1]
    assert not Path("model.engine").exists()
    assert_right(Classifier.load("model.onnx", device="cpu").predict(BAGS.instances, BAGS.offsets), files)


@pytest.mark.parametrize(("fault", "stays"), [("exception", False), ("nan", True)])
def test_the_cpu_answers_a_call_on_which_the_gpu_fails(fake_gpu, files, monkeypatch, fault, stays):
    monkeypatch.setattr(selection, "measure_threshold", lambda *_: 0)
    with pytest.warns(UserWarning, match="native on cuda"):
        classifier = Classifier.load("given.onnx")
    with pytest.raises(InputError, match="bag 0 has NaN"):
        classifier.predict(BAGS.instances * np.nan, BAGS.offsets)
    fake_gpu.trt.fault = fault
    with pytest.warns(UserWarning, match="so the CPU (took|takes)"):
        assert_right(classifier.predict(BAGS.instances, BAGS.offsets), files)
    fake_gpu.trt.fault = None
    assert (classifier.predict(BAGS.instances, BAGS.offsets).device == "cuda") == stays


def test_a_gpu_that_fails_while_it_is_timed_is_passed_over(fake_gpu, files, monkeypatch):
    monkeypatch.setattr(selection, "measure_threshold", lambda *_: 1 / 0)
    with pytest.warns(UserWarning, match="the GPU is not used.*tensorrt on cuda: it failed on a large call"):
        assert Classifier.load("given.onnx").backends == {"cpu": "native"}


def test_a_cpu_backend_that_raises_is_passed_over_too(files, monkeypatch):
    monkeypatch.setattr("mipl_runtime._internal.backends.native.NativeBackend.predict", lambda *_: None)
    with pytest.warns(UserWarning, match="running onnxruntime on cpu; passing over native on cpu: it failed"):
        assert_right(Classifier.load("given.onnx").predict(BAGS.instances, BAGS.offsets), files)


@pytest.mark.slow
def test_libraries_that_kill_the_process_take_no_command_with_them(files, tmp_path):
    """Real processes, with a libcuda that counts one GPU. Importing TensorRT leaves a mark and aborts."""
    stand_ins.build_driver(tmp_path / "lib")
    marks = tmp_path / "marks"
    (tmp_path / "lib/tensorrt.py").write_text(f"import os; open({str(marks)!r}, 'a').write('x'); os.abort()")
    environment = os.environ | dict.fromkeys(("LD_LIBRARY_PATH", "PYTHONPATH"), str(tmp_path / "lib"))

    def run(*arguments):
        program = Path(sys.executable).with_name(arguments[0])
        done = subprocess.run([program, *arguments[1:]], env=environment, capture_output=True, text=True)
        assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
        return done

    assert "no engine: it crashed in its self-test (SIGABRT)" in run("mipl-export", "model.pt").stderr
    for _ in range(2):
        done = run("mipl-infer", "bags.npz")
        assert len(done.stdout.splitlines()) == len(BAGS) + 1
        assert "passing over tensorrt on cuda: it crashed" in done.stderr
    assert marks.read_text() == "xx"  # the second mipl-infer remembered
    doctor = run("mipl-infer", "--doctor").stdout
    assert "SIGABRT" in doctor
    assert "Stand-in, sm_75" in doctor
