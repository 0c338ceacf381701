"""JAX. Its GPU support is a plugin in two wheels, or in early releases a jaxlib with a +cuda label."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import ClassVar

from compat_matrix import Matrix
from compat_matrix.rows import JaxBuild
from cudafix.frameworks.base import Framework
from cudafix.frameworks.builds import (
    Build,
    BuildTarget,
    InstallContext,
    doubts_of,
    interchangeable_cudas,
    wheels_between,
)
from cudafix.frameworks.listings import NOT_STATED, ORIGIN, Listing
from cudafix.frameworks.reading import ProbeContext
from cudafix.model.facts import Fact, absent, known, unknown
from cudafix.model.snapshot import DlopenCall, Package, Workload
from cudafix.model.versions import major, numbers

# The plugin asks each for its version as it starts, and gives way to the CPU if one does not load.
_ALWAYS_CHECKED = ("cudart", "cufft", "cublas", "cusparse")
_SOMETIMES_CHECKED = ("cupti", "cusolver")
_PRELOAD = re.compile(r"""^ +_load\(["'](\w+)["'], *\[([^\]]*)\]""", re.M)  # _load("cublas", ["libcublas.so.12"])
_LABEL = re.compile(r"\+cuda(\d\d)(?:\.cudnn(\d)(\d+))?")  # 0.4.25+cuda11.cudnn86
_CUDNN_FLOOR = re.compile(r"^nvidia-cudnn[^;\n]*?(?:>=|==|~=)([\d.]*\d)", re.M)


class Jax(Framework):
    name = "jax"
    listed_names = r"jax(?:lib|[-_]cuda\d\d[-_][a-z]{4,6})?"
    uses_nccl = True
    smoke_variables: ClassVar[Mapping[str, str]] = {
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # or it takes most of a GPU that someone may be using
        "TF_CPP_MIN_LOG_LEVEL": "0",  # XLA's log tells why it passes over a GPU
    }

    def read(self, context: ProbeContext, package: Package) -> Workload:
        workload = self.installed_workload(context, package, f"{package.location}/jaxlib")
        plugin, label = _plugin(context), _LABEL.search(package.version)
        if plugin:
            cuda_major, origin = major(plugin.name), f"the wheel {plugin.name}"
        elif label:
            cuda_major, origin = int(label[1]), "jaxlib's version"
        else:
            workload.cuda = _cuda_without_plugin(context, workload)
            return workload

        rows = [row for row in context.matrix.jax_builds(package.version) if major(row.cuda_min) == cuda_major]
        workload.cuda = known(rows[0].cuda_min if rows else str(cuda_major), origin)
        floor = _CUDNN_FLOOR.search("\n".join((plugin or package).requires))
        if floor:
            workload.cudnn = known(floor[1], origin)
        elif label and label[2]:
            workload.cudnn = known(f"{label[2]}.{label[3]}", origin)
        elif rows:
            workload.cudnn = known(rows[0].cudnn_min, "the matrix")
        return workload

    def linux_loads(self, context: ProbeContext, package: Package, workload: Workload) -> tuple[DlopenCall, ...]:
        cuda = workload.cuda.value
        if not cuda:
            return ()
        site = (_plugin(context) or package).location
        binaries = _binaries(context, site, major(cuda))
        if not binaries:
            return ()
        source = context.reader.text(f"{site}/jax_plugins/xla_cuda{major(cuda)}/__init__.py")
        checks = source
        if "_version_check" not in source:
            checks = context.reader.text(f"{site}/jax/_src/xla_bridge.py")
        libraries = [*_ALWAYS_CHECKED, *(name for name in _SOMETIMES_CHECKED if f"{name}_get_version" in checks)]
        usual = context.matrix.sonames(cuda)
        sonames = [usual[library] for library in libraries if library in usual]
        if workload.cudnn.value:
            sonames.append(f"libcudnn.so.{major(workload.cudnn.value)}")
        return (
            *(DlopenCall(path, required=False) for path in _preloaded(context, source)),
            *(DlopenCall(path) for path in binaries),
            *(DlopenCall(soname, opener=binaries[0]) for soname in sonames),
        )

    def from_listing(self, listing: Listing, matrix: Matrix) -> Workload | None:
        version = listing.versions.get("jaxlib")
        if not version:
            return None
        majors = re.findall(r"(?:jax-|\+)cuda(\d\d)", " ".join([*listing.versions, version]))
        return self.listed_workload("jaxlib", version, known(min(majors), ORIGIN) if majors else unknown(NOT_STATED))

    def builds(self, target: BuildTarget, matrix: Matrix) -> Iterator[Build]:
        if target.os != "linux":
            return
        for row in sorted(matrix.rows(JaxBuild), key=lambda row: numbers(row.cuda_min), reverse=True):
            cudas = interchangeable_cudas(row.cuda_min, matrix)
            for wheel in wheels_between("jaxlib", row.first, row.last, target, matrix):
                if matrix.has_feature(self.name, "cuda-on-pypi", wheel.version):
                    yield Build(
                        framework=self.name,
                        version=wheel.version,
                        package="jax",
                        cudas=cudas,
                        cudnn=row.cudnn_min,
                        pythons=wheel.pythons,
                        glibc=wheel.glibc,
                        sm_min=row.sm_min,
                        sm_max=row.sm_max,
                        extra=row.extra,
                        uses_wheels=True,
                        doubts=doubts_of(row),
                    )

    def parse_requirement(self, name: str, extras: Iterable[str]) -> str | None:
        if name != self.name:
            return None
        for extra in sorted(extras, reverse=True):
            named = re.match(r"cuda(\d\d)", extra)
            if named:
                return f"{named[1]}.x"
        return ""

    def extra(self, build: Build, context: InstallContext) -> str:
        """The plugin comes only through an extra. The "local" ones leave out NVIDIA's wheels."""
        if context.channel == "wheels":
            return build.extra
        if context.matrix.has_feature(self.name, "dashed-extras", build.version):
            return f"{build.extra}-local"
        return f"{build.extra}_local"

    def requirements(self, build: Build, context: InstallContext) -> list[str]:
        if context.channel == "wheels" or context.matrix.has_feature(self.name, "local-extra-on-pypi", build.version):
            return super().requirements(build, context)
        return [f"{name}=={build.version}" for name in ("jax", "jaxlib", f"jax-cuda{major(context.cuda)}-plugin")]

    def conflicts(self, build: Build, cuda: str, installed: Iterable[str], matrix: Matrix) -> list[str]:
        """Return the plugins for other CUDA releases. They have their own folders, so they overwrite nothing."""
        return [name for name in installed if re.fullmatch(rf"jax-cuda(?!{major(cuda)})\d+-(plugin|pjrt)", name)]


def _plugin(context: ProbeContext) -> Package | None:
    return max(context.wheels(r"jax-cuda\d+-plugin"), key=lambda each: each.name, default=None)


def _cuda_without_plugin(context: ProbeContext, workload: Workload) -> Fact[str]:
    if context.wheels(r"jax-(rocm|metal|oneapi).*|libtpu.*") or "rocm" in workload.version:
        return unknown("it is set up for another accelerator")
    if context.find(workload.location, "cuda/_solver*.so"):  # somebody's own build
        return unknown("its jaxlib names no CUDA release")
    return absent("the environment, which has no jax-cuda plugin")


def _binaries(context: ProbeContext, site: str, cuda_major: int) -> list[str]:
    binaries = [
        *context.find(site, f"jax_cuda{cuda_major}_plugin/_versions*.so"),
        *context.find(site, "jaxlib/cuda/_versions*.so"),
        *context.find(site, f"jax_plugins/xla_cuda{cuda_major}/xla_cuda_plugin.so"),
    ]
    return binaries or context.find(site, "jaxlib/xla_extension.so")


def _preloaded(context: ProbeContext, source: str) -> list[str]:
    """Return the files in NVIDIA's wheels that the plugin's source opens by path."""
    paths: list[str] = []
    for folder, names in _PRELOAD.findall(source):
        for name in re.findall(r"lib[\w.-]+", names):
            paths += context.in_site_packages(f"nvidia/{folder}/lib/{name}")[:1]
    return paths


FRAMEWORK = Jax()
