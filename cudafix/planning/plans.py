"""Turn the solver's solution into a plan."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from compat_matrix import Matrix
from cudafix.actions.base import Manual
from cudafix.actions.plan import Plan, Step
from cudafix.frameworks.caffe import FRAMEWORK, caffe_row
from cudafix.frameworks.companions import paired_release
from cudafix.frameworks.names import COMPANIONS, PACKAGED, TITLES, has_trait
from cudafix.model.notes import Note
from cudafix.model.requirements import describe_bounds
from cudafix.model.versions import major, numbers, series
from cudafix.planning.activation import activation_command
from cudafix.planning.archives import library_folders, merged
from cudafix.planning.caffe import caffe_steps, is_built_by_cudafix, why_no_cudnn
from cudafix.planning.distribution_toolkit import distributions_toolkit_step, takes_distributions_toolkit
from cudafix.planning.driver_installation import install_driver
from cudafix.planning.environments import (
    conda_step,
    creation_steps,
    has_conda_spec,
    new_environment,
    variables_step,
)
from cudafix.planning.glibc import glibc_notes, glibc_steps
from cudafix.planning.package_steps import bounds_on
from cudafix.planning.python_steps import PythonSteps
from cudafix.planning.repositories import plan_of
from cudafix.planning.targets import PlanTarget
from cudafix.planning.toolkits import compiler_steps, conda_specs, cudnn_steps, toolkit_home, toolkit_steps
from cudafix.projects.specs import Spec
from cudafix.solver import reasons
from cudafix.solver.clashes import clashes, platform_obstacle
from cudafix.solver.libraries import accepts_cudnn
from cudafix.solver.request import StackRequest, request_for
from cudafix.solver.search import Search, installed_build
from cudafix.solver.solution import Conflict, Solution
from cudafix.solver.solving import solve
from cudafix.solver.target import Environment
from cudafix.solver.wheels import wheel_name

_OF_NVIDIA = ("repository", "archives", "installer")
_QUOTA = (
    "The environment takes several GB, in the working folder, and so does the installer's cache. If your home has a "
    "quota, run this from a project or scratch folder, and point PIP_CACHE_DIR there too."
)


def plan_stack(specs: Iterable[Spec], target: PlanTarget, matrix: Matrix, *, notes: Sequence[str] = ()) -> Plan:
    """Solve a request and plan its steps. `notes` are the caller's own, such as those on a requirements file."""
    specs = list(specs)
    if _is_caffe_for_cpu(specs, target):
        return _plan_caffe_for_cpu(specs, target, matrix, notes)
    result = solve(specs, target, matrix)
    if isinstance(result, Conflict):
        return Plan(root=target.root, conflicts=result.sentences, notes=tuple(map(Note, notes)))
    # Another package that is asked for may replace the one that is in the way, which only the installer can tell.
    if result.broken and result.environment and all(spec.name == "numpy" for spec in result.request.other_packages):
        builds = " and ".join(build.title for build in result.builds if build.framework not in result.kept)
        conflict = (
            f"{builds} would break what is in {result.environment.prefix}, and so would every other build that fits "
            f"the request: {describe_bounds(result.broken)}."
        )
        return Plan(root=target.root, conflicts=(conflict,), notes=tuple(map(Note, notes)), breaks_packages=True)
    steps, remarks = _steps(result, target, matrix)
    return plan_of(
        target, steps, (), stack_of(result, matrix), [*reasons.reasons(result, target, matrix), *remarks, *notes]
    )


def _is_caffe_for_cpu(specs: Sequence[Spec], target: PlanTarget) -> bool:
    """Whether the request says so, or names nothing else that needs the GPU on a machine that has none."""
    if not any(spec.name == "caffe" for spec in specs):
        return False
    request = request_for(specs, target)
    if any("cpu" in spec.extras for spec in request.specs if spec.name == "caffe"):
        return True
    return request.names("caffe") and not target.gpus and not request.without("caffe").needs_gpu


