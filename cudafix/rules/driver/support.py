"""driver.missing, driver.gpu-unsupported and driver.open-module-required: the GPU needs a driver that is not here."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from msgspec import Struct

from compat_matrix import Matrix
from cudafix.faults import new_finding
from cudafix.model.findings import Finding
from cudafix.model.hardware import Flavour, Gpu
from cudafix.model.libraries import DRIVER_API
from cudafix.model.versions import major
from cudafix.model.wording import capitalised, listing
from cudafix.rules.context import CheckContext
from cudafix.rules.driver import state
from cudafix.rules.driver.installed import driver_packages, installed_versions
from cudafix.rules.libraries.missing import Missing, missing_findings

_KERNEL_SIDE = ("dkms", "kmod", "kmp", "linux-modules")
# What follows from having the wrong driver, and would be fixed by the right one.
_EFFECTS = (
    "driver.not-loaded",
    "driver.nouveau",
    "driver.init-failed",
    "driver.module-not-built",
    "driver.version-mismatch",
    "driver.next-boot",
    "driver.secure-boot",
    "driver.uvm-unavailable",
    "driver.too-old",
)


class NeedsDriver(Struct, frozen=True):
    present: str = ""  # the version that is installed
    other_flavour: bool = False  # that branch would do, with the other kind of module
    cuda: str = ""  # a release that the new driver has to run


class NeedsLibcuda(Struct, frozen=True):
    version: str


def has_kernel_side(context: CheckContext) -> bool:
    """Tell whether a module, or what one is built from, is installed for any kernel."""
    driver = context.snapshot.driver
    packaged = any(word in package.name for package in driver_packages(context) for word in _KERNEL_SIDE)
    built = any(kernel.module for kernel in driver.boot.kernels)
    return bool(packaged or built or driver.boot.dkms or driver.installation.runfile)


def missing_driver_findings(context: CheckContext) -> Iterator[Finding]:
    driver, gpus = context.snapshot.driver, state.own_gpus(context)
    if not gpus or not driver.loaded.is_absent or has_kernel_side(context):
        return
    version = state.library_version(context)
    if not driver.boot.kernels and not state.lacks_libcuda(context):  # the modules may be where we do not look
        return
    if len(gpus) == 1:
        evidence = [f"{capitalised(state.named(gpus))} is on the PCI bus, and no kernel has NVIDIA's module."]
    else:
        evidence = [f"No kernel has NVIDIA's module, which {state.named(gpus)} need."]
    if version:
        evidence.append(f"Only the libraries of driver {version} are installed.")
    yield new_finding(
        "driver.missing",
        severity="error",
        subject=gpus[0].name,
        evidence=tuple(evidence),
        explains=(state.NO_LIBCUDA, "library.not-on-path *compat*", *_EFFECTS),
        detail=NeedsDriver(),
    )


def libcuda_findings(context: CheckContext) -> Iterator[Finding]:
    """Report a module without libcuda, as on Debian without libcuda1. This takes the general finding's place."""
    if not state.own_gpus(context) or not state.lacks_libcuda(context):
        return
    versions = installed_versions(context)
    if not versions:
        return
    version = context.snapshot.driver.on_disk.value or versions[0]
    for finding in missing_findings(context):
        if DRIVER_API in finding.libraries and isinstance(finding.detail, Missing) and not finding.detail.owner:
            evidence = f"Driver {version} is installed without it: its compute libraries are a separate package."
            yield replace(finding, evidence=(*finding.evidence, evidence), detail=NeedsLibcuda(version))


def unsupported_findings(context: CheckContext) -> Iterator[Finding]:
    """Judge the GPUs by the module on disk, since after an upgrade the loaded one goes with the next reboot."""
    driver = context.snapshot.driver
    version, flavour = _installed_module(context)
    if not version or not (driver.loaded.value or has_kernel_side(context)):
        return
    is_loaded = version == driver.loaded.value
    is_proven = is_loaded and driver.loaded_flavour in ("", flavour)
    doubted = [gpu for gpu in state.own_gpus(context) if not (is_proven and state.answers(context, gpu))]
    troubles = []
    for gpu in doubted:
        trouble = _trouble_by_matrix(context, gpu, version, flavour) or _trouble_by_log(context, gpu, flavour)
        if trouble:
            troubles.append(trouble)
    if troubles:
        yield _unsupported(context, version, troubles)
        return
    if is_loaded and not is_proven:
        yield from _awaits_reboot(context, doubted, flavour)
    yield from _rejected_boards(context, doubted, version)


