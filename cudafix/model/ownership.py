"""What `remove` must know beyond a snapshot: who owns which files, and what is running from them."""

from msgspec import Struct


class OwningPackage(Struct, frozen=True, kw_only=True):
    """A package of the system, or of a conda environment."""

    name: str
    version: str  # without an epoch
    source: str = ""  # the source package, where dpkg names one
    paths: tuple[str, ...] = ()  # with their folders resolved
    is_of_gpu_stack: bool = True  # of any other, only the paths that name CUDA or cuDNN are known, and only for dpkg
    depends: tuple[tuple[str, ...], ...] = ()  # each with its alternatives. Not known for rpm and pacman
    recommends: tuple[str, ...] = ()
    provides: tuple[str, ...] = ()
    is_automatic: bool = False  # `apt autoremove` takes it once nothing wants it


class RunningProgram(Struct, frozen=True):
    pid: int
    name: str
    libraries: tuple[str, ...]  # of the GPU stack


class Ownership(Struct, frozen=True, kw_only=True):
    system: tuple[OwningPackage, ...] = ()
    conda: tuple[OwningPackage, ...] = ()  # of the judged environment
    running: tuple[RunningProgram, ...] = ()
    mount_points: tuple[str, ...] = ()
