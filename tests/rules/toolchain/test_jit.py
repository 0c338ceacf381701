"""What packages need to compile at run time: a compiler, Python.h, matching headers and libraries to link to."""

import pytest

from cudafix.rules.context import CheckContext
from cudafix.rules.engine import diagnose
from tests.support.commands import cudafix
from tests.support.compiling import program, shared_object
from tests.support.machines.gpus import H100
from tests.support.machines.linux_parts import equip, gcc
from tests.support.repairs import assert_repairs

MISSING = "toolkit.headers-missing"
PYTHON_H = "/usr/include/python3.11/Python.h"


@pytest.fixture
def torch_machine(machine):
    """PyTorch for CUDA 13.0 with its Triton, and neither a compiler nor Python.h."""
    equip(machine, H100, driver="580.65.06").torch("2.11.0", "13.0.96", "9.19.0.56")
    machine.wheel("triton", "3.6.0")
    return machine


@pytest.fixture
def vllm_machine(torch_machine):
    torch_machine.wheel("vllm", "0.22.0")
    gcc(torch_machine, 12)
    torch_machine.write(PYTHON_H, "")
    return torch_machine


def flashinfer_on_wheels(machine, nvcc="13.0.88", nvvm="", *, linkable=True):
    home = f"{machine.site}/nvidia/cu13"
    machine.wheel("flashinfer-python", "0.6.11")
    machine.wheel("nvidia-cuda-nvcc", nvcc, {"nvidia/cu13/bin/nvcc": program()})
    runtime = {f"nvidia/cu13/lib/{name}": shared_object(name) for name in ("libcudart.so.13", "libcurand.so.10")}
    machine.wheel("nvidia-cuda-runtime", "13.0.96", runtime)
    machine.wheel("nvidia-nvvm", nvvm or nvcc)
    machine.variables["CUDA_HOME"] = home
    if linkable:
        machine.link(f"{home}/lib64/libcudart.so", "../lib/libcudart.so.13")
        machine.write(f"{home}/lib64/stubs/libcuda.so", "")
    return home


def test_for_pytorch_alone_it_is_a_note(torch_machine):
    assert torch_machine.faults(info=True) == [(MISSING, "info")]
    assert torch_machine.commands() == []


def test_vllm_with_a_compiler_and_headers_is_healthy(vllm_machine):
    assert vllm_machine.faults(info=True) == []


@pytest.mark.parametrize(
    ("name", "version", "severity"),
    [("vllm", "0.22.0", "error"), ("fla-core", "0.4.1", "error"), ("vllm", "0.6.3", "warning")],
)
def test_a_package_that_runs_triton_needs_both(torch_machine, name, version, severity):
    torch_machine.wheel(name, version)
    assert torch_machine.faults() == [(MISSING, severity)]
    assert torch_machine.commands()[-1].endswith(" gcc libc6-dev python3.11-dev")


@pytest.mark.parametrize(
    ("system", "packages"),
    [
        ('ID=rocky\nVERSION_ID="9.4"\nPLATFORM_ID="platform:el9"\n', "python3.11-devel"),
        ('ID=sles\nVERSION_ID="15.6"\n', "python311-devel"),
    ],
)
def test_the_headers_have_their_name_on_this_distribution(vllm_machine, system, packages):
    vllm_machine.remove(PYTHON_H)
    vllm_machine.write("/etc/os-release", system)
    assert vllm_machine.commands()[-1].endswith(f" {packages}")


def test_without_a_gpu_nothing_compiles(machine):
    machine.venv("3.11")
    machine.torch()
    machine.wheel("triton", "3.3.1")
    machine.wheel("vllm", "0.10.0")
    assert MISSING not in [fault for fault, _ in machine.faults(info=True)]


def test_a_conda_environment_gets_condas_compiler(machine):
    equip(machine, H100, python="").conda("3.11")
    machine.torch()
    machine.write("/srv/conda/include/python3.11/Python.h", "")
    machine.place("/usr/bin/micromamba", program())
    machine.wheel("triton", "3.3.1")
    machine.wheel("vllm", "0.10.0")
    assert machine.actions() == ["CondaPackages"]
    machine.place("/srv/conda/bin/gcc", program())
    assert machine.faults() == []


