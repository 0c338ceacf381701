"""Give a package the release that suits its environment, the PyTorch that suits it, or a new build."""

from collections.abc import Iterator

from msgspec.structs import replace

from compat_matrix.rows import PackageRelease
from cudafix.actions.packages import TORCH_INDEX
from cudafix.actions.plan import Step
from cudafix.frameworks.names import COMPANIONS, extensions_with
from cudafix.model.findings import Finding
from cudafix.model.versions import series
from cudafix.planning.environments import pip_step
from cudafix.planning.targets import target_for
from cudafix.remedies.packages.realignment import Choice, Realignment, realignment
from cudafix.remedies.packages.rebuilding import is_mended_by_building, rebuild_steps
from cudafix.remedies.packages.torch_addons import companion_steps
from cudafix.remedies.steps import advice_step, by_hand, fixing, pip_steps
from cudafix.rules.context import CheckContext
from cudafix.rules.packages.misfits import Misfit
from cudafix.rules.packages.replacements import to_be_replaced
from cudafix.rules.packages.subjects import framework
from cudafix.solver.releases import installable, objections, placeholders_of
from cudafix.solver.target import Environment


def for_misfit(context: CheckContext, finding: Finding, fault: Misfit) -> Iterator[Step | str]:
    environment = target_for(context).environment
    if not environment:
        return
    if "torch" in to_be_replaced(context):  # a step that named the present PyTorch would bring it back
        reason = f"{finding.summary}. Which release suits depends on the PyTorch that replaces this one."
        yield by_hand(finding, "Run `cudafix repair` again once PyTorch is replaced", reason)
        return
    package, decided = fault.package, realignment(context)
    if decided.torch_plan:
        # Every finding gets these same steps, so a plan holds them once.
        yield from (fixing(finding, step) for step in decided.torch_plan.steps)
        yield from decided.torch_plan.note_texts
        yield _why_torch_changes(decided)
        for release in decided.releases.values():
            yield from _release_steps(context, finding, release, decided, environment)
        if package.name in decided.served or package.name in decided.releases:
            return
    if package.name in decided.releases:
        yield from _release_steps(context, finding, decided.releases[package.name], decided, environment)
    elif package.name in COMPANIONS and fault.cause != "kernels":
        yield from companion_steps(context, finding, package)
    elif context.matrix.has_feature(package.name, "placeholder-on-pypi", package.version):
        yield _placeholder_step(context, finding, package.name, environment)
    elif is_mended_by_building(context, fault):
        yield from rebuild_steps(context, finding, package, environment, decided.torch_plan)
    else:
        steps = _index_steps(context, finding, fault, environment)
        yield from steps or [_dead_end(context, finding, fault, environment)]


def _why_torch_changes(decided: Realignment) -> str:
    names = " and ".join(name for name in (*decided.served, *decided.releases) if name not in COMPANIONS)
    return f"This changes PyTorch to {decided.torch}, which is the smallest change that suits {names or 'its add-ons'}."


def _release_steps(
    context: CheckContext, finding: Finding, release: PackageRelease, decided: Realignment, environment: Environment
) -> Iterator[Step | str]:
    """Install a release. PyTorch is named too, so that the installer stops sooner than replace it."""
    requirements = [f"{release.project}=={release.version}"]
    reason = "It is the newest release that suits this environment."
    if decided.torch:
        requirements.append(f"torch=={decided.torch}")
        reason = f"It suits this environment and its PyTorch {decided.torch}, which is named so that it stays."
    title = f"Install {release.project} {release.version}"
    yield fixing(finding, pip_step(title, reason, "install", requirements, environment))
    for name in placeholders_of(release, context.matrix):
        present = environment.package(name)
        if not present or context.matrix.has_feature(name, "placeholder-on-pypi", present.version):
            yield _placeholder_step(context, finding, name, environment)
    if "architectures" in release.unverified:
        yield f"The matrix does not list the GPU architectures of {release.project} {release.version}."


def _placeholder_step(context: CheckContext, finding: Finding, name: str, environment: Environment) -> Step:
    """Leave the real build to the user, since the matrix does not know which of its releases suits which PyTorch."""
    torch = framework(context, "torch")
    cuda = series(torch.cuda.value or "") if torch else ""
    index = f"{TORCH_INDEX}/cu{cuda.replace('.', '')}"
    command = pip_step("", "", "reinstall", [name], environment, index).action.commands("/")[-1]
    reason = (
        f"PyPI's {name} is empty, so the operators in it are missing until then. This command takes the newest; "
        f"for an older PyTorch, pin the release that {name}'s compatibility table names."
    )
    return by_hand(finding, f"Install {name} from PyTorch's index", reason, tuple(command))


def _index_steps(context: CheckContext, finding: Finding, fault: Misfit, environment: Environment) -> list[Step]:
    """Take the build that PyTorch's index has for its own variants of torch, where PyPI's is for another CUDA."""
    name, torch = fault.package.name, environment.package("torch")
    label = torch.version.partition("+")[2] if torch else ""
    if not torch or not label.startswith("cu") or name not in extensions_with("on-index") or fault.cause == "kernels":
        return []
    choice = Choice(context, environment)
    around = choice.surroundings(fault, torch.version, "", choice.bounds_without({name}))
    for release in installable(name, around, context.matrix):
        build_there = replace(release, cuda=(), architectures=())  # the matrix has those of PyPI's build
        if release.torch and not any(objections(build_there, around, context.matrix)):
            title = f"Install {name} {release.version} from PyTorch's index"
            reason = f"{finding.summary}. The build there is made for torch {torch.version}."
            wanted = [f"{name}=={release.version}"]
            return list(pip_steps(context, finding, title, reason, "reinstall", wanted, f"{TORCH_INDEX}/{label}"))
    return []


def _dead_end(context: CheckContext, finding: Finding, fault: Misfit, environment: Environment) -> Step:
    """Say that no release will do, and what speaks against the newest."""
    package = fault.package
    choice = Choice(context, environment)
    around = choice.surroundings(fault, choice.torch, choice.cuda, choice.bounds_without({package.name}))
    releases = installable(package.name, around, context.matrix)
    if not releases:
        return advice_step(finding, f"The matrix has no wheels of {package.name} for this Python and platform.")
    reason = f"{finding.summary}, and the matrix of {context.matrix.date} has no release that is known to suit."
    against = list(objections(releases[0], around, context.matrix))
    if against:
        reason += f" The newest is {releases[0].version}: {'; '.join(against)}."
    title = f"Build {package.name} from source for this environment, or uninstall it"
    if fault.cause == "kernels":
        title = f"Run {package.name} on another GPU, or build it from source for this one"
    return by_hand(finding, title, reason)
