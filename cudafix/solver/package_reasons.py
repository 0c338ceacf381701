"""Explain why a release of a GPU package was chosen or passed over, and why none will do."""

from collections.abc import Iterator

from msgspec.structs import replace

from compat_matrix import Matrix
from compat_matrix.rows import PackageRelease
from cudafix.frameworks.names import has_trait
from cudafix.model.versions import major, numbers
from cudafix.model.wording import listing
from cudafix.projects.installed import admits
from cudafix.projects.specs import BUILT_ON, Spec
from cudafix.solver import offers
from cudafix.solver.clashes import framework_clash
from cudafix.solver.packages import PackageSearch
from cudafix.solver.releases import has_binary_for, placeholders_of
from cudafix.solver.search import Search
from cudafix.solver.solution import Pick, Solution
from cudafix.solver.target import Target


def package_clashes(search: Search) -> tuple[str, ...]:
    """Return a sentence for each package that cannot join the frameworks. None if those fail by themselves."""
    packages = search.package_search(None, keep_driver=not search.target.may_change_driver)
    if packages.unfit_for_machine:
        return tuple(_clash(name, packages, search) for name in packages.unfit_for_machine)
    base = search.request.without(*packages.names)
    if not packages.names or (base.needs_gpu and not replace(search, request=base).best()):
        return ()
    found = []
    for name in packages.names:
        alone = replace(search, request=search.request.without(*(set(packages.names) - {name})))
        if not alone.best():
            found.append(_clash(name, packages, alone))
    return tuple(found) or (_clash_among(packages, search),)


def _clash(name: str, packages: PackageSearch, search: Search) -> str:
    asked, releases = search.request.wording(name), packages.offered(name)
    if not releases:
        return f"{asked} has no build for {search.target.platform}."
    why = why_not_release(releases[0], packages, search)
    if len(releases) == 1:
        return f"{_title(releases[0])} {why}."
    return f"No release of {asked} fits. The newest, {releases[0].version}, {why}."


def _clash_among(packages: PackageSearch, search: Search) -> str:
    """Say why packages that each fit do not fit together."""
    newest = [Pick(name, packages.offered(name)[0], "") for name in packages.names]
    asked = listing(map(search.request.wording, packages.names))
    for pick in newest:
        clash = packages.clashing_bounds(pick.release, [other for other in newest if other is not pick])
        if clash:
            return f"{asked} cannot share an environment: with {pick.title}, {' against '.join(clash)}."
    return f"{asked} cannot share one PyTorch, CUDA and Python."


def _title(release: PackageRelease) -> str:
    return f"{release.project} {release.version}"


def why_not_release(release: PackageRelease, packages: PackageSearch, search: Search) -> str:
    """Say what keeps a release out of the stack, as a clause that follows its name."""
    return next(_obstacles(release, packages, search), "cannot share its PyTorch, CUDA, cuDNN and Python with the rest")


def _obstacles(release: PackageRelease, packages: PackageSearch, search: Search) -> Iterator[str]:
    request, environment = search.request, packages.environment
    if packages.machine_objection(release):
        yield packages.machine_objection(release)
    for name in placeholders_of(release, search.matrix):
        yield f"requires {name}, of which PyPI has only an empty wheel"
    yield from _cuda_obstacles(release, packages, search)
    yield from _cudnn_obstacles(release, search)
    pythons = sorted(offers.pythons_of(release), key=numbers)
    if pythons and not any(map(request.admits_python, pythons)):
        yield f"is for Python {pythons[0]} to {pythons[-1]}, and the request has {request.wording('python')}"
    if environment and environment.python not in pythons:
        yield f"has no build for Python {environment.python}"
    clash = packages.clashing_bounds(release)
    if clash:
        yield f"disagrees with the request: {' against '.join(clash)}"
    if "torch" in request.frameworks and release.project in BUILT_ON:
        yield from _torch_obstacles(release, packages, search)
    for name, bounds in offers.bounds_of(release).items():
        if not has_trait(name, "holds-kernels"):
            continue
        needed = next((each for each in packages.offered(name) if admits(bounds, each.version)), None)
        if needed is None:
            yield f"requires {name}{bounds}, of which the matrix lists no wheel that the request allows"
            continue
        for obstacle in _obstacles(needed, packages, search):
            yield f"requires {_title(needed)}, which {obstacle}"


