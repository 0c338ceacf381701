"""Give builds the right nvcc and host compiler. What is installed comes first, and the system's defaults stay."""

from collections.abc import Iterator

from msgspec.structs import replace

from cudafix.actions.plan import Step
from cudafix.model.activation import VariableEdit
from cudafix.model.findings import Finding
from cudafix.model.toolchain import Nvcc, Toolchain
from cudafix.model.versions import between, major, numbers, release
from cudafix.planning.plans import plan_stack
from cudafix.planning.repositories import install_step
from cudafix.planning.targets import target_for
from cudafix.planning.toolkits import toolkit_home
from cudafix.projects.specs import Spec
from cudafix.remedies.steps import by_hand, fixing
from cudafix.remedies.toolchain.msvc import windows_toolkit_steps
from cudafix.remedies.variables import change_variable
from cudafix.rules.context import CheckContext
from cudafix.rules.driver.installed import driver_version
from cudafix.rules.toolchain.nvcc import WrongCompiler, WrongToolkit, accepts, targets_every_gpu


def usable_nvccs(context: CheckContext) -> list[Nvcc]:
    """List the compilers that target every GPU and build what the driver runs, newest first."""
    driver = driver_version(context).value
    usable = []
    for nvcc in context.snapshot.building.nvccs:
        is_from_wheel = "-packages/" in nvcc.path  # wheels make no whole toolkit
        if not nvcc.version or is_from_wheel or not targets_every_gpu(context, nvcc):
            continue
        if not driver or numbers(driver) >= numbers(context.platform.driver_floor(context.matrix, nvcc.version)):
            usable.append(nvcc)
    return sorted(usable, key=lambda nvcc: numbers(nvcc.version), reverse=True)


def for_wrong_toolkit(context: CheckContext, finding: Finding, fault: WrongToolkit) -> Iterator[Step | str]:
    if context.snapshot.windows:
        return windows_toolkit_steps(context, finding, fault)
    return _linux_toolkit_steps(context, finding, fault)


def _linux_toolkit_steps(context: CheckContext, finding: Finding, fault: WrongToolkit) -> Iterator[Step | str]:
    """Point an environment variable at a toolkit that fits, install one, or unset the variable."""
    toolchain = fault.toolchain
    fitting = [nvcc for nvcc in usable_nvccs(context) if not fault.cuda or major(nvcc.version) == major(fault.cuda)]
    variable = toolchain.chosen_by if toolchain.home else "CUDA_HOME"
    if fitting:
        nvcc = next((nvcc for nvcc in fitting if nvcc.version == release(fault.cuda)), fitting[0])
        yield from point_builds_at(context, finding, toolchain, nvcc)
    elif not fault.is_needed:
        yield change_variable(context, finding, VariableEdit(variable, value=""), "Nothing installed here needs it.")
    else:
        versions = f"=={release(fault.cuda)}.*" if fault.cuda else ""
        yield from install_toolkit(context, finding, versions, variable)


def point_builds_at(context: CheckContext, finding: Finding, toolchain: Toolchain, nvcc: Nvcc) -> Iterator[Step]:
    """Change the environment variables that chose `toolchain`, so that builds take another installed nvcc."""
    variable = toolchain.chosen_by if toolchain.home else "CUDA_HOME"
    reason = f"CUDA {nvcc.version} is installed there, and fits."
    yield change_variable(context, finding, VariableEdit(variable, value=nvcc.home), reason)
    if toolchain.chosen_by == "PATH" and nvcc.home != "/usr":
        edit = VariableEdit("PATH", prepend=(f"{nvcc.home}/bin",))
        yield change_variable(context, finding, edit, "make and CMake take the first nvcc on PATH.")


def install_toolkit(
    context: CheckContext, finding: Finding, versions: str, variable: str, why: str = ""
) -> Iterator[Step | str]:
    """Install a CUDA release that a specifier admits, or any that fits if it is empty. The driver stays."""
    target = replace(target_for(context), may_change_driver=False)
    plan = plan_stack([Spec("cuda", versions)], target, context.matrix)
    yield from (fixing(finding, step) for step in plan.steps)
    yield from plan.conflicts
    cuda = plan.stack.get("cuda")
    if cuda:
        prefixes = (getattr(step.action, "prefix", "") for step in plan.steps)
        home = next(filter(None, prefixes), "") or toolkit_home(cuda, target, context.matrix)
        reason = f"{why} Once it is there, `cudafix repair` can make that permanent for this environment.".strip()
        yield by_hand(finding, f"Set {variable} to {home}, and put its bin first on PATH", reason)


def compiler_for(context: CheckContext, finding: Finding, nvcc: Nvcc) -> tuple[str, list[Step]]:
    """Return the path of a g++ that nvcc accepts, or "" if none is available, and the steps that get one."""
    limit = nvcc.limits.get("gcc", "")
    present = [gcc for gcc in context.snapshot.building.compilers if gcc.family == "gcc" and accepts(nvcc, gcc)]
    if present:
        return max(present, key=lambda compiler: numbers(compiler.version)).path, []
    target = target_for(context)
    packaged = [version for version in (*target.system.other_gccs, target.system.gcc) if version]
    accepted = [version for version in packaged if between(version, "", limit)]
    name = f"g++-{max(accepted, key=numbers)}" if accepted else ""
    package = target.distro.compiler_package(name) if name else ""
    if package:
        reason = f"nvcc {nvcc.version} accepts it. It goes beside the system's compiler, which stays the default."
        return f"/usr/bin/{name}", [fixing(finding, install_step(f"Install {name}", reason, [package], target))]
    reason = (
        f"cudafix knows of none among this system's packages. conda-forge has it as gxx_linux-64={limit}. "
        "Give its path to nvcc with -ccbin or NVCC_CCBIN, to CMake with CUDAHOSTCXX, and to Caffe with CUSTOM_CXX."
    )
    return "", [by_hand(finding, f"Get a g++ {limit} or older", reason)]


def for_wrong_compiler(context: CheckContext, finding: Finding, fault: WrongCompiler) -> Iterator[Step]:
    nvcc, chosen_by = fault.toolchain.nvcc, fault.toolchain.compiler_chosen_by
    path, steps = compiler_for(context, finding, nvcc) if nvcc else ("", [])
    yield from steps
    if path and chosen_by.endswith("_FLAGS"):
        yield by_hand(finding, f"Change -ccbin to {path} in {chosen_by}", "That option overrides NVCC_CCBIN.")
    elif path:
        reason = f"CMake reads CUDAHOSTCXX, and a recent nvcc reads NVCC_CCBIN. Give an older one -ccbin {path}."
        for name in ("CUDAHOSTCXX", "NVCC_CCBIN"):
            yield change_variable(context, finding, VariableEdit(name, value=path), reason)
