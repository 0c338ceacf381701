import pytest

from tests.support.compiling import program
from tests.support.machines.gpus import GT_525M, T4
from tests.support.machines.linux_parts import caffe, cudnn_header, equip, gcc

ARCH, CUDNN, NO_GPU = "gpu.arch-unsupported", "cudnn.version-mismatch", "caffe.gpu-build-without-gpu"
HOME = "CUDA_DIR := /usr/local/cuda\n"
TURING = "CUDA_ARCH := -gencode arch=compute_75,code=sm_75\n"
SHIPPED = "CUDA_ARCH := -gencode arch=compute_20,code=sm_20 \\\n\t\t-gencode arch=compute_61,code=compute_61\n"
CONFIG = "/opt/caffe/Makefile.config"


@pytest.fixture
def cuda_11_machine(machine):
    equip(machine, T4, python="").toolkit("11.2.152")
    return machine


def test_one_edit_answers_every_finding_and_can_be_undone(cuda_11_machine):
    before = f"# mine\nUSE_CUDNN := 1\n{HOME}{SHIPPED}BLAS := open\n"
    caffe(cuda_11_machine, before)
    cudnn_header(cuda_11_machine, "8.1.1")
    gcc(cuda_11_machine, 13)
    gcc(cuda_11_machine, 10, default=False)
    assert cuda_11_machine.faults() == [(ARCH, "error"), (CUDNN, "error"), ("toolkit.compiler-unsupported", "warning")]
    edit, rebuild = cuda_11_machine.steps()
    assert (edit["manual"], edit["undo"], rebuild["manual"]) == (False, "exact", True)
    assert rebuild["commands"][-1][-4:] == ["make", "-C", "/opt/caffe", "all"]
    cuda_11_machine.run("repair", "--yes")
    after = f"# mine\nUSE_CUDNN := 0\n{HOME}{TURING}BLAS := open\n\nCUSTOM_CXX := /usr/bin/g++-10\n"
    assert (cuda_11_machine / CONFIG).read_text() == after
    assert cuda_11_machine.faults() == []
    cuda_11_machine.run("undo", "--yes")
    assert (cuda_11_machine / CONFIG).read_text() == before


@pytest.mark.parametrize(
    ("config", "faults"),
    [
        (TURING, []),
        ("CUDA_ARCH := -arch=sm_70\n", []),
        ("CUDA_ARCH := $(shell ./arch)\n", []),
        ("CUDA_ARCH := -gencode arch=compute_61,code=sm_61\n", [(ARCH, "error")]),
        ('CUDA_ARCH := -gencode arch=compute_61,code=\\"sm_61,compute_61\\"\n', [(ARCH, "warning")]),
        (f"{TURING}CUDA_ARCH += -gencode arch=compute_90,code=sm_90\n", [(ARCH, "error")]),
        (f"{TURING}CPU_ONLY := 1\n", [("framework.cpu-only", "error")]),
        (f"{TURING}CUDA_DIR := /opt/gone\n", [("toolkit.missing", "error")]),
        (f"{TURING}USE_CUDNN := 1\n", [("library.missing", "warning")]),
        (f"{TURING}ifdef X\nCUDA_ARCH := -arch=sm_20\nendif\nCPU_ONLY := 1\n", [("framework.cpu-only", "error")]),
        ("override CUDA_ARCH := -arch=sm_20\r\n", [(ARCH, "error")]),
    ],
)
def test_each_fault_of_a_makefile_config_is_found_and_mended(cuda_11_machine, config, faults):
    caffe(cuda_11_machine, HOME + config)
    assert cuda_11_machine.faults() == faults
    cuda_11_machine.run("repair", "--yes")
    assert cuda_11_machine.faults() == []


def test_a_tree_that_was_ported_takes_cudnn_8(cuda_11_machine):
    caffe(cuda_11_machine, f"{HOME}{TURING}USE_CUDNN := 1\n")
    cudnn_header(cuda_11_machine, "8.1.1")
    cuda_11_machine.write("/opt/caffe/src/caffe/layers/cudnn_conv_layer.cpp", "#if CUDNN_VERSION_MIN(8, 0, 0)\n")
    assert cuda_11_machine.faults() == []


def test_cudnn_on_fermi(machine):
    equip(machine, GT_525M, driver="390.157", python="")
    machine.write("/usr/local/cuda/version.txt", "CUDA Version 8.0.61")
    machine.place("/usr/local/cuda/bin/nvcc", program())
    cudnn_header(machine, "6.0.21")
    caffe(machine, f"{HOME}USE_CUDNN := 1\nCUDA_ARCH := -gencode arch=compute_20,code=sm_21\n")
    assert machine.faults() == [(ARCH, "error")]
    assert "USE_CUDNN := 0" in machine.commands()[0]


