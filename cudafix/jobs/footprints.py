"""Work out which packages, folders and files a toolkit or a cuDNN consists of."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from cudafix.jobs.toolkits import is_asked_for, release_of, runtime_of, title_of
from cudafix.loader.files import Files, is_under
from cudafix.model.driver_packages import NVIDIAS_OWN, companion_stem, is_core
from cudafix.model.errors import Unknown
from cudafix.model.libraries import is_driver_library
from cudafix.model.ownership import OwningPackage
from cudafix.model.snapshot import Package, Toolkit
from cudafix.model.versions import cudnn_in_header, major, numbers
from cudafix.model.wording import first_few
from cudafix.projects.specs import Spec
from cudafix.rules.context import CheckContext
from cudafix.rules.libraries.library_dirs import is_in_environment, version_of
from cudafix.rules.libraries.loader import Library
from cudafix.rules.stack import installed_cudnn

# A local repository also holds the driver, and undo reinstalls from it. The compat package is a driver.
_STAYS = r"cuda-(repo|compat|keyring).*|.*local-repo.*"
_METAPACKAGE = r"cuda|cuda-(toolkit|runtime|libraries|tools)(-\d+)?"
_OF_A_RELEASE = r"(cuda|libcu|libnpp|libnv|gds-|nvidia-gds)[\w-]*?-{}(-config-common)?"
_OWN_FOLDER = r"(?i).*/(cuda|cudnn)[^/]*(/[\d.]+)?"
# The folders that NVIDIA's installers make in a toolkit's, and all that its archives of cuDNN hold.
_OF_A_TOOLKIT = (
    r"(?i)bin|include|lib(32|64|nsight|nvvp)?|targets|nvvm.*|nvml|extras|samples|share|src|tools|docs?|man|jre"
    r"|pkg-?config|res|compat.*|gds.*|nsight.*|(compute-)?sanitizer|computeprof|open64"
    r"|licenses?|etc|usr|cufile|cupti|cccl|cuda_.*|\.metadata"
)
_OF_A_CUDNN = r"(?i)lib(64)?|include|(lib)?cudnn.*|licen[cs]e.*|nvidia_sla.*|version\.json"
_PARTS = "cublas|cufft|cufile|curand|cusolver|cusparse|npp|nvjpeg|nvjitlink|nvfatbin"
_CONDA_PART = rf"cudatoolkit(-dev)?|cuda(-(?!python|bindings|core|pathfinder|compat).*)?|gds-tools|lib({_PARTS})(-.*)?"
_WHEEL_PART = rf"cuda-toolkit|nvidia-(cuda-[a-z-]+?|nvtx|nvvm|{_PARTS})(-cu\d+)?"


@dataclass
class Footprint:
    """What is to go."""

    titles: list[str] = field(default_factory=list)
    homes: list[str] = field(default_factory=list)  # of the toolkits, whoever removes them
    packages: list[OwningPackage] = field(default_factory=list)  # the system's
    conda: list[OwningPackage] = field(default_factory=list)
    wheels: list[Package] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)  # to set aside
    files: list[str] = field(default_factory=list)  # of a cuDNN that was copied in
    obstacles: list[str] = field(default_factory=list)

    @property
    def paths(self) -> set[str]:
        """The folders that go whole, and each other path that goes. Packages also list folders that they share."""
        owned = [path for package in (*self.packages, *self.conda) for path in package.paths]
        return {*owned, *self.folders, *self.files, *(path for wheel in self.wheels for path in wheel.files)}


def is_driver_package(package: OwningPackage) -> bool:
    """Whether a package belongs to the driver, by its name or by its libraries."""
    libraries = [
        path for path in package.paths if is_driver_library(posixpath.basename(path)) and "/stubs/" not in path
    ]
    if package.source == "nvidia-cuda-toolkit":  # such as nvidia-profiler, whose name looks like the driver's
        return False
    return bool(
        libraries or is_core(package.name) or companion_stem(package.name) or re.fullmatch(NVIDIAS_OWN, package.name)
    )


def add_toolkit(going: Footprint, context: CheckContext, toolkit: Toolkit, packages: Sequence[OwningPackage]) -> None:
    """Add a toolkit of the system's: its packages and, if they do not own its core, its folder."""
    going.titles.append(title_of(toolkit))
    going.homes.append(toolkit.home)
    core = {context.files.resolve_parent(path) for path in (toolkit.nvcc, runtime_of(context, toolkit)) if path}
    own = _packages_of(toolkit, core, packages)
    going.packages += own
    if core <= {path for package in own for path in package.paths}:
        return
    staying = [each.name for each in packages if each not in own and _has_files_in(each, toolkit.home)]
    if toolkit.kind == "distribution" or not re.fullmatch(_OWN_FOLDER, toolkit.home) or "/hpc_sdk/" in toolkit.home:
        going.obstacles.append(
            f"No package owns {title_of(toolkit)}, and {toolkit.home} holds other software too, so cudafix cannot "
            "tell which files are the toolkit's. Remove it with the program that brought it."
        )
    elif staying:
        going.obstacles.append(
            f"{staying[0]} has files in {toolkit.home}, and is no part of the toolkit. Remove it first."
        )
    elif strangers := _strangers_in(context.files, toolkit.home):
        going.obstacles.append(
            f"{toolkit.home} also holds {first_few(strangers)}, which no toolkit has. Move that out first."
        )
    else:
        going.folders.append(toolkit.home)


