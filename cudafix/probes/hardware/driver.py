"""Probe the kernel module, loaded and on disk, and query NVML. The loader model finds the driver's libraries."""

import re

from compat_matrix import Matrix
from cudafix.host.machine import Host
from cudafix.model.facts import Fact, absent, known, unknown
from cudafix.model.hardware import Boot, Driver, Flavour, Nvml, Platform
from cudafix.model.snapshot import Skip, Snapshot
from cudafix.model.versions import DRIVER_VERSION
from cudafix.probes.hardware.apt_lists import is_in_nvidias_lists
from cudafix.probes.hardware.boot import boot_time, probe_boot
from cudafix.probes.hardware.devices import probe_devices, probe_users
from cudafix.probes.hardware.gpus import Bus, card_nodes
from cudafix.probes.hardware.installation import probe_installation
from cudafix.probes.hardware.kernel_log import probe_kernel_log
from cudafix.probes.hardware.kernels import MODULES, read_details
from cudafix.probes.nvml import ask_nvml

NVML_SECONDS = 4.0
_SECONDS_A_FURTHER_GPU = 3.0  # without persistence mode, NVML has to start each card in turn

_BANNER = "/proc/driver/nvidia/version"


def probe_driver(host: Host, matrix: Matrix, snapshot: Snapshot, bus: Bus) -> Driver:
    """Describe the driver, and add what it wrote in the kernel log to the snapshot's symptoms.

    What is slow to read is read only if NVML shows that something is wrong.
    """
    running = snapshot.system.kernel.value
    answer = _nvml_answer(host, snapshot.skipped, max(len(bus.gpus), len(card_nodes(host))))
    driver = Driver(
        loaded=_loaded_version(host, snapshot.platform, answer.value),
        loaded_flavour=_loaded_flavour(host),
        nvml=answer,
        devices=probe_devices(host, snapshot, bus),
        boot=probe_boot(host, snapshot.system) if snapshot.platform.owns_driver else Boot(),
    )
    boot, nvml = driver.boot, driver.nvml.value
    boot.started = boot_time(host)
    expected = min(len(bus.gpus), 1) if snapshot.platform.container else len(bus.gpus)
    is_working = nvml is not None and not nvml.error and len(nvml.gpus) >= expected
    with_flavour = not is_working or not all(_takes_either_flavour(gpu.sm, matrix) for gpu in bus.gpus)
    for kernel in boot.kernels:
        is_in_use = kernel.release in (running, boot.next_kernel)
        if kernel.module and (is_in_use or not is_working):
            read_details(host, kernel.module, with_flavour=with_flavour)
    driver.on_disk = _version_on_disk(boot, running)
    versions_differ = driver.on_disk.value != driver.loaded.value
    driver.installation = probe_installation(host, with_history=versions_differ or not is_working)
    driver.installation.is_in_nvidias_lists = is_in_nvidias_lists(host, snapshot.packages)
    if driver.loaded.value:
        driver.devices.users = probe_users(host, nvml)
    if bus.gpus or driver.loaded.value or driver.on_disk.value:
        driver.kernel_log, symptoms = probe_kernel_log(host, boot.started, thorough=not is_working)
        snapshot.symptoms += symptoms
    return driver


def _takes_either_flavour(sm: int | None, matrix: Matrix) -> bool:
    """Whether both the open and the closed kernel modules drive such a GPU, on any processor."""
    return sm is not None and len(matrix.module_flavours(sm, on_arm=True)) == 2


def _loaded_version(host: Host, platform: Platform, nvml: Nvml | None) -> Fact[str]:
    for path in ("/sys/module/nvidia/version", _BANNER):
        if found := re.search(DRIVER_VERSION, host.text(path).partition("\n")[0]):
            return known(found[0], path)
    # NVML starts only beside a module of its own version. WSL and Jetson have no such module.
    if nvml and nvml.driver and not platform.is_wsl and platform.kind != "jetson":
        return known(nvml.driver, "NVML")
    if platform.is_gvisor:
        return unknown("gVisor does not show the host's modules")
    if re.search(r"^nvidia ", host.text("/proc/modules"), re.M):
        return unknown("the loaded module does not give its version")
    if host.names("/proc") or host.names("/sys/module"):
        return absent(_BANNER)
    return unknown("/proc and /sys are not mounted")


def _loaded_flavour(host: Host) -> Flavour:
    banner = host.text(_BANNER)
    if "Open Kernel Module" in banner:
        return "open"
    if "Kernel Module" in banner:
        return "closed"
    return ""


def _version_on_disk(boot: Boot, running: str | None) -> Fact[str]:
    kernel = boot.kernel(running)
    if not kernel:
        return unknown(f"{MODULES}/{running} is absent" if running else "the running kernel is not known")
    if not kernel.module:
        return absent(f"{MODULES}/{running}/modules.dep")
    module = kernel.module
    return known(module.version, module.path) if module.version else unknown(f"{module.path} could not be read")


def _nvml_answer(host: Host, skipped: list[Skip], gpus: int) -> Fact[Nvml]:
    if not host.live:
        return unknown("nothing is executed under --root")
    # Without its device nodes NVML would, as root, load the module and create them: a probe must change nothing.
    if not (host.exists("/dev/nvidiactl") or host.exists("/dev/dxg")):
        return absent("there is no NVIDIA device node")
    return ask_nvml(host, skipped, NVML_SECONDS + _SECONDS_A_FURTHER_GPU * max(gpus - 1, 0))
