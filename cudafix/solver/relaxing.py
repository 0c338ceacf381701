"""Find the nearest versions that can run, for a request whose pins cannot. The frameworks stay the same."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from compat_matrix.rows import Pin
from cudafix.frameworks.companions import paired_release
from cudafix.frameworks.names import COMPANIONS, FRAMEWORKS
from cudafix.model.requirements import name_of
from cudafix.model.versions import in_series, major, numbers, series
from cudafix.projects.specs import Spec
from cudafix.solver.bounds import caps, clashing_bounds
from cudafix.solver.offers import bounds_of
from cudafix.solver.search import Search
from cudafix.solver.solution import Solution


class Change(NamedTuple):
    was: str  # "torch==2.3.1"
    spec: Spec  # what takes its place
    now: str  # "2.7.1+cu128"


class Relaxed(NamedTuple):
    solution: Solution
    changes: tuple[Change, ...]


def relaxed(search: Search) -> Relaxed | None:
    """Return the nearest solution, and the pins that it gives up. Python and NumPy are given up last."""
    request = search.request
    of_the_stack = [*FRAMEWORKS, *COMPANIONS, *request.gpu_packages, "cuda", "cudnn"]
    shared = [name_of(row.requirement) for row in search.matrix.rows(Pin)]
    tried: list[list[str]] = []
    for also in ([], ["python"], shared, [*shared, "python"]):
        names = [name for name in dict.fromkeys([*of_the_stack, *also]) if request.pins(name)]
        if not names or names in tried:
            continue
        tried.append(names)
        solution = _nearest(names, search)
        if solution:
            return Relaxed(solution, tuple(_changes(names, solution, search)))
    return None


def _nearest(names: list[str], search: Search) -> Solution | None:
    """Solve with these pins as mere preferences."""
    request, near = search.request, {}
    for spec in request.specs:
        if spec.name in names and spec.versions:
            near[spec.name] = ".".join(map(str, numbers(spec.versions.split(",")[0])))
            if request.pins_exactly(spec.name):
                near[spec.name] = spec.versions.lstrip("=").partition("+")[0]
    # A lower bound asks for nothing old, so it is no reason to stay near it.
    near = {name: version for name, version in near.items() if not request.admits(name, "9999")}
    if names == ["cuda"] and "cuda" in near:  # the search weighs `near` only for packages
        return nearest_release("cuda", near["cuda"], search)
    if "torch" not in near:
        near |= _torch_of_companions(search)
    loose = tuple(Spec(spec.name, extras=spec.extras) if spec.name in names else spec for spec in request.specs)
    loosened = replace(search, request=replace(request, specs=loose), near=near, is_relaxing=True)
    if "python" in names:
        loosened = replace(loosened, target=replace(search.target, python_version=""))
    # Microsoft's index has builds that PyPI lacks, and the solver takes those only where they are asked for.
    of_index = [replace(spec, versions="") for spec in request.specs if spec.name == "onnxruntime" and spec.cuda]
    keeping_it = replace(loosened, request=replace(request, specs=(*loose, *of_index))).best() if of_index else None
    return keeping_it or loosened.best()


def nearest_release(name: str, version: str, search: Search) -> Solution | None:
    """Try the releases of CUDA or cuDNN, from the nearest to `version` outwards."""
    loose = search.request.without(name)
    # One try without the pin tells whether any value of it can help.
    if not replace(search, request=loose.plus(Spec(name))).best():
        return None
    if name == "cuda":
        known = {row.cuda for row in search.matrix.cuda_releases()}
    else:
        known = {row.cudnn for row in search.matrix.cudnn_releases()}
    ordered = sorted({*known, series(version)}, key=numbers)
    home = ordered.index(series(version))

    def distance(release: str) -> tuple[int, bool, str]:
        return abs(ordered.index(release) - home), major(release) != major(version), release

    for release in sorted(known, key=distance):
        found = replace(search, request=loose.plus(Spec(name, f"=={release}.*"))).best()
        if found:
            return found
    return None


def _torch_of_companions(search: Search) -> dict[str, str]:
    """Return the PyTorch to stay near, where only torchvision or torchaudio is pinned."""
    builds = search.requested_builds("torch") if any(map(search.request.pins_exactly, COMPANIONS)) else []
    return {"torch": builds[0].version} if builds else {}


def _changes(names: list[str], solution: Solution, search: Search) -> Iterator[Change]:
    request = search.request
    for name in names:
        spec, now = _replacement(name, solution, search)
        extras = tuple(extra for old in request.specs if old.name == name for extra in old.extras)
        if now:
            yield Change(request.wording(name), replace(spec, extras=extras), now)


def _replacement(name: str, solution: Solution, search: Search) -> tuple[Spec, str]:
    """Return the spec that a solution meets for a package, and its wording. That is empty if the old spec holds."""
    request, libraries = search.request, solution.libraries
    build = solution.build("torch" if name in COMPANIONS else name)
    cudas = [spec.cuda for spec in request.specs if spec.name == name and spec.cuda]
    keeps_cuda = all(in_series(build.cudas[0] if build else libraries.cuda, cuda) for cuda in cudas)
    versions = {pick.name: pick.release.version for pick in solution.packages}
    versions |= {"cuda": libraries.cuda, "cudnn": series(libraries.cudnn), "python": solution.python}
    if build and name in COMPANIONS:
        versions[name] = paired_release(name, build.version, "", search.matrix) or ""
    elif build:
        versions[name] = build.version
    version = versions.get(name, "")
    if not version[:1].isdigit():
        return _bounded(name, version, solution, search)
    is_admitted = request.admits_python(version) if name == "python" else request.admits(name, version)
    if is_admitted and keeps_cuda:
        return Spec(name), ""
    wildcard = ".*" if name in ("cuda", "cudnn", "python") else ""
    now = build.label if build and name == "torch" else version
    if not keeps_cuda and name != "torch":
        now += f" for CUDA {libraries.cuda}"
    return Spec(name, f"=={version}{wildcard}"), now


def _bounded(name: str, own: str, solution: Solution, search: Search) -> tuple[Spec, str]:
    """Return the stack's bounds on a package such as NumPy, in place of a pin that they rule out."""
    lines = [name + own] if own.startswith(">") else []
    for build in solution.builds:
        lines += [*build.bounds, *(pin.requirement for pin in caps(build, search.request, search.matrix))]
    lines += [name + bounds_of(pick.release).get(name, "") for pick in solution.packages]
    lines = [line for line in dict.fromkeys(lines) if name_of(line) == name and line != name]
    asked = [spec for spec in search.request.specs if spec.name == name]
    clash = clashing_bounds([*lines, *(name + spec.versions for spec in asked)])
    if not clash and not any(spec.cuda for spec in asked):
        return Spec(name), ""
    bounds = ",".join(line.removeprefix(name) for line in lines)
    return Spec(name, bounds), bounds or "any release"