def stated_driver_findings(context: CheckContext) -> Iterator[Finding]:
    """Report the GPUs that the driver of --driver would not run."""
    version = context.snapshot.driver.stated
    if version in ("", "none"):
        return
    gpus = [gpu for gpu in context.snapshot.gpus.value or () if gpu not in state.display_cards(context)]
    for gpu in {gpu.name: gpu for gpu in gpus}.values():
        trouble = _trouble_by_matrix(context, gpu, version, "")
        if trouble:
            yield new_finding(
                "driver.gpu-unsupported",
                severity="error",
                subject=gpu.name,
                summary=_wording(context, trouble.kind, version, [gpu])[0],
                evidence=(trouble.reason,),
                advice=f'Choose a driver branch that supports it. `cudafix matrix "{gpu.name}"` lists them.',
            )


class _Trouble(NamedTuple):
    gpu: Gpu
    kind: str  # "dropped", "early", "needs closed" or "needs open"
    reason: str


def _installed_module(context: CheckContext) -> tuple[str, Flavour]:
    """Return the version and the flavour of the running kernel's module, or else the newest kernel's."""
    driver = context.snapshot.driver
    version = next(iter(installed_versions(context)), "")
    flavour: Flavour = ""
    for kernel in (state.running_kernel(context), *reversed(driver.boot.kernels)):
        if kernel and kernel.module and kernel.module.version:
            version, flavour = kernel.module.version, kernel.module.flavour
            break
    if not flavour and version == driver.loaded.value:
        flavour = driver.loaded_flavour
    return version, flavour


def _unsupported(context: CheckContext, version: str, troubles: list[_Trouble]) -> Finding:
    """Report one kind of trouble, since one change of the driver has to answer it."""
    kind = min(trouble.kind for trouble in troubles)
    reported = [trouble for trouble in troubles if trouble.kind == kind]
    affected = [trouble.gpu for trouble in reported]
    # A card for the display beside the ones that compute is no emergency.
    is_total = len(troubles) == len(state.own_gpus(context)) or kind == "needs open"
    summary, advice = _wording(context, kind, version, affected)
    messages = state.logged(context, "legacy-gpu", "unknown-gpu", "closed-module-required", "open-module-required")
    reasons = dict.fromkeys(trouble.reason for trouble in reported)
    return new_finding(
        "driver.open-module-required" if kind == "needs open" else "driver.gpu-unsupported",
        severity="error" if is_total else "warning",
        subject=listing(gpu.name for gpu in affected),
        summary=summary,
        evidence=(*reasons, *state.quoted(messages[:1]), *state.last_upgrade(context, version)),
        advice=advice if is_total else f"Nothing, unless you need that card. If you do: {advice}",
        explains=_EFFECTS if is_total else ("driver.init-failed", "driver.nouveau"),
        detail=NeedsDriver(version, other_flavour=kind in ("needs open", "needs closed")),
    )


def _wording(context: CheckContext, kind: str, version: str, gpus: list[Gpu]) -> tuple[str, str]:
    """Return the summary and the advice for a kind of trouble."""
    names = state.named(gpus)
    if kind == "dropped":
        last = last_branch(context, min(gpu.sm or 0 for gpu in gpus))
        which = f", {last}" if last else ""
        return f"Driver {version} no longer supports {names}", f"Install the last branch that does{which}, and hold it."
    if kind == "early":
        return f"Driver {version} is older than {names}", "Install a newer driver."
    if kind == "needs closed":
        return f"The open kernel modules do not support {names}", "Install the closed kernel modules."
    return f"Only the open kernel modules support {names}", "Install the open kernel modules."


def last_branch(context: CheckContext, sm: int) -> int:
    """Return the newest driver branch that still supports a compute capability, or 0 if none is known to."""
    return max((row.branch for row in context.matrix.driver_branches() if row.sm_min <= sm), default=0)


def display_card_findings(context: CheckContext) -> Iterator[Finding]:
    """Mention an old card for the display, which is ignored in choosing a driver."""
    cards = state.display_cards(context)
    if cards and context.snapshot.platform.owns_driver:
        last = last_branch(context, min(card.sm or 0 for card in cards))
        yield new_finding(
            "driver.gpu-unsupported",
            severity="info",
            subject=cards[0].slot,
            summary=f"{capitalised(state.named(cards))} is left out: only legacy drivers run it",
            evidence=(
                f"Its last branch is {last}, which would hold the other GPUs back. It can still show a console.",
            ),
            advice="Nothing, unless you need more from that card.",
        )


