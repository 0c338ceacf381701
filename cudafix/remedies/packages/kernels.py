"""Let a package's PTX be compiled: with NVIDIA's forward-compatibility package, or else a newer driver."""

from collections.abc import Iterator

from cudafix.actions.plan import Step
from cudafix.model.activation import VariableEdit
from cudafix.model.findings import Finding
from cudafix.planning.driver_installation import driver_steps
from cudafix.planning.repositories import install_step, repository_steps
from cudafix.planning.targets import target_for
from cudafix.remedies.driver.device_manager import windows_driver_steps
from cudafix.remedies.steps import fixing, parts_of
from cudafix.remedies.variables import change_variable
from cudafix.rules.context import CheckContext
from cudafix.rules.driver.state import driver_libraries
from cudafix.rules.packages.kernels import PtxTooNew
from cudafix.solver.drivers import forward_compatibility_package


def for_ptx_too_new(context: CheckContext, finding: Finding, fault: PtxTooNew) -> Iterator[Step | str]:
    """Take the smallest fix that there is. The driver comes last, as it needs a reboot."""
    if not fault.cuda:
        return
    steps = _forward_compatibility_steps(context, finding, fault.cuda)
    if steps:
        yield from steps
    elif context.snapshot.windows:
        yield from windows_driver_steps(context, finding, fault.cuda)
    else:
        yield from parts_of(driver_steps(fault.cuda, target_for(context), context.matrix, fixes=(finding.id,)))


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