def _plan_caffe_for_cpu(specs: Sequence[Spec], target: PlanTarget, matrix: Matrix, notes: Sequence[str]) -> Plan:
    request = request_for(specs, target)
    rows = FRAMEWORK.rows(target.os, matrix)
    if request.pins("caffe"):
        rows = [row for row in rows if numbers(row.version) and request.admits("caffe", row.version)]
    if not rows:
        return Plan(root=target.root, conflicts=(f"No release matches {request.wording('caffe')}.",))
    if not any("cpu" in spec.extras for spec in specs):
        notes = ["No NVIDIA GPU is in sight, so this is a CPU_ONLY build. Name one with --gpu for a GPU build.", *notes]
    rest = plan_of(target, (), (), {}, notes)
    if request.without("caffe").needs_gpu:
        rest = plan_stack([spec for spec in specs if spec.name != "caffe"], target, matrix, notes=notes)
    if rest.conflicts:
        return rest
    steps = (*rest.steps, *caffe_steps(rows[0], None, target, matrix))
    return replace(rest, stack={**rest.stack, "caffe": rows[0].version}, steps=steps)


def replace_build(
    framework: str, installed_version: str, target: PlanTarget, matrix: Matrix, *, fixes: tuple[str, ...] = ()
) -> Plan:
    """Plan another build of an installed framework, for the same driver and the same Python."""
    environment = target.environment
    if environment is None or framework not in PACKAGED:
        return Plan(root=target.root, conflicts=(f"cudafix knows no other build of {framework} for this program.",))
    if not environment.python:
        return Plan(root=target.root, conflicts=(f"The Python version of {environment.prefix} is not known.",))
    obstacle = platform_obstacle(target, matrix)
    if obstacle:
        return Plan(root=target.root, conflicts=(obstacle,))
    version = installed_version.partition("+")[0]
    target = replace(target, may_change_driver=False)
    request = StackRequest((Spec(framework), Spec("python", f"=={environment.python}.*")))
    search = Search(request, target, matrix, near={framework: version})
    found = _find_replacement(framework, version, environment, search)
    if isinstance(found, Conflict):
        return Plan(root=target.root, conflicts=found.sentences)
    solution = found.solution
    steps, remarks = _steps(solution, target, matrix)
    if not steps:  # what is installed has this build's numbers but is not this build, or it would work
        steps, remarks = _steps(solution, target, matrix, force=framework)
    notes = [
        *_replacement_notes(found, version, environment, search),
        *remarks,
        *reasons.cudnn_notes(solution, target, matrix),
        *reasons.doubts(solution, target, matrix),
    ]
    return plan_of(target, steps, fixes, stack_of(solution, matrix), notes)


def install_build(framework: str, version: str, cuda: str, target: PlanTarget, matrix: Matrix) -> Plan | None:
    """Plan one release of a framework, for a CUDA such as "12.x", in the present environment and on the present driver.

    Return None if no such build suits the machine, or if it would break another package.
    """
    environment = target.environment
    if environment is None or platform_obstacle(target, matrix):
        return None
    target = replace(target, may_change_driver=False)
    request = StackRequest((Spec(framework, f"=={version}", cuda), Spec("python", f"=={environment.python}.*")))
    solution = Search(request, target, matrix).attempt(environment, keep_driver=bool(target.driver))
    if solution is None or solution.broken:
        return None
    steps, remarks = _steps(solution, target, matrix)
    notes = [*remarks, *reasons.doubts(solution, target, matrix)]
    return plan_of(target, steps, (), stack_of(solution, matrix), notes)


class _Replacement(NamedTuple):
    solution: Solution
    shares_cuda: bool  # with the environment's other frameworks


