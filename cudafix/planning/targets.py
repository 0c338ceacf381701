"""Describe an inspected machine for the solver and the planner."""

import glob
import re
from collections.abc import Sequence
from contextlib import suppress

from msgspec import field
from msgspec.structs import replace

from compat_matrix import GpuModel, Matrix
from cudafix.distros import distro_of
from cudafix.model.errors import Unknown
from cudafix.model.hardware import Gpu
from cudafix.model.snapshot import Package, Snapshot, Toolkit
from cudafix.model.versions import release
from cudafix.planning import archives
from cudafix.planning.caffe_config import Tree
from cudafix.planning.precautions import Precautions, precautions_for
from cudafix.planning.privileges import SUDO_GROUPS
from cudafix.rules.context import CheckContext
from cudafix.rules.driver.installed import driver_version
from cudafix.rules.driver.state import display_cards
from cudafix.rules.packages.subjects import usable_gpus
from cudafix.rules.stack import installed_cudnn
from cudafix.solver.target import Environment, Installed, Target, python_constraint

_CONTAINER_MARKS = ("/.dockerenv", "/run/.containerenv")


class PlanTarget(Target, frozen=True, kw_only=True):
    """A Target, with what the steps need beyond the choice of versions."""

    caffe: Tree | None = None  # a source tree that is at hand
    precautions: Precautions = field(default_factory=Precautions)
    manifest: str = ""  # the file of the project whose tool locks and syncs the environment


def target_of(snapshot: Snapshot, matrix: Matrix, *, driver: str | None, python_version: str = "") -> PlanTarget:
    """Build a target from a snapshot's facts alone.

    `driver` is the version that would load: None if there is no driver, empty if that cannot be told.
    """
    found = snapshot.system
    project = snapshot.python.value.project if snapshot.python.value else None
    in_container = any(snapshot.files.entries.get(mark) for mark in _CONTAINER_MARKS)
    toolkits = tuple(toolkit for toolkit in snapshot.toolkits if toolkit.kind in ("standalone", "distribution"))
    system_packages = [package for package in snapshot.packages if package.manager not in ("pip", "conda")]
    return PlanTarget(
        gpus=tuple(_model(gpu, matrix) for gpu in snapshot.gpus.value or ()),
        driver=driver,
        os="windows" if snapshot.windows else "linux",
        may_change_driver=not (snapshot.hardware_is_stated or in_container),
        wsl="microsoft" in (found.kernel.value or "").lower(),
        distro=distro_of(found, matrix),
        processor=found.processor,
        python_version=python_constraint(python_version),
        environment=_environment(snapshot),
        toolkits=toolkits,
        cudnns=_cudnn_versions(snapshot, toolkits, system_packages),
        system_packages=tuple(package.name for package in system_packages),
        has_nvswitches=bool(snapshot.driver.devices.nvswitches or snapshot.driver.devices.needs_nvlsm),
        caffe=Tree.of(snapshot),
        manifest=project.manifest if project else "",
        root=snapshot.root,
        folder=snapshot.working_folder.rstrip("/"),
    )


def _cudnn_versions(snapshot: Snapshot, toolkits: Sequence[Toolkit], packages: Sequence[Package]) -> tuple[str, ...]:
    """Return the versions of cuDNN in these toolkits and packages, by their file names."""
    names: list[str] = []
    for toolkit in toolkits:
        for folder in toolkit.library_folders:
            names += snapshot.files.listings.get(folder, ())
    for package in packages:
        names += package.files
    matches = [re.search(r"libcudnn\.so\.(\d+\.\d+\.\d+)$", name) for name in names]
    return tuple(dict.fromkeys(found[1] for found in matches if found))


def _model(gpu: Gpu, matrix: Matrix) -> GpuModel:
    listed = matrix.gpu_by_pci_id(gpu.pci_id) if gpu.pci_id else None
    if listed and gpu.sm in (None, listed.sm):
        return listed
    return GpuModel(name=gpu.name, sm=gpu.sm, architecture=matrix.architecture_of(gpu.sm or 0), pci_id=gpu.pci_id)


def _environment(snapshot: Snapshot) -> Environment | None:
    python = snapshot.python.value
    if python is None:
        return None
    # What a managed project itself requires is no obstacle, since a plan changes that in its manifest.
    own = python.project.own_packages if python.project else ()
    packages = [replace(package, requires=()) if package.name in own else package for package in snapshot.packages]
    return Environment(
        interpreter=python.interpreter,
        prefix=python.prefix,
        python=release(python.version),
        kind=python.kind,
        conda_tool=python.conda_tool,
        packages=tuple(package for package in packages if package.manager in ("pip", "conda")),
        frameworks={
            workload.name: Installed(workload.version.partition("+")[0], release(workload.cuda.value or ""))
            for workload in snapshot.workloads
            if workload.package
        },
    )


