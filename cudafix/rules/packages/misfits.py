"""The detail of a finding that another release or build of one package would mend."""

from typing import Literal

from msgspec import Struct

from cudafix.model.snapshot import Package

Cause = Literal[
    "torch",  # it is built for another PyTorch
    "abi",  # it is built for the other C++ ABI than PyTorch
    "cuda",  # it needs another CUDA major, or has no binary for PyTorch's CUDA
    "cudnn",  # it needs another cuDNN major than the environment has
    "kernels",  # it has no kernels for one of the GPUs
]


class Misfit(Struct, frozen=True):
    """An installed package whose build does not suit the environment. The remedy chooses the release that does."""

    package: Package
    cause: Cause


def its_broken_pin(package: Package) -> tuple[str, ...]:
    """Return the Finding.explains that folds a package's broken pin of PyTorch into a finding about its binaries."""
    return (f"framework.package-conflict {package.name}",)
