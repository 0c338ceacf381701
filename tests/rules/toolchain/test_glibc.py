"""A toolkit whose math header clashes with glibc's, on a machine and in a plan."""

import subprocess

import pytest

from tests.support.commands import cudafix
from tests.support.compiling import program
from tests.support.machines.gpus import GTX_1080_TI, RTX_4090
from tests.support.machines.linux_parts import equip, gcc

CLASH = [("toolkit.glibc-unsupported", "warning")]
MATHCALLS = "/usr/include/x86_64-linux-gnu/bits/mathcalls.h"


def toolkit(machine, version, specifier="", configured=True):
    home = machine.toolkit(version, configured=configured).removesuffix("/lib64")
    declarations = (f"extern __device__ double {name}(double x){specifier};\n" for name in ("cospi", "rsqrt"))
    machine.write(f"{home}/include/crt/math_functions.h", "#pragma once\n" + "".join(declarations))


@pytest.fixture
def new_glibc(machine):
    equip(machine, RTX_4090, driver="595.58.03", python="")
    gcc(machine, 12)
    machine.write(MATHCALLS, "__MATHCALL_VEC (cospi,, (_Mdouble_ __x));\n")
    return machine


def test_headers_that_agree_raise_no_alarm(new_glibc):
    toolkit(new_glibc, "12.8.93", " noexcept(true)")
    assert new_glibc.faults(info=True) == []


def test_an_older_glibc_raises_no_alarm(new_glibc):
    toolkit(new_glibc, "12.8.93")
    new_glibc.write(MATHCALLS, "__MATHCALL_VEC (cos,, (_Mdouble_ __x));\n")
    assert new_glibc.faults(info=True) == []


def test_a_newer_toolkit_is_installed(new_glibc):
    toolkit(new_glibc, "12.8.93")
    assert new_glibc.faults() == CLASH
    assert any("cuda-toolkit-13-" in line for line in new_glibc.commands())


def test_a_toolkit_that_is_there_and_fits_comes_first(new_glibc):
    toolkit(new_glibc, "12.8.93")
    toolkit(new_glibc, "13.0.88", " __THROW", configured=False)
    assert new_glibc.commands() == ["export CUDA_HOME=/usr/local/cuda-13.0"]


def test_where_no_newer_toolkit_fits_the_patch_mends_it(machine):
    equip(machine, GTX_1080_TI, driver="580.65.06", python="")
    toolkit(machine, "12.9.86")
    machine.write(MATHCALLS, "__MATHCALL_VEC (cospi,, (_Mdouble_ __x));\n")
    (step,) = machine.steps()
    (command,) = step["commands"]
    subprocess.run([*command[command.index("sed") : -1], machine / command[-1]], check=True)
    assert machine.faults() == []


def test_condas_compiler_brings_its_own_glibc(new_glibc):
    toolkit(new_glibc, "12.8.93")
    new_glibc.conda()
    new_glibc.place("/usr/bin/micromamba", program())
    assert "gxx=14" in new_glibc.commands()[0]
    new_glibc.place("/srv/conda/bin/x86_64-conda-linux-gnu-g++", program())
    new_glibc.link("/srv/conda/bin/g++", "x86_64-conda-linux-gnu-g++")
    new_glibc.write("/srv/conda/x86_64-conda-linux-gnu/sysroot/usr/include/bits/mathcalls.h", "/* 2.28 */")
    new_glibc.variables["NVCC_CCBIN"] = "/srv/conda/bin/g++"
    assert new_glibc.faults() == []


def test_beside_a_framework_that_compiles_nothing_it_is_a_note(new_glibc):
    toolkit(new_glibc, "12.6.77")
    new_glibc.venv()
    new_glibc.torch()
    assert new_glibc.faults(info=True) == [("toolkit.glibc-unsupported", "info")]


def test_a_toolkit_without_the_header_is_skipped(new_glibc):
    new_glibc.toolkit("12.8.93")
    assert "toolkit.glibc-unsupported" in [skip["id"] for skip in new_glibc.run("check", "--json").json["skipped"]]


def planned(system, driver):
    plan = cudafix("plan", "cuda", "--json", "--os", system, "--gpu", "RTX 4090", "--driver", driver).json
    is_patched = any("math_functions.h" in command[-1] for step in plan["steps"] for command in step["commands"])
    return plan["stack"]["cuda"], is_patched


@pytest.mark.parametrize(
    ("system", "driver", "expected"),
    [
        ("debian13", "550.163.01", ("12.4", True)),
        ("debian12", "550.163.01", ("12.4", False)),
        ("debian13", "590.48.01", ("13.1", False)),
    ],
)
def test_a_plan_patches_only_a_toolkit_that_cannot_compile(system, driver, expected):
    assert planned(system, driver) == expected


def test_a_plan_prefers_a_release_that_compiles():
    cuda, is_patched = planned("arch", "580.65.06")
    assert (cuda, is_patched) == ("13.2", False)