def test_a_cc_that_names_nothing_is_corrected(vllm_machine):
    vllm_machine.variables["CC"] = "gcc-9"
    assert vllm_machine.faults() == [(MISSING, "error")]
    assert vllm_machine.commands()[-1] == "export CC=/usr/bin/gcc"


def test_cpath_may_supply_python_h(vllm_machine):
    vllm_machine.remove(PYTHON_H)
    vllm_machine.write("/opt/headers/Python.h", "")
    vllm_machine.variables["CPATH"] = "/opt/headers"
    assert vllm_machine.faults() == []


def test_gcc_without_libcs_headers(vllm_machine):
    vllm_machine.write("/usr/lib/gcc/x86_64-linux-gnu/12/include/stddef.h", "")
    assert "libc6-dev" in vllm_machine.commands()[-1]
    vllm_machine.write("/usr/include/stdlib.h", "")
    assert vllm_machine.faults() == []


def test_a_filled_cache_leaves_a_doubt(vllm_machine):
    vllm_machine.remove(PYTHON_H)
    vllm_machine.write("/cache/ABC/cuda_utils.cpython-311-x86_64-linux-gnu.so", "")
    vllm_machine.variables["TRITON_CACHE_DIR"] = "/cache"
    assert vllm_machine.faults() == [(MISSING, "warning")]


def test_a_snapshot_without_the_facts_skips_the_check(vllm_machine):
    context = vllm_machine.context()
    context.snapshot.building.jit = None
    diagnosis = diagnose(CheckContext(context.snapshot, context.matrix, context.files))
    assert MISSING in [skip.id for skip in diagnosis.skipped]


def test_flashinfer_without_nvcc_is_a_note_until_its_kernels_are_installed(vllm_machine):
    vllm_machine.wheel("flashinfer-python", "0.6.11")
    assert vllm_machine.faults(info=True) == [("toolkit.missing", "info")]
    vllm_machine.wheel("flashinfer-jit-cache", "0.6.11")
    assert vllm_machine.faults(info=True) == []


@pytest.mark.parametrize(
    ("name", "version", "faults"),
    [
        ("sglang", "0.5.23", [("toolkit.missing", "error")]),
        ("gsplat", "1.5.3", [("toolkit.missing", "error")]),
        ("sglang", "0.4.6", [("toolkit.missing", "info")]),
    ],
)
def test_without_nvcc_a_package_that_must_compile_is_an_error(vllm_machine, name, version, faults):
    vllm_machine.wheel("flashinfer-python", "0.6.11")
    vllm_machine.wheel(name, version)
    assert vllm_machine.faults(info=True) == faults


def test_triton_is_judged_under_the_name_that_nightlies_give_it(machine):
    equip(machine, H100, driver="580.65.06").torch("2.11.0", "13.0.96", "9.19.0.56")
    machine.wheel("pytorch-triton", "3.6.0+git1a2b3c4d")
    machine.wheel("liger-kernel", "0.6.0")
    assert machine.faults() == [(MISSING, "error")]


@pytest.mark.parametrize(("nvcc", "nvvm"), [("13.3.33", ""), ("13.0.88", "13.3.33")])
def test_the_compilers_wheels_follow_the_runtimes(vllm_machine, nvcc, nvvm):
    flashinfer_on_wheels(vllm_machine, nvcc, nvvm)
    assert vllm_machine.faults() == [("toolkit.version-mismatch", "error")]
    assert "nvidia-cuda-nvcc==13.0.* nvidia-cuda-crt==13.0.* nvidia-nvvm==13.0.*" in vllm_machine.commands()[-1]
    vllm_machine.wheel("flashinfer-jit-cache", "0.6.11")
    assert vllm_machine.faults() == [("toolkit.version-mismatch", "warning")]


