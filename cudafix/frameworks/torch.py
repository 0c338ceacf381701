"""PyTorch. Its wheels bring their own CUDA and cuDNN, in one variant for each CUDA release."""

import mmap
import ntpath
import re
import string
from collections.abc import Iterator
from typing import cast

from msgspec.structs import replace

from compat_matrix import Matrix
from compat_matrix.rows import TorchBuild
from cudafix.frameworks.base import Framework
from cudafix.frameworks.builds import Build, BuildTarget, InstallContext, doubts_of, patch_releases
from cudafix.frameworks.companions import is_withdrawn, labelled_release, paired_release
from cudafix.frameworks.kernels import constants
from cudafix.frameworks.listings import NOT_STATED, ORIGIN, Listing
from cudafix.frameworks.names import COMPANIONS, extensions_with
from cudafix.frameworks.reading import ProbeContext, WindowsReader, assigned
from cudafix.model.errors import Unknown
from cudafix.model.facts import Fact, absent, known, unknown
from cudafix.model.patterns import regex
from cudafix.model.snapshot import DlopenCall, Package, Workload
from cudafix.model.versions import cuda_of_version, major, numbers, release
from cudafix.model.windows import Load, Loading

# "sm_70 sm_75 compute_75". A whole DLL is searched, not only its constants, so there one name alone does not count.
_ARCHITECTURES = regex(rb"\0(sm_\d{2,3}[af]?(?: (?:sm|compute)_\d{2,3}[af]?)*)\0")
_ARCHITECTURES_IN_DLL = regex(rb"\0(sm_\d{2,3}[af]?(?: (?:sm|compute)_\d{2,3}[af]?)+)\0")
# "cublas": "libcublas.so.*[0-9]". The last digit is tested apart, since a plain prefix needs no pattern compiled.
_WHEEL_LIBRARY = regex(r"""["'](\w+)["'][:,]\s*["'](lib[\w-]+\.so\.\*)\[0-9\]["']""")
# NVIDIA's wheels whose versions start with the CUDA release.
_NUMBERED_AS_CUDA = ("nvidia-cuda-runtime-cu", "nvidia-cuda-cupti-cu", "nvidia-cublas-cu12")


