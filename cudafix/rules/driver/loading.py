"""driver.nouveau and driver.not-loaded: the module is built and does not have the card."""

from collections.abc import Iterator

from msgspec import Struct

from cudafix.faults import new_finding
from cudafix.model.findings import Finding
from cudafix.model.hardware import PASSTHROUGH, Kernel, Module
from cudafix.model.snapshot import Skip
from cudafix.rules.context import CheckContext
from cudafix.rules.driver import state
from cudafix.rules.driver.dkms import NotBuilt
from cudafix.rules.driver.state import blocking, describe
from cudafix.rules.driver.support import has_kernel_side

OTHER_DRIVERS = ("nouveau", "nova-core", "NovaCore", "nvidiafb")


class Held(Struct, frozen=True):
    module: str


class NotLoaded(Struct, frozen=True):
    kernel: Kernel


def held_findings(context: CheckContext) -> Iterator[Finding]:
    """Report the GPUs that are bound to another kernel driver than NVIDIA's."""
    if context.snapshot.platform.owns_driver:
        yield from _held_by_other_driver(context)
        yield from _held_for_passthrough(context)


def _held_by_other_driver(context: CheckContext) -> Iterator[Finding]:
    gpus = state.own_gpus(context)
    held = [gpu for gpu in gpus if gpu.held_by in OTHER_DRIVERS]
    if not held:
        return
    holder = held[0].held_by
    module = "nova_core" if "nova" in holder.lower() else holder
    evidence = [f"{held[0].slot} is bound to {holder}, which cannot run CUDA. A card has one driver at a time."]
    if blocking(context, module):
        evidence.append("It is blacklisted already, so it was loaded before that, or from the initramfs.")
    yield new_finding(
        "driver.nouveau",
        severity="error" if len(held) == len(gpus) else "warning",
        subject=held[0].slot,
        summary=f"{holder} holds {state.named(held)}",
        evidence=tuple(evidence),
        advice=f"Blacklist {module}, rebuild the initramfs, and reboot.",
        explains=("driver.not-loaded", "driver.init-failed"),
        detail=Held(module),
    )


def _held_for_passthrough(context: CheckContext) -> Iterator[Finding]:
    gpus = context.snapshot.gpus.value or []
    reserved = [gpu for gpu in gpus if gpu.held_by in PASSTHROUGH]
    if not reserved:
        return
    # Passthrough is deliberate, and a fault only if it leaves nothing for what is installed here.
    is_missed = len(reserved) == len(gpus) and (state.wants_gpu(context) or has_kernel_side(context))
    settings = [describe(setting) for setting in context.snapshot.driver.boot.settings if setting.module == "vfio_pci"]
    holder = reserved[0].held_by
    yield new_finding(
        "driver.nouveau" if is_missed else "gpu.passed-through",
        severity="error" if is_missed else "info",
        subject=reserved[0].slot,
        summary=f"{holder} keeps {state.named(reserved)} for virtual machines",
        evidence=(f"{reserved[0].slot} is bound to {holder}, so NVIDIA's driver cannot have it.", *settings[:2]),
        advice=f"If no guest needs the card, take it out of {holder}'s settings, rebuild the initramfs and reboot.",
        explains=(state.NO_LIBCUDA,) if is_missed else (),
    )


def not_loaded_findings(context: CheckContext) -> Iterator[Finding | Skip]:
    """Report a module that is installed for the running kernel and not loaded."""
    loaded, kernel = context.snapshot.driver.loaded, state.running_kernel(context)
    if loaded.is_unknown and state.may_have_gpu(context) and (state.own_gpus(context) or has_kernel_side(context)):
        for fault in ("driver.not-loaded", "driver.version-mismatch", "driver.secure-boot"):
            yield Skip(fault, loaded.origin)
    if state.own_gpus(context) and loaded.is_absent and kernel and kernel.module:
        yield _not_loaded(context, kernel, kernel.module)
    elif state.own_gpus(context) and loaded.is_absent and context.snapshot.system.distribution == "nixos":
        yield new_finding(
            "driver.not-loaded",
            severity="error",
            subject="nvidia",
            evidence=("The kernel has not loaded NVIDIA's module. On NixOS, the system's configuration provides it.",),
            advice=(
                'In configuration.nix, add "nvidia" to services.xserver.videoDrivers, even on a server. '
                "Then run `sudo nixos-rebuild boot`, and reboot."
            ),
        )


def _not_loaded(context: CheckContext, kernel: Kernel, module: Module) -> Finding:
    driver, blocks = context.snapshot.driver, blocking(context, "nvidia")
    wrong_kernel = state.logged(context, "wrong-kernel")
    evidence = [
        f"{module.path} is installed for the running kernel.",
        *map(describe, blocks),
        *state.quoted(wrong_kernel),
    ]
    advice = "Load it. If that fails, modprobe's message names the cause."
    if not module.is_indexed:
        evidence.append("modules.dep does not list it, so modprobe cannot find it.")
    elif wrong_kernel:
        advice = "Build it again: it was made for another build of this kernel."
    elif blocks:
        advice = "Remove that setting, unless it is deliberate, and load the module."
    elif 0 < driver.boot.started < module.changed:
        evidence.append("It was installed after this machine started.")
    cannot_load = wrong_kernel or not module.is_indexed or any(block.kind == "disable" for block in blocks)
    loads_on_demand = driver.devices.helper == "setuid" and not cannot_load
    if loads_on_demand:
        evidence.append("nvidia-modprobe will try to load it when a program first asks for the GPU.")
    return new_finding(
        "driver.not-loaded",
        severity="warning" if loads_on_demand else "error",
        subject=module.path,
        evidence=tuple(evidence),
        advice=advice,
        detail=NotBuilt(kernel) if wrong_kernel else NotLoaded(kernel),
    )
