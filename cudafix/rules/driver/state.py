"""Facts about the GPUs and the driver that several rules share."""

import posixpath
import re
from datetime import date
from typing import NamedTuple

from cudafix.loader.search import Candidate
from cudafix.model.hardware import PASSTHROUGH, Gpu, Kernel, Setting
from cudafix.model.libraries import DRIVER_API, NVML, driver_version_in, is_gpu_library
from cudafix.model.versions import major
from cudafix.model.wording import count, listing
from cudafix.rules.context import CheckContext, cached_per_context
from cudafix.rules.driver.installed import installed_versions, is_stub
from cudafix.rules.libraries.library_dirs import library_folders, library_paths

NO_LIBCUDA = f"library.missing {DRIVER_API}"

_MOST_QUOTED = 2


class DriverLibrary(NamedTuple):
    """The libcuda or NVML that a program would load."""

    name: str
    real: str
    version: str  # empty where the file's name has none, as on WSL and Jetson
    taken: Candidate
    is_compat: bool


@cached_per_context
def driver_libraries(context: CheckContext) -> list[DriverLibrary]:
    """List the libcuda and the NVML that load, libcuda first. Stubs have a rule of their own."""
    found = {}
    for dependency in context.dependencies():
        loaded = dependency.lookup.loaded
        if loaded and dependency.name in (DRIVER_API, NVML) and not is_stub(context, loaded.path):
            real = context.files.real(loaded.path) or loaded.path
            name, taken = posixpath.basename(real), dependency.lookup.candidates[-1]._replace(via=loaded.via)
            # A container runtime mounts the image's compat library beside the host's.
            is_mounted = context.snapshot.platform.container and context.files.glob(f"/usr/local/cuda*/compat/{name}")
            is_compat = _is_in_compat(real) or bool(is_mounted)
            found[real] = DriverLibrary(dependency.name, real, driver_version_in(name), taken, is_compat)
    return sorted(found.values(), key=lambda library: library.name)


def _is_in_compat(path: str) -> bool:
    """Tell whether a path is in a forward-compatibility package.

    The toolkit's folder is "compat", conda's "cuda-compat", and sites add a version.
    """
    return re.search(r"(?<![a-z])compat(?![a-z])", path) is not None


def library_version(context: CheckContext) -> str:
    """Return the version of the installed driver's libraries, which a module has to match.

    A stray copy that loads in their place does not count.
    """
    versions = [library.version for library in driver_libraries(context) if not library.is_compat]
    loading = next(filter(None, versions), "")
    installed = installed_versions(context)
    if not loading or loading in installed:
        return loading
    names = {name for folder in library_folders(context) for name in folder.names}
    return next((version for version in installed if f"libcuda.so.{version}" in names), loading)


def wants_gpu(context: CheckContext) -> bool:
    """Tell whether something that was built for CUDA is being checked."""
    if any(workload.cuda.value and not workload.links_against for workload in context.snapshot.workloads):
        return True
    return any(
        is_gpu_library(dependency.name) and dependency.name not in (DRIVER_API, NVML)
        for dependency in context.dependencies()
    )


def own_gpus(context: CheckContext) -> list[Gpu]:
    """List the GPUs that this system's own driver is meant to run."""
    if not context.snapshot.platform.owns_driver:
        return []
    gpus = context.snapshot.gpus.value or ()
    return [gpu for gpu in gpus if gpu.held_by not in PASSTHROUGH and gpu not in display_cards(context)]


def may_have_gpu(context: CheckContext) -> bool:
    """Tell whether this system has a GPU to run, or might have.

    One that is only mounted shows no bus, and its files still tell what the next boot will do.
    """
    return bool(own_gpus(context)) or (context.snapshot.platform.owns_driver and context.snapshot.gpus.is_unknown)


def display_cards(context: CheckContext) -> list[Gpu]:
    """List the cards from before Maxwell, such as a GT 710, that stand beside newer ones.

    They must not hold the newer ones to a legacy driver.
    """
    gpus = [gpu for gpu in context.snapshot.gpus.value or () if gpu.sm and gpu.held_by not in PASSTHROUGH]
    old = [gpu for gpu in gpus if context.matrix.gpu_has_feature("legacy-drivers-only", gpu.sm or 0)]
    if old == gpus or _is_legacy_driver_loaded(context):
        return []
    return [gpu for gpu in old if not re.search("Tesla|GRID|TITAN", gpu.name)]


def _is_legacy_driver_loaded(context: CheckContext) -> bool:
    matrix = context.matrix
    legacy = [row for row in matrix.driver_branches() if matrix.gpu_has_feature("legacy-drivers-only", row.sm_min)]
    return 0 < major(context.snapshot.driver.loaded.value or "") <= max(row.branch for row in legacy)


def answers(context: CheckContext, gpu: Gpu) -> bool:
    """Tell whether NVML has just listed the card, which outranks any table or log."""
    nvml = context.snapshot.driver.nvml.value
    return bool(nvml and any(other.slot[:-2] == gpu.slot[:-2] for other in nvml.gpus))


