"""The GPUs, the driver, and the platform that they are on."""

from typing import Literal

from msgspec import Struct, field

from cudafix.model.facts import Fact, unknown

ContainerKind = Literal["", "docker", "podman", "apptainer", "kubernetes", "lxc", "other"]

SlurmRole = Literal["", "login", "node", "job", "gpu-job"]

Flavour = Literal["", "open", "closed"]  # empty: not known

PASSTHROUGH = ("vfio-pci", "pci-stub", "pciback")  # the drivers that keep a device for virtual machines


class Gpu(Struct, kw_only=True):
    name: str
    pci_id: str = ""  # the device half, as in "1b06"
    slot: str = ""
    sm: int | None = None  # compute capability 8.6 is 86
    held_by: str = ""  # the kernel driver that is bound to it
    has_display: bool = False  # a screen is lit through it
    memory_mib: int = 0
    free_mib: int = 0
    mig_instances: int | None = None  # those in reach from here. None: MIG is off, or NVML did not tell
    lacks_licence: bool = False  # of a vGPU


class Nvml(Struct, kw_only=True):
    """What the driver's management library answered."""

    error: int = 0
    driver: str = ""
    cuda: str = ""
    gpus: list[Gpu] = []
    pids: list[int] = []  # of the processes on any GPU


class Module(Struct, kw_only=True):
    """NVIDIA's kernel module, as a file."""

    path: str
    version: str = ""  # empty: not read
    flavour: Flavour = ""
    signer: str | None = None  # None: not read. Empty: it is unsigned
    is_indexed: bool = True  # modules.dep lists it, so modprobe can find it
    has_uvm: bool = True
    changed: int = 0  # when the file was put there, in seconds since 1970


class Kernel(Struct, kw_only=True):
    release: str
    module: Module | None = None
    has_headers: bool = False
    package: str = ""  # Arch's name for it, as in "linux-lts"
    line: str = ""  # of the Debian metapackage that brings such kernels, as in "generic-hwe-22.04"
    initramfs: str = ""
    initramfs_mib: int = 0
    initramfs_written: int = 0


class DkmsSource(Struct, kw_only=True):
    """A driver that DKMS can build."""

    name: str
    version: str
    log: str = ""  # make.log, which stays in the build folder only when the build failed
    failed_for: str = ""  # a kernel's release, if the log names it
    errors: tuple[str, ...] = ()
    lacks_compiler: str = ""  # the one that built the kernel, as in "gcc-12", if it is not installed

    def failed(self, kernel: Kernel) -> bool:
        return bool(self.errors) and kernel.has_headers and self.failed_for in ("", kernel.release)


class SigningKey(Struct, kw_only=True):
    """A certificate with which this machine signs the modules that it builds."""

    path: str
    name: str
    is_enrolled: bool | None = None


class Setting(Struct, frozen=True, kw_only=True):
    """A line of modprobe.d, or a word on the kernel's command line."""

    kind: Literal["blacklist", "disable", "options"]  # a blacklisted module still loads when it is asked for by name
    module: str
    path: str
    line: int = 0  # 0 on the command line
    written: int = 0  # when its file was last modified, in seconds since 1970
    text: str


class Boot(Struct, kw_only=True):
    """What decides which module loads, now and at the next start."""

    kernels: list[Kernel] = []
    next_kernel: str = ""
    next_in_doubt: str = ""  # why that is only a guess
    started: int = 0  # seconds since 1970; 0 if not known
    dkms: list[DkmsSource] = []
    settings: list[Setting] = []
    signatures_required: Fact[bool] = field(default_factory=unknown)
    keys: list[SigningKey] = []
    initramfs_tool: Literal["", "update-initramfs", "dracut", "mkinitcpio"] = ""
    free_mib: int | None = None  # in /boot
    can_get_dkms: bool = False  # it is installed, or EPEL is set up

    def kernel(self, release: str | None) -> Kernel | None:
        return next((kernel for kernel in self.kernels if kernel.release == release), None)


class DeviceNode(Struct, kw_only=True):
    path: str
    mode: int
    owner: int = 0
    group: str = "root"
    may_open: bool = True  # by the user who ran the inspection


class GpuUser(Struct, kw_only=True):
    pid: int
    program: str


