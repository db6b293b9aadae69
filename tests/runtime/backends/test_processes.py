"""A `Classifier` in other processes: pickled, and inherited through a fork."""

import pickle
import shutil
import subprocess
import sys

import pytest
from numpy.testing import assert_array_equal

from mipl_runtime import Classifier
from tests.support import make_bags

BAGS = make_bags(30)


@pytest.mark.parametrize("backend", ["native", "onnxruntime"])
def test_a_pickle_holds_the_model_and_the_choices(exported, tmp_path, backend):
    path = shutil.copy(exported()[1], tmp_path / "model.onnx")
    classifier = Classifier.load(path, backend=backend, max_instances=50)
    pickled = pickle.dumps(classifier.predict)
    path.unlink()
    copied, original = (
        predict(BAGS.instances, BAGS.offsets, candidates=BAGS.candidates)
        for predict in (pickle.loads(pickled), classifier.predict)
    )
    assert copied.backend == backend
    assert_array_equal(copied.posterior, original.posterior)


FORKS = """
import os, signal, sys, threading
import numpy as np
from mipl_runtime import Classifier

classifier = Classifier.load(sys.argv[1], backend="onnxruntime", device="cpu", max_instances=3000)
instances = np.random.default_rng(0).standard_normal((8000, 6), np.float32)
offsets = np.r_[0:4001:4, 8000]  # the last bag is streamed
expected = classifier.predict(instances, offsets).probabilities
done = threading.Event()

def keep_busy():
    while not done.is_set():
        assert (classifier.predict(instances, offsets).probabilities == expected).all()

thread = threading.Thread(target=keep_busy)
thread.start()
codes = []
for predicts in (True, False, True):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        right = not predicts or (classifier.predict(instances, offsets).probabilities == expected).all()
        sys.exit(0 if right else 1)  # by way of every destructor
    codes.append(os.waitpid(child, 0)[1])
done.set()
thread.join()
print(codes)
"""


@pytest.mark.slow
def test_a_child_forked_while_onnxruntime_is_running_gets_answers_and_exits(exported, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    done = subprocess.run(
        [sys.executable, "-c", FORKS, exported()[1]], capture_output=True, text=True, timeout=200
    )
    assert done.stdout == "[0, 0, 0]\n", done.stderr
    assert "Traceback" not in done.stderr
