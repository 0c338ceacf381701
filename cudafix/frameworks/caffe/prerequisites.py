"""What Caffe and its forks are built with, and the files by which each is known."""

import re
from typing import NamedTuple


class Library(NamedTuple):
    name: str
    title: str
    linked_as: str  # a regular expression for the names after -l
    header: str  # one that Caffe includes
    in_cmake: str = ""  # the name that find_package gets
    switch: str = ""  # the option of CMake that leaves it out


LIBRARIES = (
    Library("protobuf", "protobuf", "protobuf", "google/protobuf/message.h", "Protobuf"),
    Library("boost", "Boost", r"boost_(?!python).*", "boost/shared_ptr.hpp", "Boost"),
    # CMake downloads these two if they are not installed.
    Library("glog", "glog", "glog", "glog/logging.h"),
    Library("gflags", "gflags", "gflags", "gflags/gflags.h"),
    Library("hdf5", "HDF5", "hdf5.*", "hdf5.h", "HDF5"),
    Library("lmdb", "LMDB", "lmdb", "lmdb.h", "LMDB", "USE_LMDB"),
    Library("leveldb", "LevelDB", "leveldb", "leveldb/db.h", "LevelDB", "USE_LEVELDB"),
    Library("snappy", "Snappy", "snappy", "", "Snappy", "USE_LEVELDB"),
    Library("opencv", "OpenCV", "opencv_.*", "opencv2/core/core.hpp", "OpenCV", "USE_OPENCV"),
    Library("atlas", "ATLAS", "atlas|cblas", "cblas.h", "Atlas"),
    Library("openblas", "OpenBLAS", "openblas", "cblas.h", "OpenBLAS"),
)
TITLES = {library.name: library.title for library in LIBRARIES} | {
    "cuda": "CUDA",
    "cmake": "CMake",
    "python": "Python's headers",
    "numpy": "NumPy",
    "boost-python": "Boost.Python",
}
# Those that come with the compiler or the toolkit, or that other checks cover.
_NOT_SOUGHT = r"m|stdc\+\+|pthread|rt|dl|c|gomp|util|cuda.*|cublas.*|curand|cudnn|cusparse|nvidia-ml|nvToolsExt|caffe.*"


def owner_of(linked: str) -> str:
    """Return the name of the prerequisite that -l with this name belongs to. It is empty if that is not sought."""
    if re.fullmatch(_NOT_SOUGHT, linked) or linked.startswith(":"):
        return ""
    if linked.startswith("boost_python"):
        return "boost-python"
    if re.match(r"python\d", linked):
        return "python"
    return next((library.name for library in LIBRARIES if re.fullmatch(library.linked_as, linked)), linked)


def title_of(name: str) -> str:
    return TITLES.get(name, name)
