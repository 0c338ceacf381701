"""gpu.not-driven, gpu.mig-unconfigured and gpu.unlicensed: the driver runs, and one of its cards cannot compute."""

from collections.abc import Iterator

from cudafix.faults import new_finding
from cudafix.model.findings import Finding
from cudafix.model.hardware import Gpu
from cudafix.model.patterns import regex
from cudafix.model.snapshot import Skip
from cudafix.model.wording import capitalised, count, listing
from cudafix.rules.context import CheckContext
from cudafix.rules.driver import state
from cudafix.rules.driver.health import init_failed_findings
from cudafix.rules.driver.support import unsupported_findings

_HAS_MIG = regex(r"\b(A30|[AH][18]00|H200?|GH200|G?B[23]00)\b")
_EXCLUDING_OPTION = regex(r"NVreg_(ExcludedGpus|GpuBlacklist)")


def not_driven_findings(context: CheckContext) -> Iterator[Finding]:
    """Report the cards that the driver has not taken, or has not started, while it runs others."""
    gpus = state.own_gpus(context)
    if not any(gpu.held_by == "nvidia" for gpu in gpus):
        return
    unbound = [gpu for gpu in gpus if not gpu.held_by]
    idle = unbound or _bound_and_unlisted(context, gpus)
    if not idle or _has_known_cause(context):
        return
    slots = listing(gpu.slot for gpu in idle)
    if unbound:
        evidence = f"No kernel driver is bound to {slots}."
        advice = (
            f"Offer it to the driver again: `echo {idle[0].slot} | sudo tee /sys/bus/pci/drivers_probe`. "
            "If that changes nothing, `sudo dmesg | grep NVRM | cudafix explain` names the cause."
        )
    else:
        evidence = f"The driver is bound to {slots}, and NVML lists only the others."
        advice = "Unless a cgroup hides it on purpose, `sudo dmesg | grep NVRM | cudafix explain` names the cause."
    yield new_finding(
        "gpu.not-driven",
        severity="warning",
        subject=idle[0].slot,
        summary=f"The driver does not run {state.named(idle)} at {slots}",
        evidence=(evidence, f"The bus has {count(len(gpus), 'GPU')}, and CUDA will not see all of them."),
        advice=advice,
    )


def _bound_and_unlisted(context: CheckContext, gpus: list[Gpu]) -> list[Gpu]:
    """List the driver's cards that NVML leaves out, unless something is known to hide cards on purpose."""
    driver, nvml = context.snapshot.driver, context.snapshot.driver.nvml.value
    if not nvml or nvml.error or not nvml.gpus or not all(gpu.slot for gpu in nvml.gpus):
        return []
    if state.may_be_confined(context) or not all(node.may_open for node in driver.devices.nodes.value or ()):
        return []
    if any(_EXCLUDING_OPTION.search(setting.text) for setting in driver.boot.settings):
        return []
    return [gpu for gpu in gpus if gpu.held_by == "nvidia" and not state.answers(context, gpu)]


def _has_known_cause(context: CheckContext) -> bool:
    if state.unresolved(context, "fell-off-bus"):
        return True
    return any(unsupported_findings(context)) or any(init_failed_findings(context))


def mig_findings(context: CheckContext) -> Iterator[Finding | Skip]:
    """Report the GPUs that are in MIG mode and have no instance. CUDA computes only on instances there."""
    snapshot, nvml = context.snapshot, context.snapshot.driver.nvml
    if nvml.value is None:
        is_capable = any(_HAS_MIG.search(gpu.name) for gpu in snapshot.gpus.value or ())
        if nvml.is_unknown and is_capable and snapshot.driver.loaded.value:
            yield Skip("gpu.mig-unconfigured", f"only NVML tells: {nvml.origin}")
        return
    gpus = nvml.value.gpus
    empty = [gpu for gpu in gpus if gpu.mig_instances == 0]
    if not empty:
        return
    if snapshot.platform.container:
        advice = "Give the container a MIG instance, not the whole GPU. On the host, `nvidia-smi -L` lists them."
    elif state.may_be_confined(context):
        advice = "Ask the scheduler for a MIG instance. If the node has none, its administrators have to create them."
    else:
        which = ",".join(gpu.slot for gpu in empty)
        advice = (
            f"Turn MIG off: `sudo nvidia-smi -i {which} -mig 0`. To keep it, create instances with "
            "`sudo nvidia-smi mig -cgi PROFILE -C`, again after each reboot; `nvidia-smi mig -lgip` lists the profiles."
        )
    yield new_finding(
        "gpu.mig-unconfigured",
        severity="error" if len(empty) == len(gpus) else "warning",
        subject=empty[0].slot or "GPU",
        summary=f"MIG is on for {state.named(empty)}, with no instance to compute on",
        evidence=("NVML shows MIG mode and no instance. nvidia-smi lists such a GPU, and CUDA does not.",),
        advice=advice,
    )


def licence_findings(context: CheckContext) -> Iterator[Finding]:
    """Report a virtual GPU that holds no licence."""
    nvml = context.snapshot.driver.nvml.value
    unlicensed = [gpu for gpu in nvml.gpus if gpu.lacks_licence] if nvml else []
    if unlicensed:
        yield new_finding(
            "gpu.unlicensed",
            severity="warning",
            subject=unlicensed[0].slot or "GPU",
            summary=f"{capitalised(state.named(unlicensed))} has no vGPU licence",
            evidence=("NVML shows a virtual GPU with no licensed feature. The driver restricts one after a while.",),
        )
