"""Steps that put a toolkit or a cuDNN beside the others. None of them can bring a driver."""

from collections.abc import Sequence

from compat_matrix import Matrix
from cudafix.actions.base import Manual
from cudafix.actions.plan import Step
from cudafix.model.versions import major, numbers, series
from cudafix.planning import archives
from cudafix.planning.environments import variables_step
from cudafix.planning.repositories import install_step, repository_steps
from cudafix.solver.availability import has_cuda_archives, has_cudnn_archives, repository_has
from cudafix.solver.request import StackRequest
from cudafix.solver.target import Target

_CUDA_ARCHIVE = "https://developer.nvidia.com/cuda-toolkit-archive"
_CUDNN_ARCHIVE = "https://developer.nvidia.com/cudnn-archive"


def toolkit_home(cuda: str, target: Target, matrix: Matrix) -> str:
    """Return the folder in which a release's toolkit is, or will be installed."""
    present = target.toolkit(cuda)
    if present and present.nvcc:
        return present.home
    if _takes_archives(cuda, target, matrix):
        return archives.cuda_home(cuda, target)
    return present.home if present else f"/usr/local/cuda-{cuda}"


def _takes_archives(cuda: str, target: Target, matrix: Matrix) -> bool:
    return has_cuda_archives(cuda, target, matrix) and bool(target.rootless_home or not repository_has(cuda, target))


def conda_has_components(cuda: str, matrix: Matrix) -> bool:
    """Whether conda has a release as cuda-toolkit and a package for each library, in place of cudatoolkit."""
    return matrix.has_feature("cuda", "conda-components", cuda)


def conda_specs(cuda: str, cudnn: str, matrix: Matrix) -> list[str]:
    package = "cuda-toolkit" if conda_has_components(cuda, matrix) else "cudatoolkit"
    specs = [f"{package}={cuda}"]
    if cudnn:
        specs.append(f"cudnn={series(cudnn)}")
    return specs


def toolkit_steps(
    cuda: str,
    reason: str,
    target: Target,
    matrix: Matrix,
    packages: Sequence[str] = (),
    request: StackRequest | None = None,
) -> list[Step]:
    """Return the steps that install a toolkit: by winget, from archives, from the repository or by hand.

    `packages` are smaller sets to take from the repository in place of the whole toolkit.
    """
    title = f"Install CUDA {cuda}'s libraries" if packages else f"Install the CUDA {cuda} toolkit"
    release = matrix.cuda_release(cuda)
    if target.os == "windows" and release and release.winget:
        command = ("winget", "install", "--exact", "--id", "Nvidia.CUDA", "--version", release.winget, "--interactive")
        reason += " Choose the custom installation and clear the display driver, if it offers one."
        return [Step(title=title, reason=reason, action=Manual(suggested=(command,)), privilege="root")]
    if _takes_archives(cuda, target, matrix):
        return [archives.cuda_step(cuda, reason, target, matrix, request)]
    if repository_has(cuda, target):
        steps = repository_steps(target)
        names = [f"{name}-{cuda.replace('.', '-')}" for name in packages or ["cuda-toolkit"]]
        reason += f" It goes into /usr/local/cuda-{cuda} beside any others, and brings no driver."
        return [*steps, install_step(title, reason, names, target)]
    is_windows = target.os == "windows"
    how = "clear the display driver in its custom installation" if is_windows else "run it with --toolkit"
    reason += f" No package of it is known for this system. Get its installer from {_CUDA_ARCHIVE}, and {how}, so that"
    reason += " it leaves the driver alone."
    if not is_windows:
        reason += " Add --override if it refuses this system's gcc."
        reason += f" Then put /usr/local/cuda-{cuda}/lib64 on LD_LIBRARY_PATH."
    return [Step(title=title, reason=reason, action=Manual(), privilege="root")]


def cudnn_steps(
    cudnn: str, cuda: str, reason: str, target: Target, matrix: Matrix, *, headers: bool = False
) -> list[Step]:
    title = f"Install cuDNN {cudnn} for CUDA {cuda}"
    names = cudnn_packages(cudnn, cuda, target, headers)
    is_apart = target.rootless_home or not names or (_takes_archives(cuda, target, matrix) and not target.toolkit(cuda))
    folder = archives.cudnn_home(cudnn, cuda, target)
    if folder in target.unpacked:
        return [_pointing_step(folder, target)]
    if is_apart and has_cudnn_archives(cudnn, target, matrix):
        return [archives.cudnn_step(cudnn, cuda, reason, target)]
    if names:
        steps = repository_steps(target)
        reason += " Hold the package afterwards, or an update will replace it."
        return [*steps, install_step(title, reason, names, target)]
    if target.os == "windows":
        home = f"CUDA {cuda}'s folder"
    else:
        home = f"{toolkit_home(cuda, target, matrix)} with `cp -P`, which keeps its symlinks"
    reason += f" Get it from {_CUDNN_ARCHIVE}, and copy its libraries and headers into {home}."
    return [Step(title=title, reason=reason, action=Manual(), privilege="root")]


def _pointing_step(folder: str, target: Target) -> Step:
    if target.environment:
        return variables_step([f"{folder}/lib"], {}, target.environment)
    reason = f"It is unpacked already. Add {folder}/lib to LD_LIBRARY_PATH."
    reason += " If that does not help, remove the folder and repair again."
    return Step(title="Point the program at cuDNN", reason=reason, action=Manual())


def cudnn_packages(cudnn: str, cuda: str, target: Target, headers: bool = False) -> list[str]:
    """Return cuDNN's packages in NVIDIA's repository, or none if they are not known. WSL's has no cuDNN."""
    if target.wsl or not repository_has(f"{major(cuda)}.8", target):
        return []
    return target.distro.cudnn_packages(cudnn, cuda, headers=headers)


def host_compiler(cuda: str, target: Target, matrix: Matrix) -> str | None:
    """Return the compiler to give nvcc, such as "g++-12", from those that the system packages.

    Return "" if the system's default gcc will do, and None if it packages none that will.
    """
    system = target.system
    if not system.gcc or matrix.accepts_compiler(cuda, "gcc", system.gcc) is not False:
        return ""
    accepted = [version for version in system.other_gccs if matrix.accepts_compiler(cuda, "gcc", version)]
    if not accepted:
        return None
    present = [version for version in accepted if f"g++-{version}" in target.compilers]
    compiler = f"g++-{max(present or accepted, key=numbers)}"
    return compiler if target.distro.compiler_package(compiler) else None


def compiler_steps(cuda: str, target: Target, matrix: Matrix) -> list[Step]:
    release = matrix.cuda_release(cuda)
    compiler = host_compiler(cuda, target, matrix)
    if release is None or compiler == "" or compiler in target.compilers:
        return []
    reason = f"CUDA {cuda}'s nvcc accepts gcc up to {release.gcc_max}, and this system's is {target.system.gcc}."
    if compiler is None:
        reason += " Get an older one, as from conda-forge's gxx_linux-64, and give its path to nvcc with -ccbin."
        return [Step(title=f"Find a gcc {release.gcc_max} or older", reason=reason, action=Manual())]
    reason += f" The system's stays the default: pass -ccbin {compiler} to nvcc, or set CUDAHOSTCXX for CMake."
    return [install_step(f"Install {compiler} for nvcc", reason, [target.distro.compiler_package(compiler)], target)]