class Torch(Framework):
    name = "torch"
    listed_names = r"(?:py)?torch(?:vision|audio)?|pytorch-cuda|cpuonly"

    def read(self, context: ProbeContext, package: Package) -> Workload:
        workload = self.installed_workload(context, package, f"{package.location}/torch")
        version_file = f"{workload.location}/version.py"
        source = context.reader.text(version_file)
        workload.version = assigned(source, "__version__") or package.version
        workload.cuda = _installed_cuda(source, version_file)
        workload.cudnn = _pinned_cudnn(package)
        if workload.cuda.value:
            workload.architectures = _installed_architectures(context, workload.location)
        else:
            workload.architectures = absent(version_file)
        return workload

    def linux_loads(self, context: ProbeContext, package: Package, workload: Workload) -> tuple[DlopenCall, ...]:
        """Recent releases open NVIDIA's wheels by path: all if the first load fails, and some or all after it."""
        folder, cuda = workload.location, workload.cuda.value or ""
        if workload.cuda.is_unknown:  # a build for another accelerator has ways of its own
            return ()
        source = context.reader.text(f"{folder}/__init__.py") if cuda else ""
        on_failure = _wheel_libraries(context, source, cuda)
        success_branch = source.partition('open("/proc/self/maps")')[2].partition("except OSError")[0]
        if re.search(r"_preload_cuda_deps\((?:required=False)?\)", success_branch):
            on_success = on_failure
        else:
            on_success = _wheel_libraries(context, success_branch, cuda)

        calls = []
        dependencies = context.binary(package, folder, "lib/libtorch_global_deps.so")
        if dependencies:
            calls.append(DlopenCall(dependencies, preload_paths=on_failure, is_global=True))
        calls += [DlopenCall(path, required=False) for path in on_success]
        extension = context.binary(package, folder, "_C.*so")
        if extension:
            calls.append(DlopenCall(extension))
        return tuple(calls)

    def windows_loads(self, context: ProbeContext, package: Package, workload: Workload, python: Loading) -> Loading:
        """`import torch` loads every DLL in torch\\lib, and tries PATH for one that fails."""
        program_files = cast(WindowsReader, context.reader).folder("PROGRAMFILES")
        own_folder = ntpath.normpath(f"{workload.location}\\lib")
        added = [
            own_folder,
            f"{context.python.prefix}\\Library\\bin",
            f"{ntpath.dirname(python.program)}\\Library\\bin",
            f"{program_files}\\NVIDIA Corporation\\NvToolsExt\\bin\\x64",
        ]
        cuda = workload.cuda.value
        if cuda and not any(context.find(folder, "cudart64*.dll") for folder in added):
            usual = f"{program_files}\\NVIDIA GPU Computing Toolkit\\CUDA\\v{cuda}"
            toolkit = context.reader.variables.get(f"CUDA_PATH_V{cuda.replace('.', '_')}", usual)
            added.append(f"{toolkit}\\bin")

        dlls = context.find(own_folder, "*.dll")
        # One that its RECORD lists counts even if it is gone, so that the loss is reported.
        for path in package.files:
            folder, name = ntpath.split(path)
            if folder.lower() == own_folder.lower() and name.startswith(("torch", "c10", "cudnn")):
                dlls.append(path)
        loads = tuple(Load(path, "safe, then plain") for path in dict.fromkeys(dlls))
        return replace(python, added=(*python.added, *added), loads=loads)

    def from_listing(self, listing: Listing, matrix: Matrix) -> Workload | None:
        reported = {each.rstrip(".") for each in listing.statements.all("build", "torch-version")}
        version = max(reported, key=len, default=listing.versions.get("torch", ""))
        if not version or not all(version.startswith(each) for each in reported):
            return None
        workload = self.listed_workload("torch", version, _listed_cuda(listing, version, matrix))
        workload.architectures = _listed_architectures(listing, version, matrix)
        return workload

    def builds(self, target: BuildTarget, matrix: Matrix) -> Iterator[Build]:
        rows = sorted(matrix.rows(TorchBuild), key=lambda row: _preference(row, target, matrix), reverse=True)
        for row in rows:
            # For Arm the matrix knows only the variant on PyPI.
            has_arm_build = row.on_pypi and matrix.has_feature("torch", "cuda-on-arm", row.version)
            if target.processor != "aarch64" or has_arm_build:
                yield from _builds_of_row(row, target, matrix)

    def index_variant(self, build: Build, context: InstallContext) -> str:
        if not build.on_pypi:
            return build.variant
        # PyPI's torchvision 0.15.0 requires torch==2.0.0+cu117, which only PyTorch's index has.
        if is_withdrawn("torchvision", build.version, context.requested.get("torchvision", ""), context.matrix):
            return build.variant
        # To pip, any 2.9.1+cuNNN meets torch==2.9.1, so only a labelled pin replaces a build of the same version.
        is_same_version = context.installed_frameworks.get("torch") == build.version
        needs_label = "torch" in context.changed or "+" in context.installed.get("torch", "")
        if is_same_version and needs_label and context.matrix.has_feature("torch", "labels-everywhere", build.version):
            return build.variant
        return ""

    def requirements(self, build: Build, context: InstallContext) -> list[str]:
        label = ""
        if self.index_variant(build, context) and context.matrix.has_feature("torch", "labels", build.version):
            label = f"+{build.variant}"
        requirements = [f"torch=={build.version}{label}"]
        for name in COMPANIONS:
            follows_torch = "torch" in context.changed and name in context.installed
            if name in context.requested or follows_torch:
                requirements += _companion_requirement(name, build, label, context)
        if label:  # what PyPI has of these is built for PyPI's torch
            for name in extensions_with("on-index"):
                requirements += context.other_requirements.get(name, [])
        return requirements

    def stale_requirements(self, build: Build, context: InstallContext, *, is_forced: bool) -> list[str]:
        """Variants share a version, so a pin that the old one meets would leave it in place."""
        discontinued = [name for name in COMPANIONS if not context.matrix.companion_version(build.version, name)]
        return [*discontinued, *self.requirements(build, context)]


