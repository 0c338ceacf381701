"""What stops a tree's build. tests/lab/test_caffe_repair.py holds the same predictions to the real compiler."""

import os

import pytest

from tests.support.commands import cudafix
from tests.support.compiling import program
from tests.support.machines.caffe_trees import (
    CACHE,
    CONFIG,
    EXAMPLE,
    IO,
    LIB,
    MAKEFILE,
    NEW_IO,
    OLD_IO,
    TREE,
    WORKING,
    apply_edits,
    development_packages,
    opencv,
    protobuf,
    tree,
)
from tests.support.machines.gpus import T4
from tests.support.machines.linux_parts import equip, gcc

MISSING, SETTINGS = ("caffe.dependency-missing", "error"), ("caffe.misconfigured", "error")
SOURCE, PYTHON = ("caffe.source-outdated", "error"), ("caffe.python-unfit", "warning")
FOR_CPU = "CPU_ONLY:BOOL=ON\n"


@pytest.fixture
def debian(machine):
    return development_packages(machine)


def mend(machine):
    """Make the plan's edits, which must leave no fault. Returns the plan."""
    plan = machine.plan()
    assert not any(step.manual for step in plan.steps)
    assert type(plan.steps[-1].action).__name__.startswith("BuildCaffe")
    apply_edits(machine, plan)
    assert machine.faults() == []
    return plan


def skips(machine):
    return [skip["reason"] for skip in machine.run("check", "--json").json["skipped"] if "caffe" in skip["id"]]


def test_a_tree_that_builds_has_no_fault_and_a_note_on_pycaffe(debian):
    tree(debian)
    assert debian.faults() == [] and skips(debian) == []
    assert ("caffe.python-unfit", "info") in debian.faults(info=True)
    assert debian.steps() == []


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_the_copied_example_is_mended_in_one_edit_of_each_file(debian, end):
    tree(debian, EXAMPLE.replace("\n", end), OLD_IO)
    assert debian.faults() == [SETTINGS, SOURCE, PYTHON]
    assert debian.actions() == ["WriteText", "EditSource", "BuildCaffe"]
    assert mend(debian).steps[-1].action.with_python
    assert (debian / IO).read_text() == NEW_IO
    assert "PYTHON_LIBRARIES := boost_python311 python3.11" in (debian / CONFIG).read_text()
    assert not [fault for fault, _ in debian.faults(info=True) if fault.startswith("caffe")]


def test_on_a_bare_system_one_plan_also_mends_what_the_packages_will_bring(machine):
    tree(machine, EXAMPLE, OLD_IO)
    assert machine.faults() == [MISSING, PYTHON]
    plan = machine.plan()
    wanted = {"g++", "make", "libhdf5-dev", "libopenblas-dev", "protobuf-compiler", "libboost-python-dev"}
    assert wanted <= set(plan.steps[0].action.names)
    assert not any(step.manual for step in plan.steps)
    apply_edits(development_packages(machine), plan)
    assert not [fault for fault, _ in machine.faults(info=True) if fault.startswith("caffe")]


def test_where_the_packaged_versions_are_unknown_the_build_waits_for_a_second_repair(machine):
    tree(machine, EXAMPLE, OLD_IO).write("/etc/os-release", "ID=debian\nVERSION_ID=99\n")
    install, *_, again, build = machine.plan().steps
    assert not install.manual and "again" in again.title and build.blocked


@pytest.mark.parametrize(
    ("lines", "faults"),
    [
        ("OPENCV_VERSION := 4\n", [SETTINGS]),
        ("OPENCV_VERSION := 3 # with a space\n", [SETTINGS]),
        ("INCLUDE_DIRS := /usr/include/opencv4\n", [SETTINGS]),
        ("override LIBRARY_DIRS := /usr/lib\n", [SETTINGS]),
        ("BLAS := atlas\n", [SETTINGS]),
        ("COMMON_FLAGS += -std=c++98\n", [SETTINGS]),
        ("WITH_PYTHON_LAYER := 1\n", [("caffe.python-unfit", "error")]),
        ("PYTHON_INCLUDE := /usr/include/python3.5m\nPYTHON_LIBRARIES := boost_python3 python3.5m\n", [PYTHON]),
    ],
)
def test_each_wrong_setting_is_found_and_mended(debian, lines, faults):
    tree(debian, WORKING + lines)
    assert [fault for fault in debian.faults() if fault != PYTHON or faults == [PYTHON]] == faults
    mend(debian)


