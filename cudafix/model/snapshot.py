"""All that the rules need to know about one machine. Paths are as that machine sees them."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct, field

from cudafix.model.backends import Backend
from cudafix.model.errors import NO_ANSWER
from cudafix.model.facts import Fact, unknown
from cudafix.model.files import FileRecord
from cudafix.model.hardware import Driver, Gpu, Platform
from cudafix.model.imports import BrokenImport
from cudafix.model.kernels import KernelBinary
from cudafix.model.managed import ManagedProject
from cudafix.model.numpy_builds import NumpyBuild
from cudafix.model.package_managers import Database, ManagerName
from cudafix.model.toolchain import Building
from cudafix.model.unfinished import UnfinishedRun
from cudafix.model.windows import Windows

EnvironmentKind = Literal["venv", "uv", "conda", "system", "embedded"]


class LoaderSettings(Struct, frozen=True, kw_only=True):
    """What is built into this machine's ld.so, and what it makes of the processor."""

    is_glibc: bool = True
    abi: tuple[int, int] = (64, 62)  # bits and ELF machine
    default_folders: tuple[str, ...] = ("/lib64", "/usr/lib64")
    subfolders: tuple[str, ...] = ()  # tried in each folder before the folder itself, best first
    lib_token: str = "lib64"  # $LIB
    platform_token: str = "x86_64"  # $PLATFORM


class System(Struct, kw_only=True):
    distribution: str = ""  # os-release's ID
    release: str = ""  # os-release's VERSION_ID
    package_manager: Literal["", ManagerName] = ""
    processor: str = "x86_64"
    kernel: Fact[str] = field(default_factory=unknown)
    glibc: Fact[str] = field(default_factory=unknown)
    loader: LoaderSettings = field(default_factory=LoaderSettings)
    mount_points: tuple[str, ...] = ()  # those that fstab names, mounted or not
    like: tuple[str, ...] = ()  # os-release's ID_LIKE
    base_label: str = ""  # its UBUNTU_CODENAME, DEBIAN_CODENAME or PLATFORM_ID: the release that it is built on
    boots_image: bool = False  # through ostree, so that no package manager can install into it


class User(Struct, kw_only=True):
    """The user who ran the inspection, which decides the steps that need root."""

    uid: int = 0
    gids: tuple[int, ...] = ()
    under_sudo: bool = False


class Toolkit(Struct, kw_only=True):
    home: str
    kind: Literal["standalone", "distribution", "conda", "wheels"]
    version: Fact[str]
    library_folders: tuple[str, ...] = ()
    nvcc: str = ""


class Package(Struct, kw_only=True):
    """An installed package of any manager. `files` holds a wheel's shared objects, or else the GPU libraries."""

    manager: Literal["pip", "conda", Database]
    name: str  # normalised, for pip
    version: str
    location: str = ""  # site-packages, or the conda prefix
    files: tuple[str, ...] = ()
    requires: tuple[str, ...] = ()
    sizes: tuple[int, ...] = ()  # of `files`, as a wheel's RECORD gives them; 0 where it gives none


class Kernelspec(Struct, kw_only=True):
    """A Jupyter kernel."""

    path: str
    python: str


class PythonEnvironment(Struct, kw_only=True):
    interpreter: str
    prefix: str
    version: str  # "3.11"
    kind: EnvironmentKind
    chosen_by: str  # "--python", "VIRTUAL_ENV", "PATH" and so on
    site_folders: tuple[str, ...] = ()  # in the order of sys.path
    conda_tool: str = "conda"
    project: ManagedProject | None = None  # the one whose tool syncs it


class OtherEnvironment(Struct, kw_only=True):
    """An environment that was found but not judged."""

    python: str
    kind: str
    frameworks: tuple[str, ...] = ()


class DlopenCall(Struct, frozen=True, omit_defaults=True):
    """One dlopen call."""

    name: str  # a path, or a name to search for
    opener: str = ""  # the library that makes the call; empty for the program itself
    required: bool = True
    # Paths that the caller opens before trying again, should the call fail.
    preload_paths: tuple[str, ...] = field(default=(), name="rescue")
    is_global: bool = False  # RTLD_GLOBAL: whatever is loaded later may use its symbols
    is_lazy: bool = False  # RTLD_LAZY: a function is looked up at its first call. Python and ctypes use RTLD_NOW.


class Binary(Struct, frozen=True):
    """One of a package's own binaries that it loads on this machine."""

    path: str
    essential: bool = True  # False if the package may work without it, so that a failure there is no certain fault