def _cuda_obstacles(release: PackageRelease, packages: PackageSearch, search: Search) -> Iterator[str]:
    if not release.cuda:
        return
    built_for = f"is built for CUDA {listing(str(major(cuda)) for cuda in release.cuda)}"
    cudas = [cuda for cuda in search.usable_cudas if has_binary_for(release, cuda)]
    if not cudas:
        rest = search.request.wording("cuda") if search.request.pins("cuda") else "the GPU"
        yield f"has no binary for a CUDA that suits {rest}: it is for {listing(release.cuda)}"
    elif packages.target.driver and not any(search.driver_allows(cuda, keep_driver=True) for cuda in cudas):
        floor = search.matrix.driver_floor(min(cudas, key=numbers), search.target.driver_os) or ""
        yield f"{built_for}, which needs driver {major(floor)} or newer; the driver is {search.target.driver}"


def _cudnn_obstacles(release: PackageRelease, search: Search) -> Iterator[str]:
    if not release.cudnn or not search.request.pins("torch"):
        return
    brought = {major(build.cudnn) for build in search.requested_builds("torch") if build.cudnn}
    if brought and major(release.cudnn) not in brought:
        yield f"opens cuDNN {major(release.cudnn)}, and {search.request.wording('torch')} brings cuDNN {max(brought)}"


def _torch_obstacles(release: PackageRelease, packages: PackageSearch, search: Search) -> Iterator[str]:
    """Yield why no PyTorch that a release is made for will do."""
    bounds = offers.torch_bounds(release)
    if "==" not in bounds and release.torch:
        bounds = f">={release.torch}" if release.stable_abi else f"=={release.torch}.*"
    if not bounds:
        if not any(packages.suits_torch(release, build) for build in search.requested_builds("torch")):
            yield f"does not go with {search.request.wording('torch')}"
        return
    wanted = Spec("torch", bounds)
    builds = [build for build in search.requested_builds("torch") if wanted.admits(build.version)]
    if not builds and search.request.pins("torch"):
        yield f"is for {wanted}, not for {search.request.wording('torch')}"
    clash = framework_clash("torch", replace(search, request=search.request.plus(wanted)))
    if clash:
        yield f"is for {wanted}. {clash.removesuffix('.')}"
    if release.cuda and not any(packages.suits_torch(release, build) for build in builds):
        yield f"is built for CUDA {listing(release.cuda)}, not for {search.request.wording('torch')}"


def package_notes(solution: Solution, target: Target, matrix: Matrix) -> Iterator[str]:
    """Yield a note for each package that is held back, and for each whose release the table lacks."""
    search = Search(solution.request, target, matrix)
    packages = search.package_search(solution.environment, keep_driver=solution.driver == target.driver)
    for pick in solution.packages:
        if pick.owner or has_trait(pick.name, "passed-on"):
            continue
        installed = solution.environment and solution.environment.package(pick.release.project)
        releases = offers.releases_of(pick.name, target.platform, matrix)
        releases = tuple(release for release in releases if release.project == pick.release.project)
        newest = next(release for release in releases if solution.request.admits(pick.name, release.version))
        if newest.version == pick.release.version or (installed and installed.version == pick.release.version):
            continue
        why = why_not_release(newest, packages, _beside(solution, pick, search))
        yield f"{pick.title}, of {pick.release.date[:4]}, is the newest that fits: {newest.version} {why}."
    unlisted = [name for name in solution.request.gpu_packages if name not in packages.names]
    unlisted = [name for name in unlisted if not has_trait(name, "passed-on")]
    if unlisted:
        asked = listing(map(solution.request.wording, unlisted))
        yield f"The matrix of {matrix.date} does not list {asked}, which is not judged for this machine."


def _beside(solution: Solution, pick: Pick, search: Search) -> Search:
    """Return the search with PyTorch held to the solution's, for a package that had to follow that."""
    torch = solution.build("torch")
    if torch is None or has_trait(pick.name, "chooses-torch") or pick.name not in BUILT_ON:
        return search
    pinned = search.request.without("torch").plus(Spec("torch", f"=={torch.version}", torch.cudas[0]))
    return replace(search, request=pinned)
