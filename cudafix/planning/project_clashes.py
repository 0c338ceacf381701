"""Name the lines of a project's files that clash with the machine, and judge the builds that a file has chosen."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from compat_matrix import Matrix
from cudafix.actions.plan import Plan
from cudafix.frameworks.names import COMPANIONS, FRAMEWORKS, extensions_with
from cudafix.model.errors import UsageError
from cudafix.model.notes import Note
from cudafix.model.versions import major, numbers
from cudafix.model.wording import listing
from cudafix.projects.conda import split_match_spec
from cudafix.projects.contents import BaseImage, Line, Origin
from cudafix.projects.project import Project
from cudafix.projects.specs import BUILT_ON, Spec
from cudafix.solver.builds import builds_of
from cudafix.solver.drivers import forward_compatibility_package
from cudafix.solver.request import StackRequest, request_for
from cudafix.solver.search import Search
from cudafix.solver.target import Target, gpu_title

_MOST_CLASHES = 12
_CONDA_RUNTIMES = {"Windows": r"vc|vc\d+_runtime|vs\d+_runtime|ucrt", "Linux": r"libgcc-ng|libstdcxx-ng"}


def chosen_builds(project: Project, target: Target, matrix: Matrix) -> list[Origin]:
    """Return the build of torch that a lock file or a Dockerfile gets without naming it: PyPI's."""
    line = _torch_from_pypi(project, target)
    if line is None:
        return []
    request = request_for(project.specs, target)
    is_pinned = line.name == "torch" and line.pinned_version
    version = line.pinned_version if is_pinned else _newest_torch(request, target, matrix)
    for build in builds_of("torch", target, matrix):
        if build.on_pypi and version and Spec("torch", f"=={version}").admits(build.version):
            return [Origin(Spec("torch", f"=={build.version}", build.cudas[0], line.marker), line.where)]
    return []


def onnxruntime_of_index(project: Project) -> list[Spec]:
    """Return the build that one of Microsoft's indexes selects. They hold PyPI's versions, for another CUDA."""
    own = [line.index_url for line in project.requirements if line.name == "onnxruntime-gpu"]
    addresses = (*own, project.options.index_url, *project.options.extra_index_urls)
    found = re.search(r"/onnxruntime-cuda-(\d+)/", " ".join(addresses))
    lines = [spec for spec in project.specs if spec.name == "onnxruntime" and not spec.distribution]
    return [Spec(spec.name, cuda=f"{found[1]}.x", marker=spec.marker) for spec in lines if found]


def _newest_torch(request: StackRequest, target: Target, matrix: Matrix) -> str:
    """Return the release that pip takes for a request. It knows neither the GPUs nor the driver."""
    anywhere = replace(target, gpus=(), driver="", may_change_driver=True, environment=None)
    solution = Search(request, anywhere, matrix).best()
    return next((build.version for build in solution.builds if build.framework == "torch"), "") if solution else ""


def _torch_from_pypi(project: Project, target: Target) -> Line | None:
    """Return the line by which PyPI's torch is installed, if the file leaves no doubt of that and of its version."""
    if project.kind == "requirements" and not project.is_locked:
        return None
    request = request_for(project.specs, target)
    if any(spec.cuda[-1:].isdigit() for spec in request.specs if spec.name in ("torch", *COMPANIONS)):
        return None
    if any(line.name == "torch" for line in on_target(project.without_cuda, project, target)):
        return None
    lines = on_target(project.requirements, project, target)
    torch = [line for line in (*lines, *project.constraints) if line.name == "torch"]
    pinned = [line for line in torch if line.pinned_version]
    if pinned and "torch" in request.frameworks:
        return pinned[0]
    is_condas = project.conda is not None and any(origin.spec.name == "torch" for origin in project.origins)
    if project.unjudged or project.is_locked or (is_condas and not torch):
        return None
    bringing = [line for line in lines if line.name in ("torch", *COMPANIONS) or BUILT_ON.get(line.name) == "torch"]
    return min(bringing, key=lambda line: line.name != "torch", default=None)


def on_target(lines: Sequence[Line], project: Project, target: Target) -> list[Line]:
    """Return the lines whose markers hold, for the Python that the solver judges the project's markers by."""
    pythons = [spec for spec in project.specs if spec.name == "python"]
    marked = [Spec(f"line-{position}", marker=line.marker) for position, line in enumerate(lines)]
    holding = {spec.name for spec in request_for([*pythons, *marked], target).specs}
    return [line for line, spec in zip(lines, marked, strict=True) if spec.name in holding]


