"""Offer Debian's or Ubuntu's own toolkit, nvidia-cuda-toolkit, where it leaves the driver alone."""

from compat_matrix import Matrix
from cudafix.actions.packages import SystemPackages
from cudafix.actions.plan import Step
from cudafix.model.driver_packages import NVIDIAS_OWN
from cudafix.model.versions import major, numbers
from cudafix.planning.repositories import uses_nvidias_repository
from cudafix.solver.solution import Solution
from cudafix.solver.target import Target

_OF_NVIDIA = ("repository", "archives", "installer")


def takes_distributions_toolkit(solution: Solution, target: Target, matrix: Matrix) -> bool:
    """Whether a toolkit is wanted by itself, in the release that the distribution packages, and that package fits."""
    libraries = solution.libraries
    if solution.builds or solution.packages or libraries.cudnn or libraries.channel not in _OF_NVIDIA:
        return False
    if libraries.cuda != target.system.own_cuda or target.processor != "x86_64" or target.rootless_home:
        return False
    if target.toolkits:  # it spreads over /usr, where its nvcc and headers would get in another toolkit's way
        return False
    return not solution.new_driver and _has_the_libcuda_for(libraries.cuda, target, matrix)


def _has_the_libcuda_for(cuda: str, target: Target, matrix: Matrix) -> bool:
    """Whether the distribution's libcuda is installed, and new enough. Otherwise apt would add a second driver's."""
    if target.wsl or target.has_runfile or target.distro.has_own_drivers:
        return False
    if uses_nvidias_repository(target) or target.has_package(NVIDIAS_OWN):
        return False
    branch, paired = major(target.driver or ""), matrix.driver_paired(cuda, "linux")
    if branch not in target.system.drivers or not paired or branch < numbers(paired)[0]:
        return False
    return target.has_package(rf"libcuda1|libnvidia-compute-{branch}(-server)?")


def distributions_toolkit_step(cuda: str) -> Step:
    reason = (
        "You asked for it, and the distribution packages this release. It goes into /usr, with a compiler that its "
        "nvcc accepts. If apt would change the driver for it, the step stops."
    )
    # Its recommended packages include a driver's video library, which would pull the driver up to its own version.
    action = SystemPackages("install", ("nvidia-cuda-toolkit",), "apt", without_recommends=True, keeps_driver=True)
    return Step(title=f"Install the CUDA {cuda} toolkit", reason=reason, action=action, privilege="root")
