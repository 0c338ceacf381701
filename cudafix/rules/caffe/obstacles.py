"""Work out what stops a Caffe tree's next build, and what would remove each obstacle.

A library that is not installed is taken at the version that the distribution packages, so one repair can do it all.
"""

import posixpath
import re
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from compat_matrix.rows import CaffeLibraries
from cudafix.distros import distro_of
from cudafix.frameworks.caffe.dependencies import python_libraries
from cudafix.frameworks.caffe.prerequisites import title_of
from cudafix.model.caffe_inputs import CaffeInputs, Prerequisite, PythonKit, SoughtFile, SourceEdit
from cudafix.model.toolchain import CaffeConfig
from cudafix.model.versions import major, numbers
from cudafix.model.wording import listing
from cudafix.rules.context import CheckContext

MISSING, SETTINGS, SOURCE = "caffe.dependency-missing", "caffe.misconfigured", "caffe.source-outdated"
PYTHON = "caffe.python-unfit"

# A library, one of its releases, and the C++ standard that its headers need from then on.
_STANDARDS = (("protobuf", "6.30", 17), ("protobuf", "4.22", 14), ("protobuf", "3.6", 11), ("opencv", "4", 11))
_FIRST_WITH_ABSEIL = "4.22"
_FIRST_GCC_WITH_CXX_11 = 6  # by default

Pairs = tuple[tuple[str, str], ...]


class Obstacle(Struct, frozen=True, kw_only=True):
    """One thing that stops the build, and its cure."""

    fault: str
    title: str  # "HDF5"
    evidence: str = ""  # empty if it arises only once a missing library is installed
    to_install: tuple[str, ...] = ()  # names for `development_packages`
    settings: Pairs = ()  # variables of Makefile.config or CMakeCache.txt, with their values
    additions: Pairs = ()  # words to add to variables of Makefile.config
    edits: tuple[SourceEdit, ...] = ()
    program_folder: str = ""  # to put first on the build's PATH
    is_whole_cure: bool = True  # False: what else the library needs shows only once it is installed

    @property
    def has_cure(self) -> bool:
        return bool(self.to_install or self.settings or self.additions or self.edits or self.program_folder)


def obstacles(context: CheckContext, cuda: str | None = None) -> list[Obstacle]:
    """Return the tree's obstacles. `cuda` is the release to build with, or empty, if that is not the configured one."""
    caffe = context.snapshot.building.caffe
    if not caffe or not caffe.config or not caffe.inputs:
        return []
    if cuda is None:
        toolchain = caffe.config.toolchain
        cuda = toolchain.nvcc.version if toolchain and toolchain.nvcc and caffe.config.cpu_only is False else ""
    return list(_Forecast(context, caffe.config, caffe.inputs, cuda).obstacles())


