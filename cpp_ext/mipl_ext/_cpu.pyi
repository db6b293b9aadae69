"""The CPU kernels. The pooling functions trust their addresses: only `mipl_ext.ops` may call them."""

from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

# A text is `bytes`: UTF-8 strings, each ended by a zero.
_Entries: TypeAlias = dict[str, NDArray[Any] | bytes]
_Floats = TypeVar("_Floats")
_Indices = TypeVar("_Indices")

def available_threads() -> int:
    """The least of the cores that this process may run on, its CPU quota and OMP_NUM_THREADS."""

def cpu_quota(root: str = "") -> int:
    """The whole cores that the process's control groups allow, or 0 for no limit. `root` stands for /."""

def instruction_sets() -> list[str]:
    """The sets that this CPU runs, widest first. The first is the default."""

def use_instruction_set(name: str) -> None:
    """Make later pooling calls and new models use one of `instruction_sets()`."""

def check_offsets(offsets: int, offsets_are_int64: bool, bags: int, instances: int, /) -> None:
    """Raise ValueError, naming the bag, for offsets that pooling refuses. Both passes call it themselves."""

def pool_forward(
    values: int,
    scores: int,
    offsets: int,
    offsets_are_int64: bool,
    instances: int,
    bags: int,
    heads: int,
    width: int,
    element_type: int,
    standardize: bool,
    temperature: float,
    pooled: int,
    weights: int,
    threads: int,
    /,
) -> None:
    """Fill `pooled` and `weights`. Arrays are addresses, laid out as csrc/core/pooling.h says."""

def pool_backward(
    values: int,
    scores: int,
    offsets: int,
    offsets_are_int64: bool,
    instances: int,
    bags: int,
    heads: int,
    width: int,
    element_type: int,
    standardize: bool,
    temperature: float,
    weights: int,
    grad_pooled: int,
    grad_weights: int,
    grad_values: int,
    grad_scores: int,
    threads: int,
    /,
) -> None:
    """Fill `grad_values` and `grad_scores`. A `grad_weights` of 0 stands for zeros."""

def parse_model_file(content: bytes, /) -> _Entries:
    """The entries of a model.mipl, by the C library's parser. Raise ValueError for a file that is not valid."""

def serialise_model_file(entries: _Entries, /) -> bytes: ...
def synthetic_instances(offsets: list[int], mean: list[float], scale: list[float], seed: int, /) -> bytearray:
    """Float32 [N, d] for the probes."""

def csv_rows(columns: list[NDArray[Any] | list[str]], rows: int, /) -> bytes:
    """Lines of CSV from columns of float32, of float64 or of texts that are already quoted. NaN is empty."""

def check_coverage(entries: _Entries, device: str, *, may_widen: bool) -> None:
    """Raise NotCoveredError unless the device's kernels cover this "architecture.*" and "precision".

    A CPU covers an fp16 model only if it `may_widen` it, and compute in fp32.
    """

def label_sets(
    calibration: NDArray[np.float64], coverage: float, probabilities: NDArray[np.float32], ordinal: bool, /
) -> bytearray:
    """Flags [B, k], as csrc/core/label_sets.h says."""

class Limits:
    """As csrc/core/limits.h."""

    def __init__(
        self, arrays: dict[str, NDArray[Any]], features: int, mean: list[float], scale: list[float], /
    ) -> None: ...
    def find(self, instances: NDArray[np.float32], /) -> int: ...
    def describe(self, value: float, instance: int, feature: int, /) -> str: ...

class Results(Generic[_Floats, _Indices]):
    probabilities: _Floats  # [B, k]
    labels: _Indices  # [B]
    posterior: _Floats | None  # [B, k]
    attention: _Floats | None  # [N, H]

_HostResults: TypeAlias = Results[NDArray[np.float32], NDArray[np.int64]]

