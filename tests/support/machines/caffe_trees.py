"""A small stand-in for a Caffe tree with build files, and for the packages that Debian builds it with."""

from cudafix.actions.caffe import EditSource
from cudafix.actions.files import WriteText
from tests.support.compiling import program

TREE = "/opt/caffe"
CONFIG = f"{TREE}/Makefile.config"
CACHE = f"{TREE}/build/CMakeCache.txt"
IO = f"{TREE}/src/caffe/util/io.cpp"
LIB = "/usr/lib/x86_64-linux-gnu"

MAKEFILE = """\
include Makefile.config
USE_OPENCV ?= 1
PYTHON_LIBRARIES ?= boost_python python2.7
LIBRARIES += protobuf glog boost_system hdf5 hdf5_hl m
ifeq ($(shell uname -s), Darwin)
\tLIBRARIES += boost_thread-mt
endif
ifeq ($(USE_OPENCV), 1)
\tLIBRARIES += opencv_core
\tifeq ($(OPENCV_VERSION), 3)
\t\tLIBRARIES += opencv_imgcodecs
\tendif
endif
ifeq ($(BLAS), open)
\tLIBRARIES += openblas
else ifeq ($(BLAS), atlas)
\tLIBRARIES += cblas atlas
endif
ifeq ($(WITH_PYTHON_LAYER), 1)
\tCOMMON_FLAGS += -DWITH_PYTHON_LAYER
\tLIBRARIES += $(PYTHON_LIBRARIES)
endif
ifeq ($(shell $(CXX) -dumpversion), 4)
\tCOMMON_FLAGS += -Wno-uninitialized
endif
CXXFLAGS += $(COMMON_FLAGS) $(foreach folder,$(INCLUDE_DIRS),-I$(folder))
LDFLAGS += $(addprefix -L,$(LIBRARY_DIRS)) $(foreach name,$(LIBRARIES),-l$(name))
all:
"""
EXAMPLE = """\
CPU_ONLY := 1
BLAS := atlas
PYTHON_INCLUDE := /usr/include/python2.7
INCLUDE_DIRS := $(PYTHON_INCLUDE) /usr/local/include
"""
WORKING = f"""{EXAMPLE}BLAS := open
OPENCV_VERSION := 3
INCLUDE_DIRS += /usr/include/hdf5/serial /usr/include/opencv4
LIBRARY_DIRS += {LIB}/hdf5/serial
"""
OLD_IO = "input->SetTotalBytesLimit(kLimit, 536870912);\nint flag = CV_LOAD_IMAGE_COLOR;\n"
NEW_IO = "input->SetTotalBytesLimit(kLimit);\nint flag = cv::IMREAD_COLOR;\n"
DEPENDENCIES = """\
find_package(Boost 1.54 REQUIRED COMPONENTS system)
find_package(Protobuf REQUIRED)
find_package(HDF5 COMPONENTS HL REQUIRED)
find_package(OpenCV REQUIRED COMPONENTS core)
set(BLAS "Atlas" CACHE STRING "")
find_package(Atlas REQUIRED)
find_package(OpenBLAS REQUIRED)
"""


def tree(machine, config=WORKING, io=NEW_IO):
    """A tree on Debian 12. A `config` with types, as in CPU_ONLY:BOOL=ON, is CMake's."""
    machine.write("/etc/os-release", 'ID=debian\nVERSION_ID="12"\n')
    machine.write(f"{TREE}/Makefile", MAKEFILE)
    machine.write(f"{TREE}/include/caffe/caffe.hpp", "")
    machine.write(f"{TREE}/cmake/Dependencies.cmake", DEPENDENCIES)
    machine.write(f"{CONFIG}.example", EXAMPLE)
    machine.write(CACHE if ":BOOL=" in config else CONFIG, config)
    machine.write(IO, io)
    machine.flags += ["--caffe", TREE]
    return machine


def protobuf(machine, number=3021012, prefix="/usr"):
    machine.write(f"{prefix}/include/google/protobuf/message.h", "")
    machine.write(f"{prefix}/include/google/protobuf/stubs/common.h", f"#define GOOGLE_PROTOBUF_VERSION {number}\n")
    machine.place(f"{prefix}/bin/protoc", program())


def opencv(machine, folder="/usr/include/opencv4", **version):
    machine.write(f"{folder}/opencv2/core/core.hpp", "")
    macros = "".join(f"#define CV_VERSION_{name} {number}\n" for name, number in version.items())
    machine.write(f"{folder}/opencv2/core/version.hpp", macros)


def development_packages(machine):
    protobuf(machine)
    opencv(machine, MAJOR=4, MINOR=6)
    machine.write(f"{LIB}/cmake/opencv4/OpenCVConfig.cmake", "")
    machine.write("/usr/include/boost/version.hpp", "#define BOOST_VERSION 107400\n")
    headers = "boost/shared_ptr.hpp boost/python.hpp glog/logging.h hdf5/serial/hdf5.h cblas.h python3.11/Python.h"
    for header in headers.split():
        machine.write(f"/usr/include/{header}", "")
    machine.write("/usr/lib/python3/dist-packages/numpy/core/include/numpy/arrayobject.h", "")
    for name in ["protobuf", "glog", "boost_system", "opencv_core", "opencv_imgcodecs", "openblas"]:
        machine.write(f"{LIB}/lib{name}.a", "")
    for name in ("libboost_python311", "libpython3.11", "hdf5/serial/libhdf5", "hdf5/serial/libhdf5_hl"):
        machine.write(f"{LIB}/{name}.a", "")
    for name in ("make", "cmake", "g++"):
        machine.place(f"/usr/bin/{name}", program())
    return machine


def apply_edits(machine, plan):
    """Make a plan's changes to files, and leave out its packages and its build."""
    for action in (step.action for step in plan.steps):
        if isinstance(action, WriteText):
            machine.write(action.path, action.text)
        elif isinstance(action, EditSource):
            text = (machine / action.path).read_text()
            for old, new in action.replacements:
                text = text.replace(old, new)
            machine.write(action.path, text)
