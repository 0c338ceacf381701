"""Look for what CMake would build a tree with."""

import glob
import posixpath
import re

from msgspec.structs import replace

from cudafix.frameworks.caffe.config import cmake_values, is_true
from cudafix.frameworks.caffe.prerequisites import LIBRARIES, Library
from cudafix.frameworks.caffe.search import Search, first_file
from cudafix.frameworks.caffe.tree_build import TreeBuild, include_folder
from cudafix.model.caffe_inputs import Prerequisite, SoughtFile

_CMAKE_FILES = ("cmake/Dependencies.cmake", "cmake/ProtoBuf.cmake")
# Where CMake looks for packages, besides the system's folders.
_PREFIX_VARIABLES = r"CMAKE_(INSTALL_)?PREFIX(_PATH)?|\w+_(ROOT|ROOT_DIR|HOME)"


class CMakeBuild(TreeBuild):
    """CMake finds a library wherever it is installed, so only its absence stops the build."""

    def read(self) -> Search | None:
        values = cmake_values(self.reader.text(self.config.path))
        made_in = values.get("CMAKE_CACHEFILE_DIR")
        if made_in and self.reader.real(made_in) != posixpath.dirname(self.config.path):
            raise ValueError(f"its CMakeCache.txt was made in {made_in}, so CMake would refuse it here")
        sources = values.get("CMAKE_HOME_DIRECTORY", "")
        if not sources.startswith("/") or self.reader.exists(f"{self.folder}/{_CMAKE_FILES[0]}"):
            sources = self.folder
        scripts = re.sub("#.*", "", "\n".join(self.reader.text(f"{sources}/{name}") for name in _CMAKE_FILES))
        if not scripts.strip():
            return None
        search = self._search(values)
        self._add("cmake", [self._program(search, values.get("CMAKE_COMMAND", ""), "cmake")])
        for library in LIBRARIES:
            if _is_required(library, scripts, values):
                self._add(library.name, self._files(search, library, scripts, values))
        flags = values.get("CMAKE_CXX_FLAGS", "").split()
        self._read_sources(sources, flags)
        self._read_standard(sources)
        self._read_stamp(posixpath.dirname(self.config.path))
        if is_true(values.get("BUILD_python", "")) and values.get("python_version", "").startswith("2"):
            found = values.get("PYTHON_INCLUDE_DIR", "")
            header = SoughtFile("header", "Python.h", f"{found}/Python.h" if is_true(found) else "")
            self.inputs.python, self.inputs.python_use = [Prerequisite("python", (header,))], "unasked"
        return search

    def _search(self, values: dict[str, str]) -> Search:
        """Return the folders that CMake has found, and then those in which it would look."""
        includes, libraries = [], []
        prefixes = [posixpath.dirname(folder) for folder in self.reader.path_list("PATH")]
        for name, value in (*values.items(), *self.reader.variables.items()):
            paths = [path.rstrip("/") for path in re.split("[;:]", value) if path.startswith("/")]
            if re.fullmatch(_PREFIX_VARIABLES, name):
                prefixes += paths
            elif "INCLUDE" in name.upper():
                includes += paths
            elif re.search("LIB(RAR|$)", name.upper()):
                libraries += [*paths, *map(posixpath.dirname, paths)]
            elif name.endswith("_DIR"):  # that of a package's own CMake files, such as PREFIX/lib/cmake/opencv4
                found = [re.split(r"/(?:lib|lib64|share)/", path)[0] for path in paths]
                includes += [f"{prefix}/{end}" for prefix in found for end in ("include/opencv4", "include")]
                prefixes += found
        prefixes = [prefix for prefix in dict.fromkeys(prefixes) if self.reader.exists(prefix)]
        includes += [f"{prefix}/{end}" for prefix in prefixes for end in ("include", "include/opencv4")]
        libraries += [f"{prefix}/{end}" for prefix in prefixes for end in ("lib", "lib64")]
        return Search(self.reader, self.processor, dict.fromkeys(includes), dict.fromkeys(libraries), "")

    def _program(self, search: Search, cached: str, name: str) -> SoughtFile:
        if cached.startswith("/") and self.reader.exists(cached):
            return SoughtFile("program", name, cached)
        return search.program(name)

    def _files(self, search: Search, library: Library, scripts: str, values: dict[str, str]) -> list[SoughtFile]:
        own = [value for name, value in values.items() if re.match(f"{library.name}.*include", name, re.I)]
        header = library.header or "snappy.h"
        cached = next((path for path in (f"{folder}/{header}" for folder in own) if self.reader.exists(path)), "")
        files = [SoughtFile("header", header, cached) if cached else search.header(header)]
        if library.name == "protobuf":
            cached = values.get("Protobuf_PROTOC_EXECUTABLE") or values.get("PROTOBUF_PROTOC_EXECUTABLE", "")
            files.append(self._program(search, cached, "protoc"))
        elif library.name in ("atlas", "openblas"):
            if not any(is_true(values.get(name, "")) for name in ("Atlas_BLAS_LIBRARY", "OpenBLAS_LIB")):
                files.append(search.library(library.name))
        elif library.name == "boost" and not is_true(values.get("Boost_THREAD_LIBRARY_RELEASE", "")):
            components = re.search(r"find_package\(\s*Boost[^)]*REQUIRED COMPONENTS([\w\s]*)\)", scripts)
            files += [search.library(f"boost_{name}") for name in (components[1].split() if components else ())]
        elif library.name == "opencv" and self._is_opencv_build(values.get("OpenCV_DIR", "")):
            self.inputs.doubts.append(f"only CMake can tell which OpenCV {values['OpenCV_DIR']} holds")
            return []
        elif library.name == "opencv" and include_folder(files[0]).startswith("/usr/include"):
            files.append(self._opencv_package(search, values))
        return [replace(file, path=f"{file.elsewhere}/{file.name}") if file.elsewhere else file for file in files]

    def _opencv_package(self, search: Search, values: dict[str, str]) -> SoughtFile:
        """Look for OpenCV's own CMake file, which Debian packages apart from the headers."""
        name = "OpenCVConfig.cmake"
        folders = [source.get("OpenCV_DIR", "") for source in (values, self.reader.variables)]
        for folder in map(glob.escape, search.libraries):
            for pattern in (f"{folder}/cmake/[Oo]pen[Cc][Vv]*", f"{posixpath.dirname(folder)}/share/[Oo]pen[Cc][Vv]*"):
                folders += self.reader.files.glob(pattern)
        return SoughtFile("package", name, first_file(self.reader, filter(posixpath.isabs, folders), name))

    def _is_opencv_build(self, folder: str) -> bool:
        """Tell whether this is where OpenCV was compiled. Its headers are then with its sources."""
        return folder.startswith("/") and self.reader.exists(f"{folder}/CMakeCache.txt")

    def _read_standard(self, sources: str) -> None:
        text = re.sub("#.*", "", self.reader.text(f"{sources}/CMakeLists.txt"))
        standards = set(re.findall(r"-std=\w+\+\+\w\w", text))
        if len(standards) == 1 and "CXX_STANDARD" not in text:
            self.inputs.standard, self.inputs.standard_set_in = standards.pop(), "CMakeLists.txt"


def _is_required(library: Library, scripts: str, values: dict[str, str]) -> bool:
    if not library.in_cmake or not re.search(rf"find_package\(\s*{library.in_cmake}\b[^)]*REQUIRED", scripts):
        return False
    if library.name in ("atlas", "openblas"):
        default = re.search(r'set\(BLAS "(\w+)"', scripts)
        chosen = values.get("BLAS") or (default[1] if default else "")
        return bool(chosen) and library.name.startswith(chosen.lower())
    if library.name == "hdf5" and len(re.findall(r"find_package\(\s*HDF5", scripts)) == 1:
        return is_true(values.get("USE_HDF5", "ON"))  # BVLC's has a second call, which no option governs
    return is_true(values.get(library.switch, "ON"))
