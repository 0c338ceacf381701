"""container.*: inside a container the driver is the host's, so the fix is in how the container is started or built."""

import posixpath
from collections.abc import Iterator

from msgspec import Struct

from cudafix.faults import new_finding
from cudafix.model.findings import Finding, Severity
from cudafix.model.libraries import DRIVER_API, is_driver_library
from cudafix.model.snapshot import Skip
from cudafix.model.wording import listing
from cudafix.rules.context import CheckContext
from cudafix.rules.driver.installed import driver_packages
from cudafix.rules.driver.presence import HOW_TO_GET_A_GPU
from cudafix.rules.driver.state import (
    NO_LIBCUDA,
    DriverLibrary,
    driver_libraries,
    lacks_libcuda,
    library_version,
    wants_gpu,
)
from cudafix.rules.libraries.library_dirs import library_paths

_NVML_UNKNOWN_ERROR = 999
_HOW_TO_PASS = {
    "podman": "Start the container again with `--device nvidia.com/gpu=all`.",
    "apptainer": "Start the container again with `--nv`.",
    "kubernetes": "Give the pod a limit of `nvidia.com/gpu: 1`, on a node that runs NVIDIA's device plugin.",
    "lxc": "Give the container a GPU device; under LXD and Incus, set `nvidia.runtime=true` too.",
}
_MADE_ON_DEMAND = ("/dev/nvidia-uvm", "/dev/nvidia-uvm-tools", "/dev/nvidia-modeset")
_MADE_AT_BOOT = ("/dev/", "/run/", "/var/run/", "/proc/", "/sys/")
_WITH_DOCKER = "Start it again with `docker run --gpus all`. The host needs the NVIDIA Container Toolkit for that."


class HostUnready(Struct, frozen=True):
    stale_spec: str = ""  # with none, it is the toolkit that is missing


class NodesNotMade(Struct, frozen=True):
    """Device nodes in a CDI specification that the driver makes only when a program on the host asks for them."""

    paths: tuple[str, ...]


def not_passed_findings(context: CheckContext) -> Iterator[Finding]:
    """Report a container that was given no GPU device, or not the host's libcuda."""
    snapshot = context.snapshot
    nodes = snapshot.driver.devices.nodes.value
    if not snapshot.platform.container or nodes is None or snapshot.gpus.is_absent:
        return
    has_gpu = snapshot.gpus.value or snapshot.driver.loaded.value
    if not has_gpu and not wants_gpu(context):
        return
    advice = _HOW_TO_PASS.get(snapshot.platform.container, _WITH_DOCKER)
    if snapshot.platform.notebook:
        advice = HOW_TO_GET_A_GPU[snapshot.platform.notebook]
    elif snapshot.platform.is_gvisor:
        advice = f"Ask the sandbox's provider for a GPU. If the host is yours, runsc needs `--nvproxy`. {advice}"
    if all(node.path in ("/dev/nvidiactl", "/dev/nvidia-uvm") for node in nodes):
        yield _not_passed("This container was started without the GPU", _no_device_evidence(context), advice)
    elif lacks_libcuda(context):
        evidence = [f"The container runtime mounts {DRIVER_API} from the host, and here it did not."]
        capabilities = snapshot.platform.container_variables.get("NVIDIA_DRIVER_CAPABILITIES", "all")
        if {"all", "compute"}.isdisjoint(capabilities.split(",")):
            evidence.append(f'NVIDIA_DRIVER_CAPABILITIES is "{capabilities}", which leaves out compute.')
            advice = "Start the container again with NVIDIA_DRIVER_CAPABILITIES=compute,utility."
        yield _not_passed("This container has the GPU's devices but not the host's libcuda", evidence, advice)


