"""Explain which facts keep a request from being met."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from compat_matrix import Matrix, coverage
from cudafix.frameworks.builds import Build
from cudafix.frameworks.names import COMPANIONS, PACKAGED, TITLES
from cudafix.model.versions import numbers, series
from cudafix.solver.builds import builds_of
from cudafix.solver.drivers import choose_driver, drives_every_gpu, why_no_driver
from cudafix.solver.search import Search, runs_on
from cudafix.solver.target import Target, gpu_title

_MOST_LISTED = 8


def platform_obstacle(target: Target, matrix: Matrix) -> str:
    """Say why no stack can be planned for this kind of machine, if that is so."""
    if target.is_jetson:
        return "A Jetson takes its driver, CUDA and frameworks from JetPack, whose builds the matrix does not list."
    for gpu in target.gpus:
        if target.wsl and gpu.sm and not matrix.gpu_has_feature("wsl", gpu.sm):
            return f"WSL supports Pascal (sm_60) and newer, not the {gpu_title(gpu)}."
    return ""


def clashes(search: Search) -> tuple[str, ...]:
    """Return a sentence for each part of the request that fails by itself, or else one on how the parts disagree."""
    request, target, matrix = search.request, search.target, search.matrix
    found = [framework_clash(name, search) for name in request.frameworks]
    if request.names("cuda") or not request.frameworks:
        found.append(_cuda_clash(search))
    if choose_driver("", target, matrix) is None:
        found.append(why_no_driver("", target, matrix))
    return tuple(filter(None, found)) or (_clash_among_parts(search),)


def _clash_among_parts(search: Search) -> str:
    request, target, matrix = search.request, search.target, search.matrix
    needs = [_needs(name, search) for name in request.frameworks]
    needs += [f"you asked for {request.wording(name)}" for name in ("cuda", "cudnn", "python") if request.pins(name)]
    if target.gpus:
        cudnns = [row.cudnn for row in matrix.cudnn_releases()]
        usable = [cudnn for cudnn in cudnns if all(matrix.cudnn_supports(cudnn, sm) for sm in target.sms)]
        subject = f"cuDNN {_span(usable)}" if usable else "no cuDNN"
        needs.append(f"{subject} supports the {' and '.join(map(gpu_title, target.gpus))}")
    return f"No one set of CUDA, cuDNN, Python and NumPy serves the whole request: {'; '.join(needs)}."


def _needs(framework: str, search: Search) -> str:
    """Say what the framework's builds that suit the machine take."""
    builds = search.requested_builds(framework)
    for check in search.filters().values():
        builds = list(filter(check, builds))
    if framework not in PACKAGED and search.request.names("cudnn"):
        ranged = [build for build in search.requested_builds(framework) if build.cudnn_max]
        limits = [cudnn for build in ranged for cudnn in (build.cudnn, build.cudnn_max)]
        return f"{search.request.wording(framework)} builds only with cuDNN {_span(limits)}, or without cuDNN"
    parts = [f"CUDA {_span(cuda for build in builds for cuda in build.cudas)}"]
    cudnns = [series(build.cudnn) for build in builds if build.cudnn]
    if cudnns:
        parts.append(f"cuDNN {_span(cudnns)}" + ("" if framework == "torch" else " or a later minor"))
    pythons = _pythons_of(builds)
    if pythons:
        parts.append(f"Python {_span(pythons)}")
    parts += [bound for bound in builds[0].bounds if all(bound in build.bounds for build in builds)]
    return f"{search.request.wording(framework)} takes {', '.join(parts)}"


def _cuda_clash(search: Search) -> str:
    target, matrix, asked = search.target, search.matrix, search.request.wording("cuda")
    releases = [row.cuda for row in matrix.cuda_releases()]
    if not search.requested_cudas:
        return f"No release matches {asked}: the matrix of {matrix.date} has {', '.join(releases)}."
    if search.usable_cudas:
        return _driver_clash(asked, search.usable_cudas, search)
    found = []
    for gpu in target.gpus:
        serving = [cuda for cuda in releases if matrix.cuda_runs_on(cuda, gpu.sm or 0)]
        served = f"CUDA {_span(serving)}" if serving else f"no CUDA from {_span(releases)}"
        found.append(f"the {gpu_title(gpu)} is served by {served}")
    return f"{asked} cannot target every GPU: {'; '.join(found)}."


def _driver_clash(asked: str, cudas: list[str], search: Search) -> str:
    target, matrix = search.target, search.matrix
    if any(search.driver_allows(cuda, keep_driver=keep) for cuda in cudas for keep in (True, False)):
        return ""
    oldest = min(cudas, key=numbers)
    if target.may_change_driver or not target.driver:
        return why_no_driver(oldest, target, matrix) if choose_driver("", target, matrix) else ""
    if not drives_every_gpu(target.driver, target, matrix):
        left = [gpu for gpu in target.gpus if not drives_every_gpu(target.driver, replace(target, gpus=(gpu,)), matrix)]
        names = " and the ".join(map(gpu_title, left or target.gpus))
        return f"Driver {target.driver} does not support the {names}{'' if left else ' together'}."
    floor = matrix.driver_floor(oldest, target.driver_os)
    return f"{asked} needs at least CUDA {oldest} here, and so driver {floor}; the driver is {target.driver}."


