"""Compile an extension again, against the installed PyTorch."""

from cudafix.actions.building import BuiltFor
from cudafix.actions.plan import Step
from cudafix.frameworks.names import extensions_with
from cudafix.model.findings import Finding
from cudafix.model.requirements import PipOptions
from cudafix.model.snapshot import Package
from cudafix.model.versions import series
from cudafix.planning.builds.recipes import recipe_for
from cudafix.planning.builds.steps import BuildPlanner
from cudafix.planning.builds.wanted import Wanted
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
    if name not in extensions_with("source-only") or fault.cause == "cudnn":
        return False
    return fault.cause != "kernels" or all(sm >= recipe_for(name).lowest_sm for sm in capabilities(context))


def rebuild_steps(context: CheckContext, finding: Finding, package: Package, environment: Environment) -> list[Step]:
    """Return the steps that get the build tools, and build a package again."""
    torch = environment.frameworks.get("torch")
    if not torch or not torch.cuda:
        return [advice_step(finding, "It can be built only once there is a PyTorch for CUDA.")]
    lowest_sm = recipe_for(package.name).lowest_sm
    if capabilities(context) and max(capabilities(context)) < lowest_sm:
        reason = f"{finding.summary}. No build would help, as it has no kernels for a GPU before sm_{lowest_sm}."
        command = pip_step("", "", "remove", [package.name], environment).action.commands("/")[0]
        return [by_hand(finding, f"Uninstall {package.name}", reason, tuple(command))]
    target, version = target_for(context), _version_to_build(context, package)
    built_for = BuiltFor(torch=torch.version, cuda=torch.cuda, sms=target.sms)
    planner = BuildPlanner(built_for, environment, target, context.matrix, context, PipOptions())
    wanted = Wanted(name=package.name, requirement=f"{package.name}=={version}", version=version)
    steps = planner.steps([wanted], f"{finding.summary}, and PyPI has only its source.")
    return [fixing(finding, step) for step in steps]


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