def _find_replacement(
    framework: str, version: str, environment: Environment, search: Search
) -> _Replacement | Conflict:
    """Keep the framework's version before sharing CUDA with another framework, unless that would break the other."""
    keep_driver = bool(search.target.driver)
    shared = search.attempt(environment, keep_driver=keep_driver)
    only_this = {name: installed for name, installed in environment.frameworks.items() if name == framework}
    unshared = search.attempt(replace(environment, frameworks=only_this), keep_driver=keep_driver)
    if unshared is None:
        return _Replacement(shared, shares_cuda=True) if shared else Conflict(clashes(search))
    harmed = _harmed(unshared, search, environment)
    if harmed and (shared is None or set(harmed) - set(shared.kept)):
        names = " and ".join(TITLES[name] for name in harmed)
        clash = f"No fitting build of {TITLES[framework]} can share NVIDIA's wheels with {names}."
        return Conflict((f"{clash} `cudafix install {framework}` gives it an environment of its own.",))
    if shared:
        only_unshared_keeps_version = unshared.builds[0].version == version and shared.builds[0].version != version
        if harmed or not only_unshared_keeps_version:
            return _Replacement(shared, shares_cuda=True)
    return _Replacement(replace(unshared, environment=environment), shares_cuda=False)


def _replacement_notes(
    found: _Replacement, version: str, environment: Environment, search: Search
) -> Iterator[Note | str]:
    build = found.solution.builds[0]
    if build.version != version:
        change = f"This changes {TITLES[build.framework]} from {version} to {build.version}"
        why = _why_not_version(version, found.solution, search)
        yield Note(f"{change}, the nearest that fits: {why}.", "version-change")
    gpu_builds = [name for name, installed in environment.frameworks.items() if installed.cuda]
    others = [name for name in gpu_builds if name != build.framework]
    if others and not found.shares_cuda:
        titles = " and ".join(TITLES.get(name, name) for name in others)
        yield f"{titles} cannot share this build's CUDA, and may need an environment of its own."
    gpus = search.target.gpus
    if not gpus or not all(gpu.sm for gpu in gpus):
        yield "A GPU's compute capability is not known, so the build was not checked against it."


def _why_not_version(version: str, solution: Solution, search: Search) -> str:
    """Say why no build of the framework's installed version was chosen."""
    builds = search.requested_builds(solution.builds[0].framework)
    found = [reasons.why_not(build, solution, search) for build in builds if build.version == version]
    return "; ".join(found) or "the matrix has no GPU build of it"


def _harmed(solution: Solution, search: Search, environment: Environment) -> list[str]:
    """Return the working frameworks whose cuDNN wheel this solution would replace by one that they cannot use."""
    libraries = solution.libraries
    is_from_torchs_wheels = libraries.channel == "torch" and solution.builds[0].uses_wheels
    if not libraries.cudnn or not (libraries.channel == "wheels" or is_from_torchs_wheels):
        return []
    harmed = []
    for name in search.working_others(environment):
        cuda = environment.frameworks[name].cuda
        known = installed_build(name, search.target, search.matrix)
        if not environment.package(wheel_name("cudnn", cuda, search.matrix)) or (known and not known.cudnn):
            continue
        is_refused = known is not None and not accepts_cudnn(known, libraries.cudnn, search.matrix)
        if is_refused or major(cuda) != major(libraries.cuda):
            harmed.append(name)
    return harmed


def stack_of(solution: Solution, matrix: Matrix) -> dict[str, str]:
    """Return the version of each part of a solution."""
    libraries = solution.libraries
    torch = solution.build("torch")
    cudnn = libraries.cudnn
    if torch and not cudnn:
        cudnn = torch.cudnn
    cudnn = ".".join(cudnn.split(".")[:3])
    stack = {"driver": solution.driver, "cuda": libraries.cuda, "cudnn": cudnn, "python": solution.python}
    stack |= {build.framework: build.label for build in solution.builds}
    if torch:
        for name in filter(solution.request.names, COMPANIONS):
            stack[name] = paired_release(name, torch.version, solution.request.bounds(name), matrix) or ""
            for bound in bounds_on(name, solution):
                if bound.startswith("==") and stack[name].startswith(">"):
                    stack[name] = bound.removeprefix("==")
    for pick in solution.packages:
        if not has_trait(pick.name, "passed-on"):
            stack[pick.release.project] = pick.release.version
    return stack


