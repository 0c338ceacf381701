"""Versions and CUDA labels. NVIDIA's versions are dotted text, where 9.10 is not 9.1 and 550.107.02 keeps its zero.

The comparisons that the matrix needs too are defined in compat_matrix, which imports nothing of cudafix.
"""

import re

from compat_matrix.versions import between, in_series, major, numbers, series
from cudafix.model.errors import UsageError

__all__ = [
    "DRIVER_VERSION",
    "between",
    "cuda_major_of_wheel",
    "cuda_of_conda_build",
    "cuda_of_digits",
    "cuda_of_label",
    "cuda_of_version",
    "cudnn_in_header",
    "in_series",
    "major",
    "numbers",
    "release",
    "require_driver_version",
    "series",
]

DRIVER_VERSION = r"\d{3}\.\d+(?:\.\d+)?"


def release(version: str) -> str:
    """Return the major and the minor: "12.6.77" is "12.6". Unlike `series`, it adds no minor that is not given."""
    return ".".join(map(str, numbers(version)[:2]))


def cuda_of_digits(digits: str) -> str:
    """Put the dot back: "118" is "11.8", "92" is "9.2" and "12x" is "12.x". Empty for any other text."""
    found = re.fullmatch(r"(\d{1,2})([\dx])", digits)
    return f"{found[1]}.{found[2]}" if found else ""


def cuda_of_label(label: str) -> str:
    """Return the CUDA release of a PyTorch variant: "cu118" is "11.8". Empty for any other label."""
    found = re.fullmatch(r"cu(\d{2,3})", label)
    return cuda_of_digits(found[1]) if found else ""


def cuda_of_version(version: str) -> str:
    """Return the CUDA release in a version's label: "2.1.0+cu121" is "12.1". Empty if there is none."""
    found = re.search(r"\+(cu\d+)\b", version)
    return cuda_of_label(found[1]) if found else ""


def cuda_of_conda_build(build: str) -> str:
    """Return the CUDA release in a conda build string, as in py3.10_cuda11.8_cudnn8.7.0_0 or cuda120_py311_0."""
    found = re.search(r"cuda(\d{1,2})\.?(\d)", build)
    return f"{found[1]}.{found[2]}" if found else ""


def cuda_major_of_wheel(name: str) -> int:
    """Return 12 for nvidia-cublas-cu12, and 0 for a name without such a suffix."""
    found = re.search(r"-cu(\d{1,9})$", name)
    return int(found[1]) if found else 0


def cudnn_in_header(text: str) -> str:
    """Return the version that cudnn.h or cudnn_version.h defines; empty if it defines none."""
    return ".".join(re.findall(r"#define CUDNN_(?:MAJOR|MINOR|PATCHLEVEL)\s+(\d+)", text))


def require_driver_version(stated: str, shown_as: str) -> None:
    """Raise UsageError unless the user stated a driver version, a branch, `none`, or nothing."""
    if not re.fullmatch(r"(none|\d{3,4}(\.\d{1,4}){0,2})?", stated, re.A):
        which = ", but a CUDA version" if re.fullmatch(r"1?\d\.\d(\.\d+)?", stated) else ""
        raise UsageError(
            f"{shown_as} is not a driver version{which}.",
            "Give it as nvidia-smi shows it after Driver Version, such as 535.183.01, or none.",
        )
