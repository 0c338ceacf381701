"""Read a program or library that is not Python, such as Ollama or llama.cpp."""

import posixpath

from compat_matrix import Matrix
from cudafix.frameworks.reading import cuda_of_sonames
from cudafix.host.machine import Host
from cudafix.model.errors import Unknown, UsageError
from cudafix.model.files import Elf
from cudafix.model.snapshot import Snapshot, Workload


def probe_program(host: Host, matrix: Matrix, snapshot: Snapshot, asked: str) -> Workload:
    """Describe a program. The snapshot's GPUs and driver decide which of its back ends it uses."""
    from cudafix.probes.backends import BackendProbe  # a check of Python does without it

    path, elf = locate_binary(host, asked)
    name = posixpath.basename(path)
    cuda = cuda_of_sonames(matrix, elf.needed, path)
    workload = Workload(name=name, title=name, location=path, program=path, cuda=cuda)
    BackendProbe(host, matrix, snapshot, workload).fill_in()
    return workload


def locate_binary(host: Host, asked: str) -> tuple[str, Elf]:
    """Return the path and the ELF headers of the file that the user named, or raise UsageError."""
    path = host.meant_by(asked)
    try:
        elf = host.files.elf(path)
    except Unknown as error:
        raise UsageError(f"{asked} cannot be read: {error.reason}.", "Run cudafix as a user who may read it.") from None
    if not elf:
        raise UsageError(f"There is no file {asked}.", "Give the path of a program or a shared library.")
    if elf.defect:
        raise UsageError(
            f"{asked} is {elf.defect}.", "Give a compiled program or library. For a script, give what it starts."
        )
    return path, elf
