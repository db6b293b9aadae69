"""What the runtime makes of a GPU that refuses to work. The kernels here are stand-ins."""

import os
from types import SimpleNamespace

import numpy as np
import pytest

from mipl_runtime._internal.backends import native
from mipl_runtime._internal.backends.routing import Router
from mipl_runtime._internal.base import InputError, UnavailableError

ON_HOST = np.zeros((4, 2), np.float32)
ON_GPU = SimpleNamespace(__dlpack_device__=lambda: (2, 0))
OUT_OF_MEMORY = RuntimeError("CUDA: out of memory")


@pytest.mark.parametrize(
    ("instances", "cause", "expected"),
    [
        (ON_HOST, OUT_OF_MEMORY, UnavailableError),
        (ON_GPU, OUT_OF_MEMORY, UnavailableError),
        (ON_GPU, BufferError("Can't export tensors that require gradient"), InputError),
    ],
)
def test_a_failed_call_is_one_of_our_errors(monkeypatch, instances, cause, expected):
    def predict(instances, *_):
        raise cause if instances is ON_HOST else TypeError

    def predict_device(*_):
        raise cause

    kernels = SimpleNamespace(predict=predict, predict_device=predict_device)
    monkeypatch.setattr(native, "_open_kernels", lambda *_: kernels)
    backend = native.NativeBackend(SimpleNamespace(architecture=None), "cuda", 100)
    with pytest.raises(expected, match=str(cause)):
        backend.predict(instances, np.array([0, 4]), None, False)


def test_auto_keeps_a_forked_child_off_the_gpu(monkeypatch):
    cpu, gpu = SimpleNamespace(predict=lambda *_: "cpu"), SimpleNamespace(predict=lambda *_: "cuda")
    router, child = Router(cpu, gpu, threshold=1), os.getpid() + 1
    assert router.predict(ON_HOST, [0, 4], None, False) == "cuda"
    monkeypatch.setattr(os, "getpid", lambda: child)
    assert router.predict(ON_HOST, [0, 4], None, False) == "cpu"
