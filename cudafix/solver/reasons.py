"""Explain why each part of a solution was chosen, and which unverified figures the choice relies on."""

from collections.abc import Iterator

from msgspec.structs import replace

from compat_matrix import Matrix, coverage
from cudafix.frameworks.builds import Build
from cudafix.frameworks.names import COMPANIONS, TITLES
from cudafix.model.hardware import ASK_A_GPU_NODE
from cudafix.model.notes import Note
from cudafix.model.requirements import describe_bounds
from cudafix.model.versions import major, numbers, series
from cudafix.solver.bounds import caps
from cudafix.solver.dependents import broken_by
from cudafix.solver.drivers import drives_every_gpu, forward_compatibility_notes
from cudafix.solver.offers import tells_its_torch
from cudafix.solver.package_reasons import package_notes
from cudafix.solver.search import Search, is_installed, runs_on
from cudafix.solver.solution import Solution
from cudafix.solver.target import Target, gpu_title

CHANNEL_REASONS = {
    "torch": "PyTorch brings its own CUDA and cuDNN, so no toolkit is needed.",
    "installed": "It uses the CUDA toolkit that is already installed.",
    "wheels": "CUDA comes as NVIDIA's wheels, which touch nothing outside the environment.",
    "conda": "CUDA comes from conda-forge, which touches nothing outside the environment.",
    "repository": "The toolkit is installed in a step of its own.",
    "archives": "The toolkit is unpacked in a step of its own.",
    "installer": "The toolkit is installed in a step of its own.",
}


def gpus_of(target: Target) -> str:
    return " and the ".join(dict.fromkeys(gpu_title(gpu) for gpu in target.gpus if gpu.sm))


def _floor(cuda: str, target: Target, matrix: Matrix) -> str:
    """Return the oldest driver that runs the release and knows every GPU."""
    branches = (row for row in matrix.driver_branches() if all(matrix.branch_drives(row, sm) for sm in target.sms))
    first = next((str(row.branch) for row in branches), "")
    return max(matrix.driver_floor(cuda, target.driver_os) or "", first, key=numbers)


def _ceiling(target: Target, matrix: Matrix) -> str:
    """Return a clause that names the last branch for the GPUs, if the newest has dropped one of them."""
    branches = matrix.driver_branches()
    fitting = [row for row in branches if all(matrix.branch_drives(row, sm) for sm in target.sms)]
    return f", up to the {fitting[-1].branch} branch" if fitting and fitting[-1] != branches[-1] else ""


def driver_reason(solution: Solution, target: Target, matrix: Matrix) -> str:
    cuda = solution.libraries.cuda
    floor = _floor(cuda, target, matrix)
    if target.driver is None:
        problem = "There is no driver."
    elif not target.driver:
        problem = f"Skip this if nvidia-smi works and shows {floor} or newer."
    elif not drives_every_gpu(target.driver, target, matrix):
        problem = f"Driver {target.driver} does not support every GPU here."
    else:
        problem = f"Driver {target.driver} is too old for what was asked for."
    return f"{problem} R{solution.driver} runs CUDA {cuda} and supports the {gpus_of(target)}."


def reasons(solution: Solution, target: Target, matrix: Matrix) -> Iterator[Note | str]:
    """Yield the notes that explain a solution."""
    for gpu in target.left_out:
        yield f"The {gpu_title(gpu)} is left out: this driver does not drive it."
    for build in solution.builds:
        if build.framework in solution.kept:
            yield f"{build.title} is already in the environment, so the rest is chosen to share its CUDA."
        elif build.package:
            yield from _framework(build, solution, target, matrix)
    yield from package_notes(solution, target, matrix)
    if solution.is_toolkit:
        yield f"CUDA {solution.libraries.cuda} can target the {gpus_of(target)}."
    yield from _newer_gpus(solution, target, matrix)
    yield from _ptx_notes(solution, target)
    yield from driver_notes(solution, target, matrix)
    yield from cudnn_notes(solution, target, matrix)
    yield from _update_notes(solution, target)
    if target.os == "windows":
        yield from _windows_notes(solution, matrix)
    system = target.system
    is_listed = matrix.operating_system(system.distribution, system.release) is not None
    if target.system_packages is None and system.release and not is_listed:
        yield f"The matrix does not list {system.distribution} {system.release}, so its own packages are not known."
    yield from doubts(solution, target, matrix)


def _update_notes(solution: Solution, target: Target) -> Iterator[Note | str]:
    """Say what becomes of a pin on one update of a CUDA release, such as 12.4.0. Only archives can meet it."""
    cuda = solution.libraries.cuda
    present = target.toolkit(cuda) if solution.is_toolkit else None
    for spec in solution.request.specs:
        if spec.name != "cuda" or len(numbers(spec.versions)) <= 2:
            continue
        if present and not spec.admits(present.version.value or ""):
            there = f"CUDA {present.version.value} is in {present.home}"
            yield Note(f"{there}, and stays in place of {spec}: a release's updates share one folder.", "outcome")
        elif not present and solution.libraries.channel != "archives":
            yield f"CUDA is packaged by release, so {spec} is planned as {cuda}'s last update."


