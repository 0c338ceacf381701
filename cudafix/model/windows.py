"""What a snapshot of native Windows holds beyond the usual. Paths are in Windows' own spelling."""

from typing import Literal

from msgspec import Struct

from cudafix.model.hardware import Gpu

Scope = Literal["machine", "user"]
Manner = Literal["plain", "beside", "safe", "safe, then plain"]

# Two of Device Manager's problem codes. The second is for a device that it only remembers.
DISABLED, NOT_CONNECTED = 22, 45


class RegistryText(Struct, frozen=True):
    """A string value, as it is stored."""

    text: str
    expands: bool = False  # REG_EXPAND_SZ: each %NAME% in it stands for that variable


class Device(Struct, kw_only=True):
    """An NVIDIA GPU, as Device Manager knows it."""

    gpu: Gpu
    is_present: bool = True  # False: Windows only remembers it
    problem: int | None = None  # Device Manager's code: 0 if it works, None if Windows did not say
    driver: str = ""  # NVIDIA's number, "551.61"; empty if the device has no driver of NVIDIA's
    stored_version: str = ""  # "31.0.15.5161"


class VisualCpp(Struct, frozen=True, kw_only=True):
    """One toolset of Microsoft's compiler."""

    folder: str
    studio: str  # "2022"
    toolset: str  # "14.38"
    msc_ver: int  # 1938
    is_on_path: bool = False


class AcceptedCpp(Struct, frozen=True):
    """The values of _MSC_VER that an nvcc takes."""

    oldest: int
    newest: int
    origin: str


class Load(Struct, frozen=True, omit_defaults=True):
    """One LoadLibrary call.

    plain: the standard order, which ends in PATH. beside: the same, from the DLL's own folder in place of the
    program's, as Python before 3.8 loads an extension. safe: no PATH, as later Pythons do. safe, then plain: the
    caller tries again.
    """

    name: str  # a path, or a name to search for
    manner: Manner = "plain"
    required: bool = True


class Loading(Struct, kw_only=True):
    """How one workload loads its DLLs."""

    program: str  # in a venv, the base interpreter, which the venv's launcher starts
    loads: tuple[Load, ...] = ()
    extensions: Manner = "plain"  # how its Python loads a .pyd
    added: tuple[str, ...] = ()  # through os.add_dll_directory
    activated: tuple[str, ...] = ()  # what activating its conda environment puts ahead of PATH
    preloaded: tuple[str, ...] = ()  # folders whose DLLs the program can load ahead, by their paths
    follows: str = ""  # a variable, if it adds the bin folder of the toolkit that one names
    is_packaged: bool = False  # a Microsoft Store app, for which Windows never searches PATH


class MissingImports(Struct, frozen=True):
    """What one module of a package imports from a DLL that does not export it."""

    package: str
    binary: str
    dll: str
    function: str  # the first of them
    count: int


def is_torch_dll(name: str) -> bool:
    """Tell whether a DLL is PyTorch's own, rather than one of NVIDIA's or Intel's that it brings."""
    return name.lower().startswith(("c10.", "c10_", "torch.", "torch_"))


class Windows(Struct, kw_only=True):
    folder: str = "C:\\Windows"
    protected: tuple[str, ...] = ()  # the folders that only an administrator may change
    devices: list[Device] = []
    machine_variables: dict[str, RegistryText] = {}  # what a new terminal starts with, by upper-case name
    user_variables: dict[str, RegistryText] = {}
    expansions: dict[str, str] = {}  # the values of the %NAME%s that those use
    compilers: list[VisualCpp] = []
    accepted: dict[str, AcceptedCpp] = {}  # by nvcc's path
    python: Loading | None = None  # before any import
    loading: dict[str, Loading] = {}  # by workload name
    stores: tuple[str, ...] = ()  # folders that hold NVIDIA's DLLs, whether or not anything searches them
    cudnns: dict[str, str] = {}  # the version in each of those that has cuDNN; empty if nothing tells
    zlibs: tuple[str, ...] = ()  # the copies of zlib that NVIDIA's profilers bring
    missing_imports: list[MissingImports] = []  # of PyTorch's extensions

    def stored(self, scope: Scope) -> dict[str, RegistryText]:
        return self.machine_variables if scope == "machine" else self.user_variables
