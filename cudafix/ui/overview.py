"""The stack at a glance: the table at the top of a check."""

import ntpath
import posixpath
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

from cudafix.frameworks.names import PACKAGED, built_for
from cudafix.model.errors import Unknown
from cudafix.model.findings import Finding
from cudafix.model.hardware import Platform
from cudafix.model.managed import TOOL_TITLES
from cudafix.model.powershell import typed
from cudafix.model.snapshot import Snapshot, Workload
from cudafix.model.versions import major
from cudafix.model.wording import listing
from cudafix.rules.context import CheckContext
from cudafix.rules.driver.age import driver_cuda
from cudafix.rules.driver.installed import driver_version, installers
from cudafix.rules.driver.state import driver_libraries
from cudafix.rules.stack import installed_cudnn, loaded_library
from cudafix.ui.page import Page

_MOST_OTHERS = 6
_MOST_EXTENSION_ROWS = 2
_KINDS = {
    "venv": "a venv",
    "uv": "a uv environment",
    "conda": "a conda environment",
    "embedded": "an app's embedded Python",
    "system": "not a virtual environment",
}
_TOOLKIT_KINDS = {"standalone": "", "distribution": " (the distribution's)", "conda": " (conda)", "wheels": " (wheels)"}
_PLATFORMS = {"vm": "a virtual machine", "wsl1": "WSL 1", "wsl2": "WSL 2", "jetson": "a Jetson"}
_CONTAINERS = {
    "docker": "a Docker container",
    "podman": "a Podman container",
    "apptainer": "an Apptainer container",
    "kubernetes": "a Kubernetes pod",
    "lxc": "an LXC container",
    "other": "a container",
}
_SLURM = {"login": "a Slurm login node", "node": "a Slurm compute node", "job": "a Slurm job", "gpu-job": "a Slurm job"}


Row = tuple[str, str]  # a label and its text


def show_overview(page: Page, context: CheckContext, findings: Sequence[Finding] = ()) -> None:
    """Show the machine's GPUs, driver, toolkits, Python and frameworks, a row each."""
    snapshot = context.snapshot
    show_machine(page, context, list(_python_rows(context)))
    if snapshot.user.under_sudo and not snapshot.process:
        page.gap()
        page.prose(
            "Under sudo, the variables and the Python seen here are root's. Without sudo, cudafix judges yours, "
            "and asks for root only where a step needs it.",
            style="faint",
        )
    is_driver_down = any(each.severity == "error" and each.id.startswith(("driver.", "gpu.")) for each in findings)
    if not snapshot.workloads and not is_driver_down:
        _show_other_environments(page, snapshot)


def show_machine(page: Page, context: CheckContext, more: Sequence[Row] = ()) -> None:
    """Show the rows that no environment changes, and any `more` below them."""
    rows = [
        *_system_rows(context.snapshot),
        *_gpu_rows(context.snapshot),
        ("Driver", _describe_driver(context)),
        *_toolkit_rows(context),
        *more,
    ]
    indent = max(len(label) for label, _ in rows) + 2
    previous_label = ""
    for label, text in rows:
        page.prose(text, indent, lead="" if label == previous_label else label, lead_style="strong")
        previous_label = label


def _system_rows(snapshot: Snapshot) -> Iterator[Row]:
    if snapshot.root != "/":
        yield "System", f"{snapshot.system.distribution} {snapshot.system.release} under {snapshot.root}".strip()
    if snapshot.windows:
        yield "System", f"Windows {snapshot.system.release}".strip()
    if snapshot.process:
        yield "Process", f"{snapshot.process.pid}, {snapshot.process.program}"
    platform = _describe_platform(snapshot.platform)
    if platform:
        yield "Platform", platform


def _gpu_rows(snapshot: Snapshot) -> Iterator[Row]:
    if not snapshot.gpus.value:
        yield "GPU", "no NVIDIA GPU" if snapshot.gpus.is_absent else "unknown"
        return
    models: Counter[str] = Counter()
    for gpu in snapshot.gpus.value:
        capability = f"sm_{gpu.sm}"
        if gpu.sm and gpu.name != capability:
            models[f"{gpu.name} ({capability})"] += 1
        else:
            models[gpu.name] += 1
    for model, number in models.items():
        yield "GPU", f"{number} x {model}" if number > 1 else model


def _toolkit_rows(context: CheckContext) -> Iterator[Row]:
    """Yield the toolkits and cuDNNs, but for those that a framework's own row tells of."""
    workloads = context.snapshot.workloads
    for toolkit in context.snapshot.toolkits:
        if toolkit.kind != "wheels" or not workloads:
            version = toolkit.version.value or "unknown version"
            yield "Toolkit", f"{version} in {toolkit.home}{_TOOLKIT_KINDS[toolkit.kind]}"
    if not any(loaded_library(context, workload, "libcudnn") for workload in workloads):
        for cudnn in installed_cudnn(context):
            yield "cuDNN", f"{cudnn.version} in {_folder(context, cudnn.path)}"