def judged(plan: Plan, project: Project, target: Target, matrix: Matrix) -> Plan:
    """Return the plan with the lines behind its conflicts, or with the clashes that the solver does not see."""
    clashes = [*_builds_without_cuda(project, target, matrix), *_export_of_another_system(project, target)]
    notes = list(plan.notes)
    for image in project.images:
        for sentence, is_clash in _image_troubles(image, project, target, matrix):
            if is_clash:
                clashes.append(sentence)
            else:
                notes.append(Note(sentence))
    if plan.conflicts and not plan.breaks_packages:
        clashes += _clashing_lines(project, target, matrix)
    if project.kind == "dockerfile" and not clashes and not plan.conflicts:
        _require_known_builds(project, target)
        notes += _notes_on_libraries(project, target)
    if not clashes:
        return replace(plan, notes=tuple(notes))
    if not plan.conflicts:  # its notes are on a stack that the file does not get
        return Plan(root=plan.root, conflicts=tuple(clashes), notes=tuple(map(Note, project.notes)))
    return replace(plan, conflicts=(*clashes, *plan.conflicts), notes=tuple(notes))


def _require_known_builds(project: Project, target: Target) -> None:
    """Refuse to pass a Dockerfile in which a line that cannot be read may choose a framework's build."""
    request = request_for(project.specs, target)
    chosen = {spec.name for spec in request.specs if spec.cuda or spec.versions.startswith("==")}
    if chosen & set(COMPANIONS):
        chosen.add("torch")
    for name in request.frameworks if project.unjudged else ():
        if name not in chosen:
            hint = f"Pin {name} in the Dockerfile, or run `cudafix check` in the built image."
            raise UsageError(f"{project.unjudged[0]} So its build of {name} is not known.", hint)
        packages = (name, *COMPANIONS) if name == "torch" else (name,)
        package = next((each for each in packages if each in project.unsettled), "")
        if package:
            hint = f"Pin {package} in a command after that line, or run `cudafix check` in the built image."
            raise UsageError(f"{project.unsettled[package]} It may replace the {package} before it.", hint)


def _notes_on_libraries(project: Project, target: Target) -> list[Note]:
    """Return a note if a Dockerfile's framework has no CUDA libraries, unless its system packages bring them."""
    request = request_for(project.specs, target)
    frameworks = request.frameworks or request.gpu_packages
    in_image = any(image.has_libraries for image in project.images) or project.conda or project.unjudged
    if in_image or "torch" in frameworks or any(map(_brings_cuda, project.requirements)):
        return []
    lines = [line for line in project.requirements if line.name.startswith(tuple(frameworks))]
    return [
        Note(f"Not judged: {line.where} installs {line.name}, and no line that was read brings CUDA's libraries.")
        for line in lines[:1]
    ]


def _brings_cuda(line: Line) -> bool:
    has_extra = any(extra.startswith(("cu", "and-cuda", "gpu")) for extra in line.requirement.extras)
    return has_extra or line.name.startswith(("nvidia-", "jax-cuda")) or "+cu" in line.pinned_version


def _cpu_only_line(project: Project, target: Target) -> Line | None:
    """Return a Dockerfile's line for its only framework, if that is JAX's or ONNX Runtime's package for the CPU."""
    frameworks = request_for(project.specs, target).frameworks
    if project.kind != "dockerfile" or project.unjudged or project.sources:
        return None
    lines = on_target(project.requirements, project, target)
    for_the_gpu = {"jax": any(map(_brings_cuda, lines))}
    for_the_gpu["onnxruntime"] = any(line.name == "onnxruntime-gpu" for line in lines)
    return next((line for line in lines if frameworks == [line.name] and not for_the_gpu.get(line.name, True)), None)


def _builds_without_cuda(project: Project, target: Target, matrix: Matrix) -> Iterator[str]:
    for line in filter(None, [*on_target(project.without_cuda, project, target), _cpu_only_line(project, target)]):
        yield f"{line.where} takes a build of {line.name} that has no CUDA."
    torch = _torch_from_pypi(project, target)
    if torch is None or chosen_builds(project, target, matrix):
        return
    request = request_for(project.specs, target)
    is_known = any(request.admits("torch", build.version) for build in builds_of("torch", target, matrix))
    if is_known and ((torch.name == "torch" and torch.pinned_version) or target.os == "windows"):
        yield f"{torch.where} takes torch from PyPI, whose build for {target.platform} has no CUDA."