def _installed_cuda(source: str, version_file: str) -> Fact[str]:
    if not source:
        return unknown(f"{version_file} cannot be read")
    if assigned(source, "cuda"):
        return known(assigned(source, "cuda"), version_file)
    if assigned(source, "hip"):
        return unknown("it is built for AMD GPUs")
    if assigned(source, "xpu"):
        return unknown("it is built for Intel GPUs")
    return absent(version_file)


def _pinned_cudnn(package: Package) -> Fact[str]:
    for line in package.requires:
        pin = re.match(r"nvidia-cudnn-cu\d+\s*\(?==([\d.]+)", line)
        if pin:
            return known(pin[1], "its wheel's requirements")
    return unknown("its wheel pins none")


def _installed_architectures(context: ProbeContext, folder: str) -> Fact[tuple[str, ...]]:
    """Find the list of architectures, which is one string in the library behind torch._C."""
    reader = context.reader
    try:
        if reader.is_windows:
            path = ntpath.normpath(f"{folder}\\lib\\torch_python.dll")
            with reader.open(path) as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                lists = _ARCHITECTURES_IN_DLL.findall(data)
        else:
            path = f"{folder}/lib/libtorch_python.so"
            conda_forges = f"{context.python.prefix}/lib/libtorch_python.so"
            if context.python.kind == "conda" and not reader.exists(path) and reader.exists(conda_forges):
                path = conda_forges
            lists = _ARCHITECTURES.findall(b"\0" + constants(reader, path))
    except (Unknown, ValueError) as error:  # ValueError: an empty file cannot be mapped
        return unknown(str(error))
    if not lists:
        return unknown(f"{path} holds no architecture list")
    return known(tuple(max(lists, key=len).decode().split()), path)


def _wheel_libraries(context: ProbeContext, source: str, cuda: str) -> tuple[str, ...]:
    """Return the installed files of the libraries that a piece of torch/__init__.py names."""
    paths: list[str] = []
    for wheel, pattern in _WHEEL_LIBRARY.findall(source):
        places = (f"nvidia/{wheel}", f"nvidia/cu{major(cuda)}", wheel)
        copies = context.in_site_packages(*(f"{place}/lib/{pattern}" for place in places))
        paths += [path for path in copies if path[-1] in string.digits][:1]
    return tuple(dict.fromkeys(paths))


def _listed_cuda(listing: Listing, version: str, matrix: Matrix) -> Fact[str]:
    statements = listing.statements
    if cuda_of_version(version):
        return known(cuda_of_version(version), ORIGIN)
    if version.endswith("+cpu"):
        return absent("its version, which ends in +cpu")
    reported = release(statements.only("cuda", "torch-cuda"))
    if reported:
        return known(reported, ORIGIN)
    if statements.has("torch-without-cuda") and not statements.has("other-accelerator"):
        return absent("torch.version.cuda, which is None")
    # PyPI's versions have no label.
    runtimes = {release(each) for name, each in listing.versions.items() if name.startswith(_NUMBERED_AS_CUDA)}
    for row in matrix.torch_builds(version):
        if row.on_pypi and runtimes == {row.cuda}:
            return known(row.cuda, "the CUDA wheels beside it")
    return unknown(NOT_STATED)