@pytest.mark.parametrize(
    ("config", "variables"),
    [
        (WORKING.replace("/usr/include/hdf5/serial", ""), {"CPATH": "/usr/include/hdf5/serial"}),
        (f"{WORKING}LIBRARY_DIRS :=\n", {"LIBRARY_PATH": f"{LIB}/hdf5/serial"}),
        (f"{WORKING}LIBRARY_DIRS :=\nLDFLAGS += -L {LIB}/hdf5/serial\n", {}),
        (f"{WORKING}INCLUDE_DIRS := ../../usr/include/opencv4\nCXXFLAGS += -isystem /usr/include/hdf5/serial\n", {}),
        (f"{WORKING}OPENCV_VERSION :=\nLIBRARIES += opencv_imgcodecs\n", {}),
        (f"{WORKING}OPENCV_VERSION :=\nLDFLAGS += $(shell pkg-config opencv4 --libs)\n", {}),
        (f"{WORKING}INCLUDE_DIRS := /usr/include/hdf5/serial\nUSE_OPENCV := 0\n", {}),
        (f"{WORKING}CUSTOM_CXX := ccache g++\nCXX := $(CUSTOM_CXX)\n", {}),
        ("CPU_ONLY := 1\ninclude site.mk\n", {}),
    ],
)
def test_other_ways_to_a_working_build_raise_no_alarm(debian, config, variables):
    tree(debian, config).variables = variables
    debian.write(f"{TREE}/site.mk", WORKING)
    debian.write(f"{LIB}/pkgconfig/opencv4.pc", "prefix=/usr\nLibs: -L${prefix}/lib -lopencv_imgcodecs\n")
    assert debian.faults() == []


def test_a_folder_that_only_make_can_tell_is_a_skipped_check(debian):
    tree(debian, f"{WORKING}INCLUDE_DIRS := /usr/include/opencv4 $(shell ./find-hdf5)\n")
    assert debian.faults() == []
    assert "HDF5" in skips(debian)[0]


def test_a_configuration_that_cannot_be_read_is_not_called_absent(debian):
    (reason,) = skips(tree(debian, "C\0P\0U\0"))
    assert "not a text file" in reason


def test_a_tree_with_no_configuration_is_a_skipped_check(debian):
    tree(debian).remove(CONFIG)
    assert "not configured" in skips(debian)[0]


@pytest.mark.parametrize(
    "io",
    [
        "// was CV_LOAD_IMAGE_COLOR\n/* SetTotalBytesLimit(a, b) */\n",
        "#include <opencv2/imgcodecs/legacy/constants_c.h>\nint flag = CV_LOAD_IMAGE_COLOR;\n",
        "#define CV_LOAD_IMAGE_COLOR 1\nint flag = CV_LOAD_IMAGE_COLOR;\n",
        "#if CV_MAJOR_VERSION < 4\nint flag = CV_LOAD_IMAGE_COLOR;\n#endif\n",
        "#include <opencv2/highgui/highgui_c.h>\nint code = CV_BGR2GRAY, type = CV_8UC3;\n",
    ],
)
def test_a_source_with_a_cure_of_its_own_is_left_alone(debian, io):
    assert tree(debian, io=io).faults() == []


def test_the_old_source_suits_old_libraries(debian):
    protobuf(debian, 3012004)
    opencv(debian, EPOCH=2, MAJOR=4)
    assert tree(debian, f"{WORKING}OPENCV_VERSION :=\n", OLD_IO).faults() == []


