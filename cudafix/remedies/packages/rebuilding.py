"""Compile an extension again, against the installed PyTorch."""

from msgspec.structs import replace

from cudafix.actions.building import BuiltFor
from cudafix.actions.plan import Plan, Step
from cudafix.frameworks.names import extensions_with
from cudafix.model.findings import Finding
from cudafix.model.requirements import PipOptions
from cudafix.model.snapshot import Package
from cudafix.model.versions import release, series
from cudafix.planning.builds.recipes import recipe_for
from cudafix.planning.builds.steps import BuildPlanner
from cudafix.planning.builds.wanted import Wanted, from_its_own_source
from cudafix.planning.environments import pip_step
from cudafix.planning.targets import target_for
from cudafix.remedies.steps import advice_step, by_hand, fixing
from cudafix.rules.context import CheckContext
from cudafix.rules.packages.misfits import Misfit
from cudafix.rules.packages.subjects import capabilities, framework
from cudafix.solver.releases import is_newer
from cudafix.solver.target import Environment


def is_mended_by_building(context: CheckContext, fault: Misfit) -> bool:
    name = fault.package.name
    if fault.cause == "cudnn":
        return False
    if fault.cause == "kernels" and any(sm < recipe_for(name).lowest_sm for sm in capabilities(context)):
        return False
    if name in extensions_with("source-only"):
        return True
    wanted = from_its_own_source(context, name)
    return wanted is not None and (fault.cause in ("torch", "abi") or wanted.system.needs_torch)


def rebuild_steps(
    context: CheckContext, finding: Finding, package: Package, environment: Environment, torch_plan: Plan | None
) -> list[Step]:
    """Return the steps that get the build tools, and build a package again. `torch_plan` changes PyTorch first."""
    lowest_sm = recipe_for(package.name).lowest_sm
    if capabilities(context) and max(capabilities(context)) < lowest_sm:
        reason = f"{finding.summary}. No build would help, as it has no kernels for a GPU before sm_{lowest_sm}."
        command = pip_step("", "", "remove", [package.name], environment).action.commands("/")[0]
        return [by_hand(finding, f"Uninstall {package.name}", reason, tuple(command))]
    target, torch = target_for(context), environment.frameworks.get("torch")
    if torch_plan:
        stack = torch_plan.stack
        built_for = BuiltFor(torch=stack["torch"].partition("+")[0], cuda=release(stack["cuda"]), sms=target.sms)
    elif torch and torch.cuda:
        built_for = BuiltFor(torch=torch.version, cuda=torch.cuda, sms=target.sms)
    else:
        return [advice_step(finding, "It can be built only once there is a PyTorch for CUDA.")]
    wanted, why = from_its_own_source(context, package.name), "this is the source that it was installed from"
    if not wanted:
        version, why = _version_to_build(context, package), "PyPI has only its source"
        wanted = Wanted(name=package.name, requirement=f"{package.name}=={version}", version=version)
    wanted = replace(wanted, system=replace(wanted.system, needs_torch=recipe_for(package.name).needs_torch))
    planner = BuildPlanner(built_for, environment, target, context.matrix, context, PipOptions())
    return [fixing(finding, step) for step in planner.steps([wanted], f"{finding.summary}, and {why}.")]


def _version_to_build(context: CheckContext, package: Package) -> str:
    """Keep the installed release, unless it is older than PyTorch, whose headers it may then not compile against."""
    version, platform = package.version.partition("+")[0], target_for(context).platform
    torch = framework(context, "torch")
    matrix = context.matrix
    torches = matrix.package_releases("torch", platform)
    dates = [row.date for row in torches if torch and series(row.version) == series(torch.version)]
    present = matrix.package_release(package.name, version, platform)
    if not present or not dates or present.date >= min(dates):
        return version
    later = [row for row in matrix.package_releases(package.name, platform) if is_newer(row.version, version)]
    since_torch = [row for row in later if row.date >= min(dates)]
    if since_torch:
        return since_torch[0].version
    return later[-1].version if later else version