def _windows_notes(solution: Solution, matrix: Matrix) -> Iterator[str]:
    if solution.build("tensorflow"):
        yield "TensorFlow 2.10 is the last to use a GPU on native Windows. Newer ones need WSL 2."
    release = matrix.cuda_release(solution.libraries.cuda)
    if release and solution.is_toolkit:
        yield f"Its nvcc needs Visual Studio {release.visual_studio_min} to {release.visual_studio_max}."


def _framework(build: Build, solution: Solution, target: Target, matrix: Matrix) -> Iterator[str]:
    environment = solution.environment
    if environment and is_installed(build, environment.frameworks.get(build.framework)):
        yield f"{build.title} is already installed, and fits."
        return
    made_for = [pick for pick in solution.packages if tells_its_torch(pick.release)]
    if build.framework == "torch" and made_for and not solution.request.pins_exactly("torch"):
        yield f"{build.title} goes with {made_for[0].title}, and fits the {gpus_of(target)}."
        return
    search = Search(solution.request, target, matrix)
    wanted = search.requested_builds(build.framework)
    first = next((other for other in wanted if set(other.cudas) & set(search.requested_cudas)), build)
    alone = replace(search, request=solution.request.without(*COMPANIONS)).requested_builds(build.framework)[0]
    if first.version != build.version:
        yield f"{build.title} is the newest that fits: {why_not(first, solution, search)}."
    elif first.cudas != build.cudas and build.variant:
        yield f"{build.title} is not that release's usual build, since {why_not(first, solution, search)}."
    elif alone.version != wanted[0].version:
        companions = " and ".join(map(solution.request.wording, filter(solution.request.names, COMPANIONS)))
        yield f"{build.title} is the newest that the matrix pairs with {companions}, and fits the {gpus_of(target)}."
    else:
        yield f"{build.title} is the newest that the request allows, and fits the {gpus_of(target)}."


def _ptx_notes(solution: Solution, target: Target) -> Iterator[str]:
    """Yield a warning for each build and package that has no machine code for a GPU."""
    targets = {build.title: build.targets for build in solution.builds if build.ptx_works}
    targets |= {pick.title: pick.release.architectures for pick in solution.packages}
    for title, architectures in targets.items():
        for gpu in {gpu.sm: gpu for gpu in target.gpus}.values():
            if gpu.sm and architectures and coverage(architectures, gpu.sm) != "binary":
                yield f"{title} has only PTX for the {gpu_title(gpu)}, so its first start is slow."


def _newer_gpus(solution: Solution, target: Target, matrix: Matrix) -> Iterator[str]:
    """Yield a warning for each GPU that is newer than the chosen CUDA release."""
    cuda = solution.libraries.cuda
    for gpu in {gpu.sm: gpu for gpu in target.gpus}.values():
        knowing = [row.cuda for row in matrix.cuda_releases() if gpu.sm in row.sms]
        if knowing and numbers(knowing[0]) > numbers(cuda):
            yield (
                f"CUDA {cuda} predates the {gpu_title(gpu)}, which runs its code for the GPUs just before. "
                f"Kernels compiled at run time, and cuFFT, can fail before CUDA {knowing[0]}."
            )


def why_not(build: Build, solution: Solution, search: Search) -> str:
    """Say why a build was passed over for the solution's."""
    target, matrix = search.target, search.matrix
    name = build.label if build.variant else f"{build.version} for CUDA {major(build.cudas[0])}"
    for gpu in target.gpus:
        if gpu.sm and not runs_on(build, gpu.sm, matrix):
            return f"{name} does not support the {gpu_title(gpu)}"
    broken = broken_by(build, solution.bounds, solution.request, matrix)
    if broken:
        return f"{name} would break what is installed, as {describe_bounds(broken)}"
    if not search.filters()["glibc"](build):
        return f"{name} needs glibc {build.glibc}, and this system has {target.system.glibc}"
    keep = solution.driver == target.driver
    if not any(search.driver_allows(cuda, keep_driver=keep) for cuda in build.cudas):
        return f"{name} needs driver {matrix.driver_floor(min(build.cudas, key=numbers), target.driver_os)} or newer"
    if solution.python not in build.pythons and (solution.environment or search.request.names("python")):
        return f"{name} has no build for Python {solution.python}"
    return f"{name} cannot share its CUDA, cuDNN, Python and NumPy with the rest"