def framework_clash(framework: str, search: Search) -> str:
    """Say why no build of one framework suits the machine and the request. Empty if one does."""
    request = search.request
    companions = list(filter(request.names, COMPANIONS)) if framework == "torch" else []
    builds = search.requested_builds(framework)
    relevant = [name for name in companions if request.pins(name) or not builds]
    asked = " with ".join(map(request.wording, [framework, *relevant]))
    if not builds:
        return _no_such_build(framework, companions, asked, search)
    for stage, check in search.filters().items():
        passed = list(filter(check, builds))
        if not passed:
            return _filter_clash(stage, asked, builds, search)
        builds = passed
    cudas = [cuda for cuda in search.usable_cudas if any(cuda in build.cudas for build in builds)]
    return _driver_clash(asked, cudas, search) if cudas else ""


def _no_such_build(framework: str, companions: list[str], asked: str, search: Search) -> str:
    request, target, matrix = search.request, search.target, search.matrix
    known = builds_of(framework, target, matrix)
    if not known:
        return f"{TITLES[framework]} has no GPU build for {target.platform}."
    no_match = f"No GPU build for {target.platform} matches {asked}"
    if (framework, target.os) == ("tensorflow", "windows") and not request.admits(framework, known[0].version):
        return f"{no_match}: {known[0].title} is the last to use a GPU on native Windows."
    of_that_version = [build for build in known if request.admits(framework, build.version)]
    if companions and of_that_version and request.pins("torch"):
        torch = of_that_version[0].version
        pairs = [f"{name} {matrix.companion_version(torch, name) or 'none'}" for name in companions]
        return f"No build matches {asked}: torch {torch} goes with {' and '.join(pairs)}."
    return f"{no_match}: the matrix of {matrix.date} has {_on_offer(of_that_version, known)}."


def _on_offer(of_that_version: Sequence[Build], known: Sequence[Build]) -> str:
    """List the variants of the version that was asked for, or else the range of versions."""
    variants = [build.label for build in of_that_version if build.variant]
    if 0 < len(variants) <= _MOST_LISTED:
        return ", ".join(variants)
    return _span(build.version for build in known)


def _filter_clash(stage: str, asked: str, builds: list[Build], search: Search) -> str:
    """Say why all of these builds fail one of the search's filters."""
    if stage == "gpu":
        return _gpu_clash(asked, builds, search)
    if stage == "python":
        wanted = search.request.wording("python")
        if search.numpy_pythons and any(map(search.request.admits_python, _pythons_of(builds))):
            wanted = f"Python {_span(search.numpy_pythons)}, which {search.request.wording('numpy')} needs"
        return f"{asked} has builds for Python {_span(_pythons_of(builds))} that fit the GPU, and none for {wanted}."
    if stage == "bounds":
        return f"{builds[0].title} and the request disagree: {' against '.join(search.clashing_bounds(builds[0]))}."
    oldest = min((build.glibc for build in builds), key=numbers)
    return f"{asked} needs glibc {oldest} or newer, and this system has {search.target.system.glibc}."


def _gpu_clash(asked: str, builds: list[Build], search: Search) -> str:
    gpus, matrix = search.target.gpus, search.matrix
    for gpu in gpus:
        sm = gpu.sm or 0
        if any(runs_on(build, sm, matrix) for build in builds):
            continue
        nearest = min(builds, key=lambda build: min((abs(built - sm) for built in build.sms), default=999))
        if nearest.sms and coverage(nearest.targets, sm) == "binary":
            return f"{asked} brings cuDNN {nearest.cudnn}, which does not support the {gpu_title(gpu)}."
        covers = _covered(nearest, sm)
        by_ptx = any(build.ptx and build.ptx < sm for build in builds)
        caveat = " At best it would compile old PTX at start-up, which is slow and often fails." if by_ptx else ""
        return f"No build of {asked} has kernels for the {gpu_title(gpu)}: {nearest.title} is for {covers}.{caveat}"
    ordered = sorted(gpus, key=lambda gpu: gpu.sm or 0)
    return f"No build of {asked} has kernels for both the {gpu_title(ordered[0])} and the {gpu_title(ordered[-1])}."


def _covered(build: Build, sm: int) -> str:
    """Say which GPUs a build is for: as a range, unless that would seem to hold the GPU that it lacks."""
    if not build.sms:
        return f"CUDA {_span(build.cudas)}"
    if build.single_chips or min(build.sms) < sm < max(build.sms):
        return " ".join(build.targets)
    return f"sm_{min(build.sms)} to sm_{max(build.sms)}"


def _pythons_of(builds: Sequence[Build]) -> list[str]:
    return [python for build in builds for python in build.pythons]


def _span(versions: Iterable[str]) -> str:
    """Return "1.0", "1.0 and 2.0", or "1.0 to 3.0"."""
    ordered = sorted(set(versions), key=numbers)
    if len(ordered) <= 2:
        return " and ".join(ordered)
    return f"{ordered[0]} to {ordered[-1]}"
