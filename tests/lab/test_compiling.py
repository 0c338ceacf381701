"""What compiles at run time, with real compilers as the judges. No GPU is needed to compile and link."""

import os
import shutil
import subprocess

import pytest

from tests.support.lab import built, faults
from tests.support.machines.gpus import H100
from tests.support.machines.linux_parts import equip

KERNEL = "#include <cuda/std/version>\n__global__ void kernel(float *x) { *x = rsqrtf(*x); }\n"
MATHCALLS = "usr/include/x86_64-linux-gnu/bits/mathcalls.h"
PATH = {"PATH": "/usr/bin:/bin"}
DRIVER = "595.58.03"

# Compiles Triton's helper module as Triton does, with the Python headers in the folder given.
TRITON_HELPER = """
import sys, sysconfig, tempfile
from triton.backends.nvidia import driver
from triton.runtime.build import _build

sysconfig.get_paths = lambda **_: {"include": sys.argv[1]}
_build("cuda_utils", f"{driver.dirname}/driver.c", tempfile.mkdtemp(dir="."), [], driver.include_dirs, [], [])
"""


def site_of(name):
    return next(built(name).glob("lib/python*/site-packages"))


def compiles(home, folder, *options):
    (folder / "kernel.cu").write_text(KERNEL)
    command = [home / "bin/nvcc", "-c", "kernel.cu", *options]
    return subprocess.run(command, cwd=folder, env=PATH, capture_output=True).returncode == 0


@pytest.mark.parametrize("name", ["vllm", "sglang"])
def test_a_whole_install_raises_no_alarm(name):
    assert [fault for fault, _ in faults(name, "H100", DRIVER) if fault.startswith("toolkit.")] == []


@pytest.mark.parametrize(("has_headers", "has_gcc"), [(True, True), (False, True), (True, False)])
def test_tritons_helper(tmp_path, has_headers, has_gcc):
    python = built("vllm") / "bin/python"
    site, base = site_of("vllm"), python.resolve().parents[1]
    # The same packages, on a copy of the interpreter that has the headers or not.
    prefix = tmp_path / "python"
    (prefix / "bin").mkdir(parents=True)
    shutil.copy(python, prefix / "bin" / site.parent.name)
    if has_headers:
        (prefix / "include").symlink_to(base / "include")
    path = PATH["PATH"] if has_gcc else str(tmp_path)
    command = [python, "-B", "-c", TRITON_HELPER, prefix / "include" / site.parent.name]
    judged = subprocess.run(command, cwd=tmp_path, env={"PATH": path}, capture_output=True)
    assert (judged.returncode == 0) == (has_headers and has_gcc), judged.stderr
    found = faults("vllm", "H100", DRIVER, prefix / "bin" / site.parent.name, PATH=path, PYTHONPATH=site, CC="")
    assert ("toolkit.headers-missing" in dict(found)) == (judged.returncode != 0)


@pytest.mark.parametrize("name", ["vllm", "sglang"])
def test_nvcc_from_wheels(tmp_path, name):
    """vLLM pins its compiler's wheels, and SGLang gets the newest."""
    home = site_of(name) / "nvidia/cu13"
    found = faults(name, "H100", DRIVER, CUDA_HOME=home)
    assert ("toolkit.version-mismatch" not in dict(found)) == compiles(home, tmp_path)


@pytest.mark.parametrize("is_linked", [False, True])
def test_linking_as_flashinfer_does(tmp_path, is_linked):
    home = site_of("vllm") / "nvidia/cu13"
    if is_linked:
        (tmp_path / "libcudart.so").symlink_to(home / "lib/libcudart.so.13")
    command = ["c++", "-shared", "-x", "c++", os.devnull, f"-L{home}/lib64", "-lcudart"]
    judged = subprocess.run(command, cwd=tmp_path, env={**PATH, "LIBRARY_PATH": str(tmp_path)}, capture_output=True)
    assert (judged.returncode == 0) == is_linked
    found = faults("vllm", "H100", DRIVER, CUDA_HOME=home, LIBRARY_PATH=tmp_path)
    assert (("link.missing", f"{home}/lib64/libcudart.so") not in found) == is_linked


@pytest.mark.parametrize(("glibc", "clashes"), [("glibc-trixie", False), ("glibc-forky", True)])
def test_cuda_13_0_on_a_newer_glibc(machine, tmp_path, glibc, clashes):
    home, root = site_of("vllm") / "nvidia/cu13", built(glibc) / "files"
    options = ["-Xcompiler", f"-isystem,{root}/usr/include,-isystem,{root}/usr/include/x86_64-linux-gnu"]
    assert compiles(home, tmp_path, *options) != clashes

    equip(machine, H100, driver="580.65.06", python="").toolkit("13.0.88")
    include = machine / "/usr/local/cuda-13.0/include"
    shutil.copytree(home / "include/crt", include / "crt", dirs_exist_ok=True)
    machine.write(f"/{MATHCALLS}", (root / MATHCALLS).read_text())
    assert machine.fault_ids() == ["toolkit.glibc-unsupported"] * clashes
    if not clashes:
        return

    # PyTorch for CUDA 12 rules out any newer toolkit, so the plan is the patch.
    machine.venv()
    machine.torch()
    machine.variables["CUDA_HOME"] = "/usr/local/cuda"
    (step,) = machine.steps("--only", "toolkit.glibc-unsupported")
    (command,) = step["commands"]
    subprocess.run([*command[command.index("sed") : -1], include / "crt/math_functions.h"], check=True)
    assert "toolkit.glibc-unsupported" not in machine.fault_ids()
    for entry in (home / "include").iterdir():
        if not (include / entry.name).exists():
            (include / entry.name).symlink_to(entry)
    assert compiles(home, tmp_path, f"-I{include}", *options)