def _python_rows(context: CheckContext) -> Iterator[Row]:
    snapshot = context.snapshot
    python = snapshot.python.value
    if python:
        where = f"at {python.interpreter}" if python.kind == "system" else f"in {python.prefix}"
        kind = f"a {TOOL_TITLES[python.project.tool]} project's" if python.project else _KINDS[python.kind]
        yield "Python", f"{python.version} {where} ({kind}, from {python.chosen_by})"
    elif not snapshot.workloads:
        yield "Python", snapshot.python.origin
    shown = [workload for workload in snapshot.workloads if not workload.links_against]
    extensions = [workload for workload in shown if workload.package and workload.name not in PACKAGED]
    is_crowded = len(extensions) > _MOST_EXTENSION_ROWS
    for workload in shown:
        if not (is_crowded and workload in extensions):
            label = workload.title if workload.package else "Program"
            yield label, _describe_workload(context, workload)
    if is_crowded:
        yield from _extension_rows(extensions)


def _extension_rows(extensions: list[Workload]) -> Iterator[Row]:
    """Yield one row for all the extensions of each CUDA major."""
    by_major: dict[int, list[str]] = {}
    for workload in extensions:
        by_major.setdefault(major(workload.cuda.value or ""), []).append(f"{workload.title} {workload.version}")
    for cuda, names in sorted(by_major.items(), reverse=True):
        heading = f"for CUDA {cuda}: " if cuda else "CUDA not named: "
        yield "Packages", heading + ", ".join(names)


def _folder(context: CheckContext, path: str) -> str:
    return ntpath.dirname(path) if context.snapshot.windows else posixpath.dirname(path)


def _describe_platform(platform: Platform) -> str:
    """Return, say, "a Docker container on WSL 2", or an empty string for plain bare metal."""
    base = _PLATFORMS.get(platform.kind, "")
    if platform.model:
        base += f" ({platform.model})"
    container = platform.notebook or _CONTAINERS.get(platform.container, "")
    if platform.is_gvisor:
        container += " under gVisor"
    layers = [container, _SLURM.get(platform.slurm, ""), base]
    return " on ".join(layer for layer in layers if layer)


def _describe_driver(context: CheckContext) -> str:
    driver = driver_version(context)
    if not driver.value:
        return "none" if driver.is_absent else "unknown"
    text = driver.value
    cuda = driver_cuda(context, driver.value)
    if cuda:
        text += f", runs CUDA up to {cuda}"
    if not context.snapshot.driver.stated:
        return text + _driver_source(context, driver.value)
    text += " (as stated)"
    newest = context.matrix.driver_branches()[-1].branch
    if major(driver.value) > newest:
        text += f"; the newest that cudafix knows is {newest}"
    return text


def _driver_source(context: CheckContext, version: str) -> str:
    """Return a clause that says where the driver comes from."""
    if context.snapshot.windows:
        return ""
    with suppress(Unknown):
        if any(library.is_compat and library.version == version for library in driver_libraries(context)):
            return ", from a forward-compatibility package"
    platform = context.snapshot.platform
    if platform.serves:
        return f", for this host's {platform.serves}"
    if not platform.owns_driver:
        if platform.container:
            return ", from the host"
        return ", from Windows" if platform.is_wsl else ", from JetPack"
    sources = installers(context)
    clause = f", from {listing(sources)}" if sources else ""
    if context.snapshot.driver.loaded.is_absent:
        clause += "; not loaded"
    return clause


def _describe_workload(context: CheckContext, workload: Workload) -> str:
    parts = [workload.version if workload.package else workload.location]
    if workload.cuda.value:
        parts.append(f"built for CUDA {built_for(workload)}")
    elif workload.name in PACKAGED:
        parts.append("a CPU build" if workload.cuda.is_absent else f"no CUDA release known: {workload.cuda.origin}")
    cudnn = loaded_library(context, workload, "libcudnn")
    if cudnn:
        owner = context.owner(cudnn.path)
        source = "its wheels" if owner and owner.manager == "pip" else _folder(context, cudnn.path)
        parts.append(f"cuDNN {cudnn.version} from {source}")
    return ", ".join(parts)


def _show_other_environments(page: Page, snapshot: Snapshot) -> None:
    """Tell a user whose Python has no framework how to have another one checked."""
    others = snapshot.other_environments
    page.gap()
    if snapshot.python.value:
        opening = "This Python has no GPU framework. To judge another"
    else:
        opening = "No Python was found. To judge one"
    if not others:
        page.prose(f"{opening}, use --python PATH; for a program, --app FILE.")
        return
    page.prose(f"{opening}, add:")
    for other in others[:_MOST_OTHERS]:
        if snapshot.windows:
            page.verbatim(f"--python {typed([other.python]).removeprefix('& ')}", 2)
        else:
            page.prose(f"--python {other.python}", 2)
        page.prose(f"{other.kind}; {', '.join(other.frameworks) or 'no framework'}", 4, style="faint")
    if len(others) > _MOST_OTHERS:
        page.prose(f"and {len(others) - _MOST_OTHERS} more, which --json lists.", 2)
