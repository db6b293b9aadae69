"""Stand-ins for the CUDA runtime, TensorRT and ONNX Runtime's CUDA provider. None of this is a run on a GPU.

They hold our runners to those libraries' rules. Queued work is put off until something waits for it, so a
missing wait reads poisoned memory. Every copy and binding is checked against its allocation, and every shape
against the active profile. The arithmetic is ONNX Runtime's, on the CPU.
"""

import ctypes
import enum
import pickle
import subprocess
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import numpy as np
import onnx

from mipl_runtime._internal.backends import library

Status = enum.Enum(
    "Status", "cudaSuccess cudaErrorMemoryAllocation cudaErrorInsufficientDriver cudaErrorDevicesUnavailable"
)
OK = Status.cudaSuccess
_ORT = library()
_TYPES = {
    "tensor(float)": np.float32,
    "tensor(int32)": np.int32,
    "tensor(bool)": np.bool_,
    "tensor(uint8)": np.uint8,
}


class Cudart:
    cudaMemcpyKind = SimpleNamespace(cudaMemcpyHostToDevice="up", cudaMemcpyDeviceToHost="down")
    cudaMemoryType = SimpleNamespace(cudaMemoryTypeHost="pinned")
    cudaStreamNonBlocking = cudaEventDisableTiming = 1

    def __init__(self):
        self.name = b"Stand-in A"
        self.allocations = {}  # address: (kind, bytes)
        self.queues, self.done, self.events = {}, {}, {}
        self.uploads = []  # host addresses
        self.most_queued = 0  # runs of a graph that were in flight at once
        self.queued = 0
        self.memory_left = np.inf
        self.current = None  # the device of this thread's context, if it has one
        self.contexts = set()  # the devices that have been given one
        self.owners = {}  # stream or address: the device that it was made on

    def _bind(self):
        """Nearly every call gives a thread with no context one on GPU 0."""
        self.cudaSetDevice(self.current or 0)
        return self.current

    def view(self, address, size, kind):
        for start, (its_kind, memory) in self.allocations.items():
            if start <= address < start + len(memory):
                assert its_kind == kind, f"{kind} memory was needed, not {its_kind}"
                assert address + size <= start + len(memory), "the buffer is too small"
                return memory[address - start : address - start + size]
        raise AssertionError(f"{address:#x} is not in {kind} memory")

    def launch(self, stream, session, inputs, outputs):
        """Queue a run from {name: (address, shape, dtype)} to {name: address}."""
        used = (stream, *(address for address, _, _ in inputs.values()), *outputs.values())
        assert {self.owners[handle] for handle in used} == {self._bind()}, "they belong to another device"

        def run():
            feeds = {
                name: self.view(address, int(np.prod(shape)) * np.dtype(dtype).itemsize, "device")
                .view(dtype)
                .reshape(shape)
                for name, (address, shape, dtype) in inputs.items()
            }
            for address, result in zip(outputs.values(), session.run(list(outputs), feeds), strict=True):
                self.view(address, result.nbytes, "device")[:] = result.ravel().view(np.uint8)
            self.queued -= 1

        self.queues[stream].append(run)
        self.queued += 1
        self.most_queued = max(self.most_queued, self.queued)

    def _advance(self, stream, position):
        while self.done[stream] < position:
            self.done[stream] += 1
            self.queues[stream][self.done[stream] - 1]()

    def _allocate(self, size, kind):
        if size > self.memory_left:
            return Status.cudaErrorMemoryAllocation, 0
        memory = np.full(size, 0xFF, np.uint8)  # NaN as a float, -1 as a row
        self.allocations[memory.ctypes.data] = (kind, memory)
        self.owners[memory.ctypes.data] = self._bind()
        return OK, memory.ctypes.data

    def cudaMalloc(self, size):
        return self._allocate(size, "device")

    def cudaMallocHost(self, size):
        return self._allocate(size, "pinned")

    def cudaFree(self, address):
        self._bind()
        del self.allocations[address]

    cudaFreeHost = cudaFree

    def cudaPointerGetAttributes(self, address):
        kinds = [
            kind for start, (kind, memory) in self.allocations.items() if 0 <= address - start < len(memory)
        ]
        return OK, SimpleNamespace(type=kinds[0] if kinds else "pageable")

    def cudaMemcpyAsync(self, target, source, size, kind, stream):
        def copy():
            self.view(source, size, "pinned" if kind == "up" else "device")
            self.view(target, size, "device" if kind == "up" else "pinned")
            ctypes.memmove(target, source, size)

        if kind == "up":
            self.uploads.append(source)
        self.queues[stream].append(copy)
        return (OK,)

    def cudaStreamCreateWithFlags(self, flags):
        stream = len(self.queues) + 1  # never 0, the default stream
        self.queues[stream], self.done[stream], self.owners[stream] = [], 0, self._bind()
        return OK, stream

    def cudaStreamSynchronize(self, stream):
        self._bind()
        self._advance(stream, len(self.queues[stream]))
        return (OK,)

    def cudaEventCreateWithFlags(self, flags):
        return OK, object()

    def cudaEventRecord(self, event, stream):
        self.events[event] = (stream, len(self.queues[stream]))
        return (OK,)

    def cudaEventSynchronize(self, event):
        self._bind()
        self._advance(*self.events[event])
        return (OK,)

    def cudaStreamWaitEvent(self, stream, event, flags):
        recorded = self.events[event]
        self.queues[stream].append(lambda: self._advance(*recorded))
        return (OK,)

    def cudaGetDevice(self):
        return OK, self.current or 0

    def cudaSetDevice(self, device):
        self.current = device
        self.contexts.add(device)
        return (OK,)

    def cudaGetDeviceProperties(self, device):
        return OK, SimpleNamespace(name=self.name, major=9, minor=0)

    def cudaStreamDestroy(self, handle):
        self._bind()

    cudaEventDestroy = cudaStreamDestroy


