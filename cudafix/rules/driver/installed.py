"""Which driver a machine has, by its kernel module, its packages and the libcuda that loads."""

import posixpath
import re
from contextlib import suppress
from typing import NewType

from cudafix.loader.process import ProcessModel
from cudafix.model.errors import Unknown
from cudafix.model.facts import Fact, absent, known, unknown
from cudafix.model.libraries import DRIVER_API, driver_version_in
from cudafix.model.patterns import regex
from cudafix.model.snapshot import Package
from cudafix.model.versions import DRIVER_VERSION
from cudafix.rules.context import CheckContext, cached_per_context

# Who can have put the driver here. Each value is how it is shown; compare with the names.
Installer = NewType("Installer", str)
DISTRIBUTION = Installer("the distribution's packages")
NVIDIA_REPOSITORY = Installer("NVIDIA's repository")
RPM_FUSION = Installer("RPM Fusion")
ANY_PACKAGES = Installer("packages")
RUNFILE = Installer("NVIDIA's runfile")

_DRIVER_PACKAGE = regex(
    r"libcuda1(-\d+)?|libnvidia-compute(-.*)?|nvidia-(\d+xx-)?utils.*|nvidia-driver(-[\w-]*)?|nvidia-\d+"
    r"|libnvidia-[\w-]+-cuda1|xorg-x11-drv-nvidia(-\d+xx)?(-cuda(-libs)?)?|nvidia-compute-G\d+"
)
_ANY_DRIVER_PACKAGE = regex(
    rf"(?!(.*-)?nvidia[-_](fs|peer|l4t|driver-(local-repo|pinning|assistant)))"
    rf"({_DRIVER_PACKAGE.pattern}|cuda-drivers(-\d+)?"
    r"|nvidia(-open)?(-lts|-\d+)?|nvidia-([\w-]+-)?dkms(-.*)?|nvidia-headless-.*|a?kmod-nvidia.*|nvidia-.*-kmp-.*"
    r"|linux-modules-nvidia-.*|nvidia-(tesla|legacy)[\w-]*-driver)"
)
_MARKS: tuple[tuple[Installer, str], ...] = (
    (NVIDIA_REPOSITORY, r"cuda-drivers.*|nvidia-open-\d+|kmod-nvidia-.*-dkms|nvidia-driver-cuda.*"),
    (RPM_FUSION, r"xorg-x11-drv-nvidia.*"),
)


@cached_per_context
def installed_versions(context: CheckContext) -> list[str]:
    """List the versions that the driver's libraries may rightly have, the loaded module's first."""
    driver = context.snapshot.driver
    versions = [driver.loaded.value, driver.on_disk.value]
    for package in driver_packages(context):
        if _DRIVER_PACKAGE.fullmatch(package.name):
            versions.append(packaged_version(package))
    return list(dict.fromkeys(filter(None, versions)))


def driver_for(context: CheckContext, process: ProcessModel | None) -> Fact[str]:
    """Return the driver version that limits a process: that of its libcuda, which a compat package may raise."""
    driver = context.snapshot.driver
    if driver.stated:
        return absent("--driver") if driver.stated == "none" else known(driver.stated, "--driver")
    lookup = process.find(DRIVER_API) if process else None
    real = context.files.real(lookup.loaded.path) if lookup and lookup.loaded else None
    version = driver_version_in(posixpath.basename(real or ""))
    if real and version:
        return known(version, real)
    if driver.loaded.value:
        return driver.loaded
    if driver.nvml.value and driver.nvml.value.driver:
        return known(driver.nvml.value.driver, "NVML")
    if driver.on_disk.value:
        return driver.on_disk
    if real or driver.loaded.is_unknown:
        return unknown("neither a kernel module nor the name of libcuda's file gives its version")
    return absent("no kernel module and no libcuda.so.1")


def driver_version(context: CheckContext) -> Fact[str]:
    """Return the driver's version, as the first workload would meet it."""
    with suppress(Unknown):
        return driver_for(context, context.processes[0][1] if context.processes else None)
    return driver_for(context, None)


def is_stub(context: CheckContext, path: str) -> bool:
    """Tell whether a libcuda or NVML is the toolkit's link-time stub, in place or copied elsewhere."""
    real, elf = context.files.real(path) or path, context.files.elf(path)
    if posixpath.basename(posixpath.dirname(real)) == "stubs":
        return True
    if elf and elf.soname == DRIVER_API and elf.symbolic and not elf.needed:  # a real driver needs libc
        return True
    if driver_version_in(real):
        return False
    name = posixpath.basename(real).partition(".so")[0] + ".so"
    stubs = (f"{folder}/stubs/{name}" for toolkit in context.snapshot.toolkits for folder in toolkit.library_folders)
    return any(context.files.is_file(stub) and context.files.same_bytes(stub, real) for stub in stubs)


def packaged_version(package: Package) -> str:
    """Return NVIDIA's own version of a package: "550.127.05" for "3:550.127.05-1.el9"."""
    found = re.match(rf"(?:\d+:)?({DRIVER_VERSION})", package.version)
    return found[1] if found else ""


@cached_per_context
def driver_packages(context: CheckContext) -> list[Package]:
    """List the system's packages that hold the kernel module or libcuda, or that exist to bring them in."""
    system = (package for package in context.snapshot.packages if package.manager not in ("pip", "conda"))
    return [package for package in system if _ANY_DRIVER_PACKAGE.fullmatch(package.name)]


def installers(context: CheckContext) -> list[Installer]:
    """List where the installed driver came from. More than one source is a fault."""
    found = _package_sources(context)
    if context.snapshot.driver.installation.runfile:
        found.append(RUNFILE)
    return found


def _package_sources(context: CheckContext) -> list[Installer]:
    """Tell by their names which repositories the driver's packages came from."""
    names = [package.name for package in driver_packages(context)]
    if not names:
        return []
    found = [source for source, pattern in _MARKS if any(re.fullmatch(pattern, name) for name in names)]
    if any(name.startswith("akmod-") for name in names) and RPM_FUSION not in found:
        return [ANY_PACKAGES] if found else [RPM_FUSION]  # negativo17 has NVIDIA's names, and akmods
    if found:
        return found
    if "nvidia-open" in names and context.snapshot.system.package_manager != "pacman":
        return [NVIDIA_REPOSITORY]
    # Both sources use the same names for the parts, and only NVIDIA's metapackages tell them apart.
    has_both = any("/compute/cuda/" in source.address for source in context.snapshot.driver.installation.sources)
    return [ANY_PACKAGES] if has_both else [DISTRIBUTION]
