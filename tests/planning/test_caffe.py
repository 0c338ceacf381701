"""The steps of `install caffe`."""

import re

import pytest

from cudafix.actions.caffe import BuildCaffe, BuildCaffeWithCmake, EditSource, FetchSource, LinkCaffe
from cudafix.actions.environments import CreateVenv
from cudafix.actions.files import WriteText
from cudafix.actions.packages import CondaPackages, SystemPackages
from cudafix.frameworks.caffe.changes import changes_for
from cudafix.frameworks.caffe.dependencies import DEPENDENCIES
from cudafix.frameworks.caffe.outputs import stamp_text
from cudafix.model.request import Request
from cudafix.pipeline.planning import inspect_and_plan
from tests.support.commands import cudafix
from tests.support.machines.caffe_trees import apply_edits
from tests.support.machines.linux_parts import caffe

IO = "/opt/caffe/src/caffe/util/io.cpp"


def described(specs, os="debian12", gpu="", driver="", **more):
    request = Request(specs=tuple(specs.split()), os=os, gpus=(gpu,) if gpu else (), driver=driver, **more)
    return inspect_and_plan(request).plan


def of_kind(plan, kind):
    return [step.action for step in plan.steps if isinstance(step.action, kind)]


def edited(plan):
    return {action.path.rpartition("/")[2] for action in of_kind(plan, EditSource)}


def config_of(plan):
    (write,) = (write for write in of_kind(plan, WriteText) if write.path.endswith("Makefile.config"))
    return write.text


@pytest.mark.parametrize(
    ("gpu", "driver", "os", "cuda", "target"),
    [
        ("RTX 4090", "535.183.01", "ubuntu22.04", "12.2", "sm_89"),
        ("RTX 4090", "520.61.05", "ubuntu22.04", "11.8", "sm_89"),
        ("RTX 5090", "580.95.05", "ubuntu24.04", "13.0", "sm_120"),
        ("GTX 1080", "580.95.05", "debian12", "12.9", "sm_61"),
    ],
)
def test_the_toolkit_knows_the_card_and_nothing_is_left_to_a_person(gpu, driver, os, cuda, target):
    plan = described("caffe", os, gpu, driver)
    assert plan.stack["cuda"] == cuda and f"code={target}\n" in config_of(plan)
    assert plan.automatic == plan.steps
    assert ("common.cpp" in edited(plan)) == (cuda == "13.0")


@pytest.mark.parametrize(
    ("os", "files", "protobuf"),
    [
        ("ubuntu18.04", {"io.py"}, "protobuf<3.21"),
        ("debian12", {"io.py", "io.cpp", "test_io.cpp", "window_data_layer.cpp"}, "protobuf>=3.20"),
    ],
)
def test_only_the_changes_that_the_system_needs_are_made(os, files, protobuf):
    plan = described("caffe[cpu]", os)
    assert edited(plan) == files
    assert any(protobuf in command for step in plan.steps for command in step.action.commands("/"))


def test_cpu_is_asked_for_whatever_the_gpu():
    plan = described("caffe[cpu]", gpu="RTX 3090", driver="none")
    assert "cuda" not in plan.stack and "CPU_ONLY := 1\n" in config_of(plan)


def test_with_no_gpu_the_build_is_for_the_cpu():
    assert "CPU_ONLY := 1\n" in config_of(described("caffe"))


def test_an_unknown_extra_is_refused():
    refused = cudafix("plan", "caffe[gpu]", "--os", "debian12")
    assert refused.status == 2 and "caffe[cpu]" in refused.words


@pytest.mark.parametrize("specs", ["caffe cudnn", "caffe cudnn==9.1"])
def test_cudnn_that_caffe_cannot_take_is_a_conflict(specs):
    assert "7.6.5" in described(specs, gpu="RTX 3090", driver="535.183.01").conflicts[0]


def test_the_way_out_of_that_conflict_is_to_leave_cudnn_out():
    assert "Without cudnn it works" in cudafix("plan", "caffe", "cudnn", "--os", "debian12", "--gpu", "RTX 3090").words


def test_a_dropped_card_is_not_sent_to_the_newest_driver(machine):
    notes = machine.plan(specs=("caffe",), gpus=("GT 525M",)).notes
    assert any("or newer, up to the 390 branch" in str(note) for note in notes)


def test_an_environment_that_is_not_active_has_to_be_activated(equipped):
    notes = equipped.plan(specs=("caffe[cpu]",), python="/srv/env").notes
    assert any("source /srv/env/bin/activate" in str(note) for note in notes)


def test_cudnn_7_is_turned_on():
    assert "USE_CUDNN := 1\n" in config_of(described("caffe", "ubuntu18.04", "GTX 1080", "470.256.02"))


