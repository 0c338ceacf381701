import pytest

from cudafix.probes.toolchain.nvcc import limits_in
from tests.support.compiling import program
from tests.support.machines.gpus import GTX_1080_TI, RTX_3090, T4
from tests.support.machines.linux_parts import equip, gcc, nvcc_wheel, tensorflow_on_wheels

COMPILER = [("toolkit.compiler-unsupported", "warning")]
LIBDEVICE = "toolkit.libdevice-missing"


@pytest.fixture
def gcc_13_machine(machine):
    """CUDA 12.1, which takes gcc up to 12, and gcc 13."""
    equip(machine, RTX_3090, python="").toolkit("12.1.105")
    gcc(machine, 13)
    return machine


def test_an_older_compiler_is_installed_beside_the_default(gcc_13_machine):
    assert gcc_13_machine.faults() == COMPILER
    commands = " ".join(gcc_13_machine.commands())
    assert "install" in commands and "CUDAHOSTCXX=/usr/bin/g++-12" in commands and "alternatives" not in commands


def test_an_older_compiler_that_is_there_is_used(gcc_13_machine):
    gcc(gcc_13_machine, 11, default=False)
    assert gcc_13_machine.commands() == ["export CUDAHOSTCXX=/usr/bin/g++-11", "export NVCC_CCBIN=/usr/bin/g++-11"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("NVCC_CCBIN", "g++-12"),
        ("CUDAHOSTCXX", "/usr/bin/g++-12"),
        ("NVCC_PREPEND_FLAGS", "-ccbin=/usr/bin/g++-12"),
        ("NVCC_APPEND_FLAGS", "-allow-unsupported-compiler"),
    ],
)
def test_the_compiler_that_a_variable_names_is_the_one_judged(gcc_13_machine, name, value):
    gcc(gcc_13_machine, 12, default=False)
    gcc_13_machine.variables[name] = value
    assert gcc_13_machine.faults() == []


def test_a_gcc_beside_nvcc_comes_first(gcc_13_machine):
    gcc(gcc_13_machine, 12, default=False)
    gcc_13_machine.link("/usr/local/cuda-12.1/bin/gcc", "/usr/bin/gcc-12")
    assert gcc_13_machine.faults() == []


def test_a_gcc_with_no_number_in_its_name_is_known_by_its_folder(gcc_13_machine):
    gcc_13_machine.place("/usr/bin/gcc", program())
    assert gcc_13_machine.faults() == []
    gcc_13_machine.write("/usr/libexec/gcc/x86_64-redhat-linux/14/cc1plus", "")
    assert gcc_13_machine.faults() == COMPILER


def test_the_toolkits_header_outranks_the_table(gcc_13_machine):
    gcc_13_machine.write("/usr/local/cuda-12.1/include/crt/host_config.h", "#if __GNUC__ > 13\n\n#error no\n#endif\n")
    assert gcc_13_machine.faults() == []


@pytest.mark.parametrize(
    ("header", "limits"),
    [
        ("#if __GNUC__ > 4 || (__GNUC__ == 4 && __GNUC_MINOR__ > 9)\n#error x", {"gcc": "4.9"}),
        ("#if __GNUC__ > 8\n// #error x\n#endif", {}),
        ("#if __GNUC__ > 8\n/* #error x */\n#endif", {}),
        ("#if (__clang_major__ >= 21) || (__clang_major__ < 3)\n#error x", {"clang": "20"}),
    ],
)
def test_guards(header, limits):
    assert limits_in(header) == limits


def test_a_toolkit_that_only_lends_its_libraries_needs_no_compiler(tensorflow_machine):
    gcc(tensorflow_machine, 13)
    tensorflow_machine.variables["PATH"] = "/usr/local/cuda/bin:/usr/bin"
    assert tensorflow_machine.faults() == []


def test_another_nvcc_than_torchs_matters_only_to_those_who_compile(torch_machine):
    torch_machine.toolkit("11.8.89")
    torch_machine.toolkit("12.4.127", configured=False)
    assert torch_machine.faults() == []
    torch_machine.variables["CUDA_HOME"] = "/usr/local/cuda"
    assert torch_machine.faults() == [("toolkit.version-mismatch", "warning")]
    assert torch_machine.commands()[-1] == "export CUDA_HOME=/usr/local/cuda-12.4"


def test_a_package_that_compiles_gets_torchs_toolkit_and_no_driver(torch_machine):
    assert torch_machine.faults() == []
    torch_machine.wheel("deepspeed", "0.16.0", {})
    assert torch_machine.faults() == [("toolkit.missing", "warning")]
    assert torch_machine.commands()[-1].endswith(" cuda-toolkit-12-6")


def test_cuda_home_that_leads_nowhere_is_unset(torch_machine):
    torch_machine.variables["CUDA_HOME"] = "/usr/local/cuda-11.1"
    assert torch_machine.faults() == [("toolkit.missing", "warning")]
    assert torch_machine.commands()[-1] == "unset CUDA_HOME"
    torch_machine.folder("/usr/local/cuda-11.1")
    assert torch_machine.faults() == []


def test_an_nvcc_that_dropped_the_gpu(machine):
    equip(machine, GTX_1080_TI, driver="580.65.06", python="").toolkit("13.0.88")
    assert machine.faults() == [("gpu.arch-unsupported", "warning")]
    assert machine.commands()[-1].endswith(" cuda-toolkit-12-9")


def test_libdevice_comes_from_the_nvcc_wheel(machine):
    tensorflow_on_wheels(equip(machine, T4), libdevice=False)
    assert machine.faults() == [(LIBDEVICE, "error")]
    assert [command.split()[-1] for command in machine.commands()] == ["nvidia-cuda-nvcc-cu12==12.*"]
    nvcc_wheel(machine)
    assert machine.faults() == []


def test_xla_is_told_of_a_libdevice_that_is_there_and_keeps_its_other_flags(machine):
    equip(machine, T4).toolkit("11.8.89", cudnn="8.9.7", home="/opt/cuda-11.8")
    machine.remove("/usr/local/cuda")
    machine.tensorflow("2.13.1", "11.8")
    machine.variables["XLA_FLAGS"] = "--xla_dump_to=/tmp"
    flags = "--xla_dump_to=/tmp --xla_gpu_cuda_data_dir=/opt/cuda-11.8"
    assert machine.commands()[-1] == f"export XLA_FLAGS={flags}"
    machine.variables["XLA_FLAGS"] = flags
    assert machine.faults() == []


def test_the_default_toolkit_is_judged_against_the_driver_though_an_older_one_would_do(machine):
    equip(machine, RTX_3090, driver="535.183.01", python="").toolkit("12.1.105", configured=False)
    machine.toolkit("13.0.96")
    gcc(machine, 12)
    assert machine.faults() == [("driver.too-old", "warning")]
    assert machine.commands() == ["export CUDA_HOME=/usr/local/cuda-12.1"]
    assert machine.faults("--env", "CUDA_HOME=/usr/local/cuda-12.1") == []
    assert "start-up file" in machine.run("plan").words
    assert "where it is set" in machine.run("plan", "--env", "CUDA_HOME=/usr/local/cuda-13.0").words
