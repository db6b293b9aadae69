"""What the core decides without running a model: its thread count, and which models it covers."""

import numpy as np
import pytest

from mipl_ext import _cpu
from mipl_ext.errors import NotCoveredError

VERSION_1 = "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n0::/\n"


def version_1_files(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/\n", {"cpu.max": "200000 100000\n"}, 2),
        ("0::/\n", {"cpu.max": "max 100000\n"}, 0),
        ("0::/\n", {"cpu.max": "250000 100000\n"}, 2),
        ("0::/\n", {"cpu.max": "10000 100000\n"}, 1),
        ("0::/\n", {"cpu.max": "5 0\n"}, 0),
        ("0::/a/b\n", {"a/cpu.max": "300000 100000\n", "a/b/cpu.max": "max 100000\n"}, 3),
        ("0::/a/b:c\n", {"a/cpu.max": "300000 100000\n", "a/b:c/cpu.max": "100000 50000\n"}, 2),
        ("0::/a\n", {"sibling/cpu.max": "100000 100000\n"}, 0),
        (VERSION_1, version_1_files("cpu,cpuacct/docker/abc", 400000), 4),
        (VERSION_1, version_1_files("cpu", 300000), 3),  # inside a container, which has only its own group
        (VERSION_1, version_1_files("cpu", -1) | version_1_files("cpu/other", 100000), 0),
        ("nonsense\n\n:\n", {}, 0),
    ],
)
def test_the_cpu_quota(tmp_path, groups, files, cores):
    texts = {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert _cpu.cpu_quota(str(tmp_path)) == cores


COVERED = {
    "precision": b"fp32\0",
    "architecture.channels": np.zeros(0, np.int64),
    "architecture.layers": np.array([32, 32]),
    "architecture.scorer": b"gated\0",
    "architecture.sigmoid_weights": np.array(False),
    "architecture.bounded_logits": np.array(False),
}


@pytest.mark.parametrize(
    ("change", "device", "reason"),
    [
        ({"architecture.channels": np.array([20, 50])}, "cpu", "convolutions"),
        ({"architecture.layers": np.array([32, 16])}, "cpu", "one or two layers of one width"),
        ({"architecture.layers": np.array([32, 32, 32])}, "cuda", "one or two layers of one width"),
        ({"architecture.scorer": b"tied\0"}, "cpu", "not PROMIPL's"),
        ({"architecture.bounded_logits": np.array(True)}, "cpu", "not PROMIPL's"),
        ({"architecture.from_a_later_release": np.array(True)}, "cpu", "has 'from_a_later_release'"),
        ({"precision": b"fp16\0"}, "cpu", "fp16"),
        ({"precision": b"int8\0"}, "cuda", "CPU only"),
        ({"precision": b"fp8\0"}, "cuda", "its precision is 'fp8'"),
    ],
)
def test_a_model_that_is_not_covered_gets_the_reason(change, device, reason):
    _cpu.check_coverage(COVERED, device, may_widen=False)
    with pytest.raises(NotCoveredError, match=reason):
        _cpu.check_coverage(COVERED | change, device, may_widen=False)