class Model:
    """The fused forward pass. One model may be called from several threads at once."""

    def __init__(
        self,
        weights: dict[str, NDArray[Any]],
        *,
        standardize: bool,
        max_instances: int,
        threads: int = 0,
        arrays: dict[str, NDArray[Any]] = ...,
    ) -> None:
        """The model's other `arrays` give its limits, as for `Limits`."""

    def predict(
        self,
        instances: NDArray[np.float32],
        offsets: NDArray[np.int32] | NDArray[np.int64],
        candidates: NDArray[np.bool_] | None,
        attention: bool,
        /,
    ) -> _HostResults:
        """Raise TypeError for an array that needs converting, and BagError or ValueError for bad input."""

    def predict_pieces(
        self,
        read: Callable[[int, int], NDArray[np.float32]],
        rows: int,
        candidates: NDArray[np.bool_] | None,
        attention: bool,
        /,
    ) -> _HostResults:
        """As `predict`, for one bag of `rows` instances. `read(first_row, count)` may be asked for each twice."""

class Generator:
    """`row`, `sbn`, `kmeans` or `sift`, from its settings as JSON. Any other raises NotCoveredError."""

    def __init__(self, settings: str, /) -> None: ...
    def __call__(self, pixels: NDArray[Any], /) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """From [height, width, 3], uint8 or float32, to instances [n, d] and their centres [n, 2] in pixels."""

    def probe_images(self) -> list[tuple[int, int, bytes]]:
        """The width, height and RGB of each. csrc/imaging/probes.h explains these four."""

    def probe_sums(self) -> list[float]: ...
    def run_probes(self, sums: list[float], /) -> None: ...
    def run_self_test(self) -> None: ...

class Novelty:
    """As csrc/core/novelty.h. Its `arrays` are named without "novelty.", and instances must be finite."""

    UNFAMILIAR: float
    DIRECTIONS: int
    CLUSTERS: int
    MEASURES: int
    OF_WORST_INSTANCE: tuple[int, ...]  # the positions of the measures that one instance decides

    def __init__(self, arrays: dict[str, NDArray[Any]], /) -> None: ...
    def score(self, instances: NDArray[np.float32], offsets: NDArray[np.int64], /) -> NDArray[np.float32]: ...
    def score_pieces(self, pieces: Iterable[NDArray[np.float32]], /) -> float:
        """One bag's novelty."""

    def measure_pieces(self, pieces: Iterable[NDArray[np.float32]], /) -> list[float]:
        """One bag's measures."""

def draw_bits(state: NDArray[np.uint8], bits: NDArray[np.int64]) -> None:
    """Fill `bits` as a torch.Generator with this state would on a CPU, and advance the state."""

class Schedule:
    """What a training step takes from its epoch: see csrc/training/problem.h."""

    def __init__(
        self,
        temperature: float,
        weighting: float,
        observes_logits: bool,
        output_release: float,
        candidate_release: float,
    ) -> None: ...

class TrainingStep:
    """The default method's step, which changes its arrays in place. csrc/training/problem.h gives their shapes.

    `parameters` has the names of a `Promipl` model, and is trusted to have its shapes. With each value comes an
    array [3, ...] of its gradient and AdamW's two moments. One thread may call it at a time.
    """

    def __init__(
        self,
        parameters: dict[str, tuple[NDArray[np.float32], NDArray[np.float32]]],
        feature_mean: NDArray[np.float32],
        feature_scale: NDArray[np.float32],
        logit_mean: NDArray[np.float32],
        logit_variance: NDArray[np.float32],
        class_heads: bool,
        standardize: bool,
        dropout: float,
        noise_deviation: float,
        entropy_weight: float,
        reconstruction_weight: float,
        fairness_weight: float,
        wrong_labels: float,
    ) -> None: ...
    def find_gradients(
        self,
        schedule: Schedule,
        instances: NDArray[np.float32],
        positions: NDArray[np.int64],
        offsets: NDArray[np.int64],
        log_weights: NDArray[np.float32] | None,
        candidates: NDArray[np.bool_],
        counted: NDArray[np.float32],
        support: NDArray[np.float32] | None,
        shifts: NDArray[np.float32] | None,
        jitter: NDArray[np.int8] | None,
        drops: list[NDArray[np.int16]],
        normal: NDArray[np.float32],
        logits: NDArray[np.float32],
        threads: int,
    ) -> float:
        """Fill the gradients and `logits`, and return the loss. Rows after `offsets[-1]` are padding."""

    def update(self, number: int, learning_rate: float, weight_decay: float, /) -> None:
        """One step of AdamW, in which only the matrices decay. `number` counts from 1."""