def _cpu_session(graph):
    options = _ORT.SessionOptions()
    options.intra_op_num_threads = 1  # any others would spin while they wait
    return _ORT.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


class _Faulty:
    """A session whose results go wrong in the way that its library's `fault` names."""

    def __init__(self, session, library):
        self._session, self._library = session, library
        self.get_inputs, self.get_outputs = session.get_inputs, session.get_outputs

    def run(self, names, feeds):
        results, fault = dict(zip(names, self._session.run(names, feeds), strict=True)), self._library.fault
        first = "probabilities" if "probabilities" in results else names[0]
        if fault == "nan":
            results[first][-1] = np.nan
        elif fault == "wrong" or (fault == "large" and len(feeds["instances"]) > 1000):
            results[first][-1] -= 0.01
        elif fault == "attention":
            results["attention"] *= 2
        return list(results.values())


_DRIVER = """
#include <stdlib.h>
#include <string.h>
static int setting(const char* name, int usual) { return getenv(name) ? atoi(getenv(name)) : usual; }
static long context;  /* one more than its device's number, or 0 */
int cuInit(int flags) { return setting("STAND_IN_STATUS", 0); }
int cuDeviceGetCount(int* count) { *count = 2; return 0; }
int cuDeviceGetName(char* name, int size, int device) { strcpy(name, device ? "Second" : "Stand-in"); return 0; }
int cuDeviceGetAttribute(int* value, int which, int device) {
    *value = which == 75 ? 7 : which == 76 ? 5 : setting("STAND_IN_COMPUTE_MODE", 0);
    return 0;
}
int cuDriverGetVersion(int* version) { *version = 12040; return 0; }
int cuDevicePrimaryCtxRetain(long* made, int device) { *made = device + 1; return 0; }
int cuCtxSetCurrent(long chosen) { context = chosen; return 0; }
int cuCtxGetCurrent(long* current) { *current = context; return 0; }
int cuCtxGetDevice(int* device) { if (!context) return 201; *device = context - 1; return 0; }
"""


def build_driver(folder):
    """A libcuda.so.1 that reports two Turing GPUs and CUDA 12.4, and knows which of them is current."""
    folder.mkdir()
    compile_c = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", folder / "libcuda.so.1"]
    subprocess.run(compile_c, input=_DRIVER, text=True, check=True)


