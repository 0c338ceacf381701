"""Read a Caffe tree or installation on Linux: which Caffe it is, how it is configured, and what was built."""

import glob
import posixpath
import re
from collections.abc import Sequence

from cudafix.frameworks.caffe.config import (
    TreeContext,
    newest_file,
    read_cmake_cache,
    read_makefile_config,
    unreadable_config,
)
from cudafix.frameworks.kernels import architectures_in, has_kernels
from cudafix.frameworks.reading import Reader, cuda_of_sonames
from cudafix.model.errors import Unknown, UsageError
from cudafix.model.libraries import is_gpu_library, stem, suffix
from cudafix.model.snapshot import DlopenCall, Snapshot, Workload
from cudafix.model.toolchain import Caffe, CaffeBinary, CaffeConfig

_BUILD_FOLDERS = ("build", ".build_release", ".build_debug", "build*", "cmake-build*", "distribute", "install", ".")
_HEADER = "include/caffe/caffe.hpp"
_LIBRARY = "lib/libcaffe*.so*"
_PROGRAMS = ("tools/caffe", "bin/caffe")
_CUDNN_8_GUARD = r"CUDNN_VERSION_MIN\(\s*8|CUDNN_MAJOR\s*(>=?|<)\s*[78]|CUDNN_VERSION\s*(>=|<)\s*8\d{3}"


def read_caffe(context: TreeContext, snapshot: Snapshot, asked: str, places: Sequence[str]) -> None:
    """Add to the snapshot the Caffe that was asked for, or else the first that one of the places leads to.

    A build for the GPU becomes a workload too, so that the loader's checks cover it.
    """
    folder = _locate(context.reader, asked, places)
    if not folder:
        return
    caffe = _identify(context.reader, folder)
    try:
        caffe.config = _config(context, folder)
    except Unknown as error:
        snapshot.skipped.append(unreadable_config(error))
    snapshot.workloads += _read_binaries(context, caffe)
    if caffe.config:
        from cudafix.frameworks.caffe.inputs import read_inputs

        program = _built(context.reader, folder, *_PROGRAMS)
        caffe.inputs = read_inputs(context, snapshot, folder, caffe.config, program)
    snapshot.building.caffe = caffe


def _read_binaries(context: TreeContext, caffe: Caffe) -> list[Workload]:
    reader = context.reader
    library = _built(reader, caffe.folder, _LIBRARY, "lib*/*-linux-gnu/libcaffe*.so*")
    program = _built(reader, caffe.folder, *_PROGRAMS)
    path = library or program
    if not path:
        return []
    elf = reader.files.elf(path)
    needed = elf.needed if elf else ()
    uses_cuda = any(map(is_gpu_library, needed)) or has_kernels(reader, path)
    # A program whose libcaffe is elsewhere does not show how that was built.
    is_thin_program = not library and any(name.startswith("libcaffe") for name in needed)
    if uses_cuda or not is_thin_program:
        cudnn = next((suffix(name) for name in needed if stem(name) == "libcudnn"), "")
        architectures = architectures_in(reader, path)
        caffe.binary = CaffeBinary(path=path, uses_cuda=uses_cuda, cudnn=cudnn, architectures=architectures)
    if not uses_cuda:
        return []
    calls = (DlopenCall(library),) if library else ()
    cuda = cuda_of_sonames(context.matrix, needed, path)
    return [Workload(name="caffe", title="Caffe", location=path, program=program, openings=calls, cuda=cuda)]


def _locate(reader: Reader, asked: str, places: Sequence[str]) -> str:
    if asked:
        folder = _tree_around(reader, asked)
        if not folder:
            hint = "Give the folder that holds Caffe's Makefile or CMakeLists.txt, or the one that it is installed in."
            raise UsageError(f"There is no Caffe in {asked}.", hint)
        return folder
    for place in places:
        folder = _tree_around(reader, place)
        if folder:
            return folder
    return ""


def _tree_around(reader: Reader, place: str) -> str:
    """Return the tree for a path, which may be the tree, its build folder or its program; or an empty string."""
    path = reader.real(reader.absolute(place))
    if not reader.exists(path):
        return ""
    source = re.search(r"^CMAKE_HOME_DIRECTORY:\w+=(/(?:.*\S)?)", reader.text(f"{path}/CMakeCache.txt"), re.M)
    if source and reader.exists(f"{source[1]}/{_HEADER}") and not path.startswith(f"{source[1]}/"):
        return path  # a build folder outside the sources

    folders = [path]
    for _ in range(4):
        folders.append(posixpath.dirname(folders[-1]))
    for folder in folders:  # sources come before an installation inside them
        has_build_file = reader.exists(f"{folder}/Makefile") or reader.exists(f"{folder}/CMakeLists.txt")
        if has_build_file and reader.exists(f"{folder}/{_HEADER}"):
            return folder
    if reader.exists(f"{path}/Makefile.config"):
        return path
    for folder in folders[:3] if reader.files.is_file(path) else [path]:
        if _built(reader, folder, _LIBRARY, *_PROGRAMS):
            return folder
    return ""


def _identify(reader: Reader, folder: str) -> Caffe:
    caffe = Caffe(folder=folder, has_makefile=reader.exists(f"{folder}/Makefile"))
    makefile = reader.text(f"{folder}/Makefile")
    version = ".".join(re.findall(r"^DYNAMIC_VERSION_(?:MAJOR|MINOR|REVISION)\s*:=\s*(\S+)", makefile, re.M))
    nvidias, candidate = re.match(r"0\.1\d", version), re.search(r"rc\d", version)
    if nvidias:
        caffe.flavour, caffe.version = "nvcaffe", nvidias[0]
    elif candidate:
        caffe.version = candidate[0]
    else:  # the 1.0 tag and all that came after it share one number, so the more tolerant is assumed
        caffe.version = "master"

    layer = reader.text(f"{folder}/src/caffe/layers/cudnn_conv_layer.cpp")
    if layer:
        uses_removed_call = "cudnnGetConvolutionForwardAlgorithm(" in layer
        caffe.is_ported_to_cudnn_8 = not uses_removed_call or re.search(_CUDNN_8_GUARD, layer) is not None
    return caffe


def _config(context: TreeContext, folder: str) -> CaffeConfig | None:
    """Read the configuration. Where the tree was configured both ways, the later one is in use."""
    paths = [f"{folder}/Makefile.config", *_within_builds(context.reader, folder, "CMakeCache.txt")]
    newest = newest_file(context.recorded, paths)
    if not newest:
        context.recorded.text(f"{folder}/Makefile.config.example")  # a plan starts from it
        return None
    path = context.reader.real(newest)
    text = context.recorded.text(path)
    if text is None or "\0" in text:
        raise Unknown(path, "not a text file that make or CMake can read")
    read = read_cmake_cache if path.endswith("CMakeCache.txt") else read_makefile_config
    try:
        return read(context, folder, path, text)
    except ValueError as error:
        raise Unknown(path, str(error)) from None


def _within_builds(reader: Reader, folder: str, pattern: str) -> list[str]:
    paths = []
    for build in _BUILD_FOLDERS:
        paths += reader.files.glob(posixpath.normpath(f"{glob.escape(folder)}/{build}/{pattern}"))
    return paths


def _built(reader: Reader, folder: str, *patterns: str) -> str:
    """Return the first ELF file in a build folder that matches a pattern, or an empty string."""
    for pattern in patterns:
        for path in _within_builds(reader, folder, pattern):
            if "libcaffe2" not in path and reader.read(path, 4) == b"\x7fELF":
                return reader.real(path)
    return ""
