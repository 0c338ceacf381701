"""One row type for each table. Their patterns keep an overlay to versions: no cell can hold a URL or an option."""

from typing import Annotated, ClassVar, Literal

from msgspec import Meta, Struct

from compat_matrix.versions import numbers, series

_DOTTED = r"[0-9]{1,5}(\.[0-9]{1,5}){0,3}"
Version = Annotated[str, Meta(pattern=rf"^{_DOTTED}\Z", description="a version such as 9.10.2")]
MaybeVersion = Annotated[str, Meta(pattern=rf"^({_DOTTED})?\Z", description="a version such as 9.10.2")]
Series = Annotated[str, Meta(pattern=r"^[0-9]{1,3}\.[0-9]{1,3}\Z", description="a major and a minor, such as 12.6")]
CudaSeries = Annotated[str, Meta(pattern=r"^[0-9]{1,3}\.([0-9]{1,3}|x)\Z", description="a release: 12.6 or 12.x")]
Companion = Annotated[str, Meta(pattern=rf"^((>=)?{_DOTTED})?\Z", description="a version, or >= and a version")]
Sm = Annotated[int, Meta(ge=10, le=999, description="a compute capability without its dot, such as 86")]
Word = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,30}\Z", description="one word")]
GpuName = Annotated[str, Meta(pattern=r"^([A-Za-z0-9][-A-Za-z0-9 /()+.,_*]{0,90})?\Z", description="a product name")]
PciId = Annotated[str, Meta(pattern=r"^[0-9a-f]{4}\Z", description="four hexadecimal digits, such as 1b06")]
Month = Annotated[str, Meta(pattern=r"^([0-9]{4}-[0-9]{2})?\Z", description="a month such as 2028-06")]
Os = Literal["linux", "windows"]
Trait = Literal[
    "open-by-default", "apt-branch-in-name", "apt-pinning-package", "fabricmanager-one-word", "ubuntu-split-packages",
    "debian-legacy", "arch-aur", "rpmfusion-legacy",
]  # fmt: skip
PackageRole = Literal[
    "build",  # a distribution that holds a build, which `check` reads
    "rival",  # cannot be installed beside another rival of the same framework
    "companion",  # each of its releases is built for one release of the framework
    "alias",  # stands for the framework in a request
    "conda",  # a conda package to remove before pip installs the framework
    "conda-build",  # the conda package that holds the build
    "wheels",  # the wheels table lists its releases
    "source",  # the framework is compiled from source, not installed
]
ExtensionTrait = Literal[
    "compiled",  # built against one release of its framework, though its metadata often allows any
    "source-only",  # PyPI has no wheel of it
    "on-index",  # PyTorch's index has builds of it for the variants of torch there
    "runs-nvcc",  # compiles CUDA code when it is used
    "may-run-nvcc",  # the same, unless its wheel brought binaries
    "needs-framework",  # asking for it asks for its framework too, in any version
    "passed-on",  # it needs no GPU by itself
    "tabled",  # the solver chooses its release, from the releases table
    "chooses-torch",  # each release is made for one PyTorch or a few, and PyTorch follows it
    "optional-binaries",  # beside another PyTorch than its own, it does without its binaries
    "holds-kernels",  # it does another package's work on the GPU, and is chosen with that package
    "named-for-cuda",  # its name also stands for NAME-cu12 and NAME-cu13
    "any-cuda",  # its CUDA need not be the frameworks'
    "needs-nvcc",  # a plan gives it an nvcc, unless it comes as another package's requirement
    "needs-toolkit",  # NVIDIA's wheels will not do for it
    "compared",  # `diff` shows it beside the GPU packages
]


class Row(Struct, frozen=True, kw_only=True):
    table: ClassVar[str]
    key: ClassVar[tuple[str, ...]]  # an overlay's row replaces the one that agrees with it in these fields
    overlayable: ClassVar[bool] = True

    note: str = ""
    unverified: tuple[Word, ...] = ()  # the fields that no source confirms
    source: tuple[str, ...] = ()  # keys of sources.csv


class About(Row, frozen=True):
    table, key, overlayable = "about", ("date",), False

    date: str