class _Forecast:
    def __init__(self, context: CheckContext, config: CaffeConfig, inputs: CaffeInputs, cuda: str) -> None:
        self.config, self.inputs, self.cuda = config, inputs, cuda
        self.distro = distro_of(context.snapshot.system, context.matrix)
        self.processor = context.snapshot.system.processor
        system = self.distro.system.distribution + self.distro.system.release
        row = next((row for row in context.matrix.rows(CaffeLibraries) if row.system == system), None)
        self.row = row
        self.packaged = {"protobuf": row.protobuf, "opencv": row.opencv, "boost": row.boost} if row else {}
        self.used = {prerequisite.name: prerequisite for prerequisite in inputs.prerequisites}
        self.is_make = config.system == "make"

    def obstacles(self) -> Iterator[Obstacle]:
        for prerequisite in self.inputs.prerequisites:
            yield from self._unfound(prerequisite)
        yield from self._source()
        yield from self._standard()
        if self.is_make:
            yield from self._codecs()
            yield from self._protobuf()
            yield from self._glog()
        yield from self._python()

    def _version(self, name: str) -> str:
        """Return the version that the build will get. It is empty if that is not known, or the library is not used."""
        if name == "cuda":
            return self.cuda
        if name not in self.used:
            return ""
        return self.packaged.get(name, "") if self._is_absent(name) else self.used[name].version

    def _is_absent(self, name: str) -> bool:
        """Tell whether none of a library is installed, as its chief header shows."""
        files = self.used[name].files[:1] if name in self.used else ()
        return any(file.kind == "header" and file in self.used[name].absent for file in files)

    def _once_installed(self, name: str, obstacle: Obstacle) -> Obstacle:
        return replace(obstacle, evidence="") if self._is_absent(name) else obstacle

    # Files that the build does not find

    def _unfound(self, prerequisite: Prerequisite) -> Iterator[Obstacle]:
        name, absent = prerequisite.name, prerequisite.absent
        if name == "atlas" and absent:
            yield self._without_atlas(absent)
            return
        if name == "hdf5" and self.inputs.hdf5_named_in:
            absent = [file for file in absent if file.kind != "library"]
            reason = "This system's HDF5 libraries have no _serial in their names."
            edit = SourceEdit(name, "", reason, self.inputs.hdf5_named_in, (("hdf5_serial", "hdf5"),))
            evidence = f"{edit.file} links hdf5_serial, which is called hdf5 here."
            yield Obstacle(fault=SETTINGS, title="HDF5", evidence=evidence, edits=(edit,))
        elif name == "opencv" and major(self._version(name) or "3") < 3:
            later = [file for file in absent if file.name in ("opencv_imgcodecs", "opencv_videoio")]
            absent = [file for file in absent if file not in later]
            if later:
                evidence = f"OpenCV {self._version(name)} has no {_names(later)}."
                yield Obstacle(fault=SETTINGS, title="OpenCV", evidence=evidence, settings=(("OPENCV_VERSION", "2"),))
        elif name == "boost" and any(edit.library == name for edit in self._due_edits()):
            absent = [file for file in absent if file.name != "boost_system"]
        if absent:
            yield self._missing(name, absent)
        misplaced = [file for file in prerequisite.unfound if file.elsewhere]
        if misplaced:
            yield self._misplaced(name, misplaced)

    def _missing(self, name: str, absent: list[SoughtFile]) -> Obstacle:
        parts = [file.name for file in absent if file.name.startswith("boost_")]
        obstacle = Obstacle(
            fault=MISSING,
            title=title_of(name),
            evidence=f"The build finds no {_names(absent, 'or')}.",
            to_install=tuple(parts or [name]),
        )
        if not self._is_absent(name):
            return obstacle
        if name in ("protobuf", "opencv", "boost") and not self._version(name):
            return replace(obstacle, is_whole_cure=False)
        hdf5 = self.distro.hdf5_folders(self.processor)
        if name == "hdf5" and hdf5 and self.is_make:
            return replace(obstacle, additions=(("INCLUDE_DIRS", hdf5[0]), ("LIBRARY_DIRS", hdf5[1])))
        if name == "opencv" and major(self._version(name)) >= 4 and self.is_make:
            return replace(obstacle, additions=(("INCLUDE_DIRS", f"/usr/include/opencv{major(self._version(name))}"),))
        return obstacle

    def _misplaced(self, name: str, files: list[SoughtFile]) -> Obstacle:
        places: dict[tuple[str, str], list[SoughtFile]] = {}
        for file in files:
            variable = "INCLUDE_DIRS" if file.kind == "header" else "LIBRARY_DIRS"
            places.setdefault((variable, file.elsewhere), []).append(file)
        sentences = (f"{variable} lacks {folder}, for {_names(there)}." for (variable, folder), there in places.items())
        return Obstacle(fault=SETTINGS, title=title_of(name), evidence=" ".join(sentences), additions=tuple(places))

    def _without_atlas(self, absent: list[SoughtFile]) -> Obstacle:
        """Turn to OpenBLAS, which every distribution still packages."""
        settings = (("BLAS", "open" if self.is_make else "Open"),)
        evidence = f"BLAS is ATLAS, and the build finds no {_names(absent, 'or')}."
        header = next((file for file in self.used["atlas"].files if file.kind == "header"), None)
        if self.inputs.has_openblas and header not in absent:
            return Obstacle(fault=SETTINGS, title="BLAS", evidence=f"{evidence} OpenBLAS is there.", settings=settings)
        # Only Debian's family puts its cblas.h where the compiler looks.
        is_whole = not self.is_make or self.distro.system.manager == "apt"
        return Obstacle(
            fault=MISSING,
            title="a BLAS",
            evidence=evidence,
            to_install=("openblas",),
            settings=settings,
            is_whole_cure=is_whole,
        )

    # Libraries that are newer than the tree

    def _due_edits(self) -> list[SourceEdit]:
        return [edit for edit in self.inputs.edits if numbers(self._version(edit.library)) >= numbers(edit.since)]

    def _source(self) -> Iterator[Obstacle]:
        by_library: dict[str, list[SourceEdit]] = {}
        for edit in self._due_edits():
            by_library.setdefault(edit.library, []).append(edit)
        for name, edits in by_library.items():
            title = f"{title_of(name)} {self._version(name)}"
            files = [edit.file for edit in edits if "/test/" not in edit.file]  # `make all` leaves the tests out
            evidence = f"{edits[0].reason} The build stops at {listing(files)}." if files else ""
            yield self._once_installed(name, Obstacle(fault=SOURCE, title=title, evidence=evidence, edits=tuple(edits)))

    def _standard(self) -> Iterator[Obstacle]:
        needs = [(year, name) for name, since, year in _STANDARDS if numbers(self._version(name)) >= numbers(since)]
        if self.inputs.lacks_glog_macro:  # so it is 0.7 or newer
            needs.append((14, "glog"))
        if not needs:
            return
        year, name = max(needs)
        title = f"{title_of(name)} {self._version(name)}".strip()
        reason, option, standard = f"{title} needs C++{year}.", f"-std=c++{year}", self.inputs.standard
        compiler = self.config.toolchain.compiler if self.config.toolchain else None
        gcc = compiler.version if compiler and compiler.family == "gcc" else ""
        if standard and _year_of(standard) < year:
            file = self.inputs.standard_set_in
            edits = (SourceEdit(name, "", reason, file, ((standard, option),)),) if file else ()
            evidence = f"{reason} {file or 'The build'} asks for {standard}."
            yield self._once_installed(name, Obstacle(fault=SETTINGS, title=title, evidence=evidence, edits=edits))
        elif not standard and self.is_make and gcc and major(gcc) < _FIRST_GCC_WITH_CXX_11:
            evidence = f"{reason} gcc {gcc} has to be asked for it."
            yield Obstacle(fault=SETTINGS, title=title, evidence=evidence, additions=(("COMMON_FLAGS", option),))

    def _codecs(self) -> Iterator[Obstacle]:
        version, switch = self._version("opencv"), self.inputs.opencv_switch
        if not switch or numbers(version) < (3,):
            return
        evidence = f"OpenCV {version} has cv::imread in opencv_imgcodecs, which the build does not link."
        obstacle = Obstacle(fault=SETTINGS, title="OpenCV", evidence=evidence, settings=(("OPENCV_VERSION", switch),))
        if switch == "none":
            obstacle = replace(obstacle, settings=(), additions=(("LDFLAGS", "-lopencv_imgcodecs"),))
        yield self._once_installed("opencv", obstacle)

    def _protobuf(self) -> Iterator[Obstacle]:
        version, protoc = self._version("protobuf"), self.inputs.protoc_version
        files = {file.kind: file.path for file in self.used["protobuf"].files} if version else {}
        if version and protoc and numbers(version)[:2] != numbers(protoc)[:2]:
            program = files.get("program", "protoc")
            evidence = f"{program} is of protobuf {protoc}, and the compiler finds the headers of {version}."
            folder = self.inputs.matching_protoc
            yield Obstacle(fault=SETTINGS, title="protoc", evidence=evidence, program_folder=folder)
        if numbers(version) >= numbers(_FIRST_WITH_ABSEIL) and not self.inputs.links_abseil and files.get("library"):
            folder = f"{posixpath.dirname(files['library'])}/pkgconfig"
            libraries = f"$(shell PKG_CONFIG_PATH={folder} pkg-config --libs protobuf)"
            evidence = f"protobuf {version} calls Abseil from its headers, and the build does not link that."
            yield Obstacle(fault=SETTINGS, title="Abseil", evidence=evidence, additions=(("LDFLAGS", libraries),))

    def _glog(self) -> Iterator[Obstacle]:
        if self.inputs.lacks_glog_macro:
            evidence = "This glog's headers compile only with GLOG_USE_GLOG_EXPORT defined."
            additions = (("COMMON_FLAGS", "-DGLOG_USE_GLOG_EXPORT"),)
            yield Obstacle(fault=SETTINGS, title="glog", evidence=evidence, additions=additions)

    # pycaffe

    def _python(self) -> Iterator[Obstacle]:
        unfound = [file for prerequisite in self.inputs.python for file in prerequisite.unfound]
        if not unfound:
            return
        evidence = f"The build finds no {_names(unfound, 'or')}."
        if not self.is_make:
            evidence = "python_version is 2, and CMake found no Python 2, so it leaves pycaffe out."
        obstacle = Obstacle(fault=PYTHON, title="pycaffe", evidence=evidence)
        kit = self.inputs.python_kit
        # A Python that is configured and installed is the user's choice.
        chosen = re.search(r"python(\d\.\d+)", " ".join(file.path for file in self.inputs.python[0].files))
        is_other = kit and chosen and chosen[1] != kit.version and not self.inputs.python[0].unfound
        yield self._with_python(obstacle, kit) if kit and not is_other else obstacle

    def _with_python(self, obstacle: Obstacle, kit: PythonKit) -> Obstacle:
        """Return the obstacle with the settings for a Python, and the packages of the parts that it lacks."""
        parts = {"python": kit.headers and kit.library, "numpy": kit.numpy_headers, "boost-python": kit.boost_library}
        lacking = tuple(name for name, path in parts.items() if not path)
        obstacle = replace(obstacle, evidence=f"{obstacle.evidence} Python {kit.version} would do.", to_install=lacking)
        if lacking and not self.packaged:
            return replace(obstacle, is_whole_cure=False)
        if not self.is_make:
            return replace(obstacle, settings=(("python_version", "3"), ("PYTHON_EXECUTABLE", kit.interpreter)))
        boost, python = python_libraries(self.row, kit.version) if self.row else ("", "")
        boost, python = _linked_name(kit.boost_library) or boost, _linked_name(kit.library) or python
        # NumPy 2 renamed the folder.
        numpy = " ".join(f"/usr/lib/python3/dist-packages/numpy/{core}/include" for core in ("core", "_core"))
        includes = f"{kit.headers or f'/usr/include/{python}'} {kit.numpy_headers or numpy}"
        additions = () if self.inputs.searches_python_include else (("INCLUDE_DIRS", "$(PYTHON_INCLUDE)"),)
        settings = (("PYTHON_INCLUDE", includes), ("PYTHON_LIBRARIES", f"{boost} {python}"))
        return replace(obstacle, settings=settings, additions=additions)


def _names(files: list[SoughtFile], joint: str = "and") -> str:
    return listing((f"lib{file.name}.so" if file.kind == "library" else file.name for file in files), joint)


def _linked_name(path: str) -> str:
    """Return the name after -l for a library's path."""
    return re.sub(r"^lib|\.(so|a)$", "", posixpath.basename(path))


def _year_of(standard: str) -> int:
    """Return the year of an option such as -std=gnu++0x, counted from 2000."""
    drafts = {"98": -2, "0x": 11, "1y": 14, "1z": 17}
    end = standard[-2:]
    return drafts.get(end, int(end) if end.isdecimal() else 20)
