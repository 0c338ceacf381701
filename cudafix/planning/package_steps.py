"""What a plan adds for the chosen GPU packages: their pins, and the libraries that they open and do not declare."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from compat_matrix import Matrix
from cudafix.frameworks.names import has_trait
from cudafix.model.libraries import COMPONENTS
from cudafix.model.versions import major
from cudafix.model.wording import listing
from cudafix.projects.specs import Spec
from cudafix.solver.offers import bounds_of
from cudafix.solver.solution import Pick, Solution
from cudafix.solver.target import Target
from cudafix.solver.wheels import wheel_name, wheel_subfolder


def pinned_specs(solution: Solution) -> list[Spec]:
    """Return the other packages of the request, each GPU package with its chosen release."""
    picks = {pick.name: pick for pick in solution.packages if not has_trait(pick.name, "passed-on")}
    specs = []
    for spec in solution.request.other_packages:
        pick = picks.get(spec.name)
        if pick is None or "+" in spec.versions:  # a label names the very build
            specs.append(spec)
        else:
            specs.append(replace(spec, name=pick.release.project, versions=f"=={pick.release.version}"))
    for pick in picks.values():
        if not solution.request.names(pick.name):
            specs.append(Spec(pick.release.project, f"=={pick.release.version}"))
    return specs


def bounds_on(name: str, solution: Solution) -> list[str]:
    """Return the bounds that the chosen packages put on another."""
    return list(filter(None, (bounds_of(pick.release).get(name) for pick in solution.packages)))


def _opened_components(pick: Pick) -> list[str]:
    """Return NVIDIA's libraries that a release opens, and that none of its requirements brings."""
    stems = [soname.removeprefix("lib").partition(".so")[0] for soname in pick.release.opens]
    components = [stem for stem in stems if stem in COMPONENTS and COMPONENTS[stem].wheel and stem != "cudnn"]
    return [*components, "cudnn"] if pick.cudnn else components


def _picks_from_wheels(solution: Solution) -> list[Pick]:
    return [pick for pick in solution.packages if not has_trait(pick.name, "needs-toolkit")]


def library_requirements(solution: Solution, matrix: Matrix) -> list[str]:
    """Return NVIDIA's wheels for those libraries. A wheel's name holds its CUDA major, and PyTorch may pin the rest."""
    requirements = []
    for pick in _picks_from_wheels(solution):
        for component in _opened_components(pick):
            name = wheel_name(component, pick.cuda, matrix)
            if component != "cudnn":
                requirements.append(name)
            elif solution.libraries.channel == "torch":
                requirements.append(f"{name}=={major(pick.cudnn)}.*")
            else:
                requirements.append(f"{name}=={pick.cudnn}")
    return requirements


def library_subfolders(solution: Solution, matrix: Matrix) -> list[str]:
    """Return the folders under site-packages/nvidia that the loader must search for them."""
    picks = _picks_from_wheels(solution)
    return [wheel_subfolder(component, pick.cuda, matrix) for pick in picks for component in _opened_components(pick)]


def package_remarks(solution: Solution, target: Target) -> Iterator[str]:
    """Yield what the user should know about the chosen packages."""
    for pick in _picks_from_wheels(solution):
        components = _opened_components(pick)
        if components:
            opened = f"{pick.title} opens {listing(components)} of CUDA {major(pick.cuda)}"
            yield f"{opened}, which it does not require, so the plan adds NVIDIA's wheels."
        if components and target.os == "windows":
            yield f"Put the bin folders under site-packages\\nvidia on PATH, where {pick.release.project} looks."
        if any(re.match(r"libav(codec|format)", soname) for soname in pick.release.opens):
            yield f"{pick.title} needs FFmpeg's shared libraries, from the system's packages or from conda."
    if any(spec.name == "onnxruntime" for spec in solution.request.passed_on):
        yield "onnxruntime stays the build for the CPU, as written. For the GPU, ask for onnxruntime-gpu."
    elif {spec.distribution for spec in solution.request.specs if spec.name == "onnxruntime"} == {"onnxruntime"}:
        yield "onnxruntime is the build for the CPU. Nothing else here uses a GPU, so the plan takes onnxruntime-gpu."