def _rejected_boards(context: CheckContext, gpus: list[Gpu], version: str) -> Iterator[Finding]:
    """Report a board that this release rejects although its branch knows the generation: a late model, or a vGPU."""
    messages = [message for message in state.logged(context, "unknown-gpu") if version in message]
    rejected = [gpu for gpu in gpus if any(state.slot_in(message) in ("", gpu.slot[:-2]) for message in messages)]
    if not rejected:
        return
    if context.snapshot.platform.kind == "vm":
        advice = "A share of a GPU (vGPU) takes its provider's GRID driver. For a whole one, update the driver."
    else:
        advice = "The board is newer than this release. Update the driver through whatever installed it."
    yield new_finding(
        "driver.gpu-unsupported",
        severity="error" if len(rejected) == len(state.own_gpus(context)) else "warning",
        subject=listing(gpu.name for gpu in rejected),
        summary=f"Driver {version} does not support {state.named(rejected)}",
        evidence=state.quoted(messages[:1]),
        advice=advice,
        explains=("driver.not-loaded", "driver.init-failed", "driver.uvm-unavailable"),
    )


def _awaits_reboot(context: CheckContext, gpus: list[Gpu], on_disk: Flavour) -> Iterator[Finding]:
    """Report that the right flavour of module is installed, while the wrong one is still loaded."""
    driver = context.snapshot.driver
    if any(_wrong_flavour(gpu, driver.loaded_flavour, context.matrix) for gpu in gpus):
        yield new_finding(
            "driver.open-module-required" if on_disk == "open" else "driver.gpu-unsupported",
            severity="error",
            subject=gpus[0].name,
            summary=f"The {on_disk} kernel modules are installed and not yet loaded",
            evidence=(f"The {driver.loaded_flavour} ones are still loaded, and do not support {state.named(gpus)}.",),
            advice="Reboot.",
            explains=("driver.init-failed", "driver.uvm-unavailable"),
        )


def _wrong_flavour(gpu: Gpu, flavour: Flavour, matrix: Matrix) -> bool:
    """Tell whether that flavour of kernel module is known not to support the GPU."""
    if not flavour or not gpu.sm:
        return False
    return flavour not in matrix.module_flavours(gpu.sm, pci_id=gpu.pci_id)


def _trouble_by_matrix(context: CheckContext, gpu: Gpu, version: str, flavour: Flavour) -> _Trouble | None:
    """Judge a GPU's generation against the driver's branch and the flavour of its module."""
    if not gpu.sm:
        return None
    matrix, branches = context.matrix, context.matrix.driver_branches()
    card = f"The {gpu.name} is {matrix.architecture_of(gpu.sm) or 'of a newer generation'} (sm_{gpu.sm})"
    branch = matrix.driver_branch(version)
    if not branch and major(version) > branches[-1].branch:
        branch = branches[-1]
    if branch and gpu.sm < branch.sm_min:
        last = last_branch(context, gpu.sm) or "not known"
        return _Trouble(gpu, "dropped", f"{card}, and the last branch for that is {last}.")
    supporting = [row.branch for row in branches if matrix.branch_drives(row, gpu.sm)]
    # A single supporting branch is the matrix's guess for a generation that it does not know.
    if branch and len(supporting) > 1 and branch.branch < supporting[0]:
        return _Trouble(gpu, "early", f"{card}, which needs branch {supporting[0]} or later.")
    if _wrong_flavour(gpu, flavour, matrix):
        kind = "needs closed" if flavour == "open" else "needs open"
        return _Trouble(gpu, kind, f"{card}, and the installed modules are the {flavour} ones.")
    return None


def _trouble_by_log(context: CheckContext, gpu: Gpu, flavour: Flavour) -> _Trouble | None:
    """Judge a GPU by the driver's messages in the kernel log, for what the matrix lacks."""
    kinds = {}
    if not gpu.sm:
        kinds["legacy-gpu"] = "dropped"
        kinds["unknown-gpu"] = "early"
    if flavour != "closed":
        kinds["closed-module-required"] = "needs closed"
    if flavour != "open":
        kinds["open-module-required"] = "needs open"
    for symptom, kind in kinds.items():
        if any(gpu.slot in text or "PCI ID" not in text for text in state.logged(context, symptom)):
            return _Trouble(gpu, kind, f"The driver reports that it does not support the {gpu.name}.")
    return None