def _strangers_in(files: Files, home: str) -> list[str]:
    """Return the folders that somebody has put into a toolkit's."""
    names = [name for name in files.names(home) if not re.fullmatch(_OF_A_TOOLKIT, name)]
    return [name for name in names if (entry := files.lstat(f"{home}/{name}")) and entry.kind == "folder"]


def add_leftovers(going: Footprint, spec: Spec, packages: Sequence[OwningPackage]) -> None:
    """Add a release's packages where they make no toolkit, such as cuBLAS alone or what a cut-off removal left."""
    for package in packages:
        found = re.fullmatch(_OF_A_RELEASE.format(r"(\d+-\d+)"), package.name)
        cuda = found[2].replace("-", ".") if found else ""
        if cuda and is_asked_for(cuda, spec) and _may_go(package):
            going.packages.append(package)
            if f"CUDA {cuda}" not in going.titles:
                going.titles.append(f"CUDA {cuda}")


def _may_go(package: OwningPackage) -> bool:
    return not (re.fullmatch(_STAYS, package.name) or is_driver_package(package))


def _packages_of(toolkit: Toolkit, core: set[str], packages: Sequence[OwningPackage]) -> list[OwningPackage]:
    """Return the packages of the release that owns the toolkit's core files, with the metapackages that pin it."""
    owners = [package for package in packages if package.is_of_gpu_stack and core.intersection(package.paths)]
    sources = {package.source for package in owners if package.source == "nvidia-cuda-toolkit"}
    suffix = re.escape(release_of(toolkit).replace(".", "-"))
    is_nvidias_layout = toolkit.home.endswith(f"/cuda-{release_of(toolkit)}") and bool(owners)
    found = []
    for package in filter(_may_go, packages):
        is_named_so = re.fullmatch(_OF_A_RELEASE.format(suffix), package.name)
        is_meta = re.fullmatch(_METAPACKAGE, package.name) and numbers(package.version)[:2] == numbers(
            release_of(toolkit)
        )
        is_of_source = package.source in sources or package.name in sources
        if package in owners or is_of_source or (is_nvidias_layout and (is_named_so or is_meta)):
            found.append(package)
    return found


def _has_files_in(package: OwningPackage, folder: str) -> bool:
    return any(is_under(path, folder) for path in package.paths)


def system_cudnns(context: CheckContext, packages: Sequence[OwningPackage]) -> list[Library]:
    """List the copies of cuDNN outside any environment, also those that the loader does not search."""
    files, home = context.files, context.snapshot.variables.get("HOME", "")
    copies = {copy.path: copy for copy in installed_cudnn(context)}
    paths = [path for each in packages if each.is_of_gpu_stack for path in each.paths if "/libcudnn.so." in path]
    for parent in ("/usr/local", "/opt", *([f"{home}/.local"] if home else [])):
        for name in files.names(parent):
            if name.startswith("cudnn"):
                paths += [f"{parent}/{name}/{inner}" for inner in _cudnn_names(files, f"{parent}/{name}")]
    for real in filter(None, map(files.real, paths)):
        copies.setdefault(real, Library(real, version_of(context, real)))
    prefixes = [toolkit.home for toolkit in context.snapshot.toolkits if toolkit.kind == "conda"]
    outside = [copy for copy in copies.values() if not any(is_under(copy.path, prefix) for prefix in prefixes)]
    return [copy for copy in outside if "-packages/" not in copy.path and not _is_in_an_environment(context, copy.path)]


def _is_in_an_environment(context: CheckContext, path: str) -> bool:
    prefix = posixpath.dirname(posixpath.dirname(path))
    return is_in_environment(context, path) or context.files.is_folder(f"{prefix}/conda-meta")


def _cudnn_names(files: Files, home: str) -> Iterator[str]:
    for inner in ("lib", "lib64"):
        with suppress(Unknown):
            yield from (f"{inner}/{name}" for name in files.names(f"{home}/{inner}") if name.startswith("libcudnn.so."))