def _no_device_evidence(context: CheckContext) -> list[str]:
    platform, loaded = context.snapshot.platform, context.snapshot.driver.loaded
    device = "/dev/dxg" if platform.is_wsl else "GPU device such as /dev/nvidia0"
    evidence = [f"It has no {device}."]
    if loaded.value:
        evidence.append(f"The host's driver, {loaded.value}, is loaded.")
    elif loaded.is_absent and context.snapshot.gpus.value:
        evidence.append("The host's driver is not loaded either: run cudafix on the host first.")
    visible = platform.container_variables.get("NVIDIA_VISIBLE_DEVICES")
    if visible in ("", "void", "none"):
        evidence.append(f'NVIDIA_VISIBLE_DEVICES is "{visible}", which asks for no GPU.')
    return evidence


def _not_passed(summary: str, evidence: list[str], advice: str) -> Finding:
    return new_finding(
        "container.gpu-not-passed",
        severity="error",
        subject="container",
        summary=summary,
        evidence=tuple(evidence),
        advice=f"{advice} Install no driver inside it.",
        explains=(NO_LIBCUDA, "gpu.absent", "gpu.hidden", "driver.compat-misused", "library.not-on-path *compat*"),
    )


def access_lost_findings(context: CheckContext) -> Iterator[Finding]:
    """Report a container that still has the device nodes, and may no longer use them."""
    snapshot = context.snapshot
    devices, nvml = snapshot.driver.devices, snapshot.driver.nvml.value
    if not snapshot.platform.container or not any(node.path == "/dev/nvidiactl" for node in devices.nodes.value or ()):
        return
    evidence = []
    if devices.cgroup_denies:
        evidence.append("The container's cgroup does not allow NVIDIA's devices.")
    if nvml and nvml.error == _NVML_UNKNOWN_ERROR and not nvml.driver:
        evidence.append('The device nodes are here, yet NVML fails with "Unknown Error".')
    if evidence:
        yield new_finding(
            "container.gpu-access-lost",
            severity="error",
            subject="container",
            evidence=(*evidence, "`systemctl daemon-reload` on the host does this to a running container."),
        )


def driver_in_image_findings(context: CheckContext) -> Iterator[Finding]:
    """Report driver packages or libraries in the image, which compete with the host's."""
    platform, host = context.snapshot.platform, context.snapshot.driver.loaded.value
    if not platform.container:
        return
    packages = [package.name for package in driver_packages(context)]
    if platform.container == "lxc":  # a system container keeps its own libraries
        packages = []
    clash = _clashing_library(context)
    placeholders = _placeholders(context)
    if clash and not packages and not platform.is_wsl and platform.container in ("apptainer", "lxc"):
        # These take the host's libraries as they are, even when they were updated under its loaded module.
        yield new_finding(
            "driver.version-mismatch",
            severity="error" if clash.name == DRIVER_API else "warning",
            subject=clash.real,
            summary="The driver's libraries here do not match the host's kernel module",
            evidence=(f"The host has module {host} loaded, and {clash.real} loads here.",),
            advice="Run cudafix on the host. If all is well there, take that library out of the image, or match it.",
        )
    elif packages or clash or placeholders:
        yield _driver_in_image(context, packages, clash, placeholders)


def _clashing_library(context: CheckContext) -> DriverLibrary | None:
    """Return the libcuda or NVML that loads and is not the host's. On WSL, the host's are named with no version."""
    host = context.snapshot.driver.loaded.value
    for library in driver_libraries(context):
        if not library.version or library.is_compat:
            continue
        if context.snapshot.platform.is_wsl or (host and library.version != host):
            return library
    return None


def _placeholders(context: CheckContext) -> list[str]:
    """List the empty files that the runtime makes to mount the host's libraries on, which `docker commit` keeps."""
    empty = []
    for path in library_paths(context):
        if is_driver_library(posixpath.basename(path)):
            entry = context.files.lstat(path)
            if entry and entry.kind == "file" and not entry.size:
                empty.append(path)
    return empty


