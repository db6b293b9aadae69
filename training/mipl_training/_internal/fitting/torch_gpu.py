"""Whether this torch can use this machine's GPU at all, and if not, why."""

import re
import warnings

import torch

from mipl_runtime._internal.base import find_gpu, first_line

NO_GPU = "torch sees no CUDA GPU: check nvidia-smi and the torch build"

_REINSTALL = "as `make install` does"


def torch_obstacle(needed: int) -> str | None:
    """Why torch cannot use `needed` GPUs, with the remedy. `NO_GPU` means that there is no sign of any."""
    with warnings.catch_warnings(record=True, action="always") as remarks:
        available = torch.cuda.is_available()
    if not available:
        return _why_unseen([first_line(remark.message) for remark in remarks or ()])  # type: ignore[arg-type]
    if (count := torch.cuda.device_count()) < needed:
        return f"each rank needs a GPU, and this node has {count}: lower --nproc-per-node"
    return None


def build_obstacle(device: torch.device) -> str | None:
    """Torch's wheels drop old GPUs: those for CUDA 13 have no code for a V100."""
    targets = (re.match(r"(?:sm|compute)_(\d+)", target) for target in torch.cuda.get_arch_list())
    oldest = min((int(target[1]) for target in targets if target), default=0)
    major, minor = torch.cuda.get_device_capability(device)
    if 10 * major + minor >= oldest:
        return None
    return (
        f"torch {torch.__version__} has no code for {torch.cuda.get_device_name(device)} (sm_{major}{minor}): "
        "install a torch that is built for CUDA 12.6"
    )


def _why_unseen(remarks: list[str]) -> str:
    gpu, built_for = find_gpu(), torch.version.cuda
    if gpu is None:
        return f"torch cannot start CUDA ({remarks[0]}): check nvidia-smi" if remarks else NO_GPU
    if built_for is None:
        return f"torch {torch.__version__} is built without CUDA: install one with it, {_REINSTALL}"
    driver_major, driver_minor = gpu.cuda_version
    if int(built_for.split(".")[0]) > driver_major:
        return (
            f"torch is built for CUDA {built_for}, and the driver has {driver_major}.{driver_minor}: "
            f"update the driver, or install a torch for CUDA {driver_major}, {_REINSTALL}"
        )
    cause = f" ({remarks[0]})" if remarks else ""
    return f"torch cannot start CUDA on {gpu.name}{cause}: check nvidia-smi"