def _export_of_another_system(project: Project, target: Target) -> Iterator[str]:
    """Yield a clash if the conda packages include the runtime of another operating system, as an export's do."""
    specs = project.conda.specs if project.conda else ()
    names = [split_match_spec(spec)[0] for spec in specs if project.conda and spec not in project.conda.markers]
    for system, runtime in _CONDA_RUNTIMES.items():
        foreign = [name for name in names if re.fullmatch(runtime, name)]
        if foreign and system.lower() != target.os:
            yield (
                f"The conda packages were exported on {system}, and conda has {listing(foreign[:3])} only for that. "
                "Give -r another of the project's files, or what `conda env export --from-history` writes there."
            )


def _image_troubles(image: BaseImage, project: Project, target: Target, matrix: Matrix) -> Iterator[tuple[str, bool]]:
    """Yield a sentence for each way in which a base image's CUDA does not suit, and whether that is fatal."""
    start = f"{image.where} starts from CUDA {image.cuda}"
    branch = matrix.driver_branch(target.driver) if target.driver else None
    floor = matrix.driver_floor(image.cuda, target.driver_os)
    if branch and floor and major(floor) > branch.branch:
        sentence = f"{start}, which needs driver {floor}; the driver is {target.driver}."
        is_liftable = bool(forward_compatibility_package(image.cuda, target, matrix))
        yield sentence + (" The image's own cuda-compat may serve." if is_liftable else ""), not is_liftable
    elif branch and numbers(branch.cuda) < numbers(image.cuda):
        yield f"{start}, and driver {target.driver} is of CUDA {branch.cuda}: the container may refuse to start.", False
    request = request_for(project.specs, target)
    compiles = image.has_nvcc and any(map(request.names, extensions_with("source-only")))
    for gpu in target.gpus:
        if gpu.sm and request.frameworks and matrix.cuda_runs_on(image.cuda, gpu.sm) is False:
            unharmed = "" if compiles else " Wheels that bring their own CUDA are not affected."
            yield f"{start}, which cannot target the {gpu_title(gpu)}.{unharmed}", compiles


def _clashing_lines(project: Project, target: Target, matrix: Matrix) -> Iterator[str]:
    """Yield a sentence for each smallest set of lines that no stack meets."""
    from_pypi = chosen_builds(project, target, matrix)
    origins = list(dict.fromkeys([*project.origins, *from_pypi]))
    from_files = {origin.spec for origin in origins}
    fixed = [spec for spec in project.specs if spec not in from_files] + onnxruntime_of_index(project)
    request = request_for(project.specs, target)
    fixed += [Spec(name) for name in request.frameworks]
    # A pin admits builds that no open request gets. Leaving it out must not put the blame on another line.
    pinned = {name: "9999" for name in request.frameworks if request.pins(name)}

    def fails(some: Sequence[Origin]) -> bool:
        with suppress(UsageError):
            narrowed = request_for([*fixed, *(origin.spec for origin in some)], target)
            return Search(narrowed, target, matrix, near=pinned, is_relaxing=True).best() is None
        return False

    if fails([]):  # whatever their versions, the frameworks do not suit
        named = [origin for origin in origins if origin.spec.name in FRAMEWORKS and origin.spec in request.specs]
        if named and not any(map(request_for(fixed, target).pins, FRAMEWORKS)):
            yield _sentence(named, from_pypi)
        return
    for _ in range(_MOST_CLASHES):
        if not fails(origins):
            return
        clash = _smallest_failing([], origins, fails)
        yield _sentence(clash, from_pypi)
        lines = {origin.where for origin in clash}
        names = {origin.spec.name for origin in clash}
        origins = [origin for origin in origins if origin.where not in lines or origin.spec.name not in names]


def _smallest_failing(
    kept: list[Origin], candidates: list[Origin], fails: Callable[[Sequence[Origin]], bool]
) -> list[Origin]:
    """Return a smallest part of `candidates` that fails beside `kept`, by halving. All of them together do."""
    if len(candidates) == 1:
        return candidates
    first, second = candidates[: len(candidates) // 2], candidates[len(candidates) // 2 :]
    for half in (first, second):
        if fails([*kept, *half]):
            return _smallest_failing(kept, half, fails)
    of_first = _smallest_failing([*kept, *second], first, fails)
    return [*of_first, *_smallest_failing([*kept, *of_first], second, fails)]


def _sentence(origins: Sequence[Origin], from_pypi: Sequence[Origin]) -> str:
    parts: list[str] = []
    for origin in origins:
        wording = StackRequest((origin.spec,)).wording(origin.spec.name)
        verb = "gets PyPI's" if origin in from_pypi else "asks for"
        where = origin.where[0].lower() + origin.where[1:] if parts else origin.where
        parts.append(f"{where} {verb} {wording}")
    ending = "which cannot work here" if len(parts) == 1 else "which cannot work together here"
    return f"{', and '.join(parts)}, {ending}."
