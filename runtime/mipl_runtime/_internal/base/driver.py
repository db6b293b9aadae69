"""What NVIDIA's driver says of this machine. It needs none of our extras, and makes no CUDA context."""

import ctypes
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_CAPABILITY_ATTRIBUTES = (75, 76)  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR
_DRIVER_VERSION = Path("/sys/module/nvidia/version")


class Gpu(NamedTuple):
    """The first visible GPU. What the driver does not tell is empty or zero."""

    name: str
    capability: tuple[int, int]
    cuda_version: tuple[int, int]  # the newest that the driver runs
    driver_version: str

    def __str__(self) -> str:
        driver = f"driver {self.driver_version}".rstrip()
        return "{}, sm_{}{}, {} for CUDA {}.{}".format(
            self.name, *self.capability, driver, *self.cuda_version
        )


def find_gpu() -> Gpu | None:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    count = ctypes.c_int()
    if driver.cuInit(0) != 0 or driver.cuDeviceGetCount(ctypes.byref(count)) != 0 or count.value == 0:
        return None

    def ask(function: str, *arguments: int) -> int:
        answer = ctypes.c_int()
        with suppress(AttributeError):
            getattr(driver, function)(ctypes.byref(answer), *arguments)
        return answer.value

    device, name = ask("cuDeviceGet", 0), ctypes.create_string_buffer(256)
    with suppress(AttributeError):
        driver.cuDeviceGetName(name, len(name), device)
    major, minor = (ask("cuDeviceGetAttribute", attribute, device) for attribute in _CAPABILITY_ATTRIBUTES)
    cuda = ask("cuDriverGetVersion")
    return Gpu(
        name.value.decode(errors="replace"),
        (major, minor),
        (cuda // 1000, cuda % 1000 // 10),
        _DRIVER_VERSION.read_text().strip() if _DRIVER_VERSION.exists() else "",
    )