@pytest.mark.parametrize(
    ("specs", "os"), [("caffe[conda]", "debian12"), ("caffe", "rocky9"), ("caffe python==3.10", "debian12")]
)
def test_conda_forge_gives_everything_with_no_root(specs, os):
    plan = described(specs, os, "RTX 3090", "550.54.14")
    (create,) = of_kind(plan, CondaPackages)
    assert {"cuda-nvcc=12.4", "gxx=12", "libprotobuf=3.21"} <= set(create.specs)
    assert {step.privilege for step in plan.steps} == {"user"}
    assert re.search(r"PYTHON_LIBRARIES := boost_python\d+\n", config_of(plan))
    assert "_caffe.cpp" in edited(plan)
    assert "git" in create.specs and of_kind(plan, FetchSource)[0].git == "./caffe-env/bin/git"


def test_other_packages_go_into_the_same_environment():
    plan = described("caffe[cpu] pandas")
    assert any("pandas" in command for step in plan.steps for command in step.action.commands("/"))
    beside_torch = described("caffe[cpu] torch", gpu="RTX 3090", driver="580.65.06")
    (venv,), (link,) = of_kind(beside_torch, CreateVenv), of_kind(beside_torch, LinkCaffe)
    assert link.prefix == venv.prefix


def test_the_mirror_is_in_the_plan_and_holds_no_password(monkeypatch):
    monkeypatch.setenv("CUDAFIX_CAFFE_MIRROR", "/srv/git/caffe.git")
    assert of_kind(described("caffe"), FetchSource)[0].address == "/srv/git/caffe.git"
    for address in ("https://me:secret@git.example/caffe", "--upload-pack=x", "caffe"):
        monkeypatch.setenv("CUDAFIX_CAFFE_MIRROR", address)
        refused = cudafix("plan", "caffe", "--os", "debian12")
        assert refused.status == 2 and "secret" not in refused.words


def test_a_dockerfile_builds_with_the_distributions_python():
    text = cudafix("plan", "caffe[cpu]", "--os", "debian12", "--format", "dockerfile").out
    places = [text.index(part) for part in ("libhdf5-dev", "sed -i", "python3.11 -m venv", "tools pycaffe'")]
    assert places == sorted(places) and 'ENV PATH="/opt/caffe-env/bin:' in text


@pytest.fixture
def equipped(machine):
    """A machine that has all that Caffe is built with, and a venv for it."""
    for dependency in DEPENDENCIES:
        machine.write(dependency.path.replace("*", "x"), "")
    machine.venv("3.12")
    for name in ("numpy", "scipy", "scikit-image", "six", "protobuf"):
        machine.wheel(name, "4.0")
    return machine


def test_a_tree_keeps_its_own_settings_and_what_it_has_mended(equipped):
    own = "USE_OPENCV := 0\r\nBLAS := mkl\r\noverride CPU_ONLY := 0\r\n"
    caffe(equipped, own)
    equipped.write(IO, "SetTotalBytesLimit(kProtoReadBytesLimit);\nCV_LOAD_IMAGE_COLOR\n")
    plan = equipped.plan(specs=("caffe[cpu]",))
    assert [type(step.action) for step in plan.steps] == [WriteText, BuildCaffe, LinkCaffe]
    assert config_of(plan).startswith(own) and "override CPU_ONLY := 1\r\n" in config_of(plan)
    assert "BLAS := open" not in config_of(plan)


def test_a_finished_build_is_left_alone_until_its_settings_change(equipped):
    equipped.gpu()
    equipped.driver()
    caffe(equipped, "BUILD_DIR := build\n")
    first = equipped.plan(specs=("caffe[cpu]",))
    equipped.write("/opt/caffe/Makefile.config", config_of(first))
    (link,) = of_kind(first, LinkCaffe)
    equipped.write(link.path_file, link.package_folder)
    equipped.link("/srv/env/bin/caffe", "/opt/caffe/build/tools/caffe")
    for name in ("build/tools/caffe", "python/caffe/_caffe.so"):
        equipped.write(f"/opt/caffe/{name}", "")
    for is_finished, left in ((False, [BuildCaffe]), (True, [])):
        stamp = stamp_text([config_of(first)], is_finished=is_finished)
        equipped.write("/opt/caffe/.build_release/cudafix-build", stamp)
        assert [type(step.action) for step in equipped.plan(specs=("caffe[cpu]",)).steps] == left
    assert ("framework.cpu-only", "info") in equipped.faults(info=True)
    equipped.write("/opt/caffe/Makefile.config", f"USE_NCCL := 1\n{config_of(first)}")
    assert [type(step.action) for step in equipped.plan(specs=("caffe[cpu]",)).steps] == [BuildCaffe]


