"""gpu.absent and gpu.switched-off: there is no GPU to drive, so no driver would help."""

from collections.abc import Iterator

from msgspec import Struct

from cudafix.faults import new_finding
from cudafix.model.findings import Finding
from cudafix.model.hardware import Platform
from cudafix.model.snapshot import Skip
from cudafix.rules.context import CheckContext
from cudafix.rules.driver.state import NO_LIBCUDA, blocking, lacks_libcuda, own_gpus, wants_gpu

HOW_TO_GET_A_GPU = {
    "Colab": "In Colab's menu, choose Runtime, then Change runtime type, then a GPU.",
    "Kaggle": "In the notebook's settings, choose a GPU as its accelerator.",
}
_SWITCH_ON = {
    "prime-select": ("prime-select", "on-demand"),
    "envycontrol": ("envycontrol", "--switch", "hybrid"),
    "supergfxctl": ("supergfxctl", "--mode", "Hybrid"),
    "system76-power": ("system76-power", "graphics", "hybrid"),
    "asus-wmi": ("sh", "-c", "echo 0 >/sys/devices/platform/asus-nb-wmi/dgpu_disable"),
}


class SwitchedOff(Struct, frozen=True):
    command: tuple[str, ...]


def switched_off_findings(context: CheckContext) -> Iterator[Finding]:
    """Report a laptop's graphics switch that has turned the GPU off."""
    snapshot = context.snapshot
    switch = snapshot.platform.switch
    if not switch or not snapshot.driver.loaded.is_absent:
        return
    if snapshot.gpus.is_absent or (own_gpus(context) and (blocking(context, "nvidia") or not switch.is_leftover)):
        effect = "the GPU is gone from the PCI bus" if snapshot.gpus.is_absent else "its module is blocked"
        yield new_finding(
            "gpu.switched-off",
            severity="error" if wants_gpu(context) else "warning",
            subject=switch.path,
            evidence=(f"{switch.tool} is set to integrated graphics ({switch.path}), so {effect}.",),
            values={"tool": switch.tool},
            explains=("gpu.absent", "driver.not-loaded", "driver.nouveau"),
            detail=SwitchedOff(_SWITCH_ON[switch.tool]),
        )


def served_findings(context: CheckContext) -> Iterator[Finding]:
    """Report a host whose driver is for pods or guests. It is healthy without libcuda, and needs no driver."""
    snapshot = context.snapshot
    if not snapshot.platform.serves or not snapshot.gpus.value or not lacks_libcuda(context):
        return
    kind, place = {
        "pods": ("This node's driver is installed by Kubernetes", "a pod that has a GPU"),
        "guests": ("This host's driver is NVIDIA's vGPU manager", "a virtual machine that has a vGPU"),
    }[snapshot.platform.serves]
    yield new_finding(
        "driver.not-for-host",
        severity="error" if wants_gpu(context) else "info",
        subject="GPU",
        evidence=(f"{kind}, so the host has no libcuda of its own. Check the stack from {place}.",),
        values={"guests": snapshot.platform.serves, "place": place},
        explains=(NO_LIBCUDA,),
    )


def absent_findings(context: CheckContext) -> Iterator[Finding | Skip]:
    """Report that there is no GPU, with the advice that fits this kind of machine."""
    snapshot, platform = context.snapshot, context.snapshot.platform
    if platform.kind == "wsl1" or (platform.kind == "wsl2" and snapshot.driver.devices.nodes.value == []):
        evidence, advice = _absent_on_wsl(platform)
    elif snapshot.gpus.is_absent:
        evidence, advice = _absent_from_bus(platform)
    else:
        if snapshot.gpus.is_unknown and platform.kind != "jetson":
            yield Skip("gpu.absent", snapshot.gpus.origin)
        return
    is_missed = wants_gpu(context) or any(kernel.module for kernel in snapshot.driver.boot.kernels)
    yield new_finding(
        "gpu.absent",
        severity="warning" if is_missed else "info",
        subject="GPU",
        summary="No NVIDIA GPU is in reach from here" if platform.is_wsl else "There is no NVIDIA GPU here",
        evidence=(evidence,),
        advice=advice,
        explains=(NO_LIBCUDA,),
    )


def _absent_on_wsl(platform: Platform) -> tuple[str, str]:
    """Return the evidence and the advice for a WSL that has no device for the GPU."""
    if platform.kind == "wsl1":
        evidence = "This distribution runs under WSL 1, which has no access to a GPU."
        advice = "In Windows, convert it: `wsl --set-version NAME 2`."
    elif platform.container:
        evidence = "This container has no /dev/dxg. On WSL it gets that only if it is started with `--gpus all`."
        advice = "If the PC has an NVIDIA card, start the container again with `--gpus all`."
    else:
        evidence = "/dev/dxg, through which WSL reaches the GPU, is absent."
        advice = "In Windows, install NVIDIA's driver, then run `wsl --update` and `wsl --shutdown`."
    return evidence, advice


def _absent_from_bus(platform: Platform) -> tuple[str, str]:
    """Return the evidence and the advice for a machine with no GPU on its PCI bus."""
    evidence = "No NVIDIA display or 3D device is on the PCI bus."
    if platform.slurm in ("login", "job"):
        place = "login node" if platform.slurm == "login" else "job on a node without one"
        evidence += f" This is a Slurm {place}."
        advice = (
            "Run on a GPU node, as with `srun --gres=gpu:1 cudafix`. "
            "To judge these files from here, name its GPU and driver, as in `cudafix check --gpu A100 --driver 580`."
        )
    elif platform.notebook:
        evidence += f" This {platform.notebook} session was started without a GPU."
        advice = HOW_TO_GET_A_GPU[platform.notebook]
    elif platform.container:
        evidence += " A container sees its host's bus, so the host has none."
        advice = (
            "Run it on a host with an NVIDIA GPU. "
            "To judge this image for one, name its GPU and driver, as in `cudafix check --gpu A100 --driver 580`."
        )
    elif platform.kind == "vm":
        model = f" ({platform.model})" if platform.model else ""
        evidence += f" This is a virtual machine{model}."
        advice = "Give it a GPU, by passthrough or a GPU instance type. A driver would not help."
    else:
        advice = "If a card is fitted, check its seating, its power and the firmware's setup. A driver would not help."
    return evidence, advice