class Source(Row, frozen=True):
    table, key, overlayable = "sources", ("name",), False

    name: str
    what: str


class Chip(Row, frozen=True):
    table, key = "chips", ("chip",)

    chip: Word
    architecture: Word
    sm: Sm | None = None
    board: GpuName = ""  # for an integrated part, which has no PCI id


class PciDevice(Row, frozen=True):
    table, key = "gpus", ("pci_id",)

    pci_id: PciId
    chip: Word
    name: GpuName = ""
    aliases: str = ""  # the names that the driver reports, between bars


class DriverBranch(Row, frozen=True):
    table, key = "drivers", ("branch",)

    branch: Annotated[int, Meta(ge=100, le=9999, description="a branch such as 580")]
    cuda: Series  # what nvidia-smi shows as its CUDA version
    sm_min: Sm
    modules: tuple[Literal["closed", "open"], ...]
    kind: Literal["", "long-term", "production", "new-feature"] = ""
    end_of_life: Month = ""
    newest: MaybeVersion = ""
    forward_compatible: tuple[Series, ...] = ()  # the cuda-compat packages that lift it, on data-centre GPUs


class DriverTrait(Row, frozen=True):
    """Something that holds for a run of driver branches. As a range, it also covers the branches of an overlay."""

    table, key, overlayable = "driver_traits", ("trait",), False

    trait: Trait
    first: int | None = None
    before: int | None = None  # the first branch for which it no longer holds
    branches: tuple[int, ...] = ()  # in place of a range


class KernelModules(Row, frozen=True):
    """The GPUs that one flavour of the Linux kernel modules can drive."""

    table, key, overlayable = "kernel_modules", ("flavour",), False

    flavour: Literal["open", "closed"]
    sm_min: Sm | None = None
    sm_max: Sm | None = None
    not_on_arm: tuple[Sm, ...] = ()  # the exceptions, for a GPU that is known by its capability
    not_pci_ids: tuple[PciId, ...] = ()  # and for one that is known by its PCI id


class CudaUpdate(Row, frozen=True):
    table, key = "cuda_updates", ("version",)

    version: Version
    linux_driver: MaybeVersion = ""
    windows_driver: MaybeVersion = ""


class CudaFloor(Row, frozen=True):
    """Minor-version compatibility: from these drivers on, binaries of any release of the major run."""

    table, key = "cuda_floors", ("major",)

    major: int
    linux_driver: Version
    windows_driver: Version


class CudaRelease(Row, frozen=True):
    """What a release's nvcc targets and accepts. The limits are its last update's; earlier ones can be stricter."""

    table, key = "cuda", ("cuda",)

    cuda: Series
    sms: tuple[Sm, ...]
    gcc_max: Version
    gcc_min: MaybeVersion = ""
    clang_max: MaybeVersion = ""
    visual_studio_min: MaybeVersion = ""
    visual_studio_max: MaybeVersion = ""
    msc_ver_max: MaybeVersion = ""
    winget: MaybeVersion = ""  # its version label under Nvidia.CUDA


class Ptx(Row, frozen=True):
    """The version of PTX that a release's nvcc writes, which is the newest that its driver can compile."""

    table, key = "ptx", ("cuda",)

    cuda: Series
    isa: Series


class Sonames(Row, frozen=True):
    """What follows ".so." in each library's soname."""

    table, key = "sonames", ("cuda",)

    cuda: Series
    cudart: Version
    cublas: MaybeVersion = ""
    cublasLt: MaybeVersion = ""
    cufft: MaybeVersion = ""
    curand: MaybeVersion = ""
    cusolver: MaybeVersion = ""
    cusparse: MaybeVersion = ""
    nvrtc: MaybeVersion = ""
    nvJitLink: MaybeVersion = ""
    cupti: MaybeVersion = ""


class Cudnn(Row, frozen=True):
    table, key = "cudnn", ("cudnn", "cuda")

    cudnn: Series
    cuda: tuple[CudaSeries, ...]
    sm_min: Sm
    sm_max: Sm | None = None
    newest: MaybeVersion = ""