def _driver_in_image(
    context: CheckContext, packages: list[str], clash: DriverLibrary | None, placeholders: list[str]
) -> Finding:
    evidence, explains = [], []
    if packages:
        evidence.append(f"Installed in the image: {listing(packages)}.")
    if placeholders:
        evidence.append(f"{placeholders[0]} is empty: the image was saved from a container that had a GPU.")
    if clash:
        host = context.snapshot.driver.loaded.value or "the one in Windows"
        evidence.append(f"{clash.real} loads, and the host's driver is {host}.")
        explains.append("driver.too-old")
    else:
        evidence.append('The runtime mounts the host\'s libraries over them, and may fail with "file exists".')
    explains += [f"library.corrupt {path}" for path in placeholders]
    return new_finding(
        "container.driver-in-image",
        severity="error" if clash else "warning",
        subject=clash.real if clash else (packages or placeholders)[0],
        evidence=tuple(evidence),
        advice=f"Rebuild the image without {listing(packages) or 'those files'}. The driver comes from the host.",
        explains=tuple(explains),
    )


def host_findings(context: CheckContext) -> Iterator[Finding | Skip]:
    """Report a host whose container engine cannot pass the GPU on.

    Having Docker does not mean wanting the GPU in it, so only a setting that is broken is a warning.
    """
    snapshot = context.snapshot
    hosts, version = snapshot.platform.hosts, library_version(context)
    if not hosts or not snapshot.gpus.value or not driver_libraries(context):
        return
    engine = hosts.engine.title()
    for path, generated_for in hosts.cdi_specs.items():
        if version and generated_for != version:
            summary = f"The CDI specification is for driver {generated_for}, which is gone"
            evidence = f"{path} lists the libraries of {generated_for}, and the driver is now {version}."
            yield _on_host("warning", path, summary, evidence, "Generate that file again.", HostUnready(path))
    for path in hosts.cdi_unparsed:
        yield Skip("container.gpu-not-passed", f"{path} is not valid YAML or JSON")
    for path, missing in hosts.cdi_missing.items():
        yield from _missing_host_paths(context, path, missing)
    if not hosts.has_toolkit and not hosts.cdi_specs and not hosts.is_snap:
        evidence = f"{engine} is installed and the NVIDIA Container Toolkit is not."
        if hosts.names_runtime:
            evidence = "/etc/docker/daemon.json names nvidia-container-runtime, which is not installed."
        yield _on_host(
            "warning" if hosts.names_runtime else "info",
            hosts.engine,
            f"{engine} cannot give containers the GPU",
            evidence,
            "Install the NVIDIA Container Toolkit.",
            HostUnready(),
        )
    elif hosts.is_snap:
        evidence = "Docker is the snap, which is confined and does not use the system's NVIDIA Container Toolkit."
        advice = "If --gpus fails, use `--runtime=nvidia`, or Docker's own packages."
        yield _on_host("info", "docker", "Docker may not take --gpus", f"{evidence} {advice}", advice, None)


def _missing_host_paths(context: CheckContext, spec: str, missing: tuple[str, ...]) -> Iterator[Finding]:
    """Report what a CDI specification names and the host lacks. One such path keeps a container from starting."""
    if not context.snapshot.driver.loaded.value:
        missing = tuple(path for path in missing if not path.startswith(_MADE_AT_BOOT))
    if not missing:
        return
    named = listing(missing) if len(missing) <= 3 else f"{', '.join(missing[:2])} and {len(missing) - 2} more paths"
    summary = "The CDI specification names a path that this host lacks"
    evidence = f"{spec} names {named}, so a container that asks for its GPUs does not start."
    if set(missing) <= set(_MADE_ON_DEMAND):  # a new specification would leave them out, and CUDA needs some
        advice = "Make the device nodes with nvidia-modprobe, now and at each boot."
        yield _on_host("warning", spec, summary, evidence, advice, NodesNotMade(missing))
    else:
        yield _on_host("warning", spec, summary, evidence, "Generate that file again.", HostUnready(spec))


def _on_host(severity: Severity, subject: str, summary: str, evidence: str, advice: str, detail: object) -> Finding:
    return new_finding(
        "container.gpu-not-passed",
        severity=severity,
        subject=subject,
        summary=summary,
        evidence=(evidence,),
        advice=advice,
        detail=detail,
    )
