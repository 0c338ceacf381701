"""What the next build of a Caffe tree would look for, and what it would find."""

from typing import Literal

from msgspec import Struct

# "layer": the library itself links Python. "configured": another Python is named than in the example.
PythonUse = Literal["layer", "built", "configured", "unasked", "off"]


class SoughtFile(Struct, frozen=True, omit_defaults=True):
    """A file that a build looks for."""

    kind: Literal["header", "library", "program", "package"]  # the last is a library's file for find_package
    name: str  # "hdf5.h"; "hdf5", for -lhdf5; "protoc"
    path: str = ""  # empty if the build does not find it
    elsewhere: str = ""  # then a folder that has it, which the build does not search


class Prerequisite(Struct, frozen=True, omit_defaults=True):
    """Something that Caffe is built with."""

    name: str  # "hdf5"
    files: tuple[SoughtFile, ...]
    version: str = ""

    @property
    def unfound(self) -> list[SoughtFile]:
        return [file for file in self.files if not file.path]

    @property
    def absent(self) -> list[SoughtFile]:
        return [file for file in self.unfound if not file.elsewhere]


class SourceEdit(Struct, frozen=True):
    """A change that one of a tree's files lacks. It is needed from one release of a library on."""

    library: str
    since: str
    reason: str
    file: str  # within the tree
    replacements: tuple[tuple[str, str], ...]  # the old text and the new


class PythonKit(Struct, frozen=True, kw_only=True):
    """What pycaffe can be built with for one Python. Whatever is not installed is empty."""

    version: str
    interpreter: str
    headers: str = ""  # the folder
    numpy_headers: str = ""
    library: str = ""  # the path of libpython
    boost_library: str = ""


class CaffeInputs(Struct, kw_only=True, omit_defaults=True):
    """With no prerequisites, the build could not be judged."""

    sources: str = ""  # the folder
    prerequisites: list[Prerequisite] = []
    edits: list[SourceEdit] = []
    doubts: list[str] = []  # why something could not be looked for
    has_program: bool = False
    was_built: bool = False  # the program is no older than the configuration
    is_unfinished: bool = False  # a build by cudafix failed or was cut off
    has_openblas: bool = False
    standard: str = ""  # the compiler's last -std option
    standard_set_in: str = ""  # the file within the tree that has it
    # Those of pycaffe.
    python: list[Prerequisite] = []
    python_use: PythonUse = "off"
    python_kit: PythonKit | None = None
    # The rest is only for make.
    searches_python_include: bool = True  # whether INCLUDE_DIRS holds PYTHON_INCLUDE
    protoc_version: str = ""
    matching_protoc: str = ""  # the folder of the one that belongs to the headers
    links_abseil: bool = True
    lacks_glog_macro: bool = False  # GLOG_USE_GLOG_EXPORT
    opencv_switch: str = ""  # the OPENCV_VERSION that would add opencv_imgcodecs, or "none". Empty if that is linked
    hdf5_named_in: str = ""  # the file that says hdf5_serial, where the library is called hdf5
