"""Which library names belong to the GPU stack, from components.csv. cudafix changes no others."""

import re

from compat_matrix import load
from compat_matrix.rows import Component, CudnnPart
from cudafix.model.patterns import regex
from cudafix.model.versions import DRIVER_VERSION

DRIVER_API = "libcuda.so.1"
NVML = "libnvidia-ml.so.1"

TOOLKIT_LINK = regex(r"cuda(-[\d.]+)?")

# No overlay can change that table.
COMPONENTS = {row.name: row for row in load().rows(Component)}
_FAMILIES = {row.family for row in COMPONENTS.values() if row.family}

_DRIVER = r"cuda|cudadebugger|nvidia-[\w-]+|nvcuvid|nvoptix|(?:EGL|GLX|GLESv1_CM|GLESv2|vdpau|glxserver)_nvidia"
_TOOLKIT = "|".join(row.soname for row in COMPONENTS.values() if row.soname)
_SUFFIX = r"\.so(?:\.\d+)*"
_DRIVER_NAME = regex(rf"lib(?:{_DRIVER}){_SUFFIX}")
GPU_LIBRARY_PATTERN = rf"lib(?:{_DRIVER}|{_TOOLKIT}){_SUFFIX}"
_GPU_NAME = regex(GPU_LIBRARY_PATTERN)
_HASH = regex(r"(?:[-.][0-9a-f]{8})+(?=\.so)")
_GRAPHICS_NAME = regex(rf"lib(?:EGL|GL|GLX|GLESv1_CM|GLESv2|OpenGL|GLdispatch|OpenCL){_SUFFIX}")


def is_gpu_library(name: str) -> bool:
    return _GPU_NAME.fullmatch(name) is not None


def is_gpu_dll(name: str) -> bool:
    """Whether a Windows file name is that of the driver's API, NVML, or a component in any version."""
    return re.fullmatch(rf"(?=nvcuda|nvml|{_TOOLKIT})[\w.-]{{1,64}}\.dll", name, re.I) is not None


def is_core_library(name: str) -> bool:
    """Whether a soname is that of a library which ordinary GPU code needs, such as libcublas.so.12."""
    component = component_of(name)
    return bool(component and component.core and re.fullmatch(r"[\d.]+", suffix(name)))


def component_of(name: str) -> Component | None:
    """Return the row for a library's exact name: that of cublasLt for libcublasLt.so.12."""
    return COMPONENTS.get(stem(name).removeprefix("lib")) if name.startswith("lib") else None


def is_driver_library(name: str) -> bool:
    return _DRIVER_NAME.fullmatch(name) is not None


def is_graphics_library(name: str) -> bool:
    """Whether NVIDIA's driver, Mesa and libglvnd all use this name, so that only its folder tells whose it is."""
    return _GRAPHICS_NAME.fullmatch(name) is not None


def is_of_gpu_stack(path: str) -> bool:
    """Whether cudafix may relink or remove this path."""
    folder, _, name = path.rpartition("/")
    is_alternative = folder == "/etc/alternatives" and re.search("cud|nv|glx--|libcu|nccl", name)
    return bool(is_gpu_library(name) or is_graphics_library(name) or TOOLKIT_LINK.fullmatch(name) or is_alternative)


def is_misnamed_file(name: str, soname: str) -> bool:
    """Whether a file's name contradicts its SONAME.

    A file's full version need not start with its SONAME's, but a short one is itself a soname, and must.
    """
    version = suffix(name)
    if not version or len(version.split(".")) > 2 or is_driver_library(name) or driver_version_in(name):
        return False
    agrees = f"{soname}.".startswith(f"{name}.") or name.startswith(f"{soname}.")
    return not agrees


def without_hash(name: str) -> str:
    """Return a library's name without the hash that a wheel's private copy has: libcudnn-74a4c495.so.9.1.0."""
    return _HASH.sub("", name)


def stem(name: str) -> str:
    """Return a library's name without its version: libcudnn for libcudnn.so.8.1.1."""
    return name.partition(".so")[0]


def suffix(name: str) -> str:
    """Return the version in a library's name: 8.1.1 for libcudnn.so.8.1.1."""
    return name.partition(".so")[2].lstrip(".")


def driver_version_in(name: str) -> str:
    """Return the driver version in a library's name, if any: 535.183.01 for libcuda.so.535.183.01."""
    return suffix(name) if re.fullmatch(DRIVER_VERSION, suffix(name)) else ""


def family(name: str) -> str:
    """Return a library's family.

    Libraries of one family are released together and must not be mixed: cuDNN's parts, cuBLAS and cuBLASLt.
    """
    return next((family for family in _FAMILIES if name.startswith(family)), stem(name))


def opened_later(name: str) -> list[tuple[str, bool]]:
    """Return the libraries that `name` opens by itself, each with whether ordinary work fails without it."""
    if not name.startswith("libcudnn"):
        return []
    # A renamed copy has its full version in its SONAME, and still opens the parts by their usual names.
    part, version = stem(without_hash(name)).removeprefix("libcudnn").lstrip("_"), suffix(name).partition(".")[0]
    rows = [row for row in load().rows(CudnnPart) if (str(row.major), row.opened_by) == (version, part)]
    return [(f"libcudnn_{row.part}.so.{version}", row.required) for row in rows]