def make_tensorrt(cudart):
    """A module-like object. Its classes have TensorRT's names, and a test holds their methods to the real ones."""
    trt = SimpleNamespace(
        __name__="tensorrt", __version__="11.0.0", builds=0, profiles_used=set(), fails=False
    )
    trt.fault = None  # see `_Faulty`
    trt.__spec__ = ModuleSpec("tensorrt", None)  # torch looks for it
    trt.NetworkDefinitionCreationFlag = SimpleNamespace(STRONGLY_TYPED=1)
    trt.nptype = lambda dtype: dtype
    trt.BuilderFlag = SimpleNamespace(TF32="TF32")

    def exported(cls):
        setattr(trt, cls.__name__, cls)
        return cls

    @exported
    class ILogger:
        Severity = SimpleNamespace(ERROR=1)

    @exported
    class OnnxParser:
        def __init__(self, network, logger):
            self._network = network

        def parse(self, graph):
            self._network.graph = graph
            return True

        def parse_from_file(self, path):
            return self.parse(onnx.load(path).SerializeToString())

    @exported
    class INetworkDefinition:
        @property
        def num_outputs(self):
            return len(_cpu_session(self.graph).get_outputs())

        def get_output(self, index):
            return _cpu_session(self.graph).get_outputs()[index].name

        def unmark_output(self, name):
            model = onnx.load_model_from_string(self.graph)
            model.graph.output.remove(next(value for value in model.graph.output if value.name == name))
            self.graph = model.SerializeToString()

        def get_input(self, index):
            value = _cpu_session(self.graph).get_inputs()[index]
            shape = [size if isinstance(size, int) else -1 for size in value.shape]
            return SimpleNamespace(name=value.name, shape=shape)

    @exported
    class IOptimizationProfile(dict):
        def set_shape(self, name, low, best, high):
            assert all(0 < a <= b <= c for a, b, c in zip(low, best, high, strict=True))
            self[name] = (low, high)

    @exported
    class IBuilderConfig:
        def __init__(self):
            self._flags, self._profiles = {"TF32"}, []

        def clear_flag(self, flag):
            self._flags.remove(flag)

        def add_optimization_profile(self, profile):
            self._profiles.append(dict(profile))

    @exported
    class Builder:
        def __init__(self, logger):
            pass

        def create_network(self, flags):
            assert flags == 2, "the network must be strongly typed"
            return INetworkDefinition()

        def create_builder_config(self):
            return IBuilderConfig()

        def create_optimization_profile(self):
            return IOptimizationProfile()

        def build_serialized_network(self, network, config):
            assert not config._flags, "TF32 must be off"
            inputs = {value.name for value in onnx.load_model_from_string(network.graph).graph.input}
            assert all(set(profile) == inputs for profile in config._profiles)
            trt.builds += 1
            return pickle.dumps((trt.__version__, network.name, network.graph, config._profiles))

    @exported
    class IExecutionContext:
        active_optimization_profile = 0

        def __init__(self, graph, profiles):
            self._session, self._profiles = _Faulty(_cpu_session(graph), trt), profiles
            self._shapes, self._addresses = {}, {}

        def set_optimization_profile_async(self, index, stream):
            self.active_optimization_profile = index
            self._shapes, self._addresses = {}, {}
            return index < len(self._profiles)

        def set_input_shape(self, name, shape):
            low, high = self._profiles[self.active_optimization_profile][name]
            self._shapes[name] = shape
            return all(a <= b <= c for a, b, c in zip(low, shape, high, strict=True))

        def get_tensor_shape(self, name):
            ((rows, *_),) = self._shapes.values()
            return rows, *self._session.get_outputs()[0].shape[1:]

        def set_tensor_address(self, name, address):
            self._addresses[name] = address
            return True

        def execute_async_v3(self, stream):
            types = {value.name: _TYPES[value.type] for value in self._session.get_inputs()}
            names = list(types)
            inputs = {name: (self._addresses[name], self._shapes[name], types[name]) for name in names}
            outputs = {value.name: self._addresses[value.name] for value in self._session.get_outputs()}
            if trt.fault == "exception":
                raise AttributeError("a stand-in's fault")
            if trt.fails:
                return False
            cudart.launch(stream, self._session, inputs, outputs)
            trt.profiles_used.add(self.active_optimization_profile)
            return True

    @exported
    class ICudaEngine:
        def __init__(self, name, graph, profiles):
            self.name, self._parts = name, (graph, profiles)

        def create_execution_context(self):
            return IExecutionContext(*self._parts)

        def get_tensor_name(self, index):
            session = _cpu_session(self._parts[0])
            return (session.get_inputs() + session.get_outputs())[index].name

        def get_tensor_dtype(self, name):
            return _TYPES[_cpu_session(self._parts[0]).get_outputs()[0].type]

    @exported
    class Runtime:
        def __init__(self, logger):
            pass

        def deserialize_cuda_engine(self, plan):
            try:
                version, *parts = pickle.loads(plan)
            except (pickle.UnpicklingError, EOFError):
                return None
            return ICudaEngine(*parts) if version == trt.__version__ else None

    return trt


def make_onnxruntime(cudart):
    ort = SimpleNamespace(SessionOptions=_ORT.SessionOptions, RunOptions=_ORT.RunOptions, falls_back=False)
    ort.fault, ort.tf32 = None, set()

    class Binding:
        def __init__(self):
            self.inputs, self.outputs = {}, {}

        def bind_input(self, name, device_type, device_id, element_type, shape, buffer_ptr):
            self.inputs[name] = (buffer_ptr, shape, element_type)

        def bind_output(self, name, device_type, device_id, element_type, shape, buffer_ptr):
            self.outputs[name] = buffer_ptr

    class CudaSession:
        io_binding = Binding

        def __init__(self, graph, options):
            ort.tf32.add(options["use_tf32"])
            self._session, self._stream = _cpu_session(graph), int(options.get("user_compute_stream", 0))
            self.get_inputs, self.get_outputs = self._session.get_inputs, self._session.get_outputs

        def run(self, names, feeds):
            if ort.fault == "exception":
                raise RuntimeError("a stand-in's fault")
            return _Faulty(self._session, ort).run(names, feeds)

        def disable_fallback(self):
            pass

        def get_providers(self):
            return (
                ["CPUExecutionProvider"]
                if ort.falls_back
                else ["CUDAExecutionProvider", "CPUExecutionProvider"]
            )

        def run_with_iobinding(self, binding, options):
            cudart.launch(self._stream, self._session, binding.inputs, binding.outputs)

    def open_session(graph, settings, providers, **options):
        ((provider, provider_options),) = providers
        return CudaSession(graph, provider_options) if "CUDA" in provider else _cpu_session(graph)

    ort.InferenceSession = open_session
    ort.get_available_providers = lambda: ["CUDAExecutionProvider", "CPUExecutionProvider"]
    ort.set_default_logger_severity = _ORT.set_default_logger_severity
    ort.preload_dlls = lambda: print("a complaint on standard output")
    return ort