def _steps(
    solution: Solution, target: PlanTarget, matrix: Matrix, force: str = ""
) -> tuple[list[Step], list[Note | str]]:
    """Return a solution's steps and the notes on them. `force` names a framework to install even if it is there."""
    steps: list[Step] = []
    if solution.new_driver:
        steps += install_driver(solution.new_driver, reasons.driver_reason(solution, target, matrix), target)
    system = _system_steps(solution, target, matrix)
    if target.driver == "":  # it may well work, so replacing it is a person's decision, and holds nothing up
        steps = [*system, *(_by_hand(step) for step in steps if step not in system)]
    else:
        steps += system
    environment_steps, notes = _environment_steps(solution, target, matrix, force, library_folders(steps))
    steps += environment_steps
    libraries = solution.libraries
    for build in solution.builds:
        if not build.package:
            row = caffe_row(build, target.os, matrix)
            steps += caffe_steps(row, libraries, target, matrix)
            if not libraries.cudnn:
                notes.append(why_no_cudnn(row, target, matrix))
    if takes_distributions_toolkit(solution, target, matrix):  # whose nvcc and libraries are found as they are
        return steps, notes
    if solution.compiles:
        notes += glibc_notes(libraries, target, matrix)
    if solution.is_toolkit and libraries.channel in _OF_NVIDIA and target.os == "linux":
        nvcc = f"{toolkit_home(libraries.cuda, target, matrix)}/bin/nvcc"
        notes.append(Note(f"Its nvcc will be {nvcc}; put that folder on PATH.", "shell-setup"))
    folders = library_folders(steps)
    if folders and not solution.python:
        listed = " and ".join(folders)
        notes.append(Note(f"Programs will find its libraries once LD_LIBRARY_PATH holds {listed}.", "shell-setup"))
    return steps, notes


def _by_hand(step: Step) -> Step:
    """Turn a step into a manual one that suggests the same commands."""
    if isinstance(step.action, Manual):
        return step
    return replace(step, action=Manual(tuple(map(tuple, step.action.commands("/")))))


def _system_steps(solution: Solution, target: PlanTarget, matrix: Matrix) -> list[Step]:
    """Return the steps for a toolkit, a cuDNN and a host compiler outside any environment."""
    libraries = solution.libraries
    cuda, cudnn = libraries.cuda, libraries.cudnn
    if takes_distributions_toolkit(solution, target, matrix):
        return [distributions_toolkit_step(cuda)]
    compiles = solution.compiles
    titles = [pick.title for pick in solution.packages if has_trait(pick.name, "needs-toolkit")]
    titles = [*(build.title for build in solution.builds), *titles]
    users, ending = " and ".join(titles), "s" if len(titles) == 1 else ""
    steps: list[Step] = []
    if libraries.channel in _OF_NVIDIA:
        present = target.toolkit(cuda)
        if present is None or (compiles and not present.nvcc):
            reason = f"{users} need{ending} it." if users else "You asked for it."
            steps += toolkit_steps(cuda, reason, target, matrix, request=solution.request)
        if cudnn and series(cudnn) not in map(series, target.cudnns):
            accepted = f", and {users} accept{ending} it" if users else ""
            reason = f"It supports the {reasons.gpus_of(target)}{accepted}."
            steps += cudnn_steps(cudnn, cuda, reason, target, matrix, headers=compiles)
        steps = merged(steps)
    if _builds_caffe(solution, target, matrix):  # whose own steps bring the compiler
        return steps
    if compiles and libraries.channel != "conda" and target.os == "linux":  # conda's nvcc brings its own gcc
        steps += compiler_steps(cuda, target, matrix)
        steps += glibc_steps(libraries, target, matrix)
    return steps