def driver_notes(solution: Solution, target: Target, matrix: Matrix) -> Iterator[Note | str]:
    cuda = solution.libraries.cuda
    if solution.new_driver:
        yield from forward_compatibility_notes(cuda, target, matrix)
        if major(solution.driver) < major(target.driver or "") and len(target.sms) > 1:
            oldest = gpu_title(min(target.gpus, key=lambda gpu: gpu.sm or 0))
            yield f"Only the {oldest} needs that older driver. Name only the others to keep {target.driver}."
    elif not solution.driver:
        how = f" If the cluster's is older, give it with --driver: {ASK_A_GPU_NODE}." if target.is_login_node else ""
        floor, ceiling = _floor(cuda, target, matrix), _ceiling(target, matrix)
        yield f"The machine that runs this needs driver {floor} or newer{ceiling}.{how}"
    else:
        yield Note(_why_driver_stays(solution.driver, cuda, target, matrix), "driver-kept")


def _why_driver_stays(driver: str, cuda: str, target: Target, matrix: Matrix) -> str:
    newest = matrix.driver_branches()[-1].branch
    if major(driver) > newest:
        return f"Driver {driver} stays. The newest that cudafix knows is {newest}; it is taken to do as much."
    if numbers(matrix.cuda_of_driver(driver) or "99") >= numbers(cuda):
        return f"Driver {driver} stays: it runs CUDA {cuda}."
    return (
        f"Driver {driver} stays: it runs CUDA {cuda}'s machine code by minor-version compatibility. "
        f"Only compiling that release's PTX would need driver {matrix.driver_paired(cuda, target.driver_os)}."
    )


def cudnn_notes(solution: Solution, target: Target, matrix: Matrix) -> Iterator[str]:
    """Yield a warning if a later cuDNN of the same major has dropped one of the GPUs."""
    libraries = solution.libraries
    if not libraries.cudnn or libraries.channel == "torch":
        return
    later = [row.cudnn for row in matrix.cudnn_releases(libraries.cuda) if major(row.cudnn) == major(libraries.cudnn)]
    for cudnn in later:
        if numbers(cudnn) <= numbers(series(libraries.cudnn)):
            continue
        for gpu in target.gpus:
            if gpu.sm and matrix.cudnn_supports(cudnn, gpu.sm, libraries.cuda) is False:
                yield f"Keep cuDNN below {cudnn}, which dropped the {gpu_title(gpu)}. An update would take one."
                return


def doubts(solution: Solution, target: Target, matrix: Matrix) -> Iterator[str]:
    """Yield the notes on what a solution leans on that no source confirms, and on the user's overlays."""
    found = [
        *_framework_doubts(solution, target, matrix),
        *_cudnn_doubts(solution, target, matrix),
        *_system_doubts(solution, target),
    ]
    if found:
        yield f"This plan relies on unverified figures: {'; '.join(found)}."
    for name in sorted({key for row in matrix.overlay_rows for key in row.source}):
        yield f"The matrix includes the rows of your {name.replace(':', ' ', 1)}."


def _framework_doubts(solution: Solution, target: Target, matrix: Matrix) -> Iterator[str]:
    for build in solution.builds:
        for doubt in build.doubts:
            yield f"{TITLES[build.framework]} {build.version}'s {doubt}"
    for pick in solution.packages:
        if len(pick.release.cuda) == 1 and pick.release.torch and "architectures" in pick.release.unverified:
            yield f"{pick.title}'s GPU architectures"
    for gpu in target.gpus:
        if "sm" in gpu.unverified:
            yield f"the compute capability of the {gpu.name}"
    for build in solution.builds:
        pins = [pin.requirement for pin in caps(build, solution.request, matrix) if "all" in pin.unverified]
        if pins:
            yield f"{TITLES[build.framework]} {build.version}'s need for {' and '.join(pins)}"


def _cudnn_doubts(solution: Solution, target: Target, matrix: Matrix) -> Iterator[str]:
    libraries = solution.libraries
    row = matrix.cudnn_release(libraries.cudnn, libraries.cuda) if libraries.cudnn else None
    if row is None:
        return
    # A doubtful limit matters only to a GPU that is near it.
    matters = {
        "sm_min": not all(matrix.gpu_has_feature("above-cudnn-floor", sm) for sm in target.sms),
        "sm_max": any(sm // 10 == (row.sm_max or 0) // 10 for sm in target.sms) and libraries.channel != "torch",
        "cuda": libraries.channel in ("repository", "archives", "installer"),
    }
    if any(matters.get(column) for column in row.unverified):
        yield f"the GPUs and CUDA releases of cuDNN {row.cudnn}"


def _system_doubts(solution: Solution, target: Target) -> Iterator[str]:
    system, driver = target.system, solution.new_driver
    name, unverified = f"{system.distribution} {system.release}", set(system.unverified)
    if solution.libraries.channel == "repository" and unverified & {"all", "cuda_first", "cuda_last"}:
        yield f"the toolkits in NVIDIA's repository for {name}"
    if driver and driver.origin == "distribution" and unverified & {"all", "drivers"}:
        yield f"the drivers that {name} packages"
    if driver and driver.branch.unverified:
        yield f"the CUDA release of driver {driver.branch.branch}"