def test_a_cmake_tree_is_built_with_cmake(equipped):
    caffe(equipped, "CPU_ONLY:BOOL=OFF\n", file="build/CMakeCache.txt")
    plan = equipped.plan(specs=("caffe[cpu]",))
    (build,) = of_kind(plan, BuildCaffeWithCmake)
    assert "CPU_ONLY:BOOL=ON" in build.definitions and not of_kind(plan, WriteText)


def test_only_the_missing_packages_are_installed(equipped):
    caffe(equipped, "BUILD_DIR := build\n")
    equipped.remove("/usr/include/lmdb.h")
    (install,) = of_kind(equipped.plan(specs=("caffe[cpu]",)), SystemPackages)
    assert install.names == ("liblmdb-dev",)


def after_edits(machine, name, text, specs="caffe[cpu]"):
    caffe(machine, "BUILD_DIR := build\n")
    machine.write(f"/opt/caffe/{name}", text)
    apply_edits(machine, machine.plan(specs=(specs,)))
    return (machine / f"/opt/caffe/{name}").read_text()


def test_a_forks_own_layer_gets_opencv_4s_names(equipped):
    old, new = "CV_INTER_NN, CV_INTER_AREA, CV_BGR2HSV", "cv::INTER_NEAREST, cv::INTER_AREA, cv::COLOR_BGR2HSV"
    assert after_edits(equipped, "src/caffe/layers/seg_layer.cpp", old) == new


def test_a_forks_own_parameter_keeps_its_name(equipped):
    text = "def load(path, as_grey=False):\n    return imread(path, as_grey=as_grey)\n"
    assert after_edits(equipped, "python/caffe/io.py", text) == text.replace("grey=as", "gray=as")


def test_no_change_reaches_into_a_longer_name():
    boost, *_, cuda = changes_for({"boost": "1.89", "cuda": "13.0"})
    assert boost.replacements("LIBRARIES += glog boost_system-mt\n") == {}
    assert boost.replacements("LIBRARIES += boost_system m\n") == {"+= boost_system": "+="}
    assert list(cuda.replacements("log(device_prop.clockRate);")) == ["device_prop.clockRate"]


@pytest.mark.parametrize("file", ["Makefile.config", "build/CMakeCache.txt"])
def test_cmake_and_a_fork_that_includes_all_of_opencv_get_all_of_it(equipped, file):
    caffe(equipped, "CPU_ONLY:BOOL=ON\n" if "CMake" in file else "BUILD_DIR := build\n", file=file)
    equipped.write(IO, "" if "CMake" in file else "#include <opencv2/opencv.hpp>\n")
    (install,) = of_kind(equipped.plan(specs=("caffe[cpu]",)), SystemPackages)
    assert install.names == ("libopencv-dev",)
    equipped.write("/usr/lib/x86_64-linux-gnu/pkgconfig/opencv4.pc", "")
    assert not of_kind(equipped.plan(specs=("caffe[cpu]",)), SystemPackages)


def test_a_folder_in_the_way_is_a_conflict_and_a_tree_there_is_used(equipped):
    folder = of_kind(equipped.plan(specs=("caffe",)), FetchSource)[0].folder
    equipped.write(f"{folder}/notes.txt", "")
    assert "in the way" in equipped.plan(specs=("caffe",)).conflicts[0]
    for name in ("Makefile", "include/caffe/caffe.hpp"):
        equipped.write(f"{folder}/{name}", "")
    plan = inspect_and_plan(equipped.request(specs=("caffe",))).plan
    assert not of_kind(plan, FetchSource) and of_kind(plan, BuildCaffe)[0].folder == folder


def test_an_environment_of_another_python_gets_one_beside_it(torch_machine):
    plan = torch_machine.plan(specs=("caffe",))
    (venv,) = of_kind(plan, CreateVenv)
    assert venv.prefix.endswith("/caffe-env") and "torch" not in plan.stack


@pytest.mark.parametrize("system", ["ubuntu22.04", "fedora44"])
def test_a_gpu_whose_toolkit_is_left_to_a_person_is_offered_the_cpu_build(system):
    assert "'caffe[cpu]'" in " ".join(described("caffe", system, "GT 525M").note_texts)
    assert "caffe[cpu]" not in " ".join(described("caffe", gpu="RTX 3090", driver="580.65.06").note_texts)


@pytest.mark.parametrize(
    ("address", "status"), [("/srv/caffe", 2), ("file:///srv/caffe", 2), ("git://git.example/c", 0)]
)
def test_a_dockerfile_takes_no_mirror_that_is_a_local_path(monkeypatch, address, status):
    monkeypatch.setenv("CUDAFIX_CAFFE_MIRROR", address)
    result = cudafix("plan", "caffe[cpu]", "--os", "debian12", "--format", "dockerfile")
    assert result.status == status and address in result.words


def test_a_gpu_that_no_caffe_runs_on_is_offered_the_cpu_build():
    assert "'caffe[cpu]'" in described("caffe", gpu="sm_13").conflicts[-1]
