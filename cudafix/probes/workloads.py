"""Find the frameworks and extensions of a Python environment, on either platform."""

from cudafix.frameworks import framework_named
from cudafix.frameworks.extensions import find_extensions
from cudafix.frameworks.extensions.setting import Setting
from cudafix.frameworks.names import FRAMEWORKS, part_of
from cudafix.frameworks.reading import ProbeContext
from cudafix.host.machine import Host
from cudafix.loader.search import Searcher
from cudafix.model.snapshot import Package, PythonEnvironment, Skip, Snapshot, Workload
from cudafix.probes.packages import distributions


def frameworks_in(host: Host, python: PythonEnvironment) -> tuple[str, ...]:
    """Return the name and version of each distribution in an environment that holds the build of a framework."""
    found = []
    for folder in python.site_folders:
        for name, version, _ in distributions(host, folder):
            if part_of(name, "build") in FRAMEWORKS:
                found.append(f"{name} {version}")
    return tuple(found)


def probe_workloads(context: ProbeContext, snapshot: Snapshot) -> None:
    """Add each framework and extension to the snapshot, with the libraries that it loads."""
    windows = snapshot.windows
    for package, workload in _installed_frameworks(context):
        framework = framework_named(workload.name)
        if windows and windows.python:
            loading = framework.windows_loads(context, package, workload, windows.python)
            if loading.loads:
                windows.loading[workload.name] = loading
        else:
            workload.openings = framework.linux_loads(context, package, workload)
        snapshot.workloads.append(workload)

    for extension in find_extensions(context, _setting(context, snapshot)):
        if isinstance(extension, Skip):
            snapshot.skipped.append(extension)
            continue
        workload = extension.workload()
        if windows and windows.python:
            loading = extension.windows_loads(windows.python)
            if loading.loads and not snapshot.gpus.is_absent:  # without a GPU it is used on the CPU
                windows.loading[workload.name] = loading
        else:
            workload.openings = extension.linux_loads()
        snapshot.workloads.append(workload)


def _setting(context: ProbeContext, snapshot: Snapshot) -> Setting:
    """Gather what decides which binaries a package opens. The frameworks must be in the snapshot already."""
    torch = next((workload for workload in snapshot.workloads if workload.name == "torch"), None)
    if torch and torch.cuda.is_unknown:
        torch = None
    searcher = None
    if not snapshot.windows:
        searcher = Searcher(context.reader.files, snapshot.system.loader, snapshot.variables, snapshot.working_folder)

    def is_packaged(soname: str) -> bool:
        if context.python.kind == "conda":
            return bool(context.matrix.library_package(soname, "conda"))
        from cudafix.distros import distro_of  # only a missing library needs it

        return bool(distro_of(snapshot.system, context.matrix).library_package(soname))

    return Setting(torch, snapshot.gpus, searcher, is_packaged)


def _installed_frameworks(context: ProbeContext) -> list[tuple[Package, Workload]]:
    """Read each framework. Where two folders on sys.path hold one, Python imports the first."""
    found: dict[str, tuple[Package, Workload]] = {}
    for package in context.packages:
        name = part_of(package.name, "build") if package.manager == "pip" else ""
        workload = framework_named(name).read(context, package) if name else None
        if not workload:
            continue
        # Of two wheels in one folder, the GPU's is the one to judge, unless it is an empty placeholder.
        is_gpu_wheel = package.name.endswith("-gpu") and bool(package.files)
        if name not in found or (is_gpu_wheel and found[name][1].location == workload.location):
            found[name] = package, workload
    return list(found.values())