def test_a_forks_own_files_and_libraries_are_judged(debian):
    tree(debian).write(f"{TREE}/Makefile", MAKEFILE.replace(" m\n", " m boost_regex\n"))
    guarded = "#if CV_VERSION_MAJOR == 3\n#define CV_BGR2GRAY cv::COLOR_BGR2GRAY\n#endif\nf(CV_BGR2GRAY, CV_BGR2HSV);\n"
    path = debian.write(f"{TREE}/src/caffe/util/transforms.cpp", guarded)
    assert debian.faults()[:2] == [MISSING, SOURCE]
    assert debian.plan().steps[0].action.names == ("libboost-regex-dev",)
    debian.write(f"{LIB}/libboost_regex.a", "")
    mend(debian)
    assert (debian / path).read_text() == guarded.replace("==", ">=").replace("CV_BGR2HSV", "cv::COLOR_BGR2HSV")


def test_a_fork_that_includes_all_of_opencv_needs_every_module(debian):
    tree(debian, io="#include <opencv2/opencv.hpp>\n")
    debian.write(
        "/usr/include/opencv4/opencv2/opencv.hpp", '#ifdef HAVE_OPENCV_ML\n#include "opencv2/ml.hpp"\n#endif\n'
    )
    assert debian.faults() == []
    debian.write("/usr/include/opencv4/opencv2/opencv_modules.hpp", "#define HAVE_OPENCV_ML\n")
    assert debian.plan().steps[0].action.names == ("libopencv-dev",)


def test_a_library_with_no_known_package_is_left_to_the_user(debian):
    tree(debian, f"{WORKING}LIBRARIES += warpctc\n")
    assert "libwarpctc.so" in debian.said()
    assert debian.plan().steps[-1].blocked


def test_debians_name_for_hdf5_on_a_system_that_has_the_plain_one(debian):
    tree(debian).write(f"{TREE}/Makefile", MAKEFILE.replace("hdf5 hdf5_hl", "hdf5_serial hdf5_serial_hl"))
    assert SETTINGS in debian.faults()
    mend(debian)
    assert (debian / f"{TREE}/Makefile").read_text() == MAKEFILE


def test_anacondas_protoc_gives_way_to_that_of_the_headers(debian):
    protobuf(debian, 4025003, "/opt/conda")
    tree(debian).variables = {"PATH": "/opt/conda/bin:/usr/bin"}
    assert "/opt/conda/bin/protoc" in debian.said()
    assert debian.plan().steps[-1].action.settings.program_folders == ("/usr/bin",)


def test_the_newest_protobuf_glog_and_boost(debian):
    protobuf(debian, 6033005)
    debian.write("/usr/include/glog/logging.h", "#if defined(GLOG_USE_GLOG_EXPORT)\n")
    debian.write("/usr/include/boost/version.hpp", "#define BOOST_VERSION 109000\n")
    debian.remove(f"{LIB}/libboost_system.a")
    tree(debian, f"{WORKING}COMMON_FLAGS += -std=c++11\n")
    debian.write(f"{LIB}/pkgconfig/protobuf.pc", "Requires: absl_log\nLibs: -lprotobuf\n")
    assert debian.faults()[:2] == [SETTINGS, SOURCE]
    mend(debian)
    for word in ("-std=c++17", "-DGLOG_USE_GLOG_EXPORT", "pkg-config --libs protobuf"):
        assert word in (debian / CONFIG).read_text()


def test_a_configured_python_that_is_installed_is_not_swapped_for_another(debian):
    debian.write("/opt/py/include/python3.7m/Python.h", "")
    debian.write(f"{LIB}/libpython3.7m.a", "")
    tree(debian, f"{WORKING}INCLUDE_DIRS += /opt/py/include/python3.7m\nPYTHON_LIBRARIES := python3.7m\n")
    assert debian.faults() == [PYTHON]
    assert all(step.manual for step in debian.plan().steps)


