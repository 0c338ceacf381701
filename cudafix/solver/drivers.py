"""Choose the driver to install: the branch, the kernel modules' flavour, and where it comes from."""

import re
from typing import Literal

from packaging.specifiers import SpecifierSet

from compat_matrix import Matrix
from compat_matrix.rows import DriverBranch
from cudafix.model.driver_packages import NVIDIAS_OWN
from cudafix.model.versions import major, numbers
from cudafix.solver.availability import has_repository
from cudafix.solver.solution import DriverChoice, DriverOrigin
from cudafix.solver.target import Target, gpu_title

_KINDS = ("new-feature", "", "production", "long-term")  # from the least preferred
_NOT_DATA_CENTRE = re.compile("GeForce|RTX|GTX|Quadro|TITAN|sm_")


def module_flavours(target: Target, matrix: Matrix) -> list[Literal["open", "closed"]]:
    """Return the flavours of kernel module that drive every GPU, the open one first. One kernel cannot load both."""
    flavours: list[Literal["open", "closed"]] = ["open", "closed"]
    if target.driver_os == "linux":
        for sm in target.sms:
            able = matrix.module_flavours(sm, on_arm=target.processor == "aarch64")
            flavours = [flavour for flavour in flavours if flavour in able]
    return flavours


def drives_every_gpu(driver: str, target: Target, matrix: Matrix) -> bool:
    """Whether a driver supports every GPU. One that is newer than the matrix is taken to do what the newest does."""
    branch = matrix.driver_branch(driver)
    if branch is None:
        newest = matrix.driver_branches()[-1]
        return major(driver) > newest.branch and all(sm >= newest.sm_min for sm in target.sms)
    return bool(module_flavours(target, matrix)) and all(matrix.branch_drives(branch, sm) for sm in target.sms)


def choose_driver(minimum: str, target: Target, matrix: Matrix, *, from_nvidia: bool = False) -> DriverChoice | None:
    """Choose the best branch from `minimum` up that drives every GPU, from where the present driver came."""
    return _best_of(_branches_from(minimum, matrix), target, matrix, from_nvidia)


def choose_branch(wanted: SpecifierSet, target: Target, matrix: Matrix) -> DriverChoice | None:
    """Choose in the same way among the branches whose numbers are wanted."""
    branches = [branch for branch in matrix.driver_branches() if str(branch.branch) in wanted]
    return _best_of(branches, target, matrix, from_nvidia=False)


def _best_of(branches: list[DriverBranch], target: Target, matrix: Matrix, from_nvidia: bool) -> DriverChoice | None:
    flavours = module_flavours(target, matrix)
    fitting = [
        branch
        for branch in branches
        if all(matrix.branch_drives(branch, sm) for sm in target.sms) and set(flavours) & set(branch.modules)
    ]
    if not fitting:
        return None
    origin, offered = _find_source(fitting, _origin(target, from_nvidia), target)
    branch = max(offered, key=_preference)
    usable = [flavour for flavour in flavours if flavour in branch.modules]
    flavour = usable[0] if matrix.branch_has(branch.branch, "open-by-default") else usable[-1]
    return DriverChoice(branch, flavour, origin)


def _branches_from(minimum: str, matrix: Matrix) -> list[DriverBranch]:
    """Return the branches that run the CUDA release of driver `minimum`. An empty `minimum` admits all."""
    branches = matrix.driver_branches()
    cuda = matrix.cuda_of_driver(minimum)
    if cuda is None:  # it is older or newer than the matrix
        return [] if major(minimum) > branches[-1].branch else branches
    return [branch for branch in branches if numbers(branch.cuda) >= numbers(cuda)]


def _find_source(
    fitting: list[DriverBranch], origin: DriverOrigin, target: Target
) -> tuple[DriverOrigin, list[DriverBranch]]:
    """Return the first source from `origin` on that has one of these branches, and the ones that it has."""
    packaged = [branch for branch in fitting if branch.branch in target.system.drivers]
    if origin == "distribution" and not target.distro.is_rolling:
        if packaged:
            return origin, packaged
        origin = "nvidia" if _can_take_nvidias(target) else "other"
    if origin == "nvidia":
        offered = [branch for branch in fitting if _repository_offers(branch, target)]
        if offered:
            return origin, offered
        if packaged and not is_packaged(target):
            return "distribution", packaged
        return "other", fitting
    return origin, fitting