def test_a_gpu_build_without_a_gpu_is_a_fault_until_it_is_rebuilt(machine):
    machine.toolkit("11.2.152")
    caffe(machine, HOME + TURING, linked=["libcudart.so.11.0"])
    assert (NO_GPU, "error") in machine.faults()
    assert machine.run("repair", "--yes").status == 3
    assert "CPU_ONLY := 1" in (machine / CONFIG).read_text()
    assert all(step["manual"] for step in machine.steps())
    caffe(machine, (machine / CONFIG).read_text(), linked=[])
    assert NO_GPU not in dict(machine.faults())


def test_a_binary_that_is_older_than_its_configuration_needs_only_the_rebuild(cuda_11_machine):
    caffe(cuda_11_machine, HOME + TURING, linked=["libcudart.so.11.0"], targets="sm_61")
    assert cuda_11_machine.faults() == [(ARCH, "error")]
    assert cuda_11_machine.commands() == ["make -C /opt/caffe clean", "make -C /opt/caffe all"]


def test_a_built_caffe_gets_the_loaders_checks(cuda_11_machine):
    caffe(cuda_11_machine, HOME + TURING, linked=["libcudart.so.10.0"])
    assert cuda_11_machine.faults() == [("library.missing", "error")]


def test_a_cmake_cache(cuda_11_machine):
    cache = "CPU_ONLY:BOOL=OFF\nUSE_CUDNN:BOOL=ON\nCUDA_ARCH_NAME:STRING=Pascal\n"
    cache += "CUDA_TOOLKIT_ROOT_DIR:PATH=/usr/local/cuda\nCUDNN_INCLUDE:PATH=/usr/include\n"
    caffe(cuda_11_machine, cache, file="build/CMakeCache.txt")
    cudnn_header(cuda_11_machine, "9.1.0", "/usr/include")
    assert cuda_11_machine.faults() == [(ARCH, "error"), (CUDNN, "error")]
    assert cuda_11_machine.commands()[-1].endswith("cmake --build /opt/caffe/build --clean-first")
    cuda_11_machine.run("repair", "--yes")
    assert "CUDA_ARCH_BIN:STRING=75\n" in (cuda_11_machine / "/opt/caffe/build/CMakeCache.txt").read_text()
    assert cuda_11_machine.faults() == []


@pytest.mark.parametrize("variables", [{"CAFFE_ROOT": "/opt/caffe"}, {"PATH": "/opt/caffe/build/tools"}])
def test_a_tree_is_found_by_its_variable_or_its_program(cuda_11_machine, variables):
    caffe(cuda_11_machine, HOME + SHIPPED)
    cuda_11_machine.place("/opt/caffe/build/tools/caffe", program(["libcudart.so.11.0"]))
    cuda_11_machine.flags = []
    assert cuda_11_machine.faults() == []
    cuda_11_machine.variables = variables
    assert cuda_11_machine.faults() == [(ARCH, "warning")]


def test_a_folder_with_no_caffe_is_refused(cuda_11_machine):
    result = cuda_11_machine.run("check", "--caffe", "/usr")
    assert result.status == 2 and "There is no Caffe in /usr" in result.words


@pytest.mark.parametrize("content", ["C\0P\0U\0", "CPU_ONLY 1\n", "# old Mac\rCPU_ONLY := 1\r"])
def test_a_file_that_make_cannot_read_is_a_skipped_check_and_is_not_overwritten(cuda_11_machine, content):
    caffe(cuda_11_machine, content)
    assert NO_GPU in [skip["id"] for skip in cuda_11_machine.run("check", "--json").json["skipped"]]
    assert all(step["undo"] != "exact" for step in cuda_11_machine.steps("caffe"))


def test_plan_caffe_writes_a_configuration_that_passes_the_rules(cuda_11_machine):
    caffe(cuda_11_machine, f"# CPU_ONLY := 1\n{HOME}{SHIPPED}", file="Makefile.config.example")
    (write,) = (step for step in cuda_11_machine.steps("caffe") if step["title"].startswith("Configure Caffe"))
    cuda_11_machine.write(CONFIG, write["commands"][-1][-2])
    assert TURING in (cuda_11_machine / CONFIG).read_text()
    assert cuda_11_machine.faults() == []
