"""Make a partial Snapshot of the stack that a text describes. What it omits, or states in two ways, stays unknown."""

import re
from collections.abc import Sequence

from compat_matrix import Matrix
from compat_matrix.rows import Distribution
from cudafix.explain.logparse.scanning import Hit
from cudafix.explain.logparse.values import ORIGIN, Stated
from cudafix.frameworks import framework_named
from cudafix.frameworks.listings import Listing
from cudafix.frameworks.names import PACKAGED
from cudafix.frameworks.numpy_releases import effect_on, predates_numpy_2
from cudafix.model.facts import Fact, known, unknown
from cudafix.model.hardware import Driver, Gpu, Nvml, Platform
from cudafix.model.numpy_builds import NumpyBuild
from cudafix.model.snapshot import Package, PythonEnvironment, Snapshot, System, Toolkit, Workload
from cudafix.model.versions import major, release

_MOST_GPUS = 8
_OLDEST_DRIVER = 300  # a lower number is some other version
_WINDOWS_DRIVER_MODELS = {"WDDM", "TCC", "MCDM"}


def snapshot_of(hits: Sequence[Hit], packages: list[Package], matrix: Matrix) -> Snapshot:
    """Build it from normalised hits."""
    stated = Stated(hits)
    system = _system(stated, matrix)
    gpus = _gpus(stated, matrix) or _mentioned_gpu(stated, matrix)
    gpus = _each_numbered(gpus, stated, matrix)
    workloads = _workloads(stated, packages, system, matrix)
    return Snapshot(
        system=system,
        platform=_platform(stated),
        gpus=known(gpus, ORIGIN) if gpus else unknown("the text names no GPU"),
        driver=_driver(stated, gpus),
        toolkits=_toolkits(stated),
        python=_python(stated),
        packages=packages,
        workloads=workloads,
        numpy_builds=_numpy_builds(workloads, packages, matrix),
    )


def _system(stated: Stated, matrix: Matrix) -> System:
    system = System(processor="aarch64" if stated.has("on-arm", "on-jetson") else "x86_64")
    if _is_windows(stated):
        system.distribution = "windows"
    elif _is_macos(stated):
        system.distribution = "macos"
    else:
        system.distribution, system.release = _linux_distribution(stated, matrix)
    kernel = stated.only("kernel", "running-kernel")
    if kernel:
        system.kernel = known(kernel, ORIGIN)
    return system


def _linux_distribution(stated: Stated, matrix: Matrix) -> tuple[str, str]:
    """Return the distribution and release that the text names. Its messages' kinds are "on-" and a distribution."""
    for row in matrix.rows(Distribution):
        version = stated.only("version", f"on-{row.name}")
        if version:
            return row.name, ".".join(version.split(".")[:2])
    return "", ""


def _is_windows(stated: Stated) -> bool:
    libraries = stated.all("library")
    # Signs of Linux win, since PowerShell may be only what started a container.
    if stated.has("on-wsl", "on-linux") or any(".so" in name for name in libraries):
        return False
    if stated.has("on-windows") or any(name.endswith(".dll") for name in libraries):
        return True
    if _WINDOWS_DRIVER_MODELS.intersection(stated.all("mode")):
        return True
    # A Windows path may be only a folder that was mounted into the Linux which ran the program.
    if stated.has("in-container", "on-macos", "python-on-posix"):
        return False
    if stated.has("windows-path"):
        return True
    # Prose that mentions Windows counts only if nothing points elsewhere.
    points_elsewhere = stated.has("says-wsl", "says-container") or libraries or stated.all("path")
    return stated.has("says-windows") and not points_elsewhere


def _is_macos(stated: Stated) -> bool:
    if stated.has("on-linux"):
        return False
    if stated.has("on-macos"):
        return True
    # Some Linux sites keep their homes in /Users too.
    shows_nvidia = stated.all("driver") or stated.all("gpu") or stated.all("library") or stated.has("torch-cuda")
    return stated.has("macos-path") and not shows_nvidia


def _platform(stated: Stated) -> Platform:
    container = stated.has("in-container")
    if stated.has("on-wsl"):
        return Platform(kind="wsl2", container="other" if container else "")
    return Platform(kind="jetson" if stated.has("on-jetson") else "unknown", container="other" if container else "")


def _driver(stated: Stated, gpus: list[Gpu]) -> Driver:
    version = stated.only("driver") or stated.only("module_version")
    if major(version) < _OLDEST_DRIVER:
        return Driver(loaded=unknown("the text does not give it"))
    driver = Driver(loaded=known(version, ORIGIN))
    if stated.has("smi-table"):
        driver.nvml = known(Nvml(driver=version, cuda=stated.only("runs"), gpus=gpus), "nvidia-smi")
    return driver


