"""Find NVIDIA GPUs in sysfs, which needs no driver and does not wake a sleeping card."""

import posixpath
import re
from contextlib import suppress
from typing import NamedTuple

from compat_matrix import Matrix
from cudafix.host.machine import Host
from cudafix.model.errors import Unknown
from cudafix.model.facts import Fact, absent, known, unknown
from cudafix.model.hardware import PASSTHROUGH, Gpu, Nvml, Platform

_DEVICES = "/sys/bus/pci/devices"
_NVIDIA, _DISPLAY_CLASS, _OTHER_BRIDGE_CLASS = "0x10de", "0x03", "0x0680"
_FIRST_NVSWITCH = "1ac0"  # NVIDIA's old chipsets have bridges of that class too
_INFINIBAND = "/sys/class/infiniband"
_FIRST_WITH_MANAGED_SWITCHES, _GPUS_OF_A_BOARD = 100, 8


class Bus(NamedTuple):
    gpus: list[Gpu]
    nvswitches: int
    # NVSwitches that are reached over InfiniBand. None: the GPUs are a whole board's, and the mark cannot be read.
    has_managed_switches: bool | None = False


def scan_bus(host: Host, matrix: Matrix) -> Bus:
    """Return the GPUs on the PCI bus, and the number of NVSwitches."""
    gpus = []
    nvswitches = 0
    for slot in host.names(_DEVICES):
        device = f"{_DEVICES}/{slot}"
        # A virtual function is a share of a card that is listed too.
        if host.text(f"{device}/vendor").strip() != _NVIDIA or host.exists(f"{device}/physfn"):
            continue
        pci_class = host.text(f"{device}/class")
        pci_id = host.text(f"{device}/device").strip().removeprefix("0x")
        is_nvswitch = pci_class.startswith(_OTHER_BRIDGE_CLASS) and pci_id >= _FIRST_NVSWITCH
        if is_nvswitch and _bound_driver(host, device) not in PASSTHROUGH:
            nvswitches += 1
        if pci_class.startswith(_DISPLAY_CLASS):
            gpus.append(_gpu_at(host, matrix, slot, pci_id))
    if gpus and not nvswitches:
        nvswitches = len([name for name in host.names("/dev") if re.fullmatch(r"nvidia-nvswitch\d+", name)])
    return Bus(gpus, nvswitches, not nvswitches and _has_managed_switches(host, gpus))


def _has_managed_switches(host: Host, gpus: list[Gpu]) -> bool | None:
    """Whether this is an HGX B200 or later, by the mark of the InfiniBand ports that manage its switches."""
    # Reading a port's product data is slow, so older machines are spared it.
    if not any(gpu.sm is None or gpu.sm >= _FIRST_WITH_MANAGED_SWITCHES for gpu in gpus):
        return False
    ports = [host.read(f"{_INFINIBAND}/{name}/device/vpd", 4096) for name in host.names(_INFINIBAND)]
    if any(ports):
        return any(b"SW_MNG" in port for port in ports)
    is_board = sum(bool(re.match(r"B[123]00\b", gpu.name)) for gpu in gpus) == _GPUS_OF_A_BOARD
    return None if is_board else False  # only root may read that mark


def _gpu_at(host: Host, matrix: Matrix, slot: str, pci_id: str) -> Gpu:
    device = f"{_DEVICES}/{slot}"
    model = matrix.gpu_by_pci_id(pci_id)
    connectors = host.files.glob(f"{device}/drm/card*/card*/enabled")
    return Gpu(
        name=model.name.removeprefix("NVIDIA ") if model else f"NVIDIA device {pci_id}",
        pci_id=pci_id,
        slot=slot,
        sm=model.sm if model else None,
        held_by=_bound_driver(host, device),
        has_display=any(host.text(path).startswith("enabled") for path in connectors),
    )


def identify_gpus(host: Host, on_bus: list[Gpu], nvml: Nvml | None, platform: Platform) -> Fact[list[Gpu]]:
    """Return the machine's GPUs: those on the bus, named by NVML where it can, or else NVML's own list."""
    reported = nvml.gpus if nvml else []
    for gpu in on_bus:  # the driver knows cards that are newer than the matrix
        if model := next((other for other in reported if other.pci_id == gpu.pci_id), None):
            gpu.name, gpu.sm = model.name.removeprefix("NVIDIA "), model.sm
        if same := next((other for other in reported if other.slot[:-2] == gpu.slot[:-2]), None):
            gpu.mig_instances, gpu.lacks_licence = same.mig_instances, same.lacks_licence
    if on_bus and platform.container:
        return _given_to_container(host, on_bus, nvml)
    if on_bus and platform.slurm == "gpu-job" and nvml and nvml.gpus and not nvml.error:
        return _listed_by_nvml(on_bus, nvml)  # a job has every device node, and its cgroup lets it open its own
    if on_bus:
        return known(on_bus, _DEVICES)
    if reported:
        return known(reported, "NVML")
    if platform.kind == "wsl1":
        return absent("WSL 1")
    if platform.kind in ("wsl2", "jetson"):
        return unknown("on WSL and Jetson the GPU is not on the PCI bus")
    return absent(_DEVICES) if host.names(_DEVICES) else unknown(f"{_DEVICES} is absent or empty")


def _given_to_container(host: Host, on_bus: list[Gpu], nvml: Nvml | None) -> Fact[list[Gpu]]:
    """Return a container's own GPUs. It sees the host's whole bus, and only NVML and its device nodes are narrowed.

    One that was given none is judged for the host's, which it would get.
    """
    if nvml and nvml.gpus and not nvml.error:
        return _listed_by_nvml(on_bus, nvml)
    nodes = card_nodes(host)
    given = [gpu for gpu in on_bus if _node_of(host, gpu) in nodes]
    if given:
        return known(given, "/dev")
    if nodes and len({gpu.pci_id for gpu in on_bus}) == 1:  # which of them it has makes no difference
        return known(on_bus[: len(nodes)], "/dev")
    return known(on_bus, _DEVICES)


def _listed_by_nvml(on_bus: list[Gpu], nvml: Nvml) -> Fact[list[Gpu]]:
    slots = {gpu.slot[:-2] for gpu in nvml.gpus}
    listed = [gpu for gpu in on_bus if gpu.slot[:-2] in slots]
    return known(listed if len(listed) == len(nvml.gpus) else nvml.gpus, "NVML")


def card_nodes(host: Host) -> list[str]:
    """Return the names of the device nodes that each stand for one GPU."""
    return [name for name in host.names("/dev") if re.fullmatch(r"nvidia\d+", name)]


def _node_of(host: Host, gpu: Gpu) -> str:
    """Return the name of a GPU's device node, whose number need not follow the order of the bus."""
    minor = re.search(r"^Device Minor:\s*(\d+)", host.text(f"/proc/driver/nvidia/gpus/{gpu.slot}/information"), re.M)
    return f"nvidia{minor[1]}" if minor else ""


def _bound_driver(host: Host, device: str) -> str:
    """Return the name of the kernel driver that is bound to a PCI device, if any."""
    with suppress(Unknown):
        if link := host.files.lstat(f"{device}/driver"):
            return posixpath.basename(link.target)
    return ""
