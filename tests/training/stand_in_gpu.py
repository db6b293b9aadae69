"""A GPU for torch to pretend with: "cuda" tensors lie on the CPU, and a CUDA graph is recorded and replayed.

As with a real graph, a replay runs no Python: it repeats the recorded operators on the same memory.
"""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from mipl_ext import _cuda_loader

CUDA_13_TARGETS = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]
CUDA_12_TARGETS = ["sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_90"]


def _on_cpu(value):
    return torch.device("cpu") if isinstance(value, torch.device) and value.type == "cuda" else value


class _CudaIsCpu(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        return function(
            *map(_on_cpu, arguments), **{name: _on_cpu(value) for name, value in (options or {}).items()}
        )


class _Generator(torch.Generator):
    device = (
        None  # the one that was asked for, since noise on a CPU is drawn by no operator that a graph records
    )

    def __new__(cls, device="cpu"):
        return super().__new__(cls, _on_cpu(device))

    def __init__(self, device="cpu"):
        self.device = torch.device(device) if isinstance(device, str) else device


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self._calls = []
        self._just_recorded = True

    def register_generator_state(self, generator):
        assert torch.__version__ < "2.14", "from 2.14 on, torch prints a warning from C++"

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        if "_local_scalar_dense" in str(operator) or "nonzero" in str(operator):
            raise torch.AcceleratorError("CUDA error: operation not permitted when stream is capturing")
        result = operator(*arguments, **options or {})
        if "profiler" not in str(operator) and not operator.is_view:
            self._calls.append((operator, arguments, options or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        if self._just_recorded:  # recording has run this step, which a real capture does not
            self._just_recorded = False
            return
        for operator, arguments, options, result in self._calls:
            fresh = operator(*arguments, **options)
            for old, new in zip(tree_leaves(result), tree_leaves(fresh), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


def _not_built():
    raise RuntimeError("promipl was built without CUDA: install nvcc 12 or later, and reinstall promipl")


@contextmanager
def stand_in_gpu(name="NVIDIA H100", capability=(9, 0), *, built=True, targets=CUDA_13_TARGETS):
    stream = SimpleNamespace(wait_stream=lambda _: None, synchronize=lambda: None)
    kernels = SimpleNamespace(
        device_count=lambda: 1, take_bad_offsets=lambda: False, check_device=lambda _: None
    )
    calls = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "set_device": None,
        "get_device_name": name,
        "get_device_capability": capability,
        "get_arch_list": targets,
        "get_device_properties": SimpleNamespace(total_memory=16 << 30),
        "mem_get_info": (16 << 30, 16 << 30),
        "Stream": stream,
        "current_stream": stream,
        "stream": nullcontext(),
    }
    with pytest.MonkeyPatch.context() as patch, _CudaIsCpu():
        for call, answer in calls.items():
            patch.setattr(torch.cuda, call, lambda *_, answer=answer, **__: answer)
        patch.setattr(torch.cuda, "CUDAGraph", Graph)
        patch.setattr(torch.cuda, "graph", lambda graph, stream: graph)
        patch.setattr(torch, "Generator", _Generator)
        patch.setattr(_cuda_loader, "load", (lambda: kernels) if built else _not_built)
        yield


def call_on_stand_in(function, *arguments):
    """For a child process."""
    with stand_in_gpu():
        return function(*arguments)