def change_flavour(driver: str, target: Target, matrix: Matrix) -> DriverChoice | None:
    """Choose the present branch from the present source, with the flavour of module that drives every GPU."""
    branch = matrix.driver_branch(driver)
    usable = [flavour for flavour in module_flavours(target, matrix) if branch and flavour in branch.modules]
    if not (branch and usable and drives_every_gpu(driver, target, matrix)):
        return None
    return DriverChoice(branch, usable[0], _origin(target, from_nvidia=False))


def _repository_offers(branch: DriverBranch, target: Target) -> bool:
    """Whether NVIDIA's repository has a branch. It gets none from before its system's time, or after its end."""
    system = target.system
    return system.driver_first <= branch.branch <= (system.driver_last or branch.branch)


def _preference(branch: DriverBranch) -> tuple[bool, int, int]:
    return not branch.unverified, _KINDS.index(branch.kind), branch.branch


def _origin(target: Target, from_nvidia: bool) -> DriverOrigin:
    """Return where a new driver should come from, which is where the present one came from."""
    if target.driver_os == "windows":
        return "windows"
    is_outside_packages = target.driver and target.system_packages is not None and not is_packaged(target)
    if target.has_runfile or is_outside_packages:
        return "other"  # a runfile's, which packages must not be laid over
    if target.has_package(r"akmod-nvidia.*|xorg-x11-drv-nvidia.*"):
        return "other"  # RPM Fusion's
    if target.has_package(NVIDIAS_OWN) and has_repository(target):
        return "nvidia"
    if target.needs_signed_modules and target.distro.has_signed_modules:
        return "distribution"  # NVIDIA's modules would need a key enrolled at the console
    lacks_fabric_manager = target.has_nvswitches and not target.distro.packages_fabric_manager
    uses_repository = from_nvidia or lacks_fabric_manager or target.has_package("cuda-keyring")
    if uses_repository and not is_packaged(target) and _can_take_nvidias(target):
        return "nvidia"
    return "distribution"


def _can_take_nvidias(target: Target) -> bool:
    """Whether NVIDIA's driver packages fit. A distribution that builds its own ranks those above them."""
    return has_repository(target) and not target.distro.has_own_drivers


def is_packaged(target: Target) -> bool:
    """Whether the system's package manager has installed a driver."""
    return target.has_package(
        r"(?!.*-(local-repo|assistant))(.*nvidia-(driver|open|dkms|kernel|utils|headless).*"
        r"|cuda-drivers.*|.*kmod-nvidia.*|libcuda1.*|nvidia-\d+|nvidia-tesla.*-dkms)"
    )


def why_no_driver(cuda: str, target: Target, matrix: Matrix) -> str:
    """Say why no branch runs a CUDA release, or any release if `cuda` is empty, on every GPU."""
    ordered = sorted((gpu for gpu in target.gpus if gpu.sm), key=lambda gpu: gpu.sm or 0)
    floor = matrix.driver_floor(cuda, target.driver_os) if cuda else None
    if not module_flavours(target, matrix):
        return (
            f"No Linux driver runs both the {gpu_title(ordered[0])}, which needs the closed kernel modules, "
            f"and the {gpu_title(ordered[-1])}, which needs the open ones."
        )
    if cuda and floor is None:
        return f"The matrix of {matrix.date} does not know which driver CUDA {cuda} needs."
    if not ordered:
        return f"The matrix of {matrix.date} cannot tell which driver would do."
    oldest, newest = ordered[0], ordered[-1]
    able = [row.branch for row in matrix.driver_branches() if matrix.branch_drives(row, oldest.sm or 0)]
    last = able[-1] if able else "not known"
    needs = f"CUDA {cuda} needs driver {floor} or newer" if cuda else f"The {gpu_title(newest)} needs a newer driver"
    return f"{needs}, and the last driver for the {gpu_title(oldest)} is {last}."


def forward_compatibility_notes(cuda: str, target: Target, matrix: Matrix) -> list[str]:
    """Mention the cuda-compat package, where it would spare the user a change of driver."""
    package = forward_compatibility_package(cuda, target, matrix)
    branch = matrix.driver_branch(target.driver or "")
    if not package or branch is None:
        return []
    return [f"On data-centre GPUs, NVIDIA's {package} package runs CUDA {cuda} on driver {branch.branch} as it is."]


def forward_compatibility_package(cuda: str, target: Target, matrix: Matrix) -> str:
    """Return the package that runs a CUDA release on this driver and these GPUs, or an empty string."""
    branch = matrix.driver_branch(target.driver or "")
    if branch is None or cuda not in branch.forward_compatible or target.driver_os != "linux":
        return ""
    if not target.gpus or any(_NOT_DATA_CENTRE.search(gpu.name) for gpu in target.gpus):
        return ""
    return "cuda-compat-" + cuda.replace(".", "-")
