"""What the CPU's Model accepts and refuses, and how it behaves inside a process."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from mipl_ext import _cpu
from tests.cpp_ext.forward_reference import SHAPES, random_bags, random_weights

WEIGHTS = random_weights()
INSTANCES, OFFSETS, CANDIDATES = random_bags(WEIGHTS, [2, 3])
OPTIONS = {"standardize": True, "max_instances": 10_000, "threads": 2}


@pytest.fixture(scope="module")
def model():
    return _cpu.Model(WEIGHTS, **OPTIONS)


def predict(model, instances=INSTANCES, offsets=OFFSETS, candidates=CANDIDATES):
    return model.predict(instances, offsets, candidates, True)


def misaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def run_in_fresh_process(code):
    prelude = "import numpy as np; from mipl_ext._cpu import Model\n"
    prelude += "from tests.cpp_ext.forward_reference import random_bags, random_weights\n"
    command = [sys.executable, "-c", prelude + textwrap.dedent(code)]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("name", "array"),
    [
        ("instances", INSTANCES.astype(np.float64)),
        ("instances", INSTANCES.astype(np.int32)),
        ("instances", INSTANCES.astype(INSTANCES.dtype.newbyteorder())),
        ("instances", np.asfortranarray(INSTANCES)),
        ("instances", INSTANCES[::-1]),
        ("instances", misaligned(INSTANCES)),
        ("instances", INSTANCES.tolist()),
        ("offsets", OFFSETS.astype(np.uint64)),
        ("offsets", OFFSETS.astype(np.int16)),
        ("offsets", OFFSETS.astype("datetime64[s]")),
        ("offsets", OFFSETS.repeat(2)[::2]),
        ("offsets", misaligned(OFFSETS)),
        ("candidates", CANDIDATES.astype(np.uint8)),
        ("candidates", np.asfortranarray(CANDIDATES)),
    ],
)
def test_an_array_that_needs_converting_is_a_type_error(model, name, array):
    with pytest.raises(TypeError, match=f"{name} must be a C-contiguous"):
        predict(model, **{name: array})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"instances": INSTANCES.ravel()}, r"shape \[N, d\]"),
        ({"instances": INSTANCES[:, :5].copy()}, "width"),
        ({"offsets": OFFSETS[:0]}, r"shape \[B \+ 1\]"),
        ({"offsets": OFFSETS[None]}, r"shape \[B \+ 1\]"),
        ({"offsets": np.array([1, 2, 5])}, "must start at 0, not at 1"),
        ({"offsets": np.array([0, 2, 4])}, "end at 4, but there are 5 instances"),
        ({"offsets": np.array([0, 5, 5])}, "bag 1 is empty"),
        ({"offsets": np.array([0, -1, 5], np.int32)}, "bag 0 has offsets that fall from 0 to -1"),
        ({"offsets": np.array([0, 2**63 - 1, 5])}, "bag 1 has offsets that fall"),
        ({"candidates": CANDIDATES[:1]}, r"shape \[B, k\]"),
        ({"candidates": CANDIDATES.ravel()}, r"shape \[B, k\]"),
        ({"candidates": CANDIDATES & [[True], [False]]}, "bag 1 has an empty candidate set"),
    ],
)
def test_bad_input_is_a_value_error(model, change, message):
    with pytest.raises(ValueError, match=message):
        predict(model, **change)


@pytest.mark.parametrize(
    ("name", "array", "message"),
    [
        ("classifier.bias", None, "is missing"),
        ("encoder.2.weight", np.ones((128, 128), "f4"), "is not part of this model"),
        ("encoder.0.weight", np.ones((128, 5), "f4"), r"has shape \[128, 5\], expected \[any, 6\]"),
        ("posterior.0.weight", np.ones((64, 14), "f4"), r"has shape \[64, 14\], expected \[any, 135\]"),
        ("attention.score.weight", np.ones((2, 64), "f4"), "must have one row, or one for each class"),
        ("input.mean", np.ones(0, "f4"), "is empty"),
        ("input.scale", np.ones(6), "must be float32, not float64"),
        ("input.scale", np.ones(12, "f4")[::2], "must be a C-contiguous array"),
        ("input.scale", np.full(6, np.inf, "f4"), "is not finite"),
        ("temperature", np.array(0, "f4"), "must be positive"),
    ],
)
def test_inconsistent_weights_are_named(name, array, message):
    weights = {key: value for key, value in (WEIGHTS | {name: array}).items() if value is not None}
    with pytest.raises(ValueError, match=f"'{name}' {message}"):
        _cpu.Model(weights, **OPTIONS)


@pytest.mark.parametrize(("name", "value"), [("max_instances", 0), ("threads", -1)])
def test_bad_options_are_named(name, value):
    with pytest.raises(ValueError, match=name):
        _cpu.Model(WEIGHTS, **OPTIONS | {name: value})


def test_an_unknown_instruction_set_is_refused():
    with pytest.raises(ValueError, match="no instruction set 'mmx'"):
        _cpu.use_instruction_set("mmx")


def test_no_bags(model):
    results = predict(model, INSTANCES[:0], OFFSETS[:1], CANDIDATES[:0])
    assert [array.shape for array in results] == [(0, 7), (0,), (0, 7), (0, 1)]


def test_the_model_shares_no_memory_with_its_caller(model):
    expected = [array.copy() for array in predict(model)]
    weights = {name: array.copy() for name, array in WEIGHTS.items()}
    other = _cpu.Model(weights, **OPTIONS)
    for array in weights.values():
        array.fill(0)
    read_only = np.frombuffer(INSTANCES.tobytes(), "f4").reshape(INSTANCES.shape)
    results = predict(other, read_only)
    predict(other, INSTANCES + 1)
    for result, wanted in zip(results, expected, strict=True):
        assert_array_equal(result, wanted)


def test_calls_leak_no_references(model):
    arrays = INSTANCES.copy(), OFFSETS.copy(), CANDIDATES.copy()
    before = [sys.getrefcount(array) for array in arrays]
    results = predict(model, *arrays)
    with pytest.raises(ValueError, match="candidates"):
        predict(model, *arrays[:2], arrays[2][:1].copy())
    assert [sys.getrefcount(array) for array in arrays] == before
    fresh = tuple(array.copy() for array in results)
    assert list(map(sys.getrefcount, results)) == list(map(sys.getrefcount, fresh))


def test_threads_share_models_and_keep_their_errors_apart():
    jobs = []
    for shape in ("six-feature", "odd-class-wise"):
        weights = random_weights(**SHAPES[shape])
        model = _cpu.Model(weights, **OPTIONS)
        for sizes in ([4], [5] * 200, [1500, 2, 130]):
            bags = random_bags(weights, sizes)
            jobs.append((model, bags, predict(model, *bags)))

    def check(model, bags, expected):
        with pytest.raises(ValueError, match="NaN"):
            predict(model, bags[0] * np.float32(np.nan), *bags[1:])
        return all(map(np.array_equal, predict(model, *bags), expected))

    with ThreadPoolExecutor(4) as executor:
        assert all(executor.map(lambda job: check(*job), jobs * 30))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
class TestInAFreshProcess:
    def test_the_pool_starts_late_and_again_after_a_fork(self):
        output = run_in_fresh_process("""
            import os, threading
            weights = random_weights()
            model = Model(weights, standardize=True, max_instances=1000, threads=3)
            def threads_started_by(bags):
                before = len(os.listdir("/proc/self/task"))
                result = model.predict(*bags, False)[0]
                return len(os.listdir("/proc/self/task")) - before, result

            bags = random_bags(weights, [5] * 300)
            print(threads_started_by(random_bags(weights, [5]))[0])
            started, expected = threads_started_by(bags)
            print(started, flush=True)

            def keep_the_pool_busy():
                while not done:
                    model.predict(*bags, False)
            done, busy = False, threading.Thread(target=keep_the_pool_busy)
            busy.start()
            for _ in range(5):
                if os.fork() == 0:
                    started, result = threads_started_by(bags)
                    os._exit(started if np.array_equal(result, expected) else 99)
                print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
            done = True
        """)
        assert output.split() == ["0", *["2"] * 6]

    def test_the_default_thread_count_honours_omp_num_threads(self):
        output = run_in_fresh_process("""
            import os
            weights = random_weights()
            bags = random_bags(weights, [5] * 300)
            os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
            for setting in (None, "1", " 1 ", "1,4", "2", "64", "9" * 30, "", "0", "-1", "1x"):
                if os.fork() == 0:  # a child starts with no pool
                    os.environ.pop("OMP_NUM_THREADS", None)
                    if setting is not None:
                        os.environ["OMP_NUM_THREADS"] = setting
                    Model(weights, standardize=True, max_instances=1000).predict(*bags, False)
                    os._exit(len(os.listdir("/proc/self/task")))
                print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
        """)
        cores = min(2, len(os.sched_getaffinity(0)), _cpu.cpu_quota() or 2)
        assert list(map(int, output.split())) == [cores, 1, 1, 1, *[cores] * 7]

    @pytest.mark.skipif("asan" in os.environ.get("LD_PRELOAD", ""), reason="the sanitizer holds freed memory")
    def test_a_bag_beyond_the_budget_is_streamed(self):
        output = run_in_fresh_process("""
            def resident():
                return int(open("/proc/self/statm").read().split()[1]) * __import__("mmap").PAGESIZE

            weights = random_weights()
            bags = random_bags(weights, [200_000])
            for budget in (1000, 200_000):
                before = resident()
                Model(weights, standardize=True, max_instances=budget).predict(*bags, False)
                print((resident() - before) // (4 * 200_000))
        """)
        streamed, kept = map(int, output.split())
        assert streamed <= 16, "floats for each instance"
        assert kept >= 100, "the measure must see the activations when they are kept"