def target_for(context: CheckContext, python_version: str = "") -> PlanTarget:
    """Build the target of an inspected machine, with what the rules know of it."""
    driver = driver_version(context)
    platform = context.snapshot.platform
    target = target_of(
        context.snapshot,
        context.matrix,
        driver=None if driver.is_absent else driver.value or "",
        python_version=python_version,
    )
    cudnns = tuple(cudnn.version for cudnn in installed_cudnn(context) if "-packages/" not in cudnn.path)
    # Under WSL the solver sends the user to Windows for a driver, so that counts as a change that may be planned.
    is_others = platform.container or platform.serves or platform.kind == "jetson"
    may_change = not (context.snapshot.hardware_is_stated or is_others or platform.slurm in ("login", "job", "gpu-job"))
    target = replace(_with_usable_gpus(context, target), precautions=precautions_for(context), tools=_tools(context))
    target = replace(target, may_change_driver=may_change, wsl=platform.is_wsl, rootless_home=_rootless_home(context))
    has_runfile = bool(context.snapshot.driver.installation.runfile)
    target = replace(target, is_login_node=platform.slurm == "login", has_runfile=has_runfile)
    target = replace(target, needs_signed_modules=bool(context.snapshot.driver.boot.signatures_required.value))
    target = replace(target, compilers=_other_compilers(context, target))
    unpacked = _unpacked_cudnns(context, archives.parent_folder(target))
    return replace(target, cudnns=(*cudnns, *filter(None, unpacked.values())), unpacked=tuple(unpacked))


def _with_usable_gpus(context: CheckContext, target: PlanTarget) -> PlanTarget:
    """Leave out the GPUs that CUDA will not use.

    A console's card, one that the driver ignores, or one that is kept for guests has no say in the stack.
    """
    usable = [gpu for gpu in usable_gpus(context) if gpu not in display_cards(context)]
    if not usable or context.snapshot.hardware_is_stated:
        return target
    pairs = list(zip(context.snapshot.gpus.value or (), target.gpus, strict=True))
    return replace(
        target,
        gpus=tuple(model for gpu, model in pairs if gpu in usable),
        left_out=tuple(model for gpu, model in pairs if gpu not in usable),
    )


def _tools(context: CheckContext) -> tuple[str, ...]:
    with suppress(Unknown):
        return tuple(tool for tool in ("uv", "conda", "mamba", "micromamba") if is_on_path(context, tool))
    return ()


def _other_compilers(context: CheckContext, target: PlanTarget) -> tuple[str, ...]:
    names = [f"g++-{version}" for version in target.system.other_gccs]
    with suppress(Unknown):
        return tuple(name for name in names if context.files.is_file(f"/usr/bin/{name}"))
    return ()


def _rootless_home(context: CheckContext) -> str:
    """Return the home folder of a user who cannot become root, or nothing for one who can.

    Asking sudo would be logged as an incident on a cluster, so the user's groups have to tell.
    """
    if context.snapshot.windows:
        return context.snapshot.variables.get("LOCALAPPDATA", "")
    user, home = context.snapshot.user, context.snapshot.variables.get("HOME", "").rstrip("/")
    if user.uid == 0 or not home.startswith("/"):
        return ""
    with suppress(Unknown):
        gids = (int(gid) for _, gid in SUDO_GROUPS.findall(context.files.text("/etc/group") or ""))
        return "" if set(gids) & set(user.gids) else home
    return home


def _unpacked_cudnns(context: CheckContext, parent: str) -> dict[str, str]:
    """Return the cuDNN version in each folder that cudafix unpacked. The loader does not search these."""
    with suppress(Unknown):
        libraries = context.files.glob(f"{glob.escape(parent)}/cudnn-*/lib/libcudnn.so.*.*.*")
        return {path.rpartition("/lib/")[0]: path.rpartition(".so.")[2] for path in libraries}
    return {}


def is_on_path(context: CheckContext, program: str) -> bool:
    search_path = context.snapshot.variables.get("PATH", "")
    if context.snapshot.windows:
        paths = [f"{folder}\\{program}.{ending}" for folder in search_path.split(";") for ending in ("exe", "bat")]
    else:
        paths = [f"{folder}/{program}" for folder in search_path.split(":") if folder.startswith("/")]
    return any(map(context.files.is_file, paths))
