"""Name the packages that hold the headers and the libraries which Caffe is built with."""

from typing import NamedTuple

from cudafix.distros.base import Distro


class _Names(NamedTuple):
    """Packages, with spaces between them. Empty where none is known."""

    apt: str
    dnf: str
    zypper: str
    pacman: str


_PACKAGES = {
    "make": _Names("make", "make", "make", "make"),
    "cmake": _Names("cmake make g++", "cmake make gcc-c++", "cmake make gcc-c++", "cmake make gcc"),
    "protobuf": _Names(
        "libprotobuf-dev protobuf-compiler", "protobuf-devel protobuf-compiler", "protobuf-devel", "protobuf"
    ),
    "boost": _Names("libboost-dev", "boost-devel", "boost-devel", "boost"),
    "glog": _Names("libgoogle-glog-dev", "glog-devel", "glog-devel", "google-glog"),
    "gflags": _Names("libgflags-dev", "gflags-devel", "gflags-devel", "gflags"),
    "hdf5": _Names("libhdf5-dev", "hdf5-devel", "hdf5-devel", "hdf5"),
    "lmdb": _Names("liblmdb-dev", "lmdb-devel", "lmdb-devel", "lmdb"),
    "leveldb": _Names("libleveldb-dev", "leveldb-devel", "leveldb-devel", "leveldb"),
    "snappy": _Names("libsnappy-dev", "snappy-devel", "snappy-devel", "snappy"),
    "opencv": _Names("libopencv-dev", "opencv-devel", "opencv-devel", "opencv"),
    "openblas": _Names("libopenblas-dev", "openblas-devel", "openblas-devel", "openblas"),
    "turbojpeg": _Names("libturbojpeg0-dev", "turbojpeg-devel", "", "libjpeg-turbo"),
    "matio": _Names("libmatio-dev", "matio-devel", "", "libmatio"),
    "boost-python": _Names("libboost-python-dev", "boost-python3-devel", "libboost_python3-devel", "boost"),
    "python": _Names("python3-dev", "python3-devel", "python3-devel", "python"),
    "numpy": _Names("python3-numpy", "python3-numpy", "python3-numpy-devel", "python-numpy"),
}


def development_packages(distro: Distro, name: str) -> tuple[str, ...]:
    """Return the packages for a library, for a part of Boost such as boost_regex, or for a compiler."""
    manager = distro.system.manager
    if name == "g++":
        return distro.cxx_packages
    if name.startswith("g++-"):
        return tuple(distro.compiler_package(name).split())
    if name.startswith("boost_"):
        own = {"apt": f"lib{name.replace('_', '-')}-dev", "zypper": f"lib{name}-devel"}
        return (own[manager],) if manager in own else development_packages(distro, "boost")
    names = _PACKAGES[name]._asdict() if name in _PACKAGES else {}
    return tuple(names.get(manager, "").split())