def add_cudnn(going: Footprint, context: CheckContext, copy: Library, packages: Sequence[OwningPackage]) -> None:
    """Add a cuDNN of the system's: its packages, or else its own folder, or else its files."""
    going.titles.append(f"cuDNN {copy.version}")
    named = [each for each in packages if "cudnn" in each.name and not re.fullmatch(_STAYS, each.name)]
    own = [each for each in named if numbers(each.version)[:3] == numbers(copy.version)[:3]]
    owner = next((each for each in packages if copy.path in each.paths), None)
    # Debian's nvidia-cudnn downloads its files, so dpkg does not list them.
    is_downloaded = any(each.name == "nvidia-cudnn" for each in own) and is_under(copy.path, "/usr/lib")
    home = posixpath.dirname(posixpath.dirname(copy.path))
    if owner and owner not in named:
        going.obstacles.append(f"{copy.path} is a part of the package {owner.name}, and goes only with that.")
    elif owner or is_downloaded:
        going.packages += [each for each in named if each in own or each == owner]
    elif _is_cudnns_own(context.files, home):
        going.folders.append(home)
    elif not any(is_under(copy.path, folder) for folder in going.folders):
        owned = {path for package in packages for path in package.paths}
        going.files += [path for path in _copied_files(context, copy) if path not in owned]


def _is_cudnns_own(files: Files, home: str) -> bool:
    """Whether a folder is named after cuDNN and holds nothing else, unlike a project that is named so."""
    if not posixpath.basename(home).lower().startswith("cudnn"):
        return False
    names = [name for inner in ("", "/lib", "/lib64", "/include") for name in files.names(home + inner)]
    return all(re.fullmatch(_OF_A_CUDNN, name) for name in names)


def _copied_files(context: CheckContext, copy: Library) -> Iterator[str]:
    """Yield a cuDNN's libraries and symlinks, and its headers and static libraries if they are of that release."""
    files, folder = context.files, posixpath.dirname(copy.path)
    includes = [files.real(f"{folder}/{way}/include") for way in ("..", "../..")]
    include = next((each for each in includes if each and _header_version(files, each) == copy.version), "")
    for name in files.names(folder):
        if not name.startswith("libcudnn"):
            continue
        real = files.real(f"{folder}/{name}")
        version = version_of(context, real) if real and ".so" in name else ""
        # A copy under the soname alone tells only its major.
        if version in (copy.version, str(major(copy.version))) or (include and name.endswith(".a")):
            yield f"{folder}/{name}"
    if include:
        yield from (f"{include}/{name}" for name in files.names(include) if re.fullmatch(r"cudnn\w*\.h", name))


def _header_version(files: Files, include: str) -> str:
    return cudnn_in_header(files.text(f"{include}/cudnn_version.h") or files.text(f"{include}/cudnn.h") or "")


def add_environments_own(going: Footprint, context: CheckContext, spec: Spec, conda: Sequence[OwningPackage]) -> None:
    """Add the judged environment's conda packages and wheels of a toolkit or a cuDNN."""
    wheels = [package for package in context.snapshot.packages if package.manager == "pip"]
    if spec.name == "cudnn":
        marks, conda_part, wheel_part = r"(lib|nvidia-)?cudnn(-cu\d+)?", r"(lib)?cudnn(-dev)?", r"nvidia-cudnn(-cu\d+)?"
    else:
        marks, conda_part, wheel_part = (
            r"cudatoolkit|cuda-cudart|nvidia-cuda-runtime(-cu\d+)?",
            _CONDA_PART,
            _WHEEL_PART,
        )
    name = "cuDNN" if spec.name == "cudnn" else "CUDA"
    for package in conda:
        if re.fullmatch(marks, package.name) and is_asked_for(package.version, spec):
            going.titles.append(f"{name} {package.version}")
            going.conda += [each for each in conda if re.fullmatch(conda_part, each.name)]
    for wheel in wheels:
        if re.fullmatch(marks, wheel.name) and is_asked_for(wheel.version, spec):
            going.titles.append(f"{name} {wheel.version}")
            parts = [each for each in wheels if re.fullmatch(wheel_part, each.name)]
            going.wheels += [each for each in parts if _line_of(each) == _line_of(wheel)]


def _line_of(wheel: Package) -> str:
    """Return the suffix, such as "12" of -cu12, that the wheels of one CUDA share. From CUDA 13 they have none."""
    found = re.search(r"-cu(\d+)$", wheel.name)
    return found[1] if found else ""


def size_of_wheel(files: Files, wheel: Package) -> int:
    """Return the size of a wheel's files, as its RECORD gives them."""
    record = files.text(f"{wheel.location}/{wheel.name.replace('-', '_')}-{wheel.version}.dist-info/RECORD") or ""
    return sum(map(int, re.findall(r",(\d{1,15})\r?$", record, re.M))) or size_of(files, wheel.files)


def size_of(files: Files, paths: Iterable[str], folders: Iterable[str] = ()) -> int:
    """Return the size of these files, and of all that is in these folders."""
    total = 0
    for path in paths:
        with suppress(Unknown):
            entry = files.lstat(path)
            total += entry.size if entry and entry.kind == "file" else 0
    for folder in folders:
        with suppress(Unknown):
            inside = {path: files.lstat(path) for path in (f"{folder}/{name}" for name in files.names(folder))}
            total += size_of(
                files, inside, [path for path, entry in inside.items() if entry and entry.kind == "folder"]
            )
    return total