def test_a_built_tree_is_no_fault_until_its_configuration_changes(debian):
    tree(debian, EXAMPLE, OLD_IO).place(f"{TREE}/build/tools/caffe", program())
    os.utime(debian / CONFIG, (1, 1))
    assert debian.faults() == [] and debian.steps() == []
    os.utime(debian / f"{TREE}/build/tools/caffe", (0, 0))
    assert ("caffe.misconfigured", "warning") in debian.faults()


@pytest.mark.parametrize(
    ("config", "objects"), [(WORKING, ".build_release"), (f"{FOR_CPU}BLAS:STRING=Open\n", "build")]
)
def test_a_build_that_did_not_finish_is_carried_on(debian, config, objects):
    tree(debian, config).write(f"{TREE}/{objects}/cudafix-build", "started 0\n")
    assert debian.faults() == [("caffe.not-rebuilt", "warning")]
    assert debian.actions()[-1].startswith("BuildCaffe")


def test_a_cmake_tree_needs_no_folders_but_the_same_source(debian):
    tree(debian, f"{FOR_CPU}BUILD_python:BOOL=ON\npython_version:STRING=2\n", OLD_IO)
    assert debian.faults() == [SETTINGS, SOURCE, PYTHON]
    mend(debian)
    assert {"BLAS:STRING=Open", "python_version:STRING=3"} <= set((debian / CACHE).read_text().split())


def test_cmake_needs_opencvs_own_file_besides_its_headers(debian):
    tree(debian, f"{FOR_CPU}BLAS:STRING=Open\n").remove(f"{LIB}/cmake/opencv4/OpenCVConfig.cmake")
    assert debian.plan().steps[0].action.names == ("libopencv-dev",)


def test_a_copied_cmake_tree_is_skipped_and_its_original_is_not_edited(debian):
    tree(debian, f"{FOR_CPU}CMAKE_CACHEFILE_DIR:INTERNAL=/srv/caffe/build\n", OLD_IO)
    assert "/srv/caffe/build" in skips(debian)[0] and debian.steps() == []


def test_cmake_finds_a_library_in_a_prefix_that_it_was_given(debian):
    debian.remove("/usr/include/hdf5/serial/hdf5.h")
    tree(debian, f"{FOR_CPU}BLAS:STRING=Open\n")
    assert debian.faults() == [MISSING]
    debian.write("/opt/hdf/include/hdf5.h", "")
    debian.append(CACHE, "CMAKE_PREFIX_PATH:UNINITIALIZED=/opt/hdf\n")
    assert debian.faults() == []


def test_the_toolkits_faults_share_the_edit_and_the_build(debian):
    equip(debian, T4, python="").toolkit("12.4.131")
    gcc(debian, 12)
    config = EXAMPLE.replace("CPU_ONLY := 1", "CUDA_DIR := /usr/local/cuda\nCUDA_ARCH := -arch=sm_20")
    tree(debian, config, OLD_IO)
    assert debian.faults() == [("gpu.arch-unsupported", "error"), SETTINGS, SOURCE, PYTHON]
    assert debian.actions() == ["WriteText", "EditSource", "BuildCaffe"]
    mend(debian)


def test_a_toolkit_that_is_missing_is_installed_before_the_build(debian):
    equip(debian, T4, python="")
    tree(debian, WORKING.replace("CPU_ONLY := 1", "CUDA_DIR := /usr/local/cuda"))
    *tools, configure, build = debian.plan().steps
    assert any("cuda-toolkit" in name for step in tools for name in getattr(step.action, "names", ()))
    assert "code=sm_75" in configure.action.text and not build.manual


def test_a_published_snapshot_gives_the_same_faults(debian, tmp_path):
    tree(debian, EXAMPLE, OLD_IO)
    assert debian.run("snapshot", "--output", str(tmp_path / "snapshot.json")).status == 0
    replayed = cudafix("check", "--json", "--from", str(tmp_path / "snapshot.json")).json["findings"]
    assert [(each["id"], each["severity"]) for each in replayed if "caffe" in each["id"]] == [SETTINGS, SOURCE, PYTHON]
