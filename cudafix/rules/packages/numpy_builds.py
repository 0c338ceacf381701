"""framework.package-conflict, where a package was built for NumPy 1 and the environment has NumPy 2."""

from collections.abc import Iterator

from cudafix.faults import new_finding
from cudafix.frameworks.names import PACKAGED
from cudafix.model.findings import Finding
from cudafix.model.numpy_builds import NumpyBuild
from cudafix.model.requirements import name_of
from cudafix.model.snapshot import Package, Workload
from cudafix.model.versions import numbers
from cudafix.model.wording import listing
from cudafix.rules.context import CheckContext
from cudafix.rules.packages.caps import BrokenCaps
from cudafix.rules.packages.conflicts import ID
from cudafix.rules.packages.replacements import to_be_replaced
from cudafix.rules.packages.requirements import pins_of
from cudafix.rules.packages.subjects import WrongBuild, title_of

_LAST_PYTHON_OF_NUMPY_1 = (3, 12)


def numpy_findings(context: CheckContext) -> Iterator[Finding]:
    """Report each build for NumPy 1. A framework that is to be replaced gets its NumPy with the new build."""
    numpy = context.snapshot.wheel("numpy")
    workloads = {workload.name: workload for workload in context.snapshot.workloads}
    for build in context.snapshot.numpy_builds:
        if numpy and build.workload in workloads and build.workload not in to_be_replaced(context):
            yield _finding(context, build, workloads[build.workload], numpy)


def _finding(context: CheckContext, build: NumpyBuild, workload: Workload, numpy: Package) -> Finding:
    title = title_of(workload)
    source = f"{build.binary} was compiled against NumPy 1." if build.binary else "That release predates NumPy 2."
    evidence = [source, _effect(build, workload)]
    obstacle = _obstacle_to_numpy_1(context)
    detail: BrokenCaps | WrongBuild | None = None
    if obstacle:
        evidence.append(obstacle)
        advice = f"Install a release of {workload.title} that is built for NumPy 2."
        if workload.name in PACKAGED:
            detail = WrongBuild(workload)
    else:
        detail = BrokenCaps((_cap(context, workload),))
        advice = f"Install {detail.requirements[0]}. What was built for NumPy 2 also runs on NumPy 1."
    return new_finding(
        ID,
        severity="error" if build.effect == "fails" else "warning",
        subject=f"{title} with numpy {numpy.version}",
        summary=f"{title} is built for NumPy 1, and NumPy {numpy.version} is installed",
        evidence=tuple(evidence),
        advice=advice,
        workloads=(workload.name,),
        detail=detail,
    )


def _effect(build: NumpyBuild, workload: Workload) -> str:
    if build.effect == "fails":
        return "So it cannot be imported."
    if build.effect == "misreads":
        return "It imports, but its pybind11 is older than 2.12 and may misread arrays."
    if workload.name == "torch":
        return 'It imports with a warning. Converting a tensor to an array then fails: "Numpy is not available".'
    return "So that module cannot be imported."


def _obstacle_to_numpy_1(context: CheckContext) -> str:
    """Return a sentence on why NumPy cannot be lowered, or "" if it can."""
    python = context.snapshot.python.value
    if python and numbers(python.version) > _LAST_PYTHON_OF_NUMPY_1:
        return f"NumPy 1 has no build for Python {python.version}."
    dependents = []
    for package in context.snapshot.packages:
        pins = pins_of(context, package, "numpy")
        if any(pin.name == "numpy" and numbers(pin.oldest) >= (2,) for pin in pins):
            dependents.append(f"{package.name} {package.version}")
    return f"Going back to NumPy 1 would break {listing(dependents)}." if dependents else ""


def _cap(context: CheckContext, workload: Workload) -> str:
    """Return the requirement on NumPy. Some frameworks need one that is older still, and do not declare it."""
    pins = context.matrix.pins(workload.name, workload.version)
    undeclared = (pin.requirement for pin in pins if not pin.declared and name_of(pin.requirement) == "numpy")
    return next(undeclared, "numpy<2")
