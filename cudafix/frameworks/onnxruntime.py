"""ONNX Runtime. Its CUDA provider has no search path: the program preloads NVIDIA's wheels, or imports torch first."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from compat_matrix import Matrix, coverage
from compat_matrix.rows import OnnxRuntimeBuild
from cudafix.frameworks.base import Framework
from cudafix.frameworks.builds import DOUBTS, Build, BuildTarget, InstallContext, interchangeable_cudas, wheels_between
from cudafix.frameworks.kernels import architectures_in
from cudafix.frameworks.listings import NOT_STATED, Listing
from cudafix.frameworks.names import part_of
from cudafix.frameworks.reading import ProbeContext, assigned, cuda_of_sonames
from cudafix.model.facts import absent, known, unknown
from cudafix.model.libraries import is_gpu_library, stem, suffix
from cudafix.model.snapshot import DlopenCall, Package, Workload
from cudafix.model.versions import major, release, series
from cudafix.model.windows import Load, Loading

PYTHON_MODULE = "onnxruntime_pybind11_state"
_CPU_WHEEL = "onnxruntime"
_BUILD_INFO = "capi/build_and_package_info.py"


class OnnxRuntime(Framework):
    name = "onnxruntime"
    listed_names = r"onnxruntime(?:[-_][a-z]{3,8})?"
    can_preload = True

    def read(self, context: ProbeContext, package: Package) -> Workload:
        folder = f"{package.location}/onnxruntime"
        workload = self.installed_workload(context, package, folder)
        overwritten = _overwritten_file(context, package, folder)
        provider = _provider(context, package, folder)
        if overwritten:
            workload.cuda = absent(f"{overwritten}, which the onnxruntime wheel wrote over")
        elif provider:
            _read_provider(context, workload, provider)
        elif package.name == _CPU_WHEEL:
            workload.cuda = absent(f"{folder}/capi, which has no CUDA provider")
        else:
            workload.cuda = unknown("it has no provider")
        return workload

    def linux_loads(self, context: ProbeContext, package: Package, workload: Workload) -> tuple[DlopenCall, ...]:
        provider = _provider(context, package, workload.location)
        if not provider or workload.cuda.is_absent:
            return ()
        can_preload = _has_preload_dlls(context, workload) or bool(context.wheels("torch"))

        def copies(sonames: list[str]) -> tuple[str, ...]:
            return context.in_nvidia_wheels(sonames) if can_preload else ()

        linked = [name for name in context.needed(provider) if is_gpu_library(name)]
        linked.sort(key=lambda name: stem(name) != "libcublasLt")  # cuBLAS needs it
        calls = []
        # The import opens this, before the program can call preload_dlls().
        module = context.binary(package, workload.location, f"capi/{PYTHON_MODULE}*.so")
        if module:
            calls.append(DlopenCall(module))
        bridge = context.binary(package, workload.location, "capi/libonnxruntime_providers_shared.so")
        if bridge:
            calls.append(DlopenCall(bridge, is_global=True))
        calls.append(DlopenCall(provider, preload_paths=copies(linked)))
        cudnn = f"libcudnn.so.{workload.cudnn.value}"
        if workload.cudnn.value and cudnn not in linked:  # recent releases open it when a model first needs it
            calls.append(DlopenCall(cudnn, opener=provider, required=False, preload_paths=copies([cudnn])))
        return tuple(calls)

    def windows_loads(self, context: ProbeContext, package: Package, workload: Workload, python: Loading) -> Loading:
        provider = _provider(context, package, workload.location)
        if not provider or workload.cuda.is_absent:
            return python
        if _has_preload_dlls(context, workload):
            preloaded = (*context.in_site_packages("torch/lib"), *context.nvidia_dll_folders())
        else:
            preloaded = context.in_site_packages("torch/lib")
        return replace(python, preloaded=preloaded, loads=(Load(provider, "beside"),))

    def from_listing(self, listing: Listing, matrix: Matrix) -> Workload | None:
        others = [name for name in listing.versions if part_of(name, "rival") == self.name]
        package = listing.first_of("onnxruntime-gpu", _CPU_WHEEL, *others)
        if not package:
            return None
        # Its GPU package comes in builds for several CUDA releases under one version.
        return self.listed_workload(package, listing.versions[package], unknown(NOT_STATED))

    def builds(self, target: BuildTarget, matrix: Matrix) -> Iterator[Build]:
        for row in matrix.rows(OnnxRuntimeBuild):
            cudas = interchangeable_cudas(row.cuda, matrix)
            toolkit = matrix.cuda_release(row.cuda)
            targets = toolkit.sms if toolkit else ()
            guessed = tuple(sm for sm in targets if matrix.gpu_has_feature("onnxruntime-builds", sm))
            for wheel in wheels_between("onnxruntime-gpu", row.first, row.last, target, matrix):
                kernels = _kernels_of(wheel.version, guessed, target, matrix)
                yield Build(
                    framework=self.name,
                    version=wheel.version,
                    package="onnxruntime-gpu",
                    cudas=cudas,
                    cudnn=row.cudnn,
                    pythons=wheel.pythons,
                    glibc=wheel.glibc,
                    sms=kernels.sms,
                    single_chips=kernels.single_chips,
                    ptx=kernels.ptx,
                    ptx_works=matrix.has_feature(self.name, "ptx-works", wheel.version),
                    on_pypi=row.on_pypi,
                    extra="cuda,cudnn" if row.extras else "",
                    uses_wheels=row.extras,
                    doubts=() if kernels.is_read else (DOUBTS["sms"],),
                )

    def install_notes(self, build: Build, context: InstallContext) -> list[str]:
        if build.uses_wheels and context.channel in ("wheels", "torch"):
            return ["Call onnxruntime.preload_dlls() before making a session, so that it finds NVIDIA's wheels."]
        return []


def _provider(context: ProbeContext, package: Package, folder: str) -> str:
    if context.reader.is_windows:
        return context.first(folder, "capi/onnxruntime_providers_cuda.dll")
    return context.binary(package, folder, "capi/libonnxruntime_providers_cuda.so")


def _has_preload_dlls(context: ProbeContext, workload: Workload) -> bool:
    return "def preload_dlls" in context.reader.text(f"{workload.location}/__init__.py")


def _read_provider(context: ProbeContext, workload: Workload, provider: str) -> None:
    """Fill in the CUDA, the cuDNN and the architectures of a GPU build."""
    info = f"{workload.location}/{_BUILD_INFO}"
    needed = context.needed(provider)
    stated = release(assigned(context.reader.text(info), "cuda_version"))
    workload.cuda = known(stated, info) if stated else cuda_of_sonames(context.matrix, needed, provider)
    cudnn = next((suffix(name) for name in needed if stem(name) == "libcudnn"), "")

    row = context.matrix.onnxruntime_build(workload.version)
    if row and major(row.cuda) == major(workload.cuda.value or ""):
        cudnn = cudnn or str(major(row.cudnn))
        if not stated:  # the sonames tell only the major
            workload.cuda = known(row.cuda, "the matrix")
    if cudnn:
        workload.cudnn = known(cudnn, provider)
    architectures = architectures_in(context.reader, provider)
    if architectures:
        workload.architectures = known(architectures, provider)


def _overwritten_file(context: ProbeContext, package: Package, folder: str) -> str:
    """Return a file which shows that the CPU wheel was unpacked over this GPU wheel, or an empty string."""
    if package.name == _CPU_WHEEL:
        return ""
    info = f"{folder}/{_BUILD_INFO}"
    source = context.reader.text(info)
    if source:
        return info if assigned(source, "package_name") == _CPU_WHEEL else ""

    # Older wheels do not name themselves, but the two builds' extension modules differ in size.
    module = context.first(folder, "capi/onnxruntime_pybind11_state*.so", "capi/onnxruntime_pybind11_state*.pyd")
    if not module or not context.wheels(_CPU_WHEEL):
        return ""
    entry = context.reader.files.stat(module)
    if not entry:
        return ""
    name = re.split(r"[/\\]", module)[-1]
    line = re.compile(rf"^onnxruntime/capi/{re.escape(name)},[^,]*,{entry.size}\s*$", re.M)

    def is_listed_by(distribution: str) -> bool:
        records = context.find(package.location, f"{distribution}-*.dist-info/RECORD")
        return any(line.search(context.reader.text(record)) for record in records)

    return module if is_listed_by("onnxruntime") and not is_listed_by("onnxruntime_gpu") else ""


class _Kernels(NamedTuple):
    sms: tuple[int, ...]
    single_chips: tuple[int, ...] = ()
    ptx: int | None = None
    is_read: bool = False  # from this very release's wheel


def _kernels_of(version: str, guessed: tuple[int, ...], target: BuildTarget, matrix: Matrix) -> _Kernels:
    """Return the GPUs that a release serves, by its wheel or one of the same minor release, or else by the guess."""
    listed = matrix.package_releases("onnxruntime-gpu", target.platform)
    read = [row for row in listed if row.architectures and series(row.version) == series(version)]
    if not read:
        return _Kernels(guessed)
    row = next((row for row in read if row.version == version), read[-1])
    sms = {major(name) for name in row.architectures if name.startswith("sm_")}
    # It leaves some GPUs of its own CUDA release to PTX, as 1.19 does the H100.
    sms.update(sm for sm in guessed if coverage(row.architectures, sm) == "ptx")
    ptx = max((major(name) for name in row.architectures if name.startswith("compute_")), default=None)
    single_chips = tuple(sm for sm in sorted(sms) if {f"sm_{sm}a"} == _code_for(sm, row.architectures))
    return _Kernels(tuple(sorted(sms)), single_chips, ptx, is_read=row.version == version)


def _code_for(sm: int, architectures: tuple[str, ...]) -> set[str]:
    return {name for name in architectures if name.startswith("sm_") and major(name) == sm}


FRAMEWORK = OnnxRuntime()