def _listed_architectures(listing: Listing, version: str, matrix: Matrix) -> Fact[tuple[str, ...]]:
    reported = listing.statements.all("architectures")
    if reported:
        return known(tuple(re.findall(r"(?:sm|compute)_\d{2,3}[af]?", reported[0])), ORIGIN)
    # The matrix describes only the official builds for x86-64.
    is_official = re.fullmatch(r"[\d.]{1,12}\+cu\d{2,3}", version)
    if not is_official or listing.statements.has("on-arm", "on-jetson"):
        return unknown()
    for row in matrix.torch_builds(version):
        if row.cuda == cuda_of_version(version) and row.sms and "sms" not in row.unverified:
            names = [f"sm_{sm}" for sm in row.sms]
            if row.ptx:
                names.append(f"compute_{row.ptx}")
            return known(tuple(names), "the matrix")
    return unknown()


def _preference(row: TorchBuild, target: BuildTarget, matrix: Matrix) -> tuple[object, ...]:
    """Rank a variant: PyPI's, then one that is known to exist, then the newest that the driver runs natively."""
    paired_driver = matrix.driver_paired(row.cuda, target.driver_os) or ""
    is_native = not target.driver or numbers(target.driver) >= numbers(paired_driver)
    return row.on_pypi, "cuda" not in row.unverified, is_native, numbers(row.cuda) if is_native else ()


def _is_in_arm_builds(sm: int, matrix: Matrix) -> bool:
    """Tell whether the Arm wheels keep an architecture. They are built for data-centre GPUs only."""
    return matrix.gpu_has_feature("torch-on-arm", sm) or matrix.gpu_has_feature("data-centre-ampere", sm)


def _builds_of_row(row: TorchBuild, target: BuildTarget, matrix: Matrix) -> Iterator[Build]:
    on_pypi = row.on_pypi and target.os == "linux"
    wheels_feature = "nvidia-wheels" if on_pypi else "nvidia-wheels-on-index"
    sms, doubts = row.sms, doubts_of(row)
    if target.platform != "linux-x86_64":
        doubts = (f"GPU architectures on {target.platform}",)
    if target.processor == "aarch64":
        sms = tuple(sm for sm in sms if _is_in_arm_builds(sm, matrix))

    for version, pythons, glibc in patch_releases("torch", row, target, matrix):
        if glibc and matrix.has_feature("cuda", "newer-torch-manylinux", row.cuda):
            glibc = max(glibc, matrix.feature_range("glibc", "newer-torch-manylinux").first, key=numbers)
        yield Build(
            framework="torch",
            version=version,
            package="torch",
            cudas=(row.cuda,),
            cudnn=row.cudnn,
            pythons=pythons,
            glibc=glibc,
            sms=sms,
            ptx=row.ptx,
            variant=row.variant,
            on_pypi=on_pypi,
            uses_wheels=target.os == "linux" and matrix.has_feature("torch", wheels_feature, version),
            doubts=doubts,
        )


def _companion_requirement(name: str, torch: Build, label: str, context: InstallContext) -> list[str]:
    """Return the requirement on torchvision or torchaudio; none if that torch has no such companion."""
    asked = context.requested.get(name, "")
    version = paired_release(name, torch.version, asked, context.matrix)
    if version is None:
        return []
    if version.startswith(">"):
        pins = [clause for clause in asked.split(",") if clause.startswith("==") and not clause.endswith("*")]
        bounds = pins[0] if pins else ",".join(filter(None, (version, asked)))
        # With a range and no label, an installer that also sees PyPI takes the higher release, for another CUDA.
        exact = labelled_release(name, torch, bounds, context.matrix) if label else ""
        return [f"{name}=={exact}{label}" if exact else name + bounds]
    if version.count(".") < 2:
        return [f"{name}=={version}.*"]
    has_label = name == "torchvision" or context.matrix.has_feature("torch", "labels-everywhere", torch.version)
    return [f"{name}=={version}{label if has_label else ''}"]


FRAMEWORK = Torch()