def _builds_caffe(solution: Solution, target: PlanTarget, matrix: Matrix) -> bool:
    caffe = solution.build("caffe")
    if caffe is None:
        return False
    return is_built_by_cudafix(caffe_row(caffe, target.os, matrix), solution.libraries.cuda, target, matrix)


def _environment_steps(
    solution: Solution, target: PlanTarget, matrix: Matrix, force: str, unpacked: list[str]
) -> tuple[list[Step], list[Note | str]]:
    """Return the steps that create or change the Python environment. `unpacked` are folders that it must search."""
    libraries, environment = solution.libraries, solution.environment
    conda = conda_specs(libraries.cuda, libraries.cudnn, matrix) if libraries.channel == "conda" else []
    if not solution.python and (not conda or _builds_caffe(solution, target, matrix)):
        return [], []
    if environment is None or (conda and environment.kind != "conda"):
        environment = new_environment(
            _environment_name(solution), solution.python, target, matrix, needs_conda=bool(conda)
        )
        steps = creation_steps(environment, conda, _why_new(solution, target), target, matrix)
    else:
        steps = _conda_steps(conda, environment)
    if not solution.python:
        return steps, []
    is_new = environment is not solution.environment
    python = PythonSteps(solution, environment, target, matrix, force)
    steps += python.steps(_why_this_build(solution, target, is_new=is_new))
    steps += python.nvcc.steps
    if steps:
        steps += python.variable_steps()
    if unpacked:
        steps.append(variables_step(unpacked, {}, environment))
    notes: list[Note | str] = [*python.notes()]
    if is_new:
        notes += _new_environment_notes(environment, target)
    return steps, notes


def _environment_name(solution: Solution) -> str:
    for pick in solution.packages:
        if not solution.builds or (has_trait(pick.name, "chooses-torch") and not has_trait(pick.name, "on-index")):
            return f"{pick.name}-{series(pick.release.version)}-env"
    for build in solution.builds:
        if build.package:
            return build.environment_name
    return f"cuda-{solution.libraries.cuda}-env"


def _conda_steps(specs: list[str], environment: Environment) -> list[Step]:
    missing = [spec for spec in specs if not has_conda_spec(spec, environment)]
    if not missing:
        return []
    title = f"Install {' and '.join(missing)}"
    return [conda_step(title, reasons.CHANNEL_REASONS["conda"], "install", specs, environment)]


def _new_environment_notes(environment: Environment, target: PlanTarget) -> Iterator[Note]:
    if target.is_login_node:
        yield Note(_QUOTA)
    activation = activation_command(environment, on_windows=target.os == "windows")
    yield Note(f"Afterwards run `{activation}`, then `cudafix verify` in that environment.", "shell-setup")


def _why_this_build(solution: Solution, target: PlanTarget, *, is_new: bool) -> str:
    channel, gpus = solution.libraries.channel, reasons.gpus_of(target)
    if not gpus:
        return reasons.CHANNEL_REASONS[channel]
    if is_new and channel == "conda":  # the step that creates the environment says where CUDA comes from
        return f"This build supports the {gpus}."
    return f"This build supports the {gpus}. {reasons.CHANNEL_REASONS[channel]}"


def _why_new(solution: Solution, target: PlanTarget) -> str:
    present = target.environment
    channel = f" {reasons.CHANNEL_REASONS['conda']}" if solution.libraries.channel == "conda" else ""
    if present is None or not solution.python:
        return f"The stack stays apart from everything else.{channel}"
    if present.kind == "system" and target.os == "windows":
        return f"Other programs may share {present.prefix}, so the stack goes beside it.{channel}"
    if present.kind == "system":
        return f"The system's Python belongs to the distribution, so the stack goes beside it.{channel}"
    if numbers(present.python) != numbers(solution.python):
        return f"{present.prefix} has Python {present.python}, which this stack cannot use.{channel}"
    return f"The stack would break the frameworks in {present.prefix}, which need another CUDA.{channel}"