class TorchBuild(Row, frozen=True):
    """One CUDA variant of a minor release, for x86-64."""

    table, key = "pytorch", ("version", "cuda")

    version: Version
    cuda: Series
    pythons: tuple[Series, ...]
    sms: tuple[Sm, ...]
    ptx: Sm | None = None
    cudnn: MaybeVersion = ""
    on_pypi: bool = False
    torchvision: Companion = ""
    torchaudio: Companion = ""

    @property
    def variant(self) -> str:
        return "cu" + self.cuda.replace(".", "")


class TensorFlowBuild(Row, frozen=True):
    table, key = "tensorflow", ("os", "version")

    os: Os
    version: Series
    cuda: Series
    cudnn: Version
    pythons: tuple[Series, ...]
    cudnn_max: MaybeVersion = ""  # where a later minor will not do
    package: Literal["tensorflow", "tensorflow-gpu"] = "tensorflow"
    sms: tuple[Sm, ...] = ()
    ptx: Sm | None = None
    extra: Literal["", "exact", "open"] = ""  # how [and-cuda] pins NVIDIA's wheels, where it can be installed
    extra_cudnn: MaybeVersion = ""


class JaxBuild(Row, frozen=True):
    table, key = "jax", ("first", "cuda_min")

    first: Version
    last: Version
    cuda_min: Series
    cudnn_min: Version
    extra: Annotated[str, Meta(pattern=r"^cuda[0-9]{2}(_pip)?\Z", description="an extra such as cuda12")]
    sm_min: Sm
    sm_max: Sm | None = None


class OnnxRuntimeBuild(Row, frozen=True):
    table, key = "onnxruntime", ("first", "cuda")

    first: Version
    last: Version
    cuda: Series  # the oldest release of that major that it runs on
    cudnn: Version
    on_pypi: bool = True
    extras: bool = False  # [cuda,cudnn] can be installed


class CupyBuild(Row, frozen=True):
    table, key = "cupy", ("major",)

    major: int
    cuda_min: Series
    cuda_max: CudaSeries
    pythons: tuple[Series, ...]
    sm_min: Sm
    sm_max: Sm | None = None


class CaffeBuild(Row, frozen=True):
    table, key, overlayable = "caffe", ("flavour", "version"), False

    flavour: Literal["bvlc", "bvlc-windows", "microsoft", "nvcaffe"]
    version: str
    os: Os
    cuda_min: Series
    cudnn_min: Version
    default_sms: tuple[Sm, ...]
    repository: str
    cuda_max: MaybeVersion = ""  # the newest toolkit that it is known to build with
    cudnn_max: MaybeVersion = ""
    visual_studio: tuple[str, ...] = ()
    has_cpu_mode: bool = True
    commit: str = ""  # the one that `install` fetches and builds
    tree: str = ""  # git's hash of that commit's files


class CaffeLibraries(Row, frozen=True):
    """The versions that Caffe is built with on a system."""

    table, key, overlayable = "caffe_libraries", ("system",), False

    system: str  # "debian12", or "conda" for the versions that a plan asks of conda-forge
    protobuf: Version
    opencv: Version
    boost: Version


class CaffeSetting(Row, frozen=True):
    table, key, overlayable = "caffe_settings", ("file", "name"), False

    file: str
    name: str
    default: str = ""


class Wheel(Row, frozen=True):
    table, key = "wheels", ("project", "version", "platform")

    project: Word  # one with the role `wheels` in packages
    version: Version
    platform: Literal["linux-x86_64", "linux-aarch64", "windows-x86_64", "any"]
    pythons: tuple[Series, ...] = ()  # empty: not tied to one Python
    glibc: MaybeVersion = ""


