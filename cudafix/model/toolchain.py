"""Host compilers, nvcc and Caffe's source tree: what it takes to compile for the GPU."""

from typing import Literal

from msgspec import Struct

from cudafix.model.caffe_inputs import CaffeInputs

Family = Literal["gcc", "clang"]
TRITONS = ("triton", "pytorch-triton")  # PyTorch's nightlies and NVIDIA's images have the second


class Compiler(Struct, frozen=True, kw_only=True):
    path: str
    family: Family
    version: str


class MathHeader(Struct, frozen=True, kw_only=True):
    """A header of math functions, with those of the matrix's glibc_clashes over which it could clash."""

    path: str
    functions: tuple[str, ...] = ()


class Nvcc(Struct, kw_only=True):
    path: str
    home: str
    version: str = ""  # "12.4"; empty if it is not known
    limits: dict[Family, str] = {}  # the newest host compiler of each family that it accepts
    limits_origin: str = ""
    math_header: MathHeader | None = None  # its crt/math_functions.h
    # Only where it comes from wheels, which may each be of another release.
    headers_version: str = ""
    nvvm_version: str = ""


class Toolchain(Struct, kw_only=True):
    """The nvcc and the host compiler that one kind of build would pick."""

    home: str = ""  # where it was told to look, if it was
    chosen_by: str = ""  # "CUDA_HOME", "PATH", "CUDA_DIR"; empty for the usual place
    nvcc: Nvcc | None = None
    compiler: Compiler | None = None  # None: there is none, its version is not known, or the check is switched off
    compiler_chosen_by: str = ""
    glibc_header: MathHeader | None = None  # the bits/mathcalls.h that the compiler includes


class Program(Struct, frozen=True, kw_only=True):
    """A compiler, as a package looks for it."""

    path: str = ""  # empty if it finds none
    variable: str = ""  # CC or CXX, if that is set
    named: str = ""  # the program in that variable
    usual: str = ""  # the path that it would find without the variable


class LinkedLibrary(Struct, frozen=True, kw_only=True):
    """A library that a package gives to the linker."""

    package: str
    name: str  # "cudart", for -lcudart
    home: str  # the toolkit in which the package looks
    copy: str = ""  # the library under another name, or in a folder that the linker does not search


class JitTools(Struct, kw_only=True):
    """What the packages of a Python environment would find when they compile at run time."""

    c_compiler: Program
    cxx_compiler: Program
    python_base: str  # the prefix that should hold Python's headers
    has_python_h: bool
    lacks_libc_headers: bool = False
    triton_cache: str = ""  # looked for only if something is missing, and empty unless it holds Triton's helper
    unlinkable: list[LinkedLibrary] = []


class Setting(Struct, frozen=True):
    """Where a configuration file assigns a name. Lines count from 1."""

    name: str
    first: int
    last: int
    conditional: bool = False


class CaffeConfig(Struct, kw_only=True):
    """None stands for a value that only running make or CMake would tell."""

    path: str
    system: Literal["make", "cmake", "msbuild"]
    settings: tuple[Setting, ...] = ()
    cpu_only: bool | None = None
    use_cudnn: bool | None = None
    architectures: tuple[str, ...] | None = None  # the code that it asks for: "sm_61", "compute_61"
    targets: tuple[int, ...] = ()  # every capability that it names to nvcc
    toolchain: Toolchain | None = None
    cudnn: str = ""  # the version in the header that the compiler would find
    cudnn_header: str = ""


class CaffeBinary(Struct, kw_only=True):
    path: str
    uses_cuda: bool
    cudnn: str = ""  # from the soname that it needs
    architectures: tuple[str, ...] = ()  # empty if they could not be read


class Caffe(Struct, kw_only=True):
    folder: str
    flavour: Literal["bvlc", "nvcaffe", "bvlc-windows", "microsoft"] = "bvlc"
    version: str = ""  # as the matrix names it
    is_ported_to_cudnn_8: bool = False
    has_makefile: bool = False
    config: CaffeConfig | None = None
    binary: CaffeBinary | None = None
    inputs: CaffeInputs | None = None  # of a configured tree on Linux


class Building(Struct, kw_only=True):
    """Host compilers and source trees."""

    compilers: list[Compiler] = []  # the C++ ones that could be given to nvcc
    nvccs: list[Nvcc] = []
    toolchain: Toolchain | None = None  # that of a build started from this shell
    caffe: Caffe | None = None
    jit: JitTools | None = None  # None: nothing compiles at run time, or this was not read