def _toolkits(stated: Stated) -> list[Toolkit]:
    version = release(stated.only("toolkit"))
    if not version:
        return []
    return [Toolkit(home="", kind="standalone", version=known(version, ORIGIN), nvcc="nvcc")]


def _python(stated: Stated) -> Fact[PythonEnvironment]:
    version = release(stated.only("python"))
    if not version:
        return unknown("the text does not give Python's version")
    environment = PythonEnvironment(interpreter="python", prefix=".", version=version, kind="venv", chosen_by=ORIGIN)
    return known(environment, ORIGIN)


def _workloads(stated: Stated, packages: list[Package], system: System, matrix: Matrix) -> list[Workload]:
    """Ask each framework whether the text names a build of it."""
    versions = {package.name: package.version for package in packages}
    listing = Listing(versions, stated, is_windows=system.distribution == "windows")
    workloads = (framework_named(name).from_listing(listing, matrix) for name in PACKAGED)
    return [workload for workload in workloads if workload]


def _numpy_builds(workloads: list[Workload], packages: list[Package], matrix: Matrix) -> list[NumpyBuild]:
    """List the frameworks that are built for NumPy 1, if the text lists NumPy 2."""
    if not any(package.name == "numpy" and major(package.version) >= 2 for package in packages):
        return []
    return [
        NumpyBuild(each.name, effect_on(each)) for each in workloads if predates_numpy_2(matrix, each, each.version)
    ]


def _gpus(stated: Stated, matrix: Matrix) -> list[Gpu]:
    """Return one GPU of each compute capability, or if no capability is known, one of each name."""
    mentions = {}
    for hit in stated.hits:
        # The architecture that nvcc refuses is the build's choice, and need not be the GPU's.
        if hit.values.keys() & {"gpu", "pci_id", "sm"} and hit.kind != "nvcc-arch":
            mentions[tuple(item for item in hit.values.items() if item[0] != "index")] = hit.values

    names_by_sm: dict[int, str] = {}
    other_names: dict[str, None] = {}
    for values in list(mentions.values())[: 4 * _MOST_GPUS]:
        name, sm = _identify(values, matrix)
        if sm:
            names_by_sm[sm] = names_by_sm.get(sm) or name
        elif name:
            other_names[name] = None
    gpus = [Gpu(name=name or f"sm_{sm}", sm=sm) for sm, name in names_by_sm.items()]
    return (gpus or [Gpu(name=name) for name in other_names])[:_MOST_GPUS]


def _mentioned_gpu(stated: Stated, matrix: Matrix) -> list[Gpu]:
    """Return the one card that the prose names, where CUDA did not get far enough to name it.

    Elsewhere it may well be of another machine, on which the same program works.
    """
    if not stated.has("in-caffe", "no-device", "insufficient-driver"):
        return []
    models = [matrix.gpus_named(name) for name in stated.all("name", "card-mentioned")[:_MOST_GPUS]]
    cards = {(each[0].name, model.sm) for each in models for model in each}
    return [Gpu(name=name, sm=sm) for name, sm in cards] if len(cards) == 1 else []


def _each_numbered(kinds: list[Gpu], stated: Stated, matrix: Matrix) -> list[Gpu]:
    """Return every GPU of a list that numbers them, if it has all of these kinds. Otherwise return the kinds."""
    for source in ("gpu-row", "tensorflow-device"):
        numbered = {int(hit.values["index"]): hit.values for hit in stated.hits if hit.kind == source}
        found = [_identify(numbered[index], matrix) for index in sorted(numbered)]
        if len(found) > len(kinds) and {sm for _, sm in found} == {gpu.sm for gpu in kinds}:
            return [Gpu(name=name, sm=sm) for name, sm in found]
    return kinds


def _identify(values: dict[str, str], matrix: Matrix) -> tuple[str, int | None]:
    """Return the name and the compute capability of the GPU in one message, as far as they are known."""
    model = matrix.gpu_by_pci_id(values["pci_id"]) if "pci_id" in values else None
    if model and model.sm:
        return model.name, model.sm
    name = re.sub(r"^(NVIDIA ){1,2}", "", values.get("gpu", ""))
    if "sm" in values:
        return name, int(values["sm"])
    if not re.search(r"\d|titan", name, re.IGNORECASE):  # "GeForce" alone names no model
        return name, None
    # nvidia-smi cuts a long name short. What is left counts only if all such cards have one capability.
    sms = {each.sm for each in matrix.gpus_named(re.sub(r"\w{0,20}\.\.\.$", "", name))}
    return name, sms.pop() if len(sms) == 1 else None
