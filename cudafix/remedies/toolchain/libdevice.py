"""Install libdevice, and name its folder in XLA_FLAGS."""

from collections.abc import Iterator

from cudafix.actions.plan import Step
from cudafix.model.activation import VariableEdit
from cudafix.model.findings import Finding
from cudafix.model.versions import major
from cudafix.planning.environments import pip_step
from cudafix.planning.targets import target_for
from cudafix.remedies.steps import fixing
from cudafix.remedies.variables import change_variable
from cudafix.rules.context import CheckContext
from cudafix.rules.toolchain.libdevice import FLAG, FLAG_PATTERN, NoLibdevice
from cudafix.solver.wheels import wheel_name, wheel_subfolder


def for_no_libdevice(context: CheckContext, finding: Finding, fault: NoLibdevice) -> Iterator[Step]:
    """Use a libdevice that is here already, or else the one in NVIDIA's compiler wheel."""
    workload, folder = fault.workload, fault.elsewhere
    cuda, environment = workload.cuda.value or "", target_for(context).environment
    if not folder and environment and context.matrix.has_feature("cuda", "nvcc-wheel", cuda):
        name = wheel_name("nvcc", cuda, context.matrix)
        present = environment.package(name)
        wanted = f"{name}=={present.version}" if present else f"{name}=={major(cuda)}.*"
        reason = "It holds libdevice and ptxas."
        step = pip_step(f"Install {name}", reason, "reinstall" if present else "install", [wanted], environment)
        yield fixing(finding, step)
        if not context.matrix.has_feature(workload.name, "finds-nvcc-wheel", workload.version):
            site = context.platform.dirname(workload.location)
            folder = context.platform.join(site, "nvidia", wheel_subfolder("nvcc", cuda, context.matrix))
    if folder:
        others = FLAG_PATTERN.sub("", context.snapshot.variables.get("XLA_FLAGS", "")).strip()
        # XLA splits the variable at spaces, and in double quotes it would take a backslash for an escape.
        value = f"'{folder}'" if " " in folder else folder
        edit = VariableEdit("XLA_FLAGS", value=f"{others} {FLAG}{value}".strip())
        yield change_variable(context, finding, edit, "XLA looks for nvvm/libdevice there.")
