"""Fix PTX that is too new: with another release, NVIDIA's forward-compatibility package, or else a newer driver."""

from collections.abc import Iterator

from cudafix.actions.plan import Step
from cudafix.frameworks.names import COMPANIONS
from cudafix.model.activation import VariableEdit
from cudafix.model.findings import Finding
from cudafix.model.versions import numbers
from cudafix.planning.driver_installation import driver_steps
from cudafix.planning.repositories import install_step, repository_steps
from cudafix.planning.targets import target_for
from cudafix.remedies.driver.device_manager import windows_driver_steps
from cudafix.remedies.packages.realignment import Choice
from cudafix.remedies.steps import fixing, parts_of, pip_steps
from cudafix.remedies.variables import change_variable
from cudafix.rules.context import CheckContext
from cudafix.rules.driver.state import driver_libraries
from cudafix.rules.packages.kernels import PtxTooNew
from cudafix.rules.packages.misfits import Misfit
from cudafix.rules.packages.replacements import to_be_replaced
from cudafix.solver.drivers import forward_compatibility_package
from cudafix.solver.releases import replacement


def for_ptx_too_new(context: CheckContext, finding: Finding, fault: PtxTooNew) -> Iterator[Step | str]:
    """Take the smallest fix that there is. The driver comes last, as it needs a reboot."""
    steps = _other_release_steps(context, finding, fault)
    if not steps and fault.cuda:
        steps = _forward_compatibility_steps(context, finding, fault.cuda)
    if steps or not fault.cuda:
        yield from steps
    elif context.snapshot.windows:
        yield from windows_driver_steps(context, finding, fault.cuda)
    else:
        yield from parts_of(driver_steps(fault.cuda, target_for(context), context.matrix, fixes=(finding.id,)))


def _other_release_steps(context: CheckContext, finding: Finding, fault: PtxTooNew) -> list[Step]:
    """Return the step to a release that suits this PyTorch and has no PTX that is too new; none if there is none."""
    package, environment = fault.package, target_for(context).environment
    if not environment or package.name in COMPANIONS or environment.package(package.name, "conda"):
        return []
    if "torch" in to_be_replaced(context):
        return []
    choice = Choice(context, environment)
    bounds = choice.bounds_without({package.name})
    around = choice.surroundings(Misfit(package, "kernels"), choice.torch, choice.cuda, bounds)
    release = replacement(package.name, package.version, around, context.matrix)
    # The matrix describes a release's main library, and the PTX at fault may be in another. So it must have some PTX
    # which shows that its nvcc was old enough.
    if not release or not release.ptx or numbers(release.ptx) > numbers(fault.newest_isa):
        return []
    requirements = [f"{release.project}=={release.version}"]
    if choice.torch:
        requirements.append(f"torch=={choice.torch}")
    title = f"Install {release.project} {release.version}"
    reason = f"Its PTX is of version {release.ptx}, which this driver compiles."
    return list(pip_steps(context, finding, title, reason, "install", requirements))


def _forward_compatibility_steps(context: CheckContext, finding: Finding, cuda: str) -> list[Step]:
    """Return the steps that give this environment a newer libcuda on the same driver; none where that cannot work."""
    target = target_for(context)
    package = forward_compatibility_package(cuda, target, context.matrix)
    if not package or target.is_jetson or not target.distro.repository():
        return []
    folder = f"/usr/local/cuda-{cuda}/compat"
    if any(library.real.startswith(f"{folder}/") for library in driver_libraries(context)):
        return []
    steps = []
    if not context.files.is_file(f"{folder}/libcuda.so.1"):
        reason = f"On data-centre GPUs it compiles CUDA {cuda}'s PTX with the driver as it is, and needs no reboot."
        steps = [*repository_steps(target), install_step(f"Install {package}", reason, [package], target)]
    edit = VariableEdit("LD_LIBRARY_PATH", prepend=(folder,))
    reason = f"The libcuda in it compiles CUDA {cuda}'s PTX. Take it out again when you update the driver."
    return [*(fixing(finding, step) for step in steps), change_variable(context, finding, edit, reason)]
