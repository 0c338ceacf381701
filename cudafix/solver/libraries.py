"""Choose the CUDA and the cuDNN for a set of builds, and where they come from."""

from collections.abc import Sequence

from compat_matrix import Matrix
from compat_matrix.compiling import glibc_clashes
from compat_matrix.cuda import cudnn_runs_on
from compat_matrix.rows import CondaPackage, Cudnn
from cudafix.frameworks.builds import Build, Channel
from cudafix.model.versions import between, in_series, major, numbers, series
from cudafix.solver.availability import has_cuda_archives, has_cudnn_archives, repository_has
from cudafix.solver.request import StackRequest
from cudafix.solver.solution import Libraries
from cudafix.solver.target import Environment, Target

_NEWEST_GLIBC = "2.99"  # stands for that of a rolling distribution


def channel_has_cuda(channel: Channel, cuda: str, target: Target, matrix: Matrix, *, compiler: bool = False) -> bool:
    """Whether a channel has a release's libraries, and with `compiler` its nvcc too."""
    if channel == "installed":
        toolkit = target.toolkit(cuda)
        return toolkit is not None and bool(toolkit.nvcc or not compiler)
    if channel == "wheels":
        return not compiler and cuda in {series(wheel.version) for wheel in matrix.wheels("cuda-toolkit", "any")}
    if channel == "conda":
        return _conda_has_cuda(cuda, matrix, compiler=compiler)
    if channel == "archives":
        return has_cuda_archives(cuda, target, matrix)
    if channel == "repository" and target.os == "windows":
        release = matrix.cuda_release(cuda)
        return bool(release and release.winget)
    if channel == "repository":
        return repository_has(cuda, target)
    return True


def _conda_has_cuda(cuda: str, matrix: Matrix, *, compiler: bool) -> bool:
    # cudatoolkit, up to 11.8, is the libraries alone.
    packages = ("cuda-toolkit",) if compiler else ("cuda-toolkit", "cudatoolkit")
    return any(row.package in packages and row.cuda == cuda for row in matrix.rows(CondaPackage))


def cudnn_versions(channel: Channel, cuda: str, target: Target, matrix: Matrix) -> list[str]:
    """Return the channel's versions of cuDNN that are built for this CUDA and support every GPU, oldest first."""
    rows = [row for row in matrix.cudnn_releases(cuda) if all(cudnn_runs_on(row, sm) for sm in target.sms)]
    supported = {row.cudnn for row in rows}
    offered = _offered_cudnns(channel, cuda, rows, target, matrix)
    return sorted((version for version in offered if series(version) in supported), key=numbers)


def _offered_cudnns(channel: Channel, cuda: str, rows: list[Cudnn], target: Target, matrix: Matrix) -> list[str]:
    if channel == "wheels":
        return [wheel.version for wheel in matrix.wheels(f"nvidia-cudnn-cu{major(cuda)}", target.platform)]
    if channel == "conda":
        packages = [row for row in matrix.rows(CondaPackage) if row.package == "cudnn"]
        return [row.version for row in packages if in_series(cuda, row.cuda)]
    if channel == "installed":
        return list(target.cudnns)
    versions = [row.newest or row.cudnn for row in rows]
    if channel == "archives":
        return [version for version in versions if has_cudnn_archives(version, target, matrix)]
    return versions


def accepts_cudnn(build: Build, cudnn: str, matrix: Matrix) -> bool:
    if build.cudnn_max:
        return between(cudnn, build.cudnn, build.cudnn_max)
    oldest = max(build.cudnn, "" if build.extra_is_exact else build.extra_cudnn, key=numbers)
    # A wheel's own requirement counts the patch release, where the library's interface does not.
    is_in_range = not build.extra or numbers(cudnn) >= numbers(oldest)
    return not build.cudnn or (is_in_range and matrix.cudnn_satisfies(cudnn, oldest))


