"""driver.too-old: the driver cannot run the CUDA release that something was built for."""

from collections.abc import Iterator

from msgspec import Struct

from cudafix.faults import new_finding
from cudafix.frameworks.names import built_for
from cudafix.model.facts import Fact
from cudafix.model.findings import Finding
from cudafix.model.snapshot import Skip, Workload
from cudafix.model.versions import major, numbers, release
from cudafix.rules.context import CheckContext
from cudafix.rules.driver.installed import driver_for, driver_version


class TooOld(Struct, frozen=True):
    workload: Workload | None  # None for a toolkit
    cuda: str
    driver: str


def driver_cuda(context: CheckContext, driver: str) -> str | None:
    """Return the newest CUDA release that a driver was made for."""
    nvml = context.snapshot.driver.nvml.value
    if nvml and nvml.cuda and nvml.driver == driver:
        return nvml.cuda
    return context.matrix.cuda_of_driver(driver)


def too_old_findings(context: CheckContext) -> Iterator[Finding | Skip]:
    """Judge the driver against each workload's CUDA, or with no workload, against the toolkits."""
    for workload, driver in drivers_of_workloads(context):
        if not workload.cuda.value or _needs_no_more_than_its_framework(context, workload):
            continue
        if driver.value:
            title = f"{workload.title} {workload.version}".strip()
            yield from _judge(context, workload, title, workload.cuda.value, driver.value)
        elif driver.is_unknown:
            yield Skip("driver.too-old", f"the driver's version is not known: {driver.origin}")
    if context.snapshot.workloads:
        return
    # A toolkit matters only for what it builds, so it counts when it is all there is and none other would do.
    cudas = toolkit_versions(context)
    finding = toolkit_too_new(context, min(cudas, key=numbers)) if cudas else None
    if finding:
        yield finding


def toolkit_too_new(context: CheckContext, cuda: str) -> Finding | None:
    """Return the finding that the driver cannot run what this toolkit builds, if that is so."""
    driver, cuda = driver_version(context).value, release(cuda)
    return next(_judge(context, None, f"the CUDA {cuda} toolkit", cuda, driver), None) if driver else None


def _needs_no_more_than_its_framework(context: CheckContext, workload: Workload) -> bool:
    """Tell whether any driver that runs an extension's framework also runs the extension's CUDA libraries."""
    for other in context.snapshot.workloads:
        if other.name == workload.on_top_of and other.cuda.value:
            return major(workload.cuda.value or "") <= major(other.cuda.value)
    return False


def drivers_of_workloads(context: CheckContext) -> list[tuple[Workload, Fact[str]]]:
    """Pair each workload with its driver. On Linux that is the libcuda which it loads, and may differ between them."""
    if context.has_files and context.platform.name == "linux":
        return [(workload, driver_for(context, process)) for workload, process in context.processes]
    return [(workload, driver_version(context)) for workload in context.snapshot.workloads]


def toolkit_versions(context: CheckContext) -> list[str]:
    """List the versions of the toolkits that a build could use."""
    snapshot = context.snapshot
    if snapshot.windows and snapshot.building.caffe:  # its configuration picks its own
        from cudafix.rules.driver.limits import needed_cudas

        return needed_cudas(context)
    return [toolkit.version.value for toolkit in snapshot.toolkits if toolkit.version.value and toolkit.nvcc]


def _judge(context: CheckContext, workload: Workload | None, title: str, cuda: str, driver: str) -> Iterator[Finding]:
    floor = context.platform.driver_floor(context.matrix, cuda)
    runs = driver_cuda(context, driver) or ""
    is_below_floor = bool(floor) and numbers(driver) < numbers(floor)
    # A release that is newer than the matrix has no floor, but the driver's own major still tells.
    is_of_earlier_major = not floor and bool(runs) and major(runs) < major(cuda)
    if is_below_floor or is_of_earlier_major:
        yield _too_old(context, title, TooOld(workload, cuda, driver), floor, runs)
    elif workload and _is_same_family(context, runs, cuda) and numbers(runs) < numbers(cuda)[:2]:
        yield new_finding(
            "driver.minor-compatibility",
            severity="info",
            subject=title,
            evidence=(
                f"It is built for CUDA {cuda}, and driver {driver} for {runs}. That works, "
                "except for compiling newer PTX (error 222).",
            ),
            values={"title": title},
            workloads=(workload.name,),
        )


def _too_old(context: CheckContext, title: str, fault: TooOld, floor: str, runs: str) -> Finding:
    workload = fault.workload
    who = f"{title} is built for CUDA {built_for(workload)}, which" if workload else f"What {title} builds"
    needs = f"needs driver {floor} or newer" if floor else "needs a newer driver"
    finding = new_finding(
        "driver.too-old",
        severity="error" if workload else "warning",
        subject=title,
        evidence=(f"{who} {needs}.", _what_it_runs(context, fault, runs)),
        values={"title": title},
        advice=_advice(context, workload),
        workloads=(workload.name,) if workload else (),
        detail=fault,
    )
    if context.snapshot.windows:
        from cudafix.rules.driver.device_manager import with_limits

        return with_limits(context, finding)
    return finding


def _is_same_family(context: CheckContext, first: str, second: str) -> bool:
    """Tell whether two CUDA releases share their drivers, by minor-version compatibility."""
    return major(first) == major(second) and context.matrix.has_minor_compatibility(first)


def _what_it_runs(context: CheckContext, fault: TooOld, runs: str) -> str:
    # A driver just below the floor may show the very major that it is too old for, which would only confuse.
    if not runs or _is_same_family(context, runs, fault.cuda):
        return f"The driver is {fault.driver}."
    if context.matrix.has_minor_compatibility(runs):
        later = f"later {major(runs)}.x releases by minor-version compatibility"
        return f"Driver {fault.driver} runs CUDA up to {runs}, and {later}."
    return f"Driver {fault.driver} runs CUDA up to {runs}."


def _advice(context: CheckContext, workload: Workload | None) -> str:
    if workload and workload.package:
        return (
            f"Install a build of {workload.title} that this driver runs, which needs no reboot; or else a newer driver."
        )
    if context.snapshot.windows:
        from cudafix.rules.driver.device_manager import install_advice

        return install_advice(context)
    return "Update the driver through whatever installed it, or build for an older CUDA."
