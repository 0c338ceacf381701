"""Read the GPU code of the packages on top of the frameworks."""

from cudafix.frameworks.kernels import kernels_in
from cudafix.frameworks.names import PACKAGED
from cudafix.frameworks.reading import Reader
from cudafix.model.errors import Unknown
from cudafix.model.kernels import KernelBinary
from cudafix.model.snapshot import Skip, Snapshot, Workload

_MOST_BINARIES = 100  # vLLM has about a dozen; a cache of compiled kernels has thousands


def probe_kernels(reader: Reader, snapshot: Snapshot) -> None:
    """Add its kernels to each package's workload, or a skip. The frameworks state their own architectures."""
    for workload in snapshot.workloads:
        if not workload.package or workload.name in PACKAGED:
            continue
        try:
            workload.kernels = _kernels_of(reader, workload)
        except Unknown as error:
            reason = f"the kernels of {workload.title} were not read: {error}"
            snapshot.skipped.append(Skip("gpu.arch-unsupported", reason))


def _kernels_of(reader: Reader, workload: Workload) -> tuple[KernelBinary, ...]:
    """Read every binary, or none: the one that is left out may be the one that runs."""
    if len(workload.binaries) > _MOST_BINARIES:
        raise Unknown(workload.location, f"one of more than {_MOST_BINARIES} binaries")
    binaries = [KernelBinary(binary.path, kernels_in(reader, binary.path)) for binary in workload.binaries]
    return tuple(binary for binary in binaries if binary.groups)