def choose_libraries(
    builds: Sequence[Build],
    cudas: Sequence[str],
    request: StackRequest,
    environment: Environment | None,
    target: Target,
    matrix: Matrix,
) -> Libraries | None:
    """Choose the CUDA, the cuDNN and their channel. `cudas` are those that the builds, GPUs and driver all allow."""
    torch = next((build for build in builds if build.framework == "torch"), None)
    others = [build for build in builds if build is not torch]
    if torch and _serves(torch, others, matrix):
        is_accepted = _all_accept(torch.cudnn, builds, request, matrix)
        return Libraries(torch.cudas[0], torch.cudnn, "torch") if is_accepted else None
    chosen = _from_first_channel(builds, cudas, request, environment, target, matrix)
    if chosen and not builds and chosen.channel == "repository" and target.os == "linux":
        chosen = _within_the_driver(chosen, cudas, request, target, matrix)
    is_nvidias = chosen is not None and chosen.channel not in ("installed", "conda")
    if chosen and is_nvidias and needs_compiler(builds) and glibc_clash(chosen.cuda, target, matrix):
        return _avoiding_glibc_clash(builds, cudas, request, environment, target, matrix) or chosen
    return chosen


def _within_the_driver(
    packaged: Libraries, cudas: Sequence[str], request: StackRequest, target: Target, matrix: Matrix
) -> Libraries:
    """Prefer an archive of the driver's own release to a newer package.

    What nvcc builds by default runs through PTX on most GPUs, and an older driver cannot compile that.
    """
    native = _compiled_by_driver(cudas, target, matrix)
    if packaged.cuda in native:
        return packaged
    same_major = [cuda for cuda in native if major(cuda) == major(packaged.cuda)]
    return _from_first_channel((), same_major, request, None, target, matrix, only="archives") or packaged


def glibc_clash(cuda: str, target: Target, matrix: Matrix) -> list[str]:
    """Return the functions over which a release's headers clash with those of the target's glibc."""
    glibc = _NEWEST_GLIBC if target.distro.is_rolling else target.system.glibc
    return [name for row in glibc_clashes(matrix, cuda, glibc) for name in row.functions]


def _avoiding_glibc_clash(
    builds: Sequence[Build],
    cudas: Sequence[str],
    request: StackRequest,
    environment: Environment | None,
    target: Target,
    matrix: Matrix,
) -> Libraries | None:
    """Choose a release that compiles on this system, or else conda's, whose compiler has its own glibc headers."""
    suitable = [cuda for cuda in cudas if not glibc_clash(cuda, target, matrix)]
    chosen = _from_first_channel(builds, suitable, request, environment, target, matrix)
    has_conda = any(tool != "uv" for tool in target.tools)
    if chosen or builds or not has_conda:
        return chosen
    return _from_first_channel(builds, cudas, request, environment, target, matrix, only="conda")


def _from_first_channel(
    builds: Sequence[Build],
    cudas: Sequence[str],
    request: StackRequest,
    environment: Environment | None,
    target: Target,
    matrix: Matrix,
    only: Channel | None = None,
) -> Libraries | None:
    """Return the libraries of the first channel that has a CUDA, and a cuDNN that every build accepts."""
    others = [build for build in builds if build.framework != "torch"]
    needs_cudnn = request.names("cudnn") or any(build.cudnn for build in others)
    channels = [only] if only else _channels(others, environment, target)
    for channel in channels:
        for cuda in _in_order(cudas, others, channel, environment, target, matrix):
            if not channel_has_cuda(channel, cuda, target, matrix, compiler=needs_compiler(builds)):
                continue
            if not needs_cudnn:
                return Libraries(cuda, "", channel)
            offered = cudnn_versions(channel, cuda, target, matrix)
            versions = [version for version in offered if _all_accept(version, builds, request, matrix)]
            if versions:
                return Libraries(cuda, _best_cudnn(versions, others, channel, cuda, environment), channel)
    return None


def needs_compiler(builds: Sequence[Build]) -> bool:
    """Whether a stack needs nvcc: it is a toolkit by itself, or has a framework that is compiled on the machine."""
    return not builds or any(not build.package for build in builds)


def _serves(torch: Build, others: Sequence[Build], matrix: Matrix) -> bool:
    """Whether the libraries that come with PyTorch will do for the others. Before 2.0 it brings only some."""
    if not others:
        return True
    brings_all = torch.uses_wheels and matrix.has_feature("torch", "all-nvidia-wheels", torch.version)
    return brings_all and not needs_compiler(others)


def _all_accept(cudnn: str, builds: Sequence[Build], request: StackRequest, matrix: Matrix) -> bool:
    if request.names("cudnn") and any(not build.package and not build.cudnn for build in builds):
        return False  # Caffe would be built without the cuDNN that was asked for
    return request.admits("cudnn", cudnn or "0") and all(accepts_cudnn(build, cudnn, matrix) for build in builds)


