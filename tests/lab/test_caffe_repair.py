"""A Caffe tree with the copied example configuration, in a fresh Debian 12 root. The tests run in this order."""

import json
import os

import pytest

from tests.support.caffe_lab import HOME, CaffeRoot
from tests.support.lab import built

TREE = f"{HOME}/caffe"
MISSING, SETTINGS = "caffe.dependency-missing", "caffe.misconfigured"
SOURCE, PYTHON = "caffe.source-outdated", "caffe.python-unfit"
SUMS = f"cd {TREE}; find . -type f -exec sha256sum {{}} + | sort -k 2; find . -printf '%p %y %m %u\\n' | sort"
# One file, one library and one program, each remade although make takes it for done.
COMPILE = "-W src/caffe/util/io.cpp .build_release/src/caffe/util/io.o"
LINK = "-W .build_release/tools/caffe.o .build_release/tools/caffe.bin"
RELINK = f"-W .build_release/src/caffe/net.o {LINK}"
PYCAFFE = "-W python/caffe/_caffe.cpp python/caffe/_caffe.so"
SHORT_BUILD = """#!/bin/sh
[ "$1" = --build ] || exec /usr/bin/cmake "$@"
cd "$2"; mkdir -p include/caffe/proto
protoc -I../src/caffe/proto --cpp_out=include/caffe/proto ../src/caffe/proto/caffe.proto
make -C src/caffe util/io.cpp.o
"""


def export_source(box, folder):
    place = f"{box.root}{folder}"
    export = f"mkdir {place}; git -C {built('caffe-source')}/caffe archive HEAD | tar xC {place}"
    assert box.beside("sh", "-ec", export).status == 0
    box.sh(f"chown -R ada: {folder}")


@pytest.fixture(scope="module")
def debian(tmp_path_factory):
    if os.geteuid() != 0:
        pytest.skip("needs root, for a mount namespace")
    with CaffeRoot(tmp_path_factory.mktemp("caffe") / "sandbox") as box:
        box.sh("apt-get -qq install --no-install-recommends g++ make")  # as for anyone who has tried the build
        export_source(box, TREE)
        box.said(f"cp {TREE}/Makefile.config.example {TREE}/Makefile.config")
        box.original = box.sh(SUMS)
        yield box


def faults(box, command, tree=TREE):
    findings = json.loads(box.as_user(f"cd {tree}; {command} --json").out)["findings"]
    return [finding["id"] for finding in findings if finding["severity"] != "info"]


def test_the_example_is_diagnosed_repaired_and_built(debian):
    assert faults(debian, "cudafix check --caffe .") == ["toolkit.missing", MISSING, PYTHON]
    debian.said(f"cudafix repair --caffe {TREE} --yes")
    assert "caffe version 1.0.0" in debian.said(f"{TREE}/build/tools/caffe --version")
    timed = debian.said(f"cd {TREE}; build/tools/caffe time --iterations 1 --model examples/mnist/lenet.prototxt")
    assert "Benchmark ends" in timed
    assert "Net" in debian.said(
        f"cd {TREE}/python/caffe; python3 -Ic 'import sys; sys.path += \".\"; import _caffe; print(_caffe.Net)'"
    )
    assert debian.sh(f"find {TREE} ! -user ada") == ""
    assert faults(debian, "cudafix check --caffe .") == []
    assert json.loads(debian.as_user(f"cudafix plan --caffe {TREE} --json").out)["steps"] == []


@pytest.mark.parametrize(
    ("damage", "goal", "fault"),
    [
        ("sed -i '/include.hdf5/d' Makefile.config", "-W src/caffe/net.cpp .build_release/src/caffe/net.o", SETTINGS),
        ("sed -i '/gnu.hdf5/d' Makefile.config", LINK, SETTINGS),
        ("sed -i '/opencv4/d' Makefile.config", COMPILE, SETTINGS),
        ("sed -i 's/^OPENCV_VERSION.*/OPENCV_VERSION := 4/' Makefile.config", RELINK, SETTINGS),
        ("echo 'COMMON_FLAGS += -std=c++98' >>Makefile.config", COMPILE, SETTINGS),
        ("sed -i 's/(kProtoReadBytesLimit)/(kProtoReadBytesLimit, 1)/' src/caffe/util/io.cpp", COMPILE, SOURCE),
        ("sed -i 's/cv::IMREAD_/CV_LOAD_IMAGE_/' src/caffe/util/io.cpp", COMPILE, SOURCE),
        ("sed -i 's/ boost_system / boost_system turbojpeg /' Makefile", LINK, MISSING),
        ("sed -i '/^PYTHON_INCLUDE/s/3.11/3.5m/' Makefile.config", PYCAFFE, PYTHON),
        ("sed -i 's/boost_python311/boost_python3/; s/^# WITH_PYTHON/WITH_PYTHON/' Makefile.config", LINK, PYTHON),
    ],
)  # fmt: skip
def test_check_predicts_what_make_then_says_and_explain_agrees(debian, damage, goal, fault):
    copy = f"{HOME}/copy"
    debian.said(f"rm -rf {copy}; cp -a {TREE} {copy}; cd {copy}; {damage}")
    debian.said(f"cd {copy}; rm python/caffe/_caffe.so build/tools/caffe; touch Makefile.config")
    assert faults(debian, "cudafix check --caffe .", copy) == [fault]
    assert debian.as_user(f"cd {copy}; make {goal} >make.log 2>&1").status == 2
    assert faults(debian, "cudafix explain make.log", copy)[0] == fault


def test_a_cmake_tree_is_diagnosed_and_mended(debian):
    """Of its build, only the file that was changed is compiled."""
    folder = f"{HOME}/with-cmake"
    export_source(debian, folder)
    debian.sh("apt-get -qq install --no-install-recommends cmake")
    (debian / "/usr/local/bin/cmake").write_text(SHORT_BUILD)
    (debian / "/usr/local/bin/cmake").chmod(0o755)
    configure = f"mkdir {folder}/build; cd {folder}/build; cmake -DCPU_ONLY=ON -DUSE_OPENCV=OFF .. >cmake.log 2>&1"
    assert debian.as_user(configure).status == 1
    assert faults(debian, "cudafix explain build/cmake.log", folder) == [MISSING]
    assert faults(debian, "cudafix check --caffe .", folder) == [SETTINGS, SOURCE, PYTHON]
    debian.said(f"cudafix repair --caffe {folder} --yes")
    assert (debian / f"{folder}/build/src/caffe/CMakeFiles/caffe.dir/util/io.cpp.o").exists()
    assert (debian / f"{folder}/build/python/CMakeFiles/pycaffe.dir").exists()
    assert faults(debian, "cudafix check --caffe .", folder) == []
    debian.said("cudafix undo --yes")
    assert faults(debian, "cudafix check --caffe .", folder) == [SETTINGS, SOURCE, PYTHON]
    # It uses libraries that the first repair brought, and would rightly hold up the undo of that.
    debian.sh("apt-get -qq autoremove --purge cmake")


def test_undo_restores_the_tree(debian):
    assert debian.sh(SUMS) != debian.original
    debian.said("cudafix undo --yes")
    assert debian.sh(SUMS) == debian.original
    assert not (debian / "/usr/bin/protoc").exists()
