"""Read the GPU code and the constant strings in a machine's binaries."""

from cudafix.frameworks.kernel_fit import bulk_targets
from cudafix.frameworks.reading import Reader
from cudafix.loader.elf import find_section, random_access
from cudafix.loader.fatbin import UnreadableKernels, find_fatbin, read_kernels
from cudafix.model.errors import Unknown
from cudafix.model.kernels import KernelGroup

_MOST_CONSTANT_BYTES = 1 << 24


def constants(reader: Reader, path: str) -> bytes:
    """Return the section that holds its strings. Raises Unknown if the file cannot be read."""
    with reader.open(path) as file:
        read, size = random_access(file)
        section = find_section(read, size, ".rodata")
        return read(section[0], min(section[1], _MOST_CONSTANT_BYTES)) if section else b""


def has_kernels(reader: Reader, path: str) -> bool:
    """Whether it holds GPU code."""
    try:
        with reader.open(path) as file:
            return find_fatbin(*random_access(file)) is not None
    except Unknown:
        return False


def kernels_in(reader: Reader, path: str) -> tuple[KernelGroup, ...]:
    """Return its GPU code. Raises Unknown unless all was read, since a partial list would raise alarms."""
    try:
        with reader.open(path) as file:
            return read_kernels(*random_access(file))
    except UnreadableKernels as error:
        raise Unknown(path, str(error)) from None


def architectures_in(reader: Reader, path: str) -> tuple[str, ...]:
    """Return the targets of the bulk of its kernels. Empty if it has none, or they could not be read."""
    try:
        return bulk_targets(kernels_in(reader, path))
    except Unknown:
        return ()