def _channels(builds: Sequence[Build], environment: Environment | None, target: Target) -> list[Channel]:
    """Return the channels to try: what is installed, then what needs no root, then the system's."""
    conda: list[Channel] = ["conda"] if environment is None or environment.kind == "conda" else []
    last: list[Channel] = ["installer"] if all(build.allows_installer for build in builds) else []
    system: list[Channel] = ["archives", "repository"] if target.rootless_home else ["repository", "archives"]
    if not builds:  # a toolkit by itself is for compiling, and goes where the user works
        return ["installed", *(conda if environment else []), *system, "conda", *last]
    if any(not build.package for build in builds):
        if target.wants_conda and all(build.framework != "nvcaffe" and not build.cudnn for build in builds):
            return ["installed", "conda", *system, *last]
        return ["installed", "repository", *last]
    if all(build.uses_wheels for build in builds):
        return ["wheels", *conda, "repository", *last]
    wheels: list[Channel] = ["wheels"] if target.os == "linux" else []
    return ["installed", *conda, *wheels, "repository", *last]


def _in_order(
    cudas: Sequence[str],
    builds: Sequence[Build],
    channel: Channel,
    environment: Environment | None,
    target: Target,
    matrix: Matrix,
) -> list[str]:
    """Sort CUDA releases from the best. One that is installed comes before any other."""
    if not builds:
        ordered = _best_for_compiling(cudas, target, matrix)
    elif needs_compiler(builds) and target.os == "linux":
        ordered = sorted(_best_for_compiling(cudas, target, matrix), key=lambda cuda: _predates(cuda, target, matrix))
    elif channel == "wheels" and not (len(builds) == 1 and builds[0].extra_is_exact):
        ordered = sorted(cudas, key=numbers, reverse=True)  # what pip takes by itself
    else:
        ordered = [cuda for cuda in builds[0].cudas if cuda in cudas]
    present = installed_cuda(channel, environment)
    return sorted(ordered, key=lambda cuda: (cuda not in present, target.toolkit(cuda) is None or channel == "wheels"))


def _predates(cuda: str, target: Target, matrix: Matrix) -> bool:
    """Whether a release has no target for some GPU, which then runs the code of an earlier one."""
    release = matrix.cuda_release(cuda)
    return release is not None and not set(target.sms) <= set(release.sms)


def _best_for_compiling(cudas: Sequence[str], target: Target, matrix: Matrix) -> list[str]:
    """Put first the newest release whose PTX the driver can compile, which takes the driver of that release."""
    native = _compiled_by_driver(cudas, target, matrix)
    return [*sorted(native, key=numbers, reverse=True), *sorted(set(cudas) - set(native), key=numbers)]


def _compiled_by_driver(cudas: Sequence[str], target: Target, matrix: Matrix) -> list[str]:
    """Return the releases whose PTX the driver can compile."""
    driver = numbers(target.driver or "9999")
    of_bare_branch = matrix.cuda_of_driver(str(driver[0])) if len(driver) == 1 else None
    if of_bare_branch:
        return [cuda for cuda in cudas if numbers(cuda) <= numbers(of_bare_branch)]
    return [cuda for cuda in cudas if numbers(matrix.driver_paired(cuda, target.driver_os) or "") <= driver]


def installed_cuda(channel: Channel, environment: Environment | None) -> list[str]:
    """Return the releases that the environment already has from the channel."""
    names = {"wheels": ("nvidia-cuda-runtime",), "conda": ("cudatoolkit", "cuda-version")}.get(channel, ())
    packages = environment.packages if environment else ()
    return [series(package.version) for package in packages if package.name.startswith(names)]


def _best_cudnn(
    versions: list[str], builds: Sequence[Build], channel: Channel, cuda: str, environment: Environment | None
) -> str:
    """Choose among usable cuDNNs: the installed one, the one that an extra pins, or else by the builds' age."""
    name, manager = (f"nvidia-cudnn-cu{major(cuda)}", "pip") if channel == "wheels" else ("cudnn", "conda")
    present = environment and environment.package(name, manager)
    if present and present.version in versions:
        return present.version
    if len(builds) == 1 and builds[0].extra_is_exact and builds[0].extra_cudnn in versions:
        return builds[0].extra_cudnn
    # A framework from before the wheels was tested with one cuDNN, so the nearest to that is the safest.
    is_old = any(build.package and not build.uses_wheels and "." in build.cudnn for build in builds)
    return versions[0] if is_old and channel in ("wheels", "conda") else versions[-1]