def all_answer(context: CheckContext) -> bool:
    """Tell whether NVML lists every GPU of this system, with no error."""
    nvml = context.snapshot.driver.nvml.value
    return bool(nvml and nvml.gpus and not nvml.error and all(answers(context, gpu) for gpu in own_gpus(context)))


def may_be_confined(context: CheckContext) -> bool:
    """Tell whether a scheduler's cgroup may hide cards from NVML, as it does even from a login to its node."""
    return bool(context.snapshot.platform.slurm or context.snapshot.platform.is_batch_job)


def running_kernel(context: CheckContext) -> Kernel | None:
    return context.snapshot.driver.boot.kernel(context.snapshot.system.kernel.value)


def next_kernel(context: CheckContext) -> Kernel | None:
    boot = context.snapshot.driver.boot
    return boot.kernel(boot.next_kernel)


def blocking(context: CheckContext, module: str) -> list[Setting]:
    """List the settings that blacklist or disable a kernel module."""
    kernel, names = running_kernel(context), [module]
    # Debian's file is nvidia-current.ko, and goes by that name too. Old Ubuntus blacklist that name harmlessly.
    if kernel and kernel.module and "/nvidia-current" in kernel.module.path:
        names.append(module.replace("nvidia", "nvidia_current"))
    settings = context.snapshot.driver.boot.settings
    return [setting for setting in settings if setting.module in names and setting.kind != "options"]


def describe(setting: Setting) -> str:
    where = f"{setting.path} line {setting.line}" if setting.line else "The kernel's command line"
    return f'{where} says "{setting.text}".'


def logged(context: CheckContext, *kinds: str) -> list[str]:
    """List the kernel log's messages of these kinds. A container gets none about the host's other cards."""
    snapshot = context.snapshot
    messages = [symptom.text for kind in kinds for symptom in snapshot.symptoms if symptom.kind == kind]
    if not snapshot.platform.container or not snapshot.gpus.value:
        return messages
    slots = {"", *(gpu.slot[:-2] for gpu in snapshot.gpus.value)}
    return [message for message in messages if slot_in(message) in slots]


def unresolved(context: CheckContext, *kinds: str) -> list[str]:
    """List the logged messages, except those about a card that works now, or is another job's or container's."""
    platform, nvml = context.snapshot.platform, context.snapshot.driver.nvml.value
    if not nvml or not nvml.gpus or nvml.error:
        return logged(context, *kinds)
    if platform.container or platform.is_batch_job:
        return []
    working_slots = {gpu.slot[:-2] for gpu in nvml.gpus}
    messages = []
    for message in logged(context, *kinds):
        slot = slot_in(message)
        is_resolved = slot in working_slots if slot else all_answer(context)
        if not is_resolved:
            messages.append(message)
    return messages


def slot_in(message: str) -> str:
    """Return the PCI address in a message, without its function, as an Xid gives it: "0000:01:00"."""
    found = re.search(r"[\da-f]{4}:[\da-f]{2}:[\da-f]{2}", message)
    return found[0] if found else ""


def quoted(messages: list[str]) -> tuple[str, ...]:
    return tuple(f'The kernel logged "{message}"' for message in messages[:_MOST_QUOTED])


def last_upgrade(context: CheckContext, version: str) -> tuple[str, ...]:
    """Return a sentence of evidence, if the package manager's log says how `version` arrived."""
    upgrade = context.snapshot.driver.installation.upgrade
    if not upgrade or upgrade.new != version:
        return ()
    try:
        day = date.fromisoformat(upgrade.day)
    except ValueError:
        return ()
    return (f"{upgrade.by} replaced {upgrade.old} with {upgrade.new} on {day.day} {day:%B %Y}.",)


def named(gpus: list[Gpu]) -> str:
    """Name GPUs for a sentence, as in "the Tesla T4" or "the 8 A100 GPUs"."""
    names = listing(gpu.name for gpu in gpus)
    if len(gpus) > 1 and names == gpus[0].name:
        return f"the {count(len(gpus), f'{names} GPU')}"
    return f"the {names}"


def lacks_libcuda(context: CheckContext) -> bool:
    """Tell whether no libcuda loads and the driver's is nowhere on disk, so that no symlink or path could help."""
    if not any(dependency.name == DRIVER_API and dependency.lookup.not_found for dependency in context.dependencies()):
        return False
    return not any(_is_drivers_libcuda(context, path) for path in library_paths(context))


def _is_drivers_libcuda(context: CheckContext, path: str) -> bool:
    if not posixpath.basename(path).startswith("libcuda.so."):
        return False
    elf = context.files.elf(path)
    if not elf or not (elf.defect or elf.abi == context.snapshot.system.loader.abi):
        return False
    return not _is_in_compat(path) and context.files.is_file(path) and not is_stub(context, path)
