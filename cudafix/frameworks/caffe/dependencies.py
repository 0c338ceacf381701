"""What Caffe is built with, as apt and conda-forge name it."""

from typing import Literal, NamedTuple

from compat_matrix.rows import CaffeLibraries
from cudafix.model.versions import numbers

Part = Literal["", "opencv", "python"]


class Dependency(NamedTuple):
    deb: str
    path: str  # a pattern for a file that shows the Debian package to be installed
    conda: str = ""  # empty if another brings it
    part: Part = ""  # the optional part of Caffe that needs it


DEPENDENCIES = (
    Dependency("g++", "/usr/bin/g++"),
    Dependency("make", "/usr/bin/make", "make"),
    Dependency("protobuf-compiler", "/usr/bin/protoc"),
    Dependency("libprotobuf-dev", "/usr/include/google/protobuf/message.h", "libprotobuf={protobuf}"),
    Dependency("libboost-system-dev", "/usr/lib/*/libboost_system.so"),
    Dependency("libboost-thread-dev", "/usr/lib/*/libboost_thread.so", "libboost-devel={boost}"),
    Dependency("libboost-filesystem-dev", "/usr/lib/*/libboost_filesystem.so"),
    Dependency("libgflags-dev", "/usr/include/gflags/gflags.h", "gflags"),
    Dependency("libgoogle-glog-dev", "/usr/include/glog/logging.h", "glog"),
    Dependency("libhdf5-dev", "/usr/include/hdf5/serial/hdf5.h", "hdf5"),
    Dependency("liblmdb-dev", "/usr/include/lmdb.h", "lmdb"),
    Dependency("libleveldb-dev", "/usr/include/leveldb/db.h", "leveldb"),
    Dependency("libsnappy-dev", "/usr/include/snappy.h", "snappy"),
    Dependency("libopenblas-dev", "/usr/lib/*/libopenblas.so", "openblas"),
    Dependency("libopencv-highgui-dev", "/usr/lib/*/libopencv_highgui.so", "libopencv={opencv}", "opencv"),
    Dependency("libopencv-imgcodecs-dev", "/usr/lib/*/libopencv_imgcodecs.so", part="opencv"),
    Dependency("libboost-python-dev", "/usr/lib/*/libboost_python3*.so", "libboost-python-devel", "python"),
    Dependency("python3-dev", "/usr/include/python3*/Python.h", part="python"),
)

# What `import caffe` imports, apart from protobuf.
PYTHON_PACKAGES = ("numpy", "scipy", "scikit-image", "six")


def protobuf_requirement(libraries: CaffeLibraries) -> str:
    """Return the Python package that can load what this protoc writes."""
    return "protobuf>=3.20" if numbers(libraries.protobuf) >= (3, 19) else "protobuf<3.21"


def python_libraries(libraries: CaffeLibraries, python: str) -> tuple[str, str]:
    """Return the linker's names for Boost.Python and for Python."""
    boost = python.replace(".", "") if numbers(libraries.boost) >= (1, 67) else "3"
    return f"boost_python{boost}", _library_name(python)


def python_headers(prefix: str, python: str) -> str:
    return f"{prefix}/include/{_library_name(python)}"


def _library_name(python: str) -> str:
    return f"python{python}" + ("m" if numbers(python) < (3, 8) else "")
