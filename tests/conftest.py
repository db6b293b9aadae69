"""Options and fixtures that every test folder shares."""

import gc
import os
import signal
import uuid
from functools import cache, partial
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Each test gets an empty cache, but these two are slow to fill, and are not ours.
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
os.environ.setdefault("MPLCONFIGDIR", str(_CACHE / "matplotlib"))
os.environ.setdefault("HF_HOME", str(_CACHE / "huggingface"))

# The workers take the files in order, so the longest must not come last.
_LONGEST = ("test_tutorial.py", "test_ray.py", "test_library.py", "test_ranks.py")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_configure():
    import torch

    # A background job ignores these, and so would the commands that the tests stop. A handler is not inherited.
    for number in (signal.SIGINT, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)

    torch.cuda.device_count()  # the driver reads CUDA_VISIBLE_DEVICES once, and must not first do so in a CPU test
    torch.cuda.is_available()


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    gc.disable()  # importing makes millions of objects, and next to no garbage
    try:
        return (yield)
    finally:
        gc.freeze()  # or each full collection would walk through every library
        gc.enable()


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: (*_LONGEST, item.path.name).index(item.path.name))


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail the gpu tests where they would skip")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs an NVIDIA GPU, and torch sees none")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.get_closest_marker("gpu") and item.config.getoption("--require-gpu"):
        report.outcome = "failed"
        report.longrepr = f"--require-gpu: {report.longrepr[2]}"
    return report


@pytest.fixture(autouse=True)
def gpu_only_if_marked(request, monkeypatch):
    """So that "auto" means the same on every machine."""
    if not request.node.get_closest_marker("gpu"):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # for child processes
        monkeypatch.setattr("torch.cuda.is_available", lambda: False)
        monkeypatch.setattr("mipl_runtime._internal.backends.cuda.find_gpu", lambda: None)


@pytest.fixture(autouse=True)
def no_remembered_verdicts(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "caches" / uuid.uuid4().hex))


@pytest.fixture
def command(monkeypatch, capfd, tmp_path):
    """Runs one of our commands in an empty working directory."""
    from tests.support import run_in_process

    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MIPL_MODEL", raising=False)
    return partial(run_in_process, monkeypatch, capfd)


_STANDARDISED = {"epochs": 25, "batch_size": 32, "standardize": True, "layers": 1, "heads": "shared"} | {
    "learning_rate": 3e-3,
    "dropout": 0.4,
}
_MODELS = {
    "six-feature": {},
    "two-layers": {"layers": 2, "embedding_width": 40, "attention_width": 20},
    "class-wise": {"heads": "class", "standardize": False},
    "class-wise-standardized": {"heads": "class", "layers": 2, "embedding_width": 32},
    "image": {"epochs": 3, "encoder": "image"},
}


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """By a name from _MODELS or a method's: a trained checkpoint, and the path of its model file."""
    from mipl_export._internal.export import convert
    from tests.support import make_bags, train

    @cache
    def trained(name):
        chosen = _STANDARDISED | _MODELS[name] if name in _MODELS else {"method": name, "epochs": 6}
        return train(make_bags(width=784 if name == "image" else 6), **chosen)

    @cache
    def export(name="six-feature", precision="fp32"):
        path = tmp_path_factory.mktemp(name) / "model.onnx"
        path.write_bytes(convert(trained(name), precision).to_bytes())
        return trained(name), path

    return export