class PackageRelease(Row, frozen=True):
    """A release of a GPU package on PyPI, for one platform. An empty cell means "none" unless it is unverified."""

    table, key, overlayable = "releases", ("project", "version", "platform"), False

    project: str
    version: str
    platform: Literal["linux-x86_64", "linux-aarch64", "windows-x86_64", "any", "source"]  # source: it has no wheel
    date: str
    pythons: tuple[str, ...] = ()  # empty: any that `requires_python` allows
    requires_python: str = ""
    glibc: str = ""
    requires: tuple[str, ...] = ()  # what it declares of the table's projects, NumPy and ONNX Runtime
    torch: str = ""  # the minor release that its binaries are built for
    stable_abi: bool = False  # they serve every later one too
    cuda: tuple[str, ...] = ()  # a major, as in 12.x, or each release that it has a binary for
    cudnn: str = ""  # the major that it loads
    opens: tuple[str, ...] = ()  # libraries that it loads and does not declare; without a version, any of several
    architectures: tuple[str, ...] = ()  # of the bulk of its kernels: sm_80, sm_90a, compute_90
    ptx: str = ""  # the version of its PTX

    def is_built_for(self, torch: str) -> bool:
        """Tell whether its binaries serve a release of PyTorch. With none that link to PyTorch, they do."""
        if self.stable_abi:
            return numbers(torch)[:2] >= numbers(self.torch)
        return self.torch in ("", series(torch))


class PackageName(Row, frozen=True):
    """A name on PyPI or in conda, and what it is to a framework."""

    table, key, overlayable = "packages", ("name", "part"), False

    name: str  # normalised; * stands for any text
    part: str  # a module in cudafix/frameworks, "cuda" or "cudnn"
    roles: tuple[PackageRole, ...]
    title: str = ""  # given once for each framework, in the order in which they are listed to users


class Extension(Row, frozen=True):
    """A package that is used with the frameworks."""

    table, key, overlayable = "extensions", ("name",), False

    name: str
    traits: tuple[ExtensionTrait, ...]
    framework: str = ""
    brings: tuple[str, ...] = ()  # the GPU packages, such as torchvision, that its newest release requires


class PackageBinary(Row, frozen=True):
    """How a well-known package uses some of its binaries. The first row that matches a file counts."""

    table, key, overlayable = "binaries", ("packages", "files", "beside"), False

    packages: tuple[str, ...]
    files: tuple[str, ...]  # glob patterns of paths in the wheel
    beside: str = ""  # the row holds only for a wheel that has such a file
    essential: bool = False  # its import or its first work on a GPU fails without them
    one_of: bool = False  # they come in numbered sets, of which it uses the highest that loads


class SystemLibrary(Row, frozen=True):
    """The package that holds libraries which are not NVIDIA's."""

    table, key, overlayable = "system_libraries", ("sonames", "systems"), False

    sonames: tuple[str, ...]
    systems: tuple[str, ...]  # a family of distributions, one release as in debian:12, or conda
    package: str


class Feature(Row, frozen=True):
    """The releases of a package that behave in some way. An empty end is open."""

    table, key = "features", ("package", "feature")

    package: Word
    feature: Word
    first: MaybeVersion = ""
    last: MaybeVersion = ""  # covers its own patch releases


class Component(Row, frozen=True):
    """A library of the GPU stack outside the driver, or the compiler, by its name in each place."""

    table, key, overlayable = "components", ("name",), False

    name: str
    soname: str = ""  # a regular expression for what stands between "lib" and ".so", its siblings' names included
    dll: str = ""  # {version} is the soname's version without dots, and {release} that with a minor: 12 and 120
    family: str = ""  # the libraries whose names start with this are released together
    wheel: str = ""  # NAME in nvidia-NAME-cu12
    extra: str = ""  # its extra of the cuda-toolkit wheel; empty if it is not part of the toolkit
    conda: str = ""  # its package on conda-forge from CUDA 12
    core: bool = False  # a package that links to it is taken to need it


class CudnnPart(Row, frozen=True):
    """From release 8, libcudnn is a thin library that opens these at first use."""

    table, key, overlayable = "cudnn_parts", ("major", "part"), False

    major: int
    part: str
    opened_by: str = ""  # another part; empty for libcudnn itself
    required: bool = False  # a convolution needs it


class CondaPackage(Row, frozen=True):
    table, key = "conda", ("package", "version", "cuda")

    package: Literal["cudatoolkit", "cuda-toolkit", "cudnn"]
    version: Version
    cuda: CudaSeries


class Pin(Row, frozen=True):
    """A framework's bound on another package. One that its metadata lacks goes into plans, and its note says why."""

    table, key, overlayable = "pins", ("framework", "first", "requirement"), False

    framework: str
    first: Version
    last: Version
    requirement: str
    declared: bool = False  # pip knows it; the solver needs it to combine frameworks
    fatal: bool = False  # past it the framework is known to fail at import or at its first kernel, so check reports it