def test_wheels_that_no_build_picks_may_be_mixed(vllm_machine):
    flashinfer_on_wheels(vllm_machine, "13.3.33")
    del vllm_machine.variables["CUDA_HOME"]
    assert vllm_machine.faults() == []


def test_the_wheels_get_the_names_that_the_linker_wants(vllm_machine):
    home = flashinfer_on_wheels(vllm_machine, linkable=False)
    assert ("link.missing", "error") in vllm_machine.faults()
    assert f"ln -sfn libcudart.so.13 {home}/lib/libcudart.so" in vllm_machine.commands()
    assert f"export LIBRARY_PATH={home}/lib" in vllm_machine.commands()
    vllm_machine.run("repair", "--yes")
    assert "LIBRARY_PATH" in (vllm_machine / "/srv/env/bin/activate").read_text()
    vllm_machine.variables["LIBRARY_PATH"] = f"{home}/lib"
    assert vllm_machine.faults() == []


def test_a_toolkit_gets_back_the_link_that_the_linker_wants(vllm_machine):
    folder = vllm_machine.toolkit("13.0.88")
    vllm_machine.wheel("flashinfer-python", "0.6.11")
    vllm_machine.remove(f"{folder}/libcudart.so")
    assert_repairs(vllm_machine)


def test_a_library_that_is_absent_is_installed(vllm_machine):
    home = flashinfer_on_wheels(vllm_machine)
    vllm_machine.wheel("deepspeed", "0.18.0")
    vllm_machine.remove(f"{home}/lib/libcurand.so.10")
    assert any("cuda-toolkit[curand]==13.0.*" in line for line in vllm_machine.commands("--only", "library.missing"))


def test_flashinfer_needs_an_nvcc_that_accepts_the_compiler(vllm_machine):
    flashinfer_on_wheels(vllm_machine)
    gcc(vllm_machine, 16)
    assert vllm_machine.faults() == [("toolkit.compiler-unsupported", "warning")]


def test_a_saved_snapshot_gives_the_same_faults(vllm_machine, tmp_path):
    flashinfer_on_wheels(vllm_machine, "13.3.33", linkable=False)
    vllm_machine.remove(PYTHON_H)
    saved = tmp_path / "saved.json"
    assert vllm_machine.run("snapshot", "--output", str(saved)).status == 0
    replayed = cudafix("check", "--json", "--from", saved).json["findings"]
    assert {finding["id"] for finding in replayed} == {"toolkit.version-mismatch", MISSING, "link.missing"}


def without_triton(machine, requirement='triton==3.6.0; platform_system == "Linux"'):
    machine.remove(f"{machine.site}/triton-3.6.0.dist-info")
    machine.append(f"{machine.site}/torch-2.11.0+cu130.dist-info/METADATA", f"Requires-Dist: {requirement}\n")
    return machine


def test_the_triton_that_pytorch_requires_is_installed(torch_machine):
    machine = without_triton(torch_machine)
    assert machine.faults() == [("framework.package-conflict", "warning")]
    assert "triton==3.6.0" in machine.commands()[0]
    machine.wheel("vllm", "0.22.0")
    assert machine.faults() == [("framework.package-conflict", "error")]
    machine.write(f"{machine.site}/triton/__init__.py", "")
    assert machine.faults() == []


def test_triton_is_not_missed_where_its_marker_leaves_it_out(torch_machine):
    assert without_triton(torch_machine, 'triton==3.6.0; platform_machine == "s390x"').faults() == []


def test_a_nightlys_triton_is_not_taken_from_pypi(torch_machine):
    machine = without_triton(torch_machine, "pytorch-triton==3.6.0+git1234abcd")
    assert machine.faults() == [("framework.package-conflict", "warning")]
    assert machine.commands() == []


def test_a_triton_whose_files_are_gone_is_reinstalled(vllm_machine):
    vllm_machine.write(f"{vllm_machine.site}/triton-3.6.0.dist-info/RECORD", "triton/_C/libtriton.so,,\n")
    assert vllm_machine.faults() == [("library.missing", "error")]
    assert vllm_machine.commands()[0].endswith("--no-deps triton==3.6.0")
