"""Look for what make would build a tree with, in the folders that its compiler and its linker would get."""

import posixpath
import re
from collections.abc import Iterable, Sequence

from cudafix.frameworks.caffe.make_flags import TreeMakefile, option_values
from cudafix.frameworks.caffe.makefiles import UNKNOWN, Makefile
from cudafix.frameworks.caffe.outputs import PYCAFFE, make_folders
from cudafix.frameworks.caffe.prerequisites import LIBRARIES, owner_of, title_of
from cudafix.frameworks.caffe.search import Search, first_file, version_under
from cudafix.frameworks.caffe.tree_build import TreeBuild, include_folder
from cudafix.model.caffe_inputs import Prerequisite, SoughtFile

_PYTHON_HEADERS = {"python": "Python.h", "numpy": "numpy/arrayobject.h", "boost-python": "boost/python.hpp"}


class MakeBuild(TreeBuild):
    _is_unsure: dict[str, bool]  # by the kind of file: whether it is also sought in folders that only make can tell

    def read(self) -> Search | None:
        makefile = TreeMakefile(self.reader, self.folder)
        flags, linking = makefile.words("CXXFLAGS"), makefile.words("LDFLAGS") + makefile.words("LINKFLAGS")
        if "-lprotobuf" not in linking:
            if self._file_with("protobuf", ["Makefile"]):
                raise ValueError("only make can tell what its Makefile links")
            return None
        includes = option_values(flags, "-I", "-isystem", "-idirafter")
        folders, linked = option_values(linking, "-L"), option_values(linking, "-l")
        self._is_unsure = {"header": _has_doubt(includes), "library": _has_doubt(folders), "program": False}
        compiler = (makefile.value("CXX") or "").split()[-1:]  # after any launcher, such as ccache
        path = first_file(self.reader, self.reader.path_list("PATH") or ["/"], *compiler)
        search = Search(self.reader, self.processor, self._paths(includes), self._paths(folders), path)

        self._add("make", [search.program("make")])
        if compiler:
            self._add(compiler[0], [search.program(compiler[0])])
        self._read_libraries(search, [name for name in linked if UNKNOWN not in name])
        self._read_python(search, makefile, "-DWITH_PYTHON_LAYER" in flags)
        self._read_sources(self.folder, flags)
        self._read_protoc(search)
        self._read_options(search, flags, linked)
        objects = make_folders(self.reader.text(self.config.path)).objects
        self._read_stamp(f"{self.folder}/{objects}")
        return search

    def _paths(self, folders: Iterable[str]) -> list[str]:
        """Make folders absolute, as make runs in the tree. Those in doubt are left out."""
        sure = (folder.strip("\"'") for folder in folders if UNKNOWN not in folder)
        home = self.reader.variables.get("HOME", "~")
        paths = (re.sub("^~", lambda _: home, folder) for folder in sure)
        return [posixpath.normpath(posixpath.join(self.folder, path)) for path in paths]

    def _known(self, name: str, files: Iterable[SoughtFile]) -> list[SoughtFile]:
        """Leave out the files that may be in a folder which only make can tell."""
        kept = []
        for file in files:
            if file.path or not self._is_unsure[file.kind]:
                kept.append(file)
            else:
                self.inputs.doubts.append(f"only make can tell where Caffe's build looks for {title_of(name)}")
        return kept

    def _read_libraries(self, search: Search, linked: Sequence[str]) -> None:
        headers = {library.name: library.header for library in LIBRARIES}
        for name in dict.fromkeys(map(owner_of, linked)):
            if not name or name in _PYTHON_HEADERS:
                continue
            files = [search.header(headers[name])] if headers.get(name) else []
            files += [search.library(each) for each in dict.fromkeys(linked) if owner_of(each) == name]
            if name == "protobuf":
                files.append(search.program("protoc"))
            self._add(name, self._known(name, files))

    def _read_python(self, search: Search, makefile: Makefile, has_layer: bool) -> None:
        linked = [name for name in makefile.words("PYTHON_LIBRARIES") if UNKNOWN not in name]
        if has_layer:
            self.inputs.python_use = "layer"
        elif self.reader.exists(f"{self.folder}/{PYCAFFE}"):
            self.inputs.python_use = "built"
        else:
            self.inputs.python_use = "configured" if self._sets_python() else "unasked"
        marked = TreeMakefile(self.reader, self.folder, {"PYTHON_INCLUDE": "/marked"}).words("CXXFLAGS")
        is_assigned = any(setting.name == "PYTHON_INCLUDE" for setting in self.config.settings)
        self.inputs.searches_python_include = is_assigned and "/marked" in option_values(marked, "-I", "-isystem")
        for name, header in _PYTHON_HEADERS.items():
            files = [search.header(header), *(search.library(each) for each in linked if owner_of(each) == name)]
            sure = [file for file in files if file.path or not self._is_unsure[file.kind]]
            self.inputs.python.append(Prerequisite(name, tuple(sure)))

    def _sets_python(self) -> bool:
        """Tell whether the configuration names another Python than the example does."""
        own, example = (Makefile(self.reader.text(f"{self.config.path}{end}"), {}) for end in ("", ".example"))
        names = ("PYTHON_INCLUDE", "PYTHON_LIBRARIES")
        return any(own.words(name) not in ([], [UNKNOWN], example.words(name)) for name in names)

    def _read_protoc(self, search: Search) -> None:
        """Note protoc's version, which is that of the headers in its prefix. Conda's often comes first on PATH."""
        protoc, header = search.program("protoc").path, search.header("google/protobuf/message.h")
        if not protoc or not header.path or self._is_unsure["header"]:
            return
        prefix = posixpath.dirname(posixpath.dirname(self.reader.real(protoc)))
        self.inputs.protoc_version = version_under(self.reader, f"{prefix}/include", "protobuf")
        matching = f"{posixpath.dirname(include_folder(header))}/bin"
        if self.reader.exists(f"{matching}/protoc"):
            self.inputs.matching_protoc = matching

    def _read_options(self, search: Search, flags: list[str], linked: list[str]) -> None:
        inputs, files = self.inputs, ("Makefile", "Makefile.config")
        standards = option_values(flags, "-std=")
        if standards and UNKNOWN not in standards[-1]:
            inputs.standard = f"-std={standards[-1]}"
            inputs.standard_set_in = self._file_with(inputs.standard, files)
        glog = self.reader.text(search.header("glog/logging.h").path or "/", 1 << 14)
        defined = option_values(flags, "-D")
        is_defined = UNKNOWN in defined or any("GLOG_" in name for name in defined)
        inputs.lacks_glog_macro = "GLOG_USE_GLOG_EXPORT" in glog and not is_defined
        inputs.links_abseil = any(UNKNOWN in name or name.startswith("absl_") for name in linked)
        if UNKNOWN not in linked and "opencv_imgcodecs" not in linked and "opencv_core" in linked:
            inputs.opencv_switch = self._opencv_switch()
        if "hdf5_serial" in linked and not search.library("hdf5_serial").path and search.library("hdf5").path:
            inputs.hdf5_named_in = self._file_with("hdf5_serial", files)

    def _opencv_switch(self) -> str:
        for value in ("3", "4"):
            makefile = TreeMakefile(self.reader, self.folder, {"OPENCV_VERSION": value})
            if "-lopencv_imgcodecs" in makefile.words("LDFLAGS"):
                return value
        return "none"


def _has_doubt(values: Iterable[str]) -> bool:
    return any(UNKNOWN in value for value in values)