class KnownBad(Row, frozen=True, kw_only=True):
    """Releases of a package that fail with some drivers, or else with some GPUs. The note says how."""

    table, key, overlayable = "known_bad", ("package", "fixed"), False

    package: str
    first: MaybeVersion = ""
    fixed: Version
    driver_first: MaybeVersion = ""
    sms: tuple[Sm, ...] = ()
    unless: tuple[str, ...] = ()  # packages that replace the faulty part
    # What shows that the faulty part is used: a toolkit, or a package whose kernels are written in Triton.
    used_with: Literal["toolkit", "triton-kernels"]


class JitPackage(Row, frozen=True):
    """A package that compiles its kernels at run time."""

    table, key, overlayable = "jit", ("package", "tool"), False

    package: str
    tool: Literal["triton", "nvcc"]
    essential: bool = False  # it runs no kernel without compiling
    first: MaybeVersion = ""  # the release from which it is essential
    needs_python_h: bool = False
    links: tuple[str, ...] = ()  # what it gives the linker with -l
    searches: tuple[str, ...] = ()  # the toolkit's folders that it gives with -L
    prebuilt_by: tuple[str, ...] = ()  # packages that hold its kernels ready-made


class GlibcClash(Row, frozen=True):
    """Math functions that a glibc declares as noexcept, and a toolkit's headers do not. nvcc then compiles nothing."""

    table, key, overlayable = "glibc_clashes", ("functions",), False

    functions: tuple[Word, ...]
    glibc_first: Version
    cuda_last: Series


class OperatingSystem(Row, frozen=True):
    table, key, overlayable = "systems", ("distribution", "release"), False

    distribution: str
    release: str = ""
    manager: str = ""  # its package manager
    glibc: MaybeVersion = ""
    python: MaybeVersion = ""
    gcc: MaybeVersion = ""
    other_gccs: tuple[Version, ...] = ()  # packaged beside the default
    repository: str = ""  # its folder in NVIDIA's repositories
    cuda_first: MaybeVersion = ""  # the toolkits in that repository
    cuda_last: MaybeVersion = ""
    driver_first: int = 0  # the driver branches in that repository
    driver_last: int = 0
    cudnn_last: MaybeVersion = ""  # the last cuDNN that it is known to have, if it gets no more
    lacks_cudnn: bool = False  # it is not known to have any
    drivers: tuple[int, ...] = ()  # the branches that the distribution packages itself
    own_cuda: MaybeVersion = ""  # the release of its own nvidia-cuda-toolkit
    branch_hold: Literal["", "stream", "versionlock", "versionlock-plugin"] = ""  # how dnf keeps to a driver branch
    needs_epel: bool = False  # DKMS comes from EPEL
    codename: str = ""  # what a derivative's os-release has in UBUNTU_CODENAME or DEBIAN_CODENAME
    platform_id: str = ""  # and in PLATFORM_ID


class Distribution(Row, frozen=True):
    """A distribution's names. It has either a `family` and its own rows in systems, or a `base` whose rows serve."""

    table, key, overlayable = "distributions", ("name",), False

    name: str  # os-release's ID
    spellings: tuple[str, ...] = ()  # what else --os and ID_LIKE may call it
    family: str = ""  # whose package names it has
    base: str = ""
    releases: tuple[str, ...] = ()  # its major and the base's release, as "21:22.04". Empty: it has the base's numbers
    epel_package: str = ""  # adds the EPEL repository
    own_drivers: bool = False  # it builds its own kernel and driver, which its base's and NVIDIA's packages do not fit

    @property
    def base_name(self) -> str:
        return self.base or self.name

    def base_release(self, release: str) -> str | None:
        """Return the base's release for one of this distribution's, or None if that is not known."""
        if not self.releases:
            return release
        pairs = dict(pair.split(":") for pair in self.releases)
        return pairs.get(release.partition(".")[0])


TABLES: dict[str, type[Row]] = {kind.table: kind for kind in Row.__subclasses__()}
