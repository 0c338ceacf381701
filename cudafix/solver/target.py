"""The machine that a stack is chosen for: its GPUs, driver, system and Python environment."""

import re
from typing import Literal

from msgspec import Struct

from compat_matrix import GpuModel, Matrix
from compat_matrix.architectures import TEGRA_SMS
from compat_matrix.rows import OperatingSystem
from cudafix.distros.base import UNKNOWN_LINUX, Distro, has_package
from cudafix.model.errors import UsageError
from cudafix.model.snapshot import EnvironmentKind, Package, Toolkit
from cudafix.model.versions import release

_GIVE_THE_CAPABILITY = "Give its compute capability instead, such as sm_86, or its PCI id from `lspci -nn`."


class Installed(Struct, frozen=True):
    """A framework in the environment."""

    version: str  # without a +label
    cuda: str = ""  # empty in a CPU build, or where it could not be read


class Environment(Struct, frozen=True, kw_only=True):
    interpreter: str
    prefix: str
    python: str  # "3.11"
    kind: EnvironmentKind
    conda_tool: str = "conda"
    packages: tuple[Package, ...] = ()
    frameworks: dict[str, Installed] = {}

    def package(self, name: str, manager: str = "pip") -> Package | None:
        for package in self.packages:
            if package.manager == manager and package.name == name:
                return package
        return None


class Target(Struct, frozen=True, kw_only=True):
    gpus: tuple[GpuModel, ...]
    left_out: tuple[GpuModel, ...] = ()  # present, but not CUDA's to use
    driver: str | None  # None: there is none. Empty: not known
    may_change_driver: bool = True
    os: Literal["linux", "windows"] = "linux"
    wsl: bool = False
    is_login_node: bool = False
    distro: Distro = UNKNOWN_LINUX
    processor: str = "x86_64"
    python_version: str = ""  # a constraint: "3.11"
    environment: Environment | None = None
    toolkits: tuple[Toolkit, ...] = ()  # outside any environment
    cudnns: tuple[str, ...] = ()  # the versions beside those toolkits
    system_packages: tuple[str, ...] | None = None  # None: not known
    needs_signed_modules: bool = False  # as under Secure Boot
    has_runfile: bool = False  # NVIDIA's .run installer put a driver here
    has_nvswitches: bool = False
    tools: tuple[str, ...] = ()  # those on PATH that can make an environment, the likeliest choice first
    compilers: tuple[str, ...] = ()  # those in /usr/bin beside the default, such as "g++-11"
    wants_conda: bool = False  # a new environment has to be conda's
    root: str = "/"
    folder: str = "."  # where a new environment or a source tree goes
    rootless_home: str = ""  # the home folder of a user who cannot become root
    unpacked: tuple[str, ...] = ()  # the folders of cuDNN that cudafix has unpacked

    @property
    def system(self) -> OperatingSystem:
        return self.distro.system

    @property
    def sms(self) -> tuple[int, ...]:
        return tuple(sorted({gpu.sm for gpu in self.gpus if gpu.sm}))

    @property
    def platform(self) -> str:
        return f"{self.os}-{self.processor}"

    @property
    def driver_os(self) -> str:
        return "windows" if self.wsl else self.os

    @property
    def is_jetson(self) -> bool:
        return any(sm in TEGRA_SMS for sm in self.sms)

    @property
    def default_python(self) -> str:
        return self.python_version or (self.environment.python if self.environment else self.system.python)

    def toolkit(self, cuda: str) -> Toolkit | None:
        return next((toolkit for toolkit in self.toolkits if release(toolkit.version.value or "") == cuda), None)

    def has_package(self, pattern: str) -> bool:
        return has_package(pattern, self.system_packages or ())


def gpu_title(gpu: GpuModel) -> str:
    return gpu.name if gpu.name == f"sm_{gpu.sm}" else f"{gpu.name} (sm_{gpu.sm})"


def resolve_gpu(matrix: Matrix, name: str) -> GpuModel:
    """Look up the GPU that --gpu names. Raises UsageError unless the name settles its compute capability."""
    found = matrix.gpus_named(name)
    if not found:
        raise _unknown_gpu(matrix, name)
    by_capability = {gpu.sm: gpu for gpu in reversed(found)}
    if len(by_capability) > 1:
        candidates = sorted((gpu for gpu in by_capability.values() if gpu.sm), key=lambda gpu: gpu.sm or 0)
        listed = "; ".join(f"{gpu.name} (sm_{gpu.sm}, {gpu.pci_id or gpu.chip})" for gpu in candidates)
        raise UsageError(f"{name!r} may be any of: {listed}.", "Give the full name, or the sm_ number or PCI id shown.")
    first = found[0]
    if first.sm is None:
        raise UsageError(f"The compute capability of the {first.name} is not known.", _GIVE_THE_CAPABILITY)
    if len(found) == 1:
        return first
    # "V100" is any of a dozen boards, so it keeps the name that it was given.
    typed = re.search(re.escape(name.strip()), first.name, re.I)
    shown = first.name[: typed.end()] if typed else first.name
    return GpuModel(name=shown, sm=first.sm, architecture=first.architecture, unverified=first.unverified)


def _unknown_gpu(matrix: Matrix, name: str) -> UsageError:
    if re.search(r"(?i)\b(radeon|amd|rx ?\d|mi\d{2,3}|apple|intel|arc)", name):
        hint = "Use a CPU build, or its maker's stack."
        return UsageError(f"{name!r} is not an NVIDIA GPU, so it cannot run CUDA.", hint)
    if "," in name:
        return UsageError(f"{name!r} is not one GPU.", "Repeat --gpu for each.")
    close = matrix.gpu_names_like(name)
    hint = f"Did you mean {' or '.join(close)}?" if close else _GIVE_THE_CAPABILITY
    return UsageError(f"The matrix of {matrix.date} has no GPU named {name!r}.", hint)


def python_constraint(version: str) -> str:
    if version and not re.fullmatch(r"[23]\.\d{1,2}(\.\d+)?", version.strip(), re.A):
        raise UsageError(f"{version!r} is not a Python version.", "Give its major and minor, such as 3.11.")
    return release(version)
