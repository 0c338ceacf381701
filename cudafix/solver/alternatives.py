"""Suggest the nearest requests that can be met, where one cannot."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from compat_matrix.rows import Pin
from cudafix.frameworks.names import COMPANIONS, PACKAGED, TITLES
from cudafix.model.versions import numbers, series
from cudafix.model.wording import listing
from cudafix.projects.specs import Spec
from cudafix.solver.clashes import platform_obstacle
from cudafix.solver.relaxing import nearest_release, relaxed
from cudafix.solver.request import StackRequest
from cudafix.solver.search import Search
from cudafix.solver.solution import Solution


def alternatives(search: Search) -> tuple[str, ...]:
    """Return a sentence for each request that works and gives up one thing; failing those, more than one."""
    of_pins = [*_other_python(search), *_other_versions(search)] or [*_relaxed(search)]
    nearest = [*of_pins, *_one_framework(search), *_other_machine(search)]
    return (*(nearest or _anything_else(search)), *_beyond_the_matrix(search))


def _summary(solution: Solution) -> str:
    text = f"CUDA {solution.libraries.cuda}"
    names = [build.title for build in solution.builds if build.framework not in solution.kept]
    names += [pick.title for pick in solution.packages if solution.request.names(pick.name)]
    if names:
        rest = f" with {listing(names[1:])}" if names[1:] else ""
        text = f"{names[0]}{rest} on {text}"
    if solution.request.names("cudnn"):
        text += f" and cuDNN {series(solution.libraries.cudnn)}"
    if solution.python:
        text += f", Python {solution.python}"
    if solution.new_driver:
        text += f", with driver {solution.driver}"
    return text


def _other_python(search: Search) -> Iterator[str]:
    if search.request.names("python"):
        target = replace(search.target, python_version="")
        found = replace(search, request=search.request.without("python"), target=target).best()
        if found:
            yield f"With Python {found.python} it works: {_summary(found)}."


def _other_versions(search: Search) -> Iterator[str]:
    request = search.request
    for name in filter(request.pins, dict.fromkeys(spec.name for spec in request.specs)):
        found = _unpinned(name, search)
        if found is None:
            continue
        version = _version_of(name, found)
        if version and request.admits(name, version):  # only its CUDA was in the way
            yield f"With another build of {name} {version} it works: {_summary(found)}."
        elif version:
            yield f"The nearest that works is {name}=={version}: {_summary(found)}."
        else:
            yield f"Without the pin on {name} it works: {_summary(found)}."


def _relaxed(search: Search) -> Iterator[str]:
    """Suggest the nearest set, where several pins have to move together."""
    found = relaxed(search)
    if found and found.changes:
        yield f"The nearest set that works is {_summary(found.solution)}."


def _version_of(name: str, solution: Solution) -> str:
    """Return the version that a solution chose for CUDA, cuDNN, a framework or a GPU package. Otherwise empty."""
    if name == "cuda":
        return solution.libraries.cuda
    if name == "cudnn":
        return series(solution.libraries.cudnn)
    for pick in solution.packages:
        if pick.name == name:
            return pick.release.version
    build = solution.build(name)
    return build.version if build and numbers(build.version) else ""


def _one_framework(search: Search) -> Iterator[str]:
    request = search.request
    if len(request.frameworks) < 2:
        return
    for name in request.frameworks:
        others = [other for other in request.frameworks if other != name]
        if name != "torch":
            others += COMPANIONS
        found = replace(search, request=request.without(*others)).best()
        if found:
            yield f"In an environment of its own, {request.wording(name)} works: {_summary(found)}."


def _other_machine(search: Search) -> Iterator[str]:
    target = search.target
    variations = []
    if len(target.sms) > 1:
        for gpu in {gpu.sm: gpu for gpu in target.gpus}.values():
            variations.append((f"For the {gpu.name} alone it works", replace(target, gpus=(gpu,))))
    if not target.may_change_driver:
        variations.append(("With another driver it works", replace(target, may_change_driver=True)))
    wsl = replace(target, os="linux", wsl=True)
    if target.os == "windows" and not platform_obstacle(wsl, search.matrix):
        variations.append(("Under WSL 2 it works (--os wsl-ubuntu24.04)", wsl))
    for lead_in, variation in variations:
        found = replace(search, target=variation).best()
        if found:
            yield f"{lead_in}: {_summary(found)}."


def _anything_else(search: Search) -> Iterator[str]:
    """Suggest the same parts with no pins, or else whatever does run on the machine."""
    search = replace(search, target=replace(search.target, python_version=""))
    request = search.request
    bare = StackRequest(tuple(Spec(name) for name in [*request.frameworks, *request.gpu_packages] or ["cuda"]))
    found = replace(search, request=bare).best()
    if found:
        has_only_cudnn_to_drop = request.names("cudnn") and all(str(spec) == spec.name for spec in request.specs)
        yield f"Without {'cudnn' if has_only_cudnn_to_drop else 'any pin'} it works: {_summary(found)}."
        return
    if request.gpu_packages:
        yield from _without_a_package(search)
        return
    if set(request.frameworks) & set(PACKAGED):  # a project cannot change its framework
        return
    for name in ("torch", "jax", "tensorflow", "caffe", "cuda"):
        found = replace(search, request=StackRequest((Spec(name),))).best()
        if found:
            yield f"What does run here is {name}: {_summary(found)}."
            return


def _without_a_package(search: Search) -> Iterator[str]:
    for name in search.request.gpu_packages:
        rest = search.request.without(name)
        found = replace(search, request=rest).best() if rest.needs_gpu else None
        if found:
            yield f"Without {name} it works: {_summary(found)}."


def _beyond_the_matrix(search: Search) -> Iterator[str]:
    """Point to NVIDIA's own builds, for a GPU that is newer than every TensorFlow wheel that was asked for."""
    builds = search.requested_builds("tensorflow") if search.request.names("tensorflow") else []
    newest = max((sm for build in builds for sm in build.sms), default=999)
    if search.target.os == "linux" and max(search.target.sms, default=0) // 10 > newest // 10:
        if search.matrix.has_feature("tensorflow", "kept-by-nvidia", builds[0].version):
            yield "NVIDIA keeps a TensorFlow 1.15 for newer GPUs, as nvidia-tensorflow and in its NGC containers."
        else:
            yield "Outside PyPI, NVIDIA's NGC container of TensorFlow or a build from source may have those kernels."


def _unpinned(name: str, search: Search) -> Solution | None:
    """Solve with one part as near to its pin as works."""
    specs = search.request.specs
    asked = next((spec.versions for spec in specs if spec.name == name and spec.versions), "")
    version = ".".join(map(str, numbers(asked)))
    if name in ("cuda", "cudnn"):
        return nearest_release(name, version, search)
    bounded = [re.split("[<>]", row.requirement)[0] for row in search.matrix.rows(Pin)]
    if name not in (*TITLES, *COMPANIONS, *bounded, *search.request.gpu_packages):
        return None  # the solver does not weigh it, so its pin is not the trouble
    in_place = StackRequest(tuple(Spec(name) if spec.name == name else spec for spec in specs))
    return replace(search, request=in_place, near={name: version} if version else {}).best()