class Workload(Struct, kw_only=True):
    """Something that loads the GPU stack: a framework, or a program."""

    name: str  # "torch", "tensorflow", or a program's file name
    title: str  # "PyTorch"
    version: str = ""
    location: str = ""  # its folder, or the program's file
    package: str = ""  # the installed distribution, as in "tensorflow-gpu"; empty for a program
    program: str = ""  # the process's executable, whose RPATH counts too
    openings: tuple[DlopenCall, ...] = ()
    cuda: Fact[str] = field(default_factory=unknown)  # absent in a CPU build
    cudnn: Fact[str] = field(default_factory=unknown)  # what it was built against
    architectures: Fact[tuple[str, ...]] = field(default_factory=unknown)  # "sm_86", "compute_90"
    links_against: tuple[str, ...] = ()  # unversioned names that it compiles against at run time
    # An extension's own binaries, without those for another GPU, Python, PyTorch or CUDA. Empty for a framework.
    binaries: tuple[Binary, ...] = ()
    needs_a_binary: bool = False  # none of them is essential, but it has no other way to a GPU
    on_top_of: str = ""  # the workload that is imported first, whose openings then start this one's
    kernels: tuple[KernelBinary, ...] = ()  # the GPU code in `binaries`
    backend: Backend | None = None  # of a program that is built on ggml


class Process(Struct, kw_only=True):
    pid: int
    program: str
    working_folder: str = "/"
    mapped: tuple[str, ...] = ()  # the GPU libraries in its memory
    kernelspec: str = ""  # the kernel.json that started it


class Assignment(Struct, kw_only=True):
    """A line in a start-up file or an environment module that sets a variable."""

    variable: str
    path: str
    line: int
    text: str
    module: str = ""


class EnvironmentModule(Struct, frozen=True, kw_only=True):
    """What `module load` can load."""

    name: str  # "cuda/11.2"
    library_folders: tuple[str, ...]  # those that it adds to LD_LIBRARY_PATH
    is_loaded: bool = False

    @property
    def family(self) -> str:
        """Return the name without its version. One module of a family is loaded at a time."""
        return self.name.rpartition("/")[0] or self.name


class Symptom(Struct, kw_only=True):
    """A message from a log or a paste."""

    kind: str
    text: str
    origin: str


class Skip(Struct, frozen=True):
    """A check that could not be made."""

    id: str  # a fault's id, or a family such as toolkit.*, of which nothing is then reported
    reason: str


UNREACHABLE = "path.unreachable"  # the id of the skip for paths on a dead mount


def unreachable_reason(paths: Iterable[str]) -> str:
    """Word the reason of a skip for paths on dead mounts."""
    first, *others = dict.fromkeys(paths)
    if not others:
        return f"{first}: {NO_ANSWER}"
    more = f" and {len(others) - 3} more" if len(others) > 3 else ""
    return f"{first}: {NO_ANSWER}; likewise {', '.join(others[:3])}{more}"


class Snapshot(Struct, kw_only=True):
    root: str = "/"  # where the machine's files are, seen from outside
    system: System = field(default_factory=System)
    platform: Platform = field(default_factory=Platform)
    user: User = field(default_factory=User)
    variables: dict[str, str] = {}
    working_folder: str = "/"
    gpus: Fact[list[Gpu]] = field(default_factory=unknown)
    driver: Driver = field(default_factory=Driver)
    hardware_is_stated: bool = False  # --gpu or --driver: skip the device checks, and plan no driver
    toolkits: list[Toolkit] = []
    building: Building = field(default_factory=Building)
    python: Fact[PythonEnvironment] = field(default_factory=unknown)
    other_environments: list[OtherEnvironment] = []
    packages: list[Package] = []
    workloads: list[Workload] = []
    process: Process | None = None
    assignments: list[Assignment] = []
    symptoms: list[Symptom] = []
    skipped: list[Skip] = []
    unfinished_runs: list[UnfinishedRun] = []
    files: FileRecord = field(default_factory=FileRecord)
    windows: Windows | None = None  # set if native Windows was inspected
    late_assignments: list[Assignment] = []  # those that run after cudafix's block in an activation script
    numpy_builds: list[NumpyBuild] = []  # looked for only where NumPy 2 is installed
    broken_imports: list[BrokenImport] = []
    environment_modules: list[EnvironmentModule] = []  # those that have GPU libraries

    def wheel(self, name: str) -> Package | None:
        """Return the installed distribution that Python would find under this normalised name."""
        for package in self.packages:
            if package.manager == "pip" and package.name == name:
                return package
        return None