class Devices(Struct, kw_only=True):
    """The state of the running driver."""

    modules: Fact[tuple[str, ...]] = field(default_factory=unknown)  # the loaded ones that bear on the GPU
    nodes: Fact[list[DeviceNode]] = field(default_factory=unknown)
    helper: Literal["", "plain", "setuid"] = ""  # nvidia-modprobe, through which libcuda makes nodes on demand
    cgroup_denies: bool = False
    users: list[GpuUser] = []
    nvswitches: int = 0
    fabric_manager_runs: Fact[bool] = field(default_factory=unknown)
    has_fabric_manager: bool = False
    # From HGX B200 on, the switches are off the PCI bus, and NVIDIA's subnet manager reaches them over InfiniBand.
    needs_nvlsm: bool = False
    has_nvlsm: bool = False


class Upgrade(Struct, kw_only=True):
    """The last change to the driver in the package manager's log."""

    day: str  # "2024-12-03"
    by: str
    old: str
    new: str


class AptSource(Struct, kw_only=True):
    """An entry for one of NVIDIA's repositories."""

    path: str
    line: int
    address: str  # without its scheme or credentials
    suite: str
    signed_by: str = ""
    key: Literal["", "missing", "retired"] = ""  # what is wrong with the key that would check it
    is_trusted: bool = False  # NVIDIA's current key for CUDA is among those that would


class Installation(Struct, kw_only=True):
    """How the driver was installed, beyond what the list of packages says."""

    runfile: str = ""  # the uninstaller that NVIDIA's runfile leaves
    upgrade: Upgrade | None = None
    sources: list[AptSource] = []
    unfinished: tuple[str, ...] = ()  # packages that dpkg left half done
    # Whether apt's lists show the driver to be from NVIDIA's repository. None if they were not read, or cannot tell.
    is_in_nvidias_lists: bool | None = None


class Driver(Struct, kw_only=True):
    loaded: Fact[str] = field(default_factory=unknown)  # the kernel module's version
    on_disk: Fact[str] = field(default_factory=unknown)  # the module that the running kernel would load
    nvml: Fact[Nvml] = field(default_factory=unknown)
    stated: str = ""  # from --driver: judge for this version, whatever is installed
    loaded_flavour: Flavour = ""
    kernel_log: Fact[str] = field(default_factory=unknown)  # where it was read; its lines are the snapshot's symptoms
    boot: Boot = field(default_factory=Boot)
    devices: Devices = field(default_factory=Devices)
    installation: Installation = field(default_factory=Installation)


class GraphicsSwitch(Struct, kw_only=True):
    """A hybrid laptop's tool that is set to integrated graphics."""

    tool: Literal["prime-select", "envycontrol", "supergfxctl", "system76-power", "asus-wmi"]
    path: str
    is_leftover: bool = False  # the tool is gone, and only its record remains


class ContainerHost(Struct, kw_only=True):
    """What a machine with Docker or Podman has for giving them the GPU."""

    engine: Literal["docker", "podman"]
    is_snap: bool = False
    has_toolkit: bool = False
    names_runtime: bool = False  # daemon.json refers to NVIDIA's runtime
    cdi_specs: dict[str, str] = {}  # each file, and the driver version that it was generated for
    cdi_missing: dict[str, tuple[str, ...]] = {}  # each file, and the host paths in it that do not exist
    cdi_unparsed: tuple[str, ...] = ()  # the files that are not valid YAML or JSON


class Platform(Struct, kw_only=True):
    """What kind of machine this is."""

    kind: Literal["unknown", "metal", "vm", "wsl1", "wsl2", "jetson"] = "unknown"
    model: str = ""  # the hypervisor, or the Jetson's release
    container: ContainerKind = ""
    slurm: SlurmRole = ""
    is_remote: bool = False
    container_variables: dict[str, str] = {}  # those that NVIDIA's container runtime or NCCL reads
    switch: GraphicsSwitch | None = None
    hosts: ContainerHost | None = None
    # On these hosts the driver serves only pods or guests, and the host itself has no libcuda.
    serves: Literal["", "pods", "guests"] = ""
    is_batch_job: bool = False  # of any scheduler, whose cgroup may hide cards
    shared_memory_kib: int | None = None  # the size of a container's /dev/shm, if it is mounted with one
    is_gvisor: bool = False  # its kernel is a sandbox's, which shows neither the host's bus nor its modules
    notebook: Literal["", "Colab", "Kaggle"] = ""

    @property
    def is_wsl(self) -> bool:
        return self.kind in ("wsl1", "wsl2")

    @property
    def owns_driver(self) -> bool:
        """Whether a driver may be installed here. Otherwise it is the host's, Windows', JetPack's or an operator's."""
        return not (self.container or self.is_wsl or self.kind == "jetson" or self.serves)


ASK_A_GPU_NODE = "`srun --gres=gpu:1 nvidia-smi` shows the GPU and the driver's version"
