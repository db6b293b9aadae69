"""Saves a model's probabilities, and then prints the microseconds of a call for each line that it reads.

    python predict_calls.py MODEL ARRAYS.npz PROBABILITIES.npy

It imports nothing from the benchmarks, so that the interpreter of another install can run it.
"""

import statistics
import sys
import time
from functools import partial

import numpy as np

from mipl_runtime import Classifier

_TURN_SECONDS = 0.08

if __name__ == "__main__":
    model, arrays, results = sys.argv[1:]
    classifier, inputs = Classifier.load(model, backend="native", device="cpu"), dict(np.load(arrays))
    predict = partial(classifier.predict, inputs.pop("instances"), inputs.pop("offsets"), **inputs)
    np.save(results, predict().probabilities)
    for _ in sys.stdin:
        time.sleep(0.02)  # until the other install's threads have stopped spinning
        seconds: list[float] = []
        deadline = time.perf_counter() + _TURN_SECONDS
        while (start := time.perf_counter()) < deadline:
            predict()
            seconds.append(time.perf_counter() - start)
        print(statistics.median(seconds) * 1e6, flush=True)
