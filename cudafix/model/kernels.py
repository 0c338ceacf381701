"""The GPU code that binaries hold."""

from msgspec import Struct


class KernelGroup(Struct, frozen=True, omit_defaults=True):
    """The source files of one binary that were compiled for the same targets. Each left one bundle of kernels."""

    targets: tuple[str, ...]  # machine code and then PTX, oldest first: "sm_80", "sm_90a", "compute_90"
    bundles: int
    size: int  # in bytes, as stored
    ptx_isa: str = ""  # the version of the PTX language, as in "8.8"; empty without PTX


class KernelBinary(Struct, frozen=True):
    """A library with GPU code in it."""

    path: str
    groups: tuple[KernelGroup, ...]
